"""Carrying on from frames that were executed: the next chunk's start, and pauses."""

from __future__ import annotations

import numpy as np

from ..arrays import Floats, Reals
from ..errors import ActionCodec2Error
from .component import Carry, Component, Start
from .space import ActionSpace


def require_lasting_limits(space: ActionSpace) -> None:
    """Refuse limits that only mean something within one chunk."""
    for part in space.moving:
        if part.limits and part.anchor and part.mode != "absolute":
            raise ActionCodec2Error(
                f"The limits of columns {list(part.columns)} count from their anchor in every "
                "chunk, so they cannot hold across chunks. Drop the anchor, and pass current_state."
            )


def start_after(space: ActionSpace, executed: Reals, start: Start) -> Start:
    """The state and step after the frames (B, n, D). The state is also the last command.

    Without a state before them, relative columns count from where they started.
    """
    if not executed.shape[1]:
        return start
    require_lasting_limits(space)
    state = executed[:, -1].astype(np.float64)
    before = np.zeros_like(state) if start.state is None else start.state
    velocity = np.zeros_like(state)
    for part in space.moving:
        path, columns = part.to_trajectory(executed, start), list(part.columns)
        if executed.shape[1] > 1 or not part.starts_nowhere:
            velocity[:, part.channels] = part.increments(path)[:, -1]
        if part.sums or part.mode == "offset":
            state[:, columns] = part.state_after(before[:, columns], path[:, -1])
    return Start(state, velocity, state)


class Pauses:
    """A chunk's frames as commands, when ticks with no frame may come between them.

    In a pause, increments and velocities are zero. Accelerations stop, and resume after it.
    """

    def __init__(self, space: ActionSpace, start: Start) -> None:
        self._start, self._since_pause = start, 2
        self._idle = [
            (list(part.columns), part.to_actions(part.zero[None, None], start)[0, 0])
            for part in space.moving
            if part.mode in ("delta", "velocity")
        ]
        self._accelerating: list[tuple[Component, Carry, Carry]] = [
            (part, {}, {}) for part in space.moving if part.mode == "acceleration"
        ]
        self._reached: dict[Component, Floats] = {}

    def command(self, frame: Reals, is_new: bool) -> Reals:
        """What to send (D,) for a new frame or, in a pause, in place of the command before."""
        command = frame.copy()
        self._since_pause = self._since_pause + 1 if is_new else 0
        for columns, values in () if is_new else self._idle:
            command[columns] = values
        for part, read, written in self._accelerating:
            if is_new:
                self._reached[part] = part.to_trajectory(frame[None, None], self._start, read)
            reached = self._reached.get(part, part.zero[None, None])
            change = part.to_actions(reached, self._start, written)
            if self._since_pause < 2:
                command[list(part.columns)] = change[0, 0]
        return command
