"""Trajectories between the caller's rate and the codec's.

Frame i stands at time (i + 1) / rate, after the start at time 0. The codec's last frame is moved
onto the caller's last, so both end at the same place and chunks of increments do not drift.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Reals, first_index
from ..errors import ChunkError
from .component import Component, Motion, Start
from .rotation import Rotation
from .space import ActionSpace

_SAME_TIME = 1e-9
# In tolerances. A smaller kink at the start of a chunk may be no more than rounding.
_KINK = 1.5


class Clock(NamedTuple):
    """A chunk of `horizon` frames, each of which lasts `ratio` of the codec's.

    `anchored_on` is what the codec's rows start from: "action" for the command before the chunk,
    "state" for an observed position that lags it, and None if that is not known.
    """

    horizon: int
    ratio: float
    anchored_on: str | None = None

    def of(self, definition: Any) -> Clock:
        """For decoding that codec's rows. One without an end id keeps the motion it always gave."""
        is_known = definition.ends_rows and definition.fit is not None
        return self._replace(anchored_on=definition.fit.anchored_on if is_known else None)

    @property
    def codec_frames(self) -> int:
        return max(1, math.ceil(self.horizon * self.ratio - _SAME_TIME))

    def times(self) -> tuple[Floats, Floats]:
        """The caller's and the codec's frame times, in the codec's frames."""
        own = np.arange(1, self.horizon + 1, dtype=np.float64) * self.ratio
        return own, np.append(np.arange(1.0, self.codec_frames), own[-1])

    def codec_start(self, start: Start) -> Start:
        return start._replace(
            velocity=None if start.velocity is None else start.velocity / self.ratio
        )


class _Interpolation:
    """Finds the `wanted` times among the `known` ones once, for any number of trajectories."""

    def __init__(self, known: Floats, wanted: Floats) -> None:
        self._after = np.minimum(np.searchsorted(known, wanted - _SAME_TIME), len(known) - 1)
        before = np.append(0.0, known)[self._after]
        self._share = np.minimum((wanted - before) / (known[self._after] - before), 1.0)[:, None]

    def __call__(self, part: Component, path: Floats, start: Start, frames: slice) -> Floats:
        after = self._after[frames]
        before = path[:, np.maximum(after - 1, 0)]
        if not part.starts_nowhere and part.mode != "velocity":
            before[:, after == 0] = part.zero
        # The way in from a state outside the limits would otherwise start outside them.
        return part.confined(part.interpolated(before, path[:, after], self._share[frames]), start)


def _starts_at_state(part: Component) -> bool:
    return part.is_position and not part.starts_nowhere


class ToCallerRate:
    """Decoded trajectories, from the codec's frames to the caller's."""

    def __init__(self, space: ActionSpace, clock: Clock) -> None:
        self._clock, (self._own, self._codec) = clock, clock.times()
        self._between = _Interpolation(self._codec, self._own)
        # The codec's first frame that the encoder made from actions alone, and not from the state.
        self._clean = int(np.searchsorted(self._codec, self._own[0] - _SAME_TIME))
        # How many of the caller's frames come before it.
        self._early = int(np.searchsorted(self._own, self._codec[self._clean] - _SAME_TIME))
        may_lag = clock.anchored_on != "action" and any(map(_starts_at_state, space.moving))
        if not may_lag or self._clean + 1 == len(self._codec):
            self._early = 0

    def frames_covered(self, codec_frames: int) -> int:
        """How many of the caller's frames depend on no later frame of the codec's."""
        horizon, ratio, _ = self._clock
        if codec_frames >= len(self._codec):
            return horizon
        if self._early and codec_frames < self._clean + 2:
            return 0
        return min(horizon - 1, math.floor((codec_frames + _SAME_TIME) / ratio))

    def __call__(self, part: Component, path: Floats, start: Start, frames: slice) -> Floats:
        """Those `frames` of a component's trajectory (B, the codec's frames, ...)."""
        resampled = self._between(part, path, start, frames)
        if (first := frames.start) < self._early and _starts_at_state(part):
            times = self._own[first : min(frames.stop, self._early)]
            mended = self._from_last_command(part, path, start, times)
            if mended is None:
                mended = self._without_lag(part, path, resampled[:, : len(times)], times)
            resampled[:, : len(times)] = part.confined(mended, start)
        return resampled

    def _from_last_command(
        self, part: Component, path: Floats, start: Start, times: Floats
    ) -> Floats | None:
        """The line from the command before the chunk, which has no lag, if that is known."""
        if self._clock.anchored_on != "state" or start.last is None or start.state is None:
            return None
        place = part.with_changes(mode="absolute", anchor=None) if part.mode == "offset" else part
        last = place.to_trajectory(start.last[:, None], start)
        share = (times / self._codec[self._clean])[:, None]
        return part.interpolated(last, path[:, self._clean, None], share)

    def _without_lag(self, part: Component, path: Floats, plain: Floats, times: Floats) -> Floats:
        """A state that lags the actions drags the first frames back towards it.

        Three guesses at them are the line from the state, the next line drawn backwards, and the
        first clean frame. The middle one is right for steady motion, with or without a lag.
        A move that ends within the codec's first frame has the same cells as a lag, so it comes
        early.
        """
        now, later = self._codec[self._clean : self._clean + 2]
        clean = np.broadcast_to(path[:, self._clean, None], plain.shape)
        share = ((times - now) / (later - now))[:, None]
        back = part.interpolated(clean, path[:, self._clean + 1, None], share)
        groups = len(part.channel_groups)
        to_back, to_clean, apart = (
            part.errors(one, other)[..., :groups]
            for one, other in ((plain, back), (plain, clean), (back, clean))
        )
        is_middle = apart >= np.maximum(to_back, to_clean)
        nearer = np.where(to_back < to_clean, back, clean)
        return np.where(is_middle | (np.minimum(to_back, to_clean) <= _KINK), plain, nearer)


def _refuse_half_turns(part: Motion, path: Floats, clock: Clock) -> None:
    """Between two of the codec's frames, a rotation or an angle takes the short way round."""
    own, codec = clock.times()
    speeds = part.speeds(path) * (2 * np.pi / part.period if part.period else 1.0)
    angles = speeds.max(axis=-1)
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
    paths, slower = space.to_trajectories(actions, start), clock.ratio < 1
    for part, path in zip(space.components, paths, strict=True):
        if isinstance(part, Motion) and (isinstance(part, Rotation) or part.period) and slower:
            _refuse_half_turns(part, path, clock)
    between, pairs = _Interpolation(*clock.times()), zip(space.components, paths, strict=True)
    paths = [between(part, path, start, slice(None)) for part, path in pairs]
    return space.to_actions(paths, clock.codec_start(start))
