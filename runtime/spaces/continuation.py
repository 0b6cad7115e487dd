"""Carrying on from frames that were executed: the next chunk's start, and pauses."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..arrays import Reals
from ..errors import ActionCodec2Error
from .component import Start
from .space import ActionSpace


def start_after(space: ActionSpace, executed: Reals, start: Start) -> Start:
    """The state and step after the frames (B, n, D).

    Without a state before them, relative columns count from where they started.
    """
    if not executed.shape[1]:
        return start
    state = executed[:, -1].astype(np.float64)
    before = np.zeros_like(state) if start.state is None else start.state
    velocity = np.zeros_like(state)
    for part in space.moving:
        path, columns = part.to_trajectory(executed, start), list(part.columns)
        if executed.shape[1] > 1 or not part.starts_nowhere:
            velocity[:, part.channels] = part.increments(path)[:, -1]
        if part.limits and part.anchor and part.mode != "absolute":
            raise ActionCodec2Error(
                f"The limits of columns {columns} count from their anchor in every chunk, so they "
                "cannot hold across chunks. Drop the anchor, and pass current_state."
            )
        if part.mode != "absolute":
            state[:, columns] = part.state_after(before[:, columns], path[:, -1])
    return Start(state, velocity)


def with_pauses(
    space: ActionSpace, command: Reals, frames: Reals, progress: Sequence[int], start: Start
) -> Reals:
    """`command` (D,), mended for a run through `frames` (n, D) that has paused.

    `progress` says how many frames were done after each tick, this one last. In a pause,
    increments are zero; accelerations stop, and resume after it.
    """
    command = command.copy()
    paused = progress[-1] == (progress[-2] if len(progress) > 1 else 0)
    for part in space.components:
        if part.mode == "acceleration" or (part.mode == "delta" and paused):
            path = [part.zero, *(part.to_trajectory(frames[None], start)[0] if len(frames) else ())]
            # An acceleration depends on the last three positions, and on nothing earlier.
            visited = np.array([path[done] for done in progress[-3:]])
            command[list(part.columns)] = part.to_actions(visited[None], start)[0, -1]
    return command
