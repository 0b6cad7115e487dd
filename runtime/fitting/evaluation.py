"""Row lengths and errors on episodes, cut into windows as `fit` cuts them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Floats
from ..checks import positive_number
from ..engine import arguments as calls
from ..engine.backends import NumpyEngine
from ..engine.definition import FitSummary
from ..errors import ActionCodec2Error
from ..storage.serialization import fingerprint_of
from .round_trip import RoundTrip
from .windows import WindowBatch, WindowSample

# Short episodes are gathered up to this many values, so that the kernels get batches.
_GATHERED_VALUES = 1 << 16


@dataclass(frozen=True)
class Evaluation:
    """What `ActionCodec2.evaluate` measured. Errors are measured as the tolerance is.

    Attributes:
        fingerprint: That of the codec.
        chunks: The windows of `horizon` frames, a tenth of that apart. A shorter episode is one.
        max_error: The worst of any column at any frame, in tolerances.
        rmse: Over all columns and frames, in tolerances.
        column_max_error: In each column's physical unit. A rotation's all give its angle.
        column_rmse: In the same units.
        is_training_data: The episodes have the very counts and ranges that `fit` saw. A part of
            the training set is not recognised.
    """

    fingerprint: str
    fps: float | None
    horizon: int
    episodes: int
    frames: int
    chunks: int
    mean_tokens: float
    p99_tokens: int
    max_tokens: int
    max_error: float
    rmse: float
    column_max_error: tuple[float, ...]
    column_rmse: tuple[float, ...]
    is_training_data: bool


class _EveryWindow(WindowSample):
    """Drops no window, and forgets each once it is handed on."""

    def __init__(self, width: int, horizon: int) -> None:
        super().__init__(width, horizon, max(1, horizon // 10), most_frames=2**62, seed=0)

    def stream(self, episodes: Any, states: Any) -> Iterator[WindowBatch]:
        gathered = 0
        for frames in self.read(episodes, states):
            gathered += frames * self._width
            if gathered >= _GATHERED_VALUES:
                yield from self.batches()
                self._kept, gathered = [], 0
        yield from self.batches()


def is_what_fit_saw(fit: FitSummary, episodes: int, sample: WindowSample) -> bool:
    # Loosely, as the same episodes may come in another dtype.
    same_range = np.allclose([sample.low[0], sample.high[0]], [fit.low, fit.high], 1e-6, 0)
    return (episodes, sample.frames) == (fit.episodes, fit.frames) and same_range


class Tally:
    """Running totals over coded batches. `worst` and `rmse` are by column, in tolerances."""

    def __init__(self, width: int) -> None:
        self.lengths: Counter[int] = Counter()
        self.worst: Floats = np.zeros(width)
        self._squares, self._frames = np.zeros(width), 0

    def add(self, lengths: Iterable[int], errors: Floats) -> None:
        self.lengths.update(lengths)
        self.worst = np.maximum(self.worst, errors.max(axis=(0, 1)))
        self._squares += np.square(errors).sum(axis=(0, 1))
        self._frames += errors.shape[0] * errors.shape[1]

    @property
    def rmse(self) -> Floats:
        return np.sqrt(self._squares / self._frames)

    @property
    def chunks(self) -> int:
        return self.lengths.total()

    @property
    def mean_tokens(self) -> float:
        return sum(size * count for size, count in self.lengths.items()) / self.chunks

    @property
    def p99_tokens(self) -> int:
        sizes, counts = np.array(sorted(self.lengths.items())).T
        rank = np.ceil(0.99 * (self.chunks - 1))
        return int(sizes[np.searchsorted(counts.cumsum(), rank, side="right")])

    @property
    def max_tokens(self) -> int:
        return max(self.lengths)


def read_timing(
    fit: FitSummary | None, horizon: int | None, fps: float | None
) -> tuple[int, float | None]:
    rate = (fit.fps if fit else None) if fps is None else positive_number("fps", fps)
    if horizon is not None:
        return calls.read_horizon(horizon), rate
    if fit:
        return fit.horizon, rate
    if rate is None:
        raise ActionCodec2Error(
            "This codec was not fitted, so evaluate needs horizon=, the frames in a chunk, or fps=."
        )
    return calls.read_horizon(max(1, round(rate))), rate


def evaluate(
    engine: NumpyEngine, episodes: Any, states: Any, horizon: int | None, fps: float | None
) -> Evaluation:
    """Read `episodes` once, holding little more than one of them at a time."""
    definition, space, fit = engine.definition, engine.space, engine.definition.fit
    horizon, fps = read_timing(fit, horizon, fps)
    calls.read_clock(definition.codec_fps, horizon, fps)
    windows = _EveryWindow(space.width, horizon)
    round_trip, tally = RoundTrip(engine, states is not None, fps), Tally(space.width)
    for batch in windows.stream(episodes, states):
        coded = round_trip(batch)
        tally.add(map(len, coded.rows), coded.errors)
    return Evaluation(
        fingerprint=fingerprint_of(definition),
        fps=fps,
        horizon=horizon,
        episodes=windows.episodes,
        frames=windows.frames,
        chunks=tally.chunks,
        mean_tokens=tally.mean_tokens,
        p99_tokens=tally.p99_tokens,
        max_tokens=tally.max_tokens,
        max_error=float(tally.worst.max()),
        rmse=float(np.sqrt(np.square(tally.rmse).mean())),
        column_max_error=tuple((tally.worst * space.tolerances).tolist()),
        column_rmse=tuple((tally.rmse * space.tolerances).tolist()),
        is_training_data=fit is not None and is_what_fit_saw(fit, windows.episodes, windows),
    )
