"""FAST and 256 bins on any action space, with errors measured as the codec's are."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..fitting.evaluation import Tally
from ..spaces import so3
from ..spaces.component import Component, Start
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace
from . import fast

Chunks = tuple[Floats, Start]

_SHARE = 0.99


class Score(NamedTuple):
    """Errors are in tolerances. `within` is the share of chunks that keep wholly to them."""

    mean_tokens: float
    p99_tokens: int
    rmse: float
    worst: float
    within: float


def _rmse(space: ActionSpace, errors: list[Floats]) -> float:
    """Levels are left out: the codec has no error there, which would flatter it."""
    moving = [c for part in space.moving for c in part.columns]
    kept = [group[:, :, moving] if moving else group for group in errors]
    return float(np.sqrt(sum(np.square(k).sum() for k in kept) / sum(k.size for k in kept)))


def _peaks(errors: list[Floats]) -> Floats:
    return np.concatenate([group.max(axis=(1, 2)) for group in errors])


def score(space: ActionSpace, lengths: Iterable[int], errors: list[Floats]) -> Score:
    tally, peaks = Tally(space.width), _peaks(errors)
    tally.lengths.update(lengths)
    worst, within = float(peaks.max()), float(np.mean(peaks <= 1))
    return Score(tally.mean_tokens, tally.p99_tokens, _rmse(space, errors), worst, within)


def binned(space: ActionSpace, training: list[Chunks], tested: list[Chunks]) -> Score:
    """One token a value. The bins span the tested chunks too, so that nothing is clipped."""
    low = np.min([chunks.min(axis=(0, 1)) for chunks, _ in training + tested], axis=0)
    high = np.max([chunks.max(axis=(0, 1)) for chunks, _ in training + tested], axis=0)
    step = np.where(high > low, high - low, 1.0) / 255
    errors = [
        space.errors(chunks, low + np.rint((chunks - low) / step) * step, start)
        for chunks, start in tested
    ]
    return score(space, (chunk.size for chunks, _ in tested for chunk in chunks), errors)


class _Signal:
    """One component as FAST does best with it: a path from its anchor, in tolerances."""

    def __init__(self, part: Component, chunks: Floats, start: Start) -> None:
        self._part, self._path = part, part.to_trajectory(chunks, start)
        self._unit: Floats | float = 1.0
        values, origin = self._path, np.zeros(1)
        if isinstance(part, Linear):
            self._unit = np.divide(part.tolerance, part.scale)
        elif isinstance(part, Rotation):
            values, self._unit = so3.log(values), part.tolerance
        elif isinstance(part, Levels):
            # A level comes back right while the error is under half the gap to the next.
            self._unit = float(np.diff(part.values).min() / 2) if part.values[1:] else 1.0
            values = part.snapped(values)
            origin = part.snapped(part.anchored(start, len(chunks)))[:, None]
        self._values = values
        self.values: Floats = (values - origin) / self._unit

    def errors(self, scale: float) -> Floats:
        part, got = self._part, self._values + fast.errors(self.values, scale) * self._unit
        if isinstance(part, Rotation):
            got = so3.exp(got)
        elif isinstance(part, Levels):
            got = part.snapped(got)
        return part.errors(self._path, got)


def fast_baseline(
    space: ActionSpace,
    training: list[Chunks],
    tested: list[Chunks],
    rival: list[Floats],
    vocab_size: int,
    equal_rmse: bool,
) -> Score:
    """FAST at the RMSE of the errors `rival`, or else with 99% of its chunks as close as theirs."""
    known, scored = (
        [[_Signal(part, *chunks) for part in space.components] for chunks in groups]
        for groups in (training, tested)
    )
    order = np.argsort([column for part in space.components for column in part.columns])

    def errors(scale: float) -> list[Floats]:
        return [np.dstack([one.errors(scale) for one in group])[:, :, order] for group in scored]

    rmse, bound = _rmse(space, rival), max(1.0, float(np.quantile(_peaks(rival), _SHARE)))

    def is_enough(scale: float) -> bool:
        if equal_rmse:
            return _rmse(space, errors(scale)) <= rmse
        return bool(np.mean(_peaks(errors(scale)) <= bound) >= _SHARE)

    scale = fast.least_scale(is_enough, "the codec's error")
    learnt, coded = (
        [np.dstack([one.values for one in group]) for group in groups] for groups in (known, scored)
    )
    return score(space, fast.row_lengths(learnt, coded, scale, vocab_size).tolist(), errors(scale))
