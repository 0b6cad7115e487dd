"""Carrying on from frames that were executed: the next chunk's start, and pauses."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats, Reals
from ..errors import ActionCodec2Error
from . import so3
from .component import Motion, Start
from .linear import Linear
from .representations import REPRESENTATIONS
from .rotation import Rotation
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
    for part in space.components:
        if not isinstance(part, Motion):
            continue
        path, columns = part._to_trajectory(executed, start), list(part.columns)
        if executed.shape[1] > 1 or not part._starts_nowhere:
            velocity[:, part._channels] = part._increments(path)[:, -1]
        if isinstance(part, Linear) and part.limits and part.anchor and part.mode != "absolute":
            raise ActionCodec2Error(
                f"The limits of columns {columns} count from their anchor in every chunk, so they "
                "cannot hold across chunks. Drop the anchor, and pass current_state."
            )
        if isinstance(part, Linear) and part.mode != "absolute":
            state[:, columns] = before[:, columns] + path[:, -1] * (part.scale if part._sums else 1)
        elif isinstance(part, Rotation) and part.mode != "absolute":
            state[:, columns] = _turned(part, before[:, columns], path[:, -1])
    return Start(state, velocity)


def _turned(part: Rotation, before: Floats, turn: Floats) -> Floats:
    # As for Linear, the state of increments is physical, and that of offsets is in their units.
    scale = part.scale if part.mode == "offset" else 1.0
    identity, read, write = REPRESENTATIONS[part.representation]
    # The codec never reads these columns, so callers may leave them at zero.
    before = np.where(np.isnan(read(before * scale)[:, :1]), identity, before * scale)
    return write(so3.compose(read(before), turn, part.side), before) / scale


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
        if isinstance(part, Motion) and (
            part.mode == "acceleration" or (part.mode == "delta" and paused)
        ):
            origin = so3.IDENTITY if isinstance(part, Rotation) else np.zeros(len(part.columns))
            path = [origin, *(part._to_trajectory(frames[None], start)[0] if len(frames) else ())]
            # An acceleration depends on the last three positions, and on nothing earlier.
            visited = np.array([path[done] for done in progress[-3:]])
            command[list(part.columns)] = part._to_actions(visited[None], start)[0, -1]
    return command
