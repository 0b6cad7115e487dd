"""Each column's range, resolution and period, measured on its own values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..errors import warn

_SUMMED_FRAMES = 10
# float32 has 24 bits, and the codec keeps a few of them as a margin for rounding.
_FINEST_SHARE, _FINEST_FLOAT64_SHARE = 2.0**-17, 2.0**-46
# A column that moves by less than this share of its size shows only its type's rounding.
_FLICKER, _FLOAT64_FLICKER = 2.0**-22, 2.0**-40

_TURNS = (2 * np.pi, 360.0)
# A column that jitters or creeps is idle if its range is under this share of the others'.
_IDLE_SHARE = 0.05
_COARSE_STEPS = 32
# In steps of the grid. Just over a half lets the codec's steps be the grid's own.
GRID_TOLERANCE = 0.51


class Ranges(NamedTuple):
    """By column: its range as a position, and the finest tolerance that its type keeps there."""

    ranges: Floats
    finest: Floats
    # The columns whose motion is small beside that tolerance.
    blurred: list[int]
    # The columns that stand still or nearly so, and so borrow their range from the others.
    idle: list[int]

    def grid(self, column: int, values: Floats, mode: str, share: float) -> float | None:
        """The spacing of the column's values, if they are worth decoding exactly."""
        if column in self.idle:
            return None
        spacing = _coarse_grid(values, mode, self.ranges[column] * share)
        return spacing if spacing and spacing * GRID_TOLERANCE > 64 * self.finest[column] else None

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


def _coarse_grid(values: Floats, mode: str, tolerance: float) -> float | None:
    """The spacing of a grid that holds all the values, if `tolerance` would blur its few points."""
    distinct = np.unique(values if mode in ("absolute", "offset") else np.append(values, 0))
    if not 1 < len(distinct) <= len(values) // 4:
        return None
    offsets = distinct - distinct[0]
    for parts in (1, 2, 3, 4):
        steps = round(offsets[-1] / np.diff(distinct).min() * parts)
        spacing = offsets[-1] / steps
        if np.abs(offsets / spacing - np.rint(offsets / spacing)).max() < 1e-3:
            # With float32's digits, since 0.01 may have been saved as 0.009999999776.
            is_coarse = steps <= _COARSE_STEPS or (parts == 1 and spacing >= tolerance)
            return float(f"{spacing:.7g}") if is_coarse else None
    return None


def period_of(runs: Sequence[Floats], mode: str) -> float | None:
    """A whole turn, if one column's runs (T,) move by small steps and by jumps of about that."""
    values = np.concatenate(runs)
    moves = values if mode == "delta" else np.concatenate([np.diff(run) for run in runs])
    if mode in ("velocity", "acceleration") or not len(moves):
        return None
    for turn in _TURNS:
        is_jump = np.abs(moves) > turn / 2
        steps, rests = np.abs(moves[~is_jump]), np.abs(np.abs(moves[is_jump]) - turn)
        if (
            not is_jump.any()
            or not steps.any()
            or (mode != "delta" and np.ptp(values) > 1.05 * turn)
        ):
            continue
        is_slow = np.quantile(steps, 0.95) < turn / 16 and len(np.unique(values)) > 11
        if is_slow and np.mean(rests <= min(turn / 8, 3 * steps.max())) >= 0.8:
            return turn
    return None


def unwound(runs: Sequence[Floats], mode: str, turns: Mapping[int, float]) -> list[Floats]:
    """Runs (T, D) without the whole turns of those columns, and all on one side of the circle."""
    clean = [run.copy() for run in runs if len(run)]
    for column, turn in turns.items():
        angles = np.concatenate([run[:, column] for run in clean]) * (2j * np.pi / turn)
        middle = np.angle(np.exp(angles).mean()) * turn / (2 * np.pi)
        for values in (run[:, column] for run in clean):
            if mode == "delta":
                values -= turn * np.rint(values / turn)
            else:
                values[:] = np.unwrap(values, period=turn)
                values -= turn * np.rint((values.mean() - middle) / turn)
    return clean


def _borrowed(runs: Sequence[Floats], ranges: Floats, size: Floats, mode: str) -> Floats:
    """For a column that only jitters or creeps, a range like the others'. For the rest, 0."""
    steps = np.concatenate([np.diff(run, axis=0) for run in runs])
    if mode == "velocity" or len(steps) < 20:  # A velocity may be as rough as noise, and be meant.
        return np.zeros(len(ranges))
    spread = np.concatenate([run - run.mean(axis=0) for run in runs]).std(axis=0)
    jitters, creeps = steps.std(axis=0) > 0.7 * spread, ranges < size / 50
    if not len(others := ranges[(ranges > 0) & ~jitters & ~creeps]):
        return np.zeros(len(ranges))
    usual = np.median(others)
    # The others may have a smaller unit, so a column that creeps gets no more than its own size.
    borrowed = np.minimum(min(usual / 4, others.min()), np.where(jitters, np.inf, size))
    is_idle = (jitters | (creeps & (size < 10 * usual))) & (ranges < _IDLE_SHARE * usual)
    return np.where(is_idle & (ranges > 0) & (ranges < borrowed), borrowed, 0.0)


def _positions(episode: Floats, mode: str) -> Floats:
    for _ in range({"delta": 1, "acceleration": 2}.get(mode, 0)):
        total = episode.cumsum(axis=0)
        episode = np.concatenate(
            [total[:_SUMMED_FRAMES], total[_SUMMED_FRAMES:] - total[:-_SUMMED_FRAMES]]
        )
    return episode


def ranges_of(
    episodes: Sequence[Floats], mode: str, is_float64: bool, turns: Mapping[int, float]
) -> Ranges:
    """`turns` has the period of each column that wraps, in its own units."""
    runs = [_positions(episode, mode) for episode in unwound(episodes, mode, turns)]
    positions = np.concatenate(runs)
    low, high = np.quantile(positions, [0.01, 0.99], axis=0)
    ranges = np.where(high > low, high - low, np.ptp(positions, axis=0))
    ranges[list(turns)] = np.minimum(ranges[list(turns)], list(turns.values()))
    # Columns may differ in unit, so only one that shows no motion borrows the others' range.
    size, span = np.abs(positions).max(axis=0), np.ptp(positions, axis=0)
    borrowed = _borrowed(runs, ranges, size, mode)
    moves = (ranges > 0) & (borrowed == 0)
    still, idle = (
        np.median(ranges[moves]) / 4 if moves.any() else 1.0,
        np.flatnonzero(~moves).tolist(),
    )
    ranges = np.where(ranges > 0, np.maximum(ranges, borrowed), still)
    finest = size * _FINEST_SHARE
    # Only motion far from 0 is worth a codec that decodes to float64 alone.
    is_far = (span < size / 8) & (span > size * (_FLOAT64_FLICKER if is_float64 else _FLICKER))
    if is_float64:
        finer = np.maximum(size * _FINEST_FLOAT64_SHARE, span * _FINEST_SHARE)
        return Ranges(ranges, np.maximum(np.where(is_far, finer, finest), 1e-12), [], idle)
    blurred = np.flatnonzero(is_far & (finest > ranges / 10)).tolist()
    return Ranges(ranges, np.maximum(finest, 1e-12), blurred, idle)
