"""How fast a recorded episode moves, and how far its commands run ahead of its states."""

from __future__ import annotations

import numpy as np

from ..arrays import Floats
from ..spaces import so3
from ..spaces.episodes import Recording
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace
from .accelerations import steps_gained


def top_speeds(space: ActionSpace, recording: Recording) -> Floats:
    """Each column's longest physical move in one frame, (D,). A rotation's all give its angle."""
    top = np.zeros(space.width)
    for part in space.moving if len(recording.actions) else ():
        values = recording.actions[:, part.columns].astype(np.float64)
        if part.mode == "acceleration":
            steps = steps_gained(part, recording)
        elif isinstance(part, Rotation):
            turns = part.read(values)
            steps = so3.log(turns if part.sums else so3.between(turns[:-1], turns[1:], part.side))
        else:
            assert isinstance(part, Linear)
            steps = part.short_way(values if part.sums else np.diff(values, axis=0)) * part.scale
        speeds = np.abs(steps) if isinstance(part, Linear) else so3.norm(steps)[:, None]
        # A value that names no rotation is refused later, with its place.
        top[list(part.columns)] = np.fmax.reduce(speeds, axis=0, initial=0.0)
    return top


def top_leads(space: ActionSpace, recording: Recording) -> Floats:
    """Each position's longest physical way from a state to its command, (D,); 0 without states."""
    top, (actions, states) = np.zeros(space.width), recording
    for part in space.moving:
        if states is None or not part.is_position:
            continue
        here, there = (values[:, part.columns].astype(np.float64) for values in (states, actions))
        if isinstance(part, Rotation):
            turns = so3.between(part.read(here), part.read(there), part.side)
            ways = so3.norm(so3.log(turns))[:, None]
        else:
            assert isinstance(part, Linear)
            ways = np.abs(part.short_way(there - here)) * part.scale
        top[list(part.columns)] = np.fmax.reduce(ways, axis=0, initial=0.0)
    return top
