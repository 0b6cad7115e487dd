"""Row lengths and errors on episodes, cut into windows as `fit` cuts them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays import Floats, Reals, Rows
from ..checks import positive_number
from ..core import calls
from ..core.definition import FitSummary
from ..core.engine import NumpyEngine, make_engine
from ..core.fitting import _as_recorded, _start
from ..core.serialization import fingerprint_of
from ..core.transcoding import decode_rows, encode_chunks
from ..core.windows import WindowBatch, WindowSample
from ..errors import ActionCodec2Error, ChunkError
from ..spaces.component import Component, Motion, Start
from ..spaces.space import ActionSpace, errors_in_tolerances, label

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

    def matches(self, fit: FitSummary) -> bool:
        # Loosely, as the same episodes may come in another dtype.
        same_range = np.allclose([self.low[0], self.high[0]], [fit.low, fit.high], 1e-6, 0)
        return (self.episodes, self.frames) == (fit.episodes, fit.frames) and same_range


def _is_offset(part: Component) -> bool:
    return isinstance(part, Motion) and part.mode == "offset"


class _RoundTrip:
    """Codes a recorded window as the codec would code a policy's chunk of the same motion."""

    def __init__(self, engine: NumpyEngine, has_states: bool, fps: float | None) -> None:
        parts = engine.space.components
        recorded = [_as_recorded(part, has_states) for part in parts]
        self._recorded, self._fps = ActionSpace(recorded), fps
        self._pairs = list(zip(parts, recorded, strict=True))
        coded = [part if _is_offset(part) else other for part, other in self._pairs]
        space = ActionSpace(coded, engine.space.names)
        self._engine = make_engine(replace(engine.definition, space=space), engine.name)

    def _chunks(self, actions: Reals, start: Start) -> Floats:
        chunks = actions.astype(np.float64)
        for part, recorded in self._pairs:
            if _is_offset(part):
                path = recorded._to_trajectory(actions, start)
                chunks[:, :, part.columns] = part._to_actions(path, start)
        return chunks

    def __call__(self, batch: WindowBatch) -> tuple[Rows, Floats]:
        """The rows, and the errors in tolerances, (B, T, D)."""
        engine, fps, horizon = self._engine, self._fps, batch.actions.shape[1]
        try:
            start = _start(self._recorded, batch)
            chunks = self._chunks(batch.actions, start)
            rows = encode_chunks(engine, chunks, start, fps, True, 1)
        except ChunkError as error:
            frame = batch.starts[error.chunk] + error.frame
            raise ActionCodec2Error(
                f"Episode {batch.episodes[error.chunk]}, frame {frame}, "
                f"{label(engine.space, error.column)}: {error.reason}"
            ) from None
        back, _ = decode_rows(engine, rows, horizon, None, start, fps, engine.definition.dtype)
        return rows, errors_in_tolerances(engine.space, chunks, back, start)


def _read_timing(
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
    definition, space = engine.definition, engine.space
    horizon, fps = _read_timing(definition.fit, horizon, fps)
    calls.read_clock(definition.codec_fps, horizon, fps)
    windows = _EveryWindow(space.width, horizon)
    round_trip = _RoundTrip(engine, states is not None, fps)
    lengths: Counter[int] = Counter()
    worst, squares, frames = np.zeros(space.width), np.zeros(space.width), 0
    for batch in windows.stream(episodes, states):
        rows, errors = round_trip(batch)
        lengths.update(map(len, rows))
        worst = np.maximum(worst, errors.max(axis=(0, 1)))
        squares += np.square(errors).sum(axis=(0, 1))
        frames += errors.shape[0] * errors.shape[1]
    sizes, counts = np.array(sorted(lengths.items())).T
    chunks = int(counts.sum())
    p99_rank = np.ceil(0.99 * (chunks - 1))
    return Evaluation(
        fingerprint=fingerprint_of(definition),
        fps=fps,
        horizon=horizon,
        episodes=windows.episodes,
        frames=windows.frames,
        chunks=chunks,
        mean_tokens=float(sizes @ counts / chunks),
        p99_tokens=int(sizes[np.searchsorted(counts.cumsum(), p99_rank, side="right")]),
        max_tokens=int(sizes[-1]),
        max_error=float(worst.max()),
        rmse=float(np.sqrt(squares.mean() / frames)),
        column_max_error=tuple((worst * space.tolerances).tolist()),
        column_rmse=tuple((np.sqrt(squares / frames) * space.tolerances).tolist()),
        is_training_data=definition.fit is not None and windows.matches(definition.fit),
    )
