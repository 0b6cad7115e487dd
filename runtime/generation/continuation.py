"""Carrying on from frames that were executed: the next chunk's start."""

from __future__ import annotations

import numpy as np

from ..arrays import Reals
from ..errors import ActionCodec2Error
from ..spaces.component import Start
from ..spaces.space import ActionSpace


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
