"""Warnings for values that can be coded, but that are probably not what the caller meant."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Reals, first_index
from ..errors import warn
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace
from .definition import Definition

# In ranges beyond the fitted one. Degrees for radians overshoot by far more, and a jump of twice
# the range by less.
_FAR = 4
_LEAST_RANGE_IN_TOLERANCES = 25
_SHRUNK = 10
_MANY_TURNS = 16 * np.pi


class Watch(NamedTuple):
    """By column: the usual range, and a size that some columns of a frame should reach (or 0)."""

    low: Floats
    high: Floats
    small: Floats


def _positions(space: ActionSpace) -> list[int]:
    lines = [part for part in space.components if isinstance(part, Linear)]
    return [column for part in lines if part.mode == "absolute" for column in part.columns]


def least_peak(space: ActionSpace, low: Floats, high: Floats, frames: Iterable[Floats]) -> float:
    sizes = np.maximum(-low, high)
    columns = [column for column in _positions(space) if sizes[column] > 0]
    if len(columns) < 2:
        return 0.0
    shares = (np.sort(abs(part[:, columns]) / sizes[columns], axis=1) for part in frames)
    return min(float(ranked[:, -1 - _spared(len(columns))].min()) for ranked in shares)


def _spared(columns: int) -> int:
    """How many columns may keep their size when the rest change units, as a gripper does."""
    return int(columns >= 4)


def watch_for(definition: Definition) -> Watch:
    space, fit = definition.space, definition.fit
    watch = Watch(
        np.full(space.width, -np.inf), np.full(space.width, np.inf), np.zeros(space.width)
    )
    for part in space.components:
        at = list(part.columns)
        low, high = (np.array(fit.low)[at], np.array(fit.high)[at]) if fit else (None, None)
        if isinstance(part, Linear) and low is not None and high is not None:
            least = _LEAST_RANGE_IN_TOLERANCES * np.divide(part.tolerance, part.scale)
            span = np.maximum(high - low, least)
            if part.mode == "offset":
                low, high = -span, span
            watch.low[at], watch.high[at] = low - _FAR * span, high + _FAR * span
        elif (
            isinstance(part, (Linear, Rotation))
            and part.unit == "rad"
            and len(part.channels) == len(at)
        ):
            turns = _MANY_TURNS if isinstance(part, Rotation) and not fit else 4 * np.pi
            radians = 2.1 * np.pi if part.sums else turns
            size = np.divide(radians, part.scale) + np.zeros(len(at))
            if low is not None and high is not None:
                seen = _FAR * np.maximum(-low, high)
                least = _LEAST_RANGE_IN_TOLERANCES * space.tolerances[at] / part.scale
                # An orientation may lie anywhere, but relative turns stay near the fitted sizes.
                size = np.maximum(size if part.mode == "absolute" else least, seen.max())
            watch.low[at], watch.high[at] = -size, size
    if fit:
        at = _positions(space)
        watch.small[at] = np.maximum(np.negative(fit.low), fit.high)[at] * fit.least_peak / _SHRUNK
    return watch


def warn_of_far_levels(space: ActionSpace, actions: Reals) -> bool:
    for part in space.components:
        if isinstance(part, Levels) and part.tolerance is None:
            values = actions[..., part.columns].astype(np.float64)
            if (far := np.abs(values - part.snapped(values)) > part.near).any():
                # The value is left out so that Python shows the warning once, not for each batch.
                warn(
                    f"Values of {space.label(part.columns[first_index(far)[-1]])} lie more than "
                    f"{part.near:.3g} from every level ({part.values[0]:g} to {part.values[-1]:g})"
                    ", and decode to the nearest one. Add levels or use Linear; or set "
                    "Levels(tolerance=) to accept them."
                )
                return True
    return False


def warn_if_unusual(space: ActionSpace, watch: Watch, actions: Reals) -> None:
    warn_of_far_levels(space, actions)
    outside = (actions.min(axis=(0, 1)) < watch.low) | (actions.max(axis=(0, 1)) > watch.high)
    if outside.any():
        column = int(outside.argmax())
        warn(
            f"Values of {space.label(column)} are far outside what this codec expects "
            f"({watch.low[column]:.4g} to {watch.high[column]:.4g}). Are they in other units, "
            "such as degrees for radians?"
        )
    watched = np.flatnonzero(watch.small > 0)
    first = np.abs(actions[:, 0, watched])
    large = first >= watch.small[watched]
    shrunk = ((first != 0) & ~large) & (large.sum(axis=1, keepdims=True) <= _spared(len(watched)))
    if shrunk.any():
        column = int(watched[first_index(shrunk)[1]])
        warn(
            f"Values of {space.label(column)} and the other positions are far smaller "
            "than any that this codec was fitted on. Are they in other units, such as radians for "
            "degrees, or normalised? The tolerance may then hide the whole motion."
        )
