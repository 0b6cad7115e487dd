"""Actions that are probably not what the caller meant. Those that come back as given only warn."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Reals, first_index
from ..errors import ChunkError, warn
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace
from .definition import Definition

# In ranges beyond the fitted one. Degrees for radians overshoot by far more, and a jump of twice
# the range by less.
FAR = 4
LEAST_RANGE_IN_TOLERANCES = 25
_SHRUNK = 10
MANY_TURNS = 16 * np.pi
# No arm moves this far in a frame, but a controller's commands of up to 1 do.
_LONGEST_STEP_IN_METRES = 0.3
# Data that is normalised by its quantiles passes 1 a little.
_NORMALISED = 1.25
_FEWEST_COLUMNS, _FEWEST_FRAMES, _JUDGED_FRAMES = 3, 200, 2000
# The range of a column that has a unit, and was not fitted.
_ANY = 1e300
_IS_NORMALISED = (
    "These values look normalised to ±1, and this codec is for other units, in which its "
    "tolerances are set. Pass the values from before normalisation, or fit a codec on these with "
    "an action space that is made for them."
)


class Watch(NamedTuple):
    """What is usual. Each array is (D,).

    Attributes:
        low, high: The range that no value should leave.
        small: A size that some columns of a frame should reach, or 0.
        near_low, near_high: A range that normalised values would leave, or else infinite.
        strays: How many columns of one chunk must leave it before that counts.
    """

    low: Floats
    high: Floats
    small: Floats
    near_low: Floats
    near_high: Floats
    strays: int


def _lines(space: ActionSpace) -> list[int]:
    return [at for part in space.components if isinstance(part, Linear) for at in part.columns]


def _physical(space: ActionSpace) -> list[int]:
    """The `Linear` columns whose own numbers are declared to be radians or metres."""
    lines = (part for part in space.components if isinstance(part, Linear))
    own = (part for part in lines if part.unit in ("rad", "m") and set(part.scale) == {1})
    return [at for part in own for at in part.columns]


def _positions(space: ActionSpace) -> list[int]:
    lines = [part for part in space.components if isinstance(part, Linear)]
    return [column for part in lines if part.mode == "absolute" for column in part.columns]


def least_peak(space: ActionSpace, low: Floats, high: Floats, frames: Iterable[Floats]) -> float:
    sizes = np.maximum(-low, high)
    columns = [column for column in _positions(space) if sizes[column] > 0]
    if len(columns) < 2:
        return 0.0
    shares = (np.sort(abs(part[:, columns]) / sizes[columns], axis=1) for part in frames)
    return min(float(ranked[:, -1 - spared(len(columns))].min()) for ranked in shares)


def spared(columns: int) -> int:
    """How many columns may keep their size when the rest change units, as a gripper does."""
    return int(columns >= 4)


def watch_for(definition: Definition) -> Watch:
    space, fit = definition.space, definition.fit
    far = np.full(space.width, np.inf)
    watch = Watch(-far, +far, np.zeros(space.width), -far, +far, max(2, len(_lines(space)) // 3))
    for part in space.components:
        at = list(part.columns)
        low, high = (np.array(fit.low)[at], np.array(fit.high)[at]) if fit else (None, None)
        if isinstance(part, Linear) and part.period:
            size = FAR * np.divide(part.period, part.scale)
            watch.low[at], watch.high[at] = -size, size
        elif isinstance(part, Linear) and low is not None and high is not None:
            least = LEAST_RANGE_IN_TOLERANCES * np.divide(part.tolerance, part.scale)
            span = np.maximum(high - low, least)
            if part.mode == "offset":
                low, high = -span, span
            watch.low[at], watch.high[at] = low - FAR * span, high + FAR * span
            watch.near_low[at], watch.near_high[at] = low - span, high + span
        elif isinstance(part, Linear) and part.unit == "m" and part.sums:
            size = np.divide(_LONGEST_STEP_IN_METRES, part.scale)
            watch.low[at], watch.high[at] = -size, size
        elif (
            isinstance(part, (Linear, Rotation))
            and part.unit == "rad"
            and len(part.channels) == len(at)
        ):
            turns = MANY_TURNS if isinstance(part, Rotation) and not fit else 4 * np.pi
            radians = 2.1 * np.pi if part.sums else turns
            size = np.divide(radians, part.scale) + np.zeros(len(at))
            if low is not None and high is not None:
                seen = FAR * np.maximum(-low, high)
                least = LEAST_RANGE_IN_TOLERANCES * space.tolerances[at] / part.scale
                # An orientation may lie anywhere, but relative turns stay near the fitted sizes.
                size = np.maximum(size if part.mode == "absolute" else least, seen.max())
            watch.low[at], watch.high[at] = -size, size
    if not fit:
        at = _physical(space)
        watch.near_low[at], watch.near_high[at] = -_ANY, _ANY
    else:
        at = _positions(space)
        watch.small[at] = np.maximum(np.negative(fit.low), fit.high)[at] * fit.least_peak / _SHRUNK
    return watch


def refuse_far_levels(space: ActionSpace, actions: Reals) -> None:
    """`actions` are (B, T, D). The quantizer itself keeps a `tolerance` that was declared."""
    for part in space.components:
        if isinstance(part, Levels) and part.tolerance is None:
            values = actions[..., part.columns].astype(np.float64)
            if (far := np.abs(values - part.snapped(values)) > part.near).any():
                chunk, frame, at = first_index(far)
                reason = (
                    f"{values[chunk, frame, at]:g} is more than {part.near:.3g} from every level "
                    f"({part.values[0]:g} to {part.values[-1]:g}). Add levels or use Linear (for "
                    "a preset, gripper='continuous'). To take the nearest level, round the values "
                    "or set Levels(tolerance=)."
                )
                raise ChunkError(chunk, frame, part.columns[at], reason)


def _fills_unit_range(frames: Reals) -> bool:
    """Whether every column of (N, columns) runs from about -1 to about 1."""
    if len(frames) < _FEWEST_FRAMES or frames.shape[1] < _FEWEST_COLUMNS:
        return False
    if frames.min(axis=0).max() > -0.9 or frames.max(axis=0).min() < 0.9:
        return False
    return bool((np.abs(frames) > 1.05).mean(axis=0).max() < 0.03)


def batch_fills_unit_range(watch: Watch, actions: Reals) -> bool:
    """Whether a large batch (B, T, D) runs over ±1 where it should not, by a sample of frames."""
    if actions.shape[0] * actions.shape[1] < _FEWEST_FRAMES:
        return False
    at = np.flatnonzero(np.isfinite(watch.near_low))
    low, high = watch.near_low[at], watch.near_high[at]
    # With its margin of one range each way, a fit on ±1 itself reaches past ±2.5.
    if (low <= -2.5).all() and (high >= 2.5).all() and (high < _ANY).all():
        return False
    frames = actions.reshape(-1, actions.shape[2])
    return _fills_unit_range(frames[:: -(-len(frames) // _JUDGED_FRAMES), at])


def _are_normalised(watch: Watch, actions: Reals) -> bool:
    """One chunk shows it by leaving the fitted ranges, and a large batch by filling ±1."""
    at = np.flatnonzero(np.isfinite(watch.near_low))
    values, low, high = actions[..., at], watch.near_low[at], watch.near_high[at]
    least, most = values.min(axis=1), values.max(axis=1)
    peaks = np.maximum(-least, most).max(axis=1, initial=0)
    is_within = (peaks > 0.75) & (peaks <= _NORMALISED)
    strays = ((least < low) | (most > high)).sum(axis=1)
    return (is_within & (strays >= watch.strays)).any() or batch_fills_unit_range(watch, actions)


def warn_if_fitted_on_normalised(space: ActionSpace, frames: Iterable[Floats]) -> None:
    """`frames` are parts (N, D) of the training data."""
    at = _physical(space)
    if at and _fills_unit_range(
        np.concatenate([part[:, at].astype(np.float32) for part in frames])
    ):
        warn(_IS_NORMALISED)


def warn_if_unusual(space: ActionSpace, watch: Watch, actions: Reals) -> None:
    outside = (actions.min(axis=(0, 1)) < watch.low) | (actions.max(axis=(0, 1)) > watch.high)
    if outside.any():
        column = int(outside.argmax())
        warn(
            f"Values of {space.label(column)} are far outside what this codec expects "
            f"({watch.low[column]:.4g} to {watch.high[column]:.4g}). Are they in other units, "
            "such as degrees for radians, or a controller's range of ±1 for metres?"
        )
    elif _are_normalised(watch, actions):
        warn(_IS_NORMALISED)
    watched = np.flatnonzero(watch.small > 0)
    first = np.abs(actions[:, 0, watched])
    large = first >= watch.small[watched]
    shrunk = ((first != 0) & ~large) & (large.sum(axis=1, keepdims=True) <= spared(len(watched)))
    if shrunk.any():
        column = int(watched[first_index(shrunk)[1]])
        warn(
            f"Values of {space.label(column)} and the other positions are far smaller "
            "than any that this codec was fitted on. Are they in other units, such as radians for "
            "degrees, or normalised? The tolerance may then hide the whole motion."
        )
