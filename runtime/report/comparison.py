"""Other tolerances and other tokenizers, all trained on one sample and scored on another."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..arrays import Floats
from ..errors import ActionCodec2Error, ActionCodec2Warning
from ..fitting.evaluation import ColumnError, column_errors
from ..fitting.fitter import fit_definition
from ..fitting.settings import FitSettings
from ..spaces.component import Component
from ..spaces.episodes import Census
from ..spaces.space import ActionSpace
from ..windows.window_coder import WindowCoder, unplaced_parts
from .baselines import Chunks, Score, binned, codec_score, fast_baseline
from .motion import velocities
from .samples import DatasetSample, PartSample

FACTORS = (0.25, 0.5, 1.0, 2.0, 4.0)
STEPS = len(FACTORS) + 2
REFITTED, FAST_AT_EQUAL_RMSE = "ActionCodec2", "FAST at equal RMSE"


@dataclass
class Comparison:
    """`curve` is by multiple of the tolerances. `gaps` says what is missing, and why."""

    training_chunks: int = 0
    tested_chunks: int = 0
    # None unless the chunks are a sample.
    seed: int | None = None
    curve: dict[float, Score] = field(default_factory=dict)
    # At each multiple, in the columns' own units.
    errors: dict[float, list[ColumnError]] = field(default_factory=dict)
    methods: dict[str, Score] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    # The original chunks', to set beside each score's.
    velocities: Floats | None = None


def leading(columns: Sequence[ColumnError]) -> ColumnError:
    """The moving column with the largest tolerance, which stands for all where room is short."""
    return max(columns, key=lambda c: (c.kind != "levels", c.rmse > 0, c.tolerance))


def _scaled(part: Component, factor: float) -> Component:
    if part.mode is None:
        return part
    steps = part.primitives
    return part.with_changes(
        tolerance=np.multiply(part.arguments()["tolerance"], factor).tolist(),
        primitives=steps if isinstance(steps, str) else [step * factor for step in steps],
    )


def _refitted(
    coder: WindowCoder,
    space: ActionSpace,
    training: PartSample,
    tested: list[Chunks],
    reached: Census,
) -> tuple[Score, list[Floats]]:
    definition, backend = coder.definition, coder.engine.name
    size, rate = definition.row_format.vocab_size, definition.codec_fps
    settings = FitSettings(coder.fps, training.horizon, size, backend, codec_fps=rate)
    trained = replace(fit_definition(space, training, settings, reached), fit=None)
    again = WindowCoder(trained, backend, unplaced_parts(space, reached.has_states), coder.fps)
    return codec_score(again, tested)


def compare(
    coder: WindowCoder,
    data: DatasetSample,
    names: Sequence[str],
    most_values: int,
    advance: Callable[[int], object],
) -> Comparison:
    """The codec is fitted afresh, so that it has seen no more than FAST has.

    Args:
        names: The columns'.
        most_values: In the training sample; the tested one has half as many.
        advance: Called `STEPS` times.
    """
    if not (data.training.census.frames and data.held_out.census.frames):
        return Comparison(gaps=["The dataset is too small to train on one part and score another."])
    training, tested = data.training.thinned(most_values), data.held_out.thinned(most_values // 2)
    learnt, scored = (
        [(chunks.astype(np.float64), start) for chunks, start in map(coder.chunks, part.batches())]
        for part in (training, tested)
    )
    counts = [sum(len(chunks) for chunks, _ in part) for part in (learnt, scored)]
    is_sample = counts != [training.all_windows, tested.all_windows]
    result = Comparison(counts[0], counts[1], training.seed if is_sample else None)
    result.velocities = velocities(coder.space, coder.space.to_trajectories(*scored[-1]))
    rival = None
    for factor in FACTORS:
        try:
            space = ActionSpace([_scaled(part, factor) for part in coder.space.components])
            with warnings.catch_warnings():
                # They would be about a codec that the user does not have.
                warnings.simplefilter("ignore", ActionCodec2Warning)
                # As the bins do, the tables reach every tested value. No token is learnt from it.
                reached = data.whole.census
                result.curve[factor], errors = _refitted(coder, space, training, scored, reached)
            frames = np.concatenate([group.reshape(-1, space.width) for group in errors])
            rmse, worst = np.sqrt(np.square(frames).mean(axis=0)), frames.max(axis=0)
            result.errors[factor] = column_errors(space, rmse, worst, names)
            if factor == 1:
                result.methods[REFITTED], rival = result.curve[factor], errors
        except ActionCodec2Error as error:
            result.gaps.append(f"No codec at {factor:g} times the tolerances: {error}")
        advance(1)
    vocab_size = coder.definition.row_format.vocab_size
    for name, equal_rmse in (("equal worst-case error", False), ("equal RMSE", True)):
        try:
            if rival is None:
                raise ActionCodec2Error("There is no refitted codec whose error it could match.")
            result.methods[f"FAST at {name}"] = fast_baseline(
                coder.space, learnt, scored, rival, vocab_size, equal_rmse, coder.definition.merges
            )
        except ActionCodec2Error as error:
            result.gaps.append(f"No FAST at {name}: {error}")
        advance(1)
    result.methods["256 bins"] = binned(coder.space, learnt, scored)
    return result
