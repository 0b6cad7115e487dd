"""The speed that a recorded episode of accelerations has built up."""

from __future__ import annotations

import numpy as np

from ..arrays import Floats
from ..spaces import so3
from ..spaces.component import Motion
from ..spaces.episodes import Recording
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace


def steps_gained(part: Motion, recording: Recording) -> Floats:
    """The physical step into each frame of accelerations, and the one before, (T + 1, channels)."""
    values = recording.actions[:, part.columns].astype(np.float64)
    if isinstance(part, Rotation):
        turns = np.concatenate([so3.IDENTITY[None], part.read(values)])
        return so3.log(so3.accumulate(so3.IDENTITY, turns[None], part.side)[0])
    steps = np.pad(values * part.scale, ((1, 0), (0, 0))).cumsum(axis=0)
    # An episode starts from rest, unless its states or its speed limit say otherwise.
    if recording.states is not None and len(values) > 1:
        drift = recording.states[:, part.columns] - steps[:-1].cumsum(axis=0)
        return np.asarray(steps + np.polyfit(np.arange(len(values)), drift, 1)[0])
    too_fast = np.abs(steps).max(axis=0) > (np.inf if part.max_step is None else part.max_step)
    return np.asarray(steps - too_fast * (steps.max(axis=0) + steps.min(axis=0)) / 2)


def is_bounded_acceleration(part: Motion) -> bool:
    """Whether it has a bound that depends on the speed that a chunk starts with."""
    return part.mode == "acceleration" and not (part.limits is None and part.max_step is None)


def needs_gained_speed(part: Motion) -> bool:
    """Whether accelerations can only be coded from the speed that their chunk really starts with.

    First-order rows state speeds, so they mean another motion from another starting speed.
    """
    return is_bounded_acceleration(part) or (part.mode == "acceleration" and part.order == 1)


def steps_before(space: ActionSpace, recording: Recording) -> Floats | None:
    """For such columns, the physical step before each frame, (T, D); None if there are none."""
    if not (parts := list(filter(needs_gained_speed, space.moving))):
        return None
    steps = np.zeros(recording.actions.shape)
    for part in parts:
        steps[:, part.channels] = steps_gained(part, recording)[:-1]
    return steps
