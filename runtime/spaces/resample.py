"""Trajectories between the caller's rate and the codec's.

Frame i stands at time (i + 1) / rate, after the start at time 0. The codec's last frame is moved
onto the caller's last, so both end at the same place and chunks of increments do not drift.

A quick first move and a state that lags the commands look alike at the codec's frames. So a fitted
codec adds an opening frame, at the time of the caller's first. Other codecs have to guess.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Reals, first_index
from ..errors import ChunkError
from .component import Component, Motion, Start
from .rotation import Rotation
from .space import ActionSpace

_SAME_TIME, _JUST_BEFORE = 1e-9, 1 - 1e-6
# In tolerances. A smaller kink at the start of a chunk may be no more than rounding.
_KINK = 1.5


class Clock(NamedTuple):
    """A chunk of `horizon` frames, each of which lasts `ratio` of the codec's."""

    horizon: int
    ratio: float
    opening_frame: bool = False

    @property
    def codec_frames(self) -> int:
        return max(1, math.ceil(self.horizon * self.ratio - _SAME_TIME)) + self.opening_frame

    def times(self) -> tuple[Floats, Floats]:
        """The caller's and the codec's frame times, in the codec's frames."""
        own = np.arange(1, self.horizon + 1, dtype=np.float64) * self.ratio
        codec = np.append(np.arange(1.0, self.codec_frames - self.opening_frame), own[-1])
        if not self.opening_frame:
            return own, codec
        # A regular frame at that very time is the one to read: it means the same at every rate.
        is_taken = np.abs(codec - own[0]).min() <= _SAME_TIME
        return own, np.sort(np.append(codec, own[0] * (_JUST_BEFORE if is_taken else 1)))

    def caller_frame(self, codec_frame: int) -> int:
        """The caller's first frame that comes no sooner than this one of the codec's."""
        own, codec = self.times()
        return int(np.searchsorted(own, codec[codec_frame] - _SAME_TIME))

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


def takes_opening_frame(space: ActionSpace, codec_fps: float | None) -> bool:
    """Whether a codec that is fitted for this space gets one."""
    if codec_fps is None or not any(map(_starts_at_state, space.moving)):
        return False
    return all(map(_bears_short_frame, space.moving))


def _bears_short_frame(part: Motion) -> bool:
    """Whether a component can be coded with one frame that is shorter than the others."""
    if part.order == 1:
        return part.max_action is None  # Nothing is resampled under that.
    # The step changes sharply around it. A user's own table may not allow that, and rows of
    # accelerations would depend on the starting speed.
    return isinstance(part.primitives, str) and part.mode != "acceleration"


class ToCallerRate:
    """Decoded trajectories, from the codec's frames to the caller's. Ask for frames in order.

    Args:
        caps: For each component with a `max_step`, its longest physical step into the codec's
            first frame and into later ones, (2, channel groups).
    """

    def __init__(self, space: ActionSpace, clock: Clock, caps: Mapping[Component, Floats]) -> None:
        self._clock, (self._own, self._codec) = clock, clock.times()
        self._caps = caps if clock.opening_frame else {}
        self._reached: dict[Component, Floats] = {}
        self._between = _Interpolation(self._codec, self._own)
        # The codec's first frame that the encoder made from actions alone, and not from the state.
        self._clean = int(np.searchsorted(self._codec, self._own[0] - _SAME_TIME))
        # How many of the caller's frames come before it.
        self._early = int(np.searchsorted(self._own, self._codec[self._clean] - _SAME_TIME))
        guesses = not clock.opening_frame and any(map(_starts_at_state, space.moving))
        if not guesses or self._clean + 1 == len(self._codec):
            self._early = 0

    def frames_covered(self, codec_frames: int) -> int:
        """How many of the caller's frames depend on no later frame of the codec's."""
        if codec_frames >= len(self._codec):
            return self._clock.horizon
        if codec_frames < (self._clean + 2 if self._early else 1):
            return 0
        known = self._codec[codec_frames - 1] + _SAME_TIME
        return int(np.searchsorted(self._own[:-1], known, side="right"))

    def __call__(self, part: Component, path: Floats, start: Start, frames: slice) -> Floats:
        """Those `frames` of a component's trajectory (B, the codec's frames, ...)."""
        resampled = self._between(part, path, start, frames)
        if (first := frames.start) < self._early and _starts_at_state(part):
            times = self._own[first : min(frames.stop, self._early)]
            mended = self._without_lag(part, path, resampled[:, : len(times)], times)
            resampled[:, : len(times)] = part.confined(mended, start)
        if part in self._caps and isinstance(part, Motion):
            self._keep_speed(part, resampled, start, first)
        return resampled

    def _keep_speed(self, part: Motion, path: Floats, start: Start, first: int) -> None:
        """The opening frame takes no time of its own, so a row could use it to pass `max_step`."""
        (opening, later), span = self._caps[part], max(self._clock.ratio, 1.0)
        at = self._reached.get(part, np.tile(part.zero, (len(path), 1, 1)))
        for frame in range(path.shape[1]):
            wanted = path[:, frame, None]
            cap = later * (span - 1) + (later if first + frame else opening)
            speed = part.speeds(np.concatenate([at, wanted], axis=1))[:, 1:]
            slowed = part.interpolated(at, wanted, cap / np.maximum(speed, cap))
            at = part.confined(np.where(speed > cap, slowed, wanted), start)
            path[:, frame] = at[:, 0]
        self._reached[part] = at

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
