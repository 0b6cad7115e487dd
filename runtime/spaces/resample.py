"""Trajectories between the caller's rate and the codec's.

Frame i stands at time (i + 1) / rate, after the start at time 0. The codec's last frame is moved
onto the caller's last, so both end at the same place and chunks of increments do not drift.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Reals, first_index
from ..errors import ChunkError
from . import so3
from .component import Start
from .rotation import Rotation
from .space import ActionSpace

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


def _resampled(
    space: ActionSpace, paths: list[Floats], start: Start, known: Floats, wanted: Floats
) -> list[Floats]:
    after = np.minimum(np.searchsorted(known, wanted - _SAME_TIME), len(known) - 1)
    times = np.append(0.0, known)
    share = np.minimum((wanted - times[after]) / (times[after + 1] - times[after]), 1.0)[:, None]
    resampled = []
    for part, path in zip(space.components, paths, strict=True):
        first = np.broadcast_to(
            path[:, :1] if part.starts_nowhere else part.zero, path[:, :1].shape
        )
        before = np.concatenate([first, path], axis=1)[:, after]
        # The way in from a state outside the limits would otherwise start outside them.
        resampled.append(part.confined(part.interpolated(before, path[:, after], share), start))
    return resampled


def _refuse_half_turns(part: Rotation, path: Floats, clock: Clock) -> None:
    """Between two of the codec's frames, a rotation takes the short way round."""
    own, codec = clock.times()
    angles = so3.norm(part.increments(path))
    if part.starts_nowhere:
        angles[:, 0] = 0
    frames = np.searchsorted(codec, own - _SAME_TIME)
    turned = np.zeros((len(path), len(codec)))
    np.add.at(turned.T, np.minimum(frames, len(codec) - 1), angles.T)
    if (far := turned > np.pi).any():
        chunk, frame = first_index(far)
        reason = (
            f"it turns {turned[chunk, frame]:.3g} rad in one of the codec's frames, and past pi "
            "the direction is lost. Check the units, or raise codec_fps."
        )
        raise ChunkError(chunk, int(np.searchsorted(frames, frame)), part.columns[0], reason)


def to_codec_rate(space: ActionSpace, actions: Reals, start: Start, clock: Clock) -> Floats:
    paths = space.to_trajectories(actions, start)
    for part, path in zip(space.components, paths, strict=True):
        if isinstance(part, Rotation) and clock.ratio < 1:
            _refuse_half_turns(part, path, clock)
    paths = _resampled(space, paths, start, *clock.times())
    return space.to_actions(paths, clock.codec_start(start))


def to_caller_rate(
    space: ActionSpace, paths: list[Floats], start: Start, clock: Clock
) -> list[Floats]:
    own, codec = clock.times()
    return _resampled(space, paths, start, codec, own)
