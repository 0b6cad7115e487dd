"""Trajectories between the caller's rate and the codec's.

Frame i stands at time (i + 1) / rate, after the start at time 0. The codec's last frame is moved
onto the caller's last, so both end at the same place and chunks of increments do not drift.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Reals
from . import so3
from .component import Component, Start
from .levels import Levels
from .rotation import Rotation
from .space import ActionSpace, to_actions, to_trajectories

_SAME_TIME = 1e-9


class Clock(NamedTuple):
    """A chunk of `horizon` frames, each of which lasts `ratio` of the codec's."""

    horizon: int
    ratio: float

    @property
    def codec_frames(self) -> int:
        return max(1, math.ceil(self.horizon * self.ratio - _SAME_TIME))

    def times(self) -> tuple[Floats, Floats]:
        """The caller's and the codec's frame times, in the codec's frames."""
        own = np.arange(1, self.horizon + 1, dtype=np.float64) * self.ratio
        return own, np.append(np.arange(1.0, self.codec_frames), own[-1])

    def frames_covered(self, codec_frames: int) -> int:
        """How many of the caller's frames depend on no later frame of the codec's."""
        if codec_frames >= self.codec_frames:
            return self.horizon
        return min(self.horizon - 1, math.floor((codec_frames + _SAME_TIME) / self.ratio))

    def codec_start(self, start: Start) -> Start:
        return Start(start.state, None if start.velocity is None else start.velocity / self.ratio)


def _interpolated(part: Component, path: Floats, known: Floats, wanted: Floats) -> Floats:
    after = np.minimum(np.searchsorted(known, wanted - _SAME_TIME), len(known) - 1)
    if isinstance(part, Levels):
        return path[:, after]
    times = np.append(0.0, known)
    share = np.minimum((wanted - times[after]) / (times[after + 1] - times[after]), 1.0)[:, None]
    origin = so3.IDENTITY if isinstance(part, Rotation) else 0.0
    before = np.concatenate([np.broadcast_to(origin, path[:, :1].shape), path], axis=1)[:, after]
    if isinstance(part, Rotation):
        step = so3.log(so3.between(before, path[:, after], "right"))
        return so3.compose(before, so3.exp(step * share), "right")
    between: Floats = before + (path[:, after] - before) * share
    return between


def _resampled(
    space: ActionSpace, paths: list[Floats], known: Floats, wanted: Floats
) -> list[Floats]:
    pairs = zip(space.components, paths, strict=True)
    return [_interpolated(part, path, known, wanted) for part, path in pairs]


def to_codec_rate(space: ActionSpace, actions: Reals, start: Start, clock: Clock) -> Floats:
    paths = _resampled(space, to_trajectories(space, actions, start), *clock.times())
    return to_actions(space, paths, clock.codec_start(start))


def to_caller_rate(space: ActionSpace, paths: list[Floats], clock: Clock) -> list[Floats]:
    return _resampled(space, paths, *reversed(clock.times()))
