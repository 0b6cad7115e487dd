"""Tolerances from the data's own ranges."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..arrays import Floats
from ..checks import one_of, positive_number
from .component import MODES, Component
from .episodes import checked_episodes
from .levels import Levels
from .linear import Linear

_SUMMED_FRAMES = 10
# float32 has 24 bits, and the codec keeps a few of them as a margin for rounding.
_FINEST_SHARE = 2.0**-17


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


def ranges_of(episodes: Sequence[Floats], mode: str) -> tuple[Floats, Floats]:
    """Each column's range as a position, and the finest tolerance that float32 keeps there."""
    positions = np.concatenate([_positions(episode, mode) for episode in episodes])
    low, high = np.quantile(positions, [0.01, 0.99], axis=0)
    # Columns may differ in unit, so only one that never moves borrows the others' range.
    ranges = np.where(high > low, high - low, np.ptp(positions, axis=0))
    moving = ranges[ranges > 0]
    ranges = np.where(ranges > 0, ranges, np.median(moving) / 4 if len(moving) else 1.0)
    return ranges, np.maximum(np.abs(positions).max(axis=0) * _FINEST_SHARE, 1e-12)


def infer_components(episodes: Iterable[Any], mode: str, relative: float) -> list[Component]:
    one_of("mode", mode, MODES)
    relative = positive_number("relative_tolerance", relative)
    arrays = [episode.astype(np.float64) for episode in checked_episodes(episodes, None)]
    values = np.concatenate(arrays)
    ranges, finest = ranges_of(arrays, mode)
    floors = np.maximum([quantum(column) for column in values.T], finest)
    tolerances = np.maximum(ranges * relative, floors)

    levels: list[Component] = []
    if mode in ("delta", "acceleration"):
        distinct = [np.unique(column) for column in values.T]
        levels = [Levels([at], seen) for at, seen in enumerate(distinct) if len(seen) == 2]
    columns = sorted(set(range(values.shape[1])) - {part.columns[0] for part in levels})
    return [Linear(columns, tolerances[columns], mode), *levels] if columns else levels
