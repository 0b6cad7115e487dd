"""Tolerances from the data's own ranges."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats
from ..checks import one_of, positive_number
from ..errors import warn
from .component import MODES, Component
from .episodes import recordings
from .levels import Levels
from .linear import Linear

_SUMMED_FRAMES = 10
# float32 has 24 bits, and the codec keeps a few of them as a margin for rounding.
_FINEST_SHARE, _FINEST_FLOAT64_SHARE = 2.0**-17, 2.0**-46
# A column that moves by less than this share of its size shows only its type's rounding.
_FLICKER, _FLOAT64_FLICKER = 2.0**-22, 2.0**-40


class Ranges(NamedTuple):
    """By column: its range as a position, and the finest tolerance that its type keeps there."""

    ranges: Floats
    finest: Floats
    # The columns whose motion is small beside that tolerance.
    blurred: list[int]

    def warn_if_blurred(self, column: int, tolerance: float) -> None:
        if column in self.blurred and tolerance <= self.finest[column]:
            warn(
                f"Column {column} has a range of {self.ranges[column]:.3g}, but lies so far from 0 "
                f"that float32 keeps no tolerance under {self.finest[column]:.3g}, so its motion "
                "is blurred or lost. Subtract its offset, or save it as float64."
            )


def quantum(values: Floats) -> float:
    """The spacing of the grid that a column's values lie on, or 0 if they show none."""
    distinct = np.unique(values)
    gaps = np.diff(distinct)
    # A few distinct values are levels or a short recording, not a sensor's resolution.
    if len(distinct) < 12 or len(distinct) > len(values) // 2:
        return 0.0
    step = np.median(gaps[gaps < 1.5 * np.quantile(gaps, 0.1)])
    on_grid = np.abs(gaps / step - np.rint(gaps / step)) < 0.05
    return float(step) if (on_grid & (gaps > step / 2)).mean() > 0.9 else 0.0


def _positions(episode: Floats, mode: str) -> Floats:
    for _ in range({"delta": 1, "acceleration": 2}.get(mode, 0)):
        total = episode.cumsum(axis=0)
        episode = np.concatenate(
            [total[:_SUMMED_FRAMES], total[_SUMMED_FRAMES:] - total[:-_SUMMED_FRAMES]]
        )
    return episode


def ranges_of(episodes: Sequence[Floats], mode: str, is_float64: bool) -> Ranges:
    positions = np.concatenate([_positions(episode, mode) for episode in episodes])
    low, high = np.quantile(positions, [0.01, 0.99], axis=0)
    # Columns may differ in unit, so only one that never moves borrows the others' range.
    ranges = np.where(high > low, high - low, np.ptp(positions, axis=0))
    moving = ranges[ranges > 0]
    ranges = np.where(ranges > 0, ranges, np.median(moving) / 4 if len(moving) else 1.0)
    size, span = np.abs(positions).max(axis=0), np.ptp(positions, axis=0)
    finest = size * _FINEST_SHARE
    # Only motion far from 0 is worth a codec that decodes to float64 alone.
    is_far = (span < size / 8) & (span > size * (_FLOAT64_FLICKER if is_float64 else _FLICKER))
    if is_float64:
        finer = np.maximum(size * _FINEST_FLOAT64_SHARE, span * _FINEST_SHARE)
        return Ranges(ranges, np.maximum(np.where(is_far, finer, finest), 1e-12), [])
    blurred = np.flatnonzero(is_far & (finest > ranges / 10)).tolist()
    return Ranges(ranges, np.maximum(finest, 1e-12), blurred)


def infer_components(episodes: Iterable[Any], mode: str, relative: float) -> list[Component]:
    one_of("mode", mode, MODES)
    relative = positive_number("relative_tolerance", relative)
    arrays: list[Floats] = []
    is_float64 = True
    for episode, _ in recordings(episodes):
        is_float64 &= episode.dtype == np.float64 or not len(episode)
        arrays.append(episode.astype(np.float64))
    values = np.concatenate(arrays)
    found = ranges_of(arrays, mode, is_float64)
    floors = np.maximum([quantum(column) for column in values.T], found.finest)
    tolerances = np.maximum(found.ranges * relative, floors)

    levels: list[Component] = []
    if mode in ("delta", "acceleration"):
        distinct = [np.unique(column) for column in values.T]
        levels = [Levels([at], seen) for at, seen in enumerate(distinct) if len(seen) == 2]
    columns = sorted(set(range(values.shape[1])) - {part.columns[0] for part in levels})
    for column in columns:
        found.warn_if_blurred(column, tolerances[column])
    return [Linear(columns, tolerances[columns], mode), *levels] if columns else levels
