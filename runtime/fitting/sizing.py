"""How far each table must reach, and how much of the tolerance rounding needs."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..errors import ActionCodec2Error, warn
from ..quantize.tables import ROUNDING, margin_for, own_tolerance, spacing_for, step_caps
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace
from .planning import moving_channels
from .windows import WindowSample

# A codec that has seen no data keeps more of its tolerance for rounding, to suit larger values.
_FITTED_MARGIN, _UNFITTED_MARGIN = 1 / 256, 1 / 64
UNFITTED_REACH = 2000
_ROTATION_MAGNITUDE = 32.0


class Sizes(NamedTuple):
    dtype: str
    margins: dict[int, float]
    # In steps, for the evenly spaced channels.
    reach: dict[int, int]


def _sizes(
    space: ActionSpace, dtype: str, share: float, extents: dict[int, tuple[float, float, float]]
) -> Sizes:
    """`extents` holds each channel's longest jump, and the magnitudes it needs and would like."""
    sizes = Sizes(dtype, {}, {})
    for column, part in moving_channels(space):
        jump, needed, liked = extents[column]
        affordable = own_tolerance(part, column) / 4.001 / ROUNDING[dtype]
        margin = margin_for(part, column, share, max(needed, min(liked, affordable)), dtype)
        sizes.margins[column] = margin
        if isinstance(part.primitives, str):
            frames = (part.max_segment or 1) if isinstance(part, Linear) else 1
            jump = min(jump, max(step_caps(part, column, margin)) * frames) * part.order
            sizes.reach[column] = math.ceil(min(jump / spacing_for(part, column, margin), 1e30)) + 2
            # A waypoint's cell is one more than its move.
            sizes.reach[column] += part.primitives == "waypoint"
    return sizes


def unfitted_sizes(space: ActionSpace) -> Sizes:
    extents = {
        column: (np.pi, _ROTATION_MAGNITUDE / 4, _ROTATION_MAGNITUDE)
        if isinstance(part, Rotation)
        else (UNFITTED_REACH * own_tolerance(part, column), 0.0, 0.0)
        for column, part in moving_channels(space)
    }
    return _sizes(space, "float32", _UNFITTED_MARGIN, extents)


def _linear_extent(
    part: Linear, column: int, sample: WindowSample, horizon: int, slowdown: float
) -> tuple[float, float, float]:
    low, high = float(sample.low[0, column]), float(sample.high[0, column])
    size = max(-low, high)
    if part._sums:
        step = max(high - low, size) * slowdown * (horizon if part.mode == "acceleration" else 1)
        return 2 * step, 4 * size, 2 * step * horizon
    if part.mode == "absolute" and part.anchor is not None:
        anchor = part.anchor[part.columns.index(column)]
        low, high = min(low, anchor), max(high, anchor)
    else:
        low, high = min(low, sample.low[1, column]), max(high, sample.high[1, column])
    return 2 * (high - low), max(size, high - low), 4 * (size + high - low)


def fitted_sizes(space: ActionSpace, sample: WindowSample, horizon: int, slowdown: float) -> Sizes:
    """Tables that reach twice each column's range. `slowdown` is data frames per codec frame."""
    extents = {
        column: (np.pi, _ROTATION_MAGNITUDE / 4, _ROTATION_MAGNITUDE)
        if isinstance(part, Rotation)
        else _linear_extent(part, column, sample, horizon, slowdown)
        for column, part in moving_channels(space)
    }
    try:
        return _sizes(space, "float32", _FITTED_MARGIN, extents)
    except ActionCodec2Error:
        if not sample.is_float64:
            raise
    sizes = _sizes(space, "float64", _FITTED_MARGIN, extents)
    warn("A tolerance is finer than float32 can keep, so this codec decodes only to dtype=float64.")
    return sizes
