"""Row lengths and errors on episodes, cut into windows as `fit` cuts them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from ..checks import positive_number, printable
from ..engine import arguments
from ..engine.backends import NumpyEngine
from ..engine.definition import FitSummary
from ..errors import ActionCodec2Error
from ..reservoir import Reservoir
from ..spaces.episodes import Census, Recording, recordings, suited
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace
from ..windows.cutting import WindowBatch, WindowSample, usual_stride
from ..windows.window_coder import Coded, WindowCoder, unplaced_parts

# Windows are gathered up to this many values, so that short episodes still make batches.
_GATHERED_VALUES = 1 << 19


@dataclass(frozen=True)
class Evaluation:
    """What `ActionCodec2.evaluate` measured. Errors are measured as the tolerance is.

    Attributes:
        fingerprint: That of the codec.
        chunks: The windows of `horizon` frames, a tenth of that apart. A shorter episode is one.
        mean_tokens, p99_tokens, max_tokens: The lengths of the rows, with their end id.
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


class ColumnError(NamedTuple):
    """The three numbers are in `unit`: physical, after the component's scale."""

    name: str
    kind: str
    unit: str | None
    tolerance: float
    rmse: float
    worst_error: float


def column_errors(
    space: ActionSpace, rmse: ArrayLike, worst: ArrayLike, names: Sequence[str] = ()
) -> list[ColumnError]:
    """From each column's errors in tolerances, (D,). `names` replace those of the space."""
    sizes = (space.tolerances * np.array([np.ones(space.width), rmse, worst])).T.tolist()
    found = []
    for at, name in enumerate(names or space.names or [""] * space.width):
        part = space.owner(at)
        kind = (part.mode or "levels") + " rotation" * isinstance(part, Rotation)
        found.append(ColumnError(name.strip() or f"column {at}", kind, part.unit, *sizes[at]))
    return found


def errors_in(space: ActionSpace, evaluation: Evaluation) -> list[ColumnError]:
    """Those that `evaluation` measured."""
    sizes = np.array([evaluation.column_rmse, evaluation.column_max_error]) / space.tolerances
    return column_errors(space, sizes[0], sizes[1])


def error_lines(columns: Sequence[ColumnError]) -> Iterator[str]:
    """A table for a terminal."""
    room = min(max(6, *(len(column.name) for column in columns)), 32)
    yield f"  {'column':<{room}}  {'tolerance':>10}  {'RMSE':>10}  {'worst':>10}"
    for name, kind, unit, *sizes in columns:
        notes = unit, "(summed)" * kind.startswith(("delta", "acceleration"))
        cells = ["exact" if kind == "levels" and not sizes[2] else f"{n:.3g}" for n in sizes]
        row = f"  {printable(name):<{room}}" + "".join(f"  {cell:>10}" for cell in cells)
        yield " ".join([row, *map(printable, filter(None, notes))])


def is_what_fit_saw(fit: FitSummary, census: Census) -> bool:
    """Whether some episodes have the counts and ranges of those that a codec was fitted on."""
    # Loosely, as the same episodes may come in another dtype.
    same_range = np.allclose([census.low[0], census.high[0]], [fit.low, fit.high], 1e-6, 0)
    return (census.episodes, census.frames) == (fit.episodes, fit.frames) and same_range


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
    def overall_rmse(self) -> float:
        return float(np.sqrt(np.square(self.rmse).mean()))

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


def measure(
    coder: WindowCoder,
    batches: Iterable[WindowBatch],
    watch: Callable[[WindowBatch, Coded], object] = lambda batch, coded: None,
) -> Tally:
    """Encode, decode and count every window. `watch` is shown each batch as it is coded."""
    tally = Tally(coder.space.width)
    for batch in batches:
        coded = coder.round_trip(batch)
        tally.add(map(len, coded.rows), coded.errors)
        watch(batch, coded)
    return tally


def read_timing(
    fit: FitSummary | None, horizon: int | None, fps: float | None
) -> tuple[int, float | None]:
    """The horizon and the rate: as given, else as fitted, else one second's frames."""
    rate = (fit.fps if fit else None) if fps is None else positive_number("fps", fps)
    if horizon is not None:
        return arguments.read_horizon(horizon), rate
    if fit:
        return fit.horizon, rate
    if rate is None:
        raise ActionCodec2Error(
            "This codec was not fitted, so evaluate needs horizon=, the frames in a chunk, or fps=."
        )
    return arguments.read_horizon(max(1, round(rate))), rate


def _every_window(sample: WindowSample, read: Iterable[Recording]) -> Iterator[WindowBatch]:
    """Each is forgotten once it is handed on."""
    for number, recording in enumerate(read):
        sample.add(number, recording)
        if sample.runs.cost * sample.census.width >= _GATHERED_VALUES:
            yield from sample.batches()
            sample.runs = sample.runs.piece(0)
    yield from sample.batches()


def measure_episodes(
    engine: NumpyEngine,
    episodes: Any,
    states: Any,
    horizon: int | None,
    fps: float | None,
    fingerprint: str,
) -> Evaluation:
    """Read `episodes` once, holding little more than one of them at a time."""
    definition, space, fit = engine.definition, engine.space, engine.definition.fit
    horizon, fps = read_timing(fit, horizon, fps)
    arguments.read_clock(definition.codec_fps, horizon, fps)
    sample = WindowSample(space, horizon, usual_stride(horizon), Reservoir(0, 2**62))
    episodes = suited(episodes, space, fit.anchored_on if fit else None)
    batches = _every_window(sample, recordings(episodes, states, space.width))
    first = next(batches)  # Only now is it known whether there are states.
    unplaced = unplaced_parts(space, sample.census.has_states)
    coder = WindowCoder(definition, engine.name, unplaced, fps)
    return evaluation_of(coder, sample, measure(coder, chain([first], batches)), fingerprint)


def evaluation_of(
    coder: WindowCoder, sample: WindowSample, tally: Tally, fingerprint: str
) -> Evaluation:
    """The figures of `tally`, which `measure` took on the windows of `sample`."""
    space, fit, census = coder.space, coder.definition.fit, sample.census
    return Evaluation(
        fingerprint=fingerprint,
        fps=coder.fps,
        horizon=sample.horizon,
        episodes=census.episodes,
        frames=census.frames,
        chunks=tally.chunks,
        mean_tokens=tally.mean_tokens,
        p99_tokens=tally.p99_tokens,
        max_tokens=tally.max_tokens,
        max_error=float(tally.worst.max()),
        rmse=tally.overall_rmse,
        column_max_error=tuple((tally.worst * space.tolerances).tolist()),
        column_rmse=tuple((tally.rmse * space.tolerances).tolist()),
        is_training_data=fit is not None and is_what_fit_saw(fit, census),
    )
