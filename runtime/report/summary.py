"""Findings as plain text and plain numbers, for the terminal, the page and `--json` alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ..checks import printable, show
from ..fitting.evaluation import ColumnError, column_errors, error_lines
from ..storage.serialization import fingerprint_of
from ..windows.window_coder import WindowCoder
from .baselines import Score
from .comparison import Comparison, leading
from .findings import Findings
from .samples import DatasetSample

# Held-out rows are always somewhat longer than training ones; this much longer is worth a word.
_OVERFITTED = 1.5
_FIGURES = """\
Tokens per chunk  {tokens_per_chunk:.1f} (p99 {p99_tokens}, maximum {max_tokens})
Length limit      max_tokens={length_limit}
First action      after {tokens_until_first_action:.1f} tokens
Vocabulary        {ids_used:,} of {vocab_size:,} ids used
Error             worst {worst_error_in_tolerances:.3f} tolerances, RMSE {rmse_in_tolerances:.3f}"""


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def _scope(coder: WindowCoder, data: DatasetSample, found: Findings, holdout: str) -> str:
    """What was measured, and whether the codec had seen it."""
    part, whole = found.part, data.whole
    everything = (
        f"{_counted(whole.census.frames, 'frame')} in {_counted(whole.census.episodes, 'episode')}"
    )
    what = {
        "held_out": f"Measured on held-out data: {holdout}. That is {part.census.frames:,} of "
        f"{everything}.",
        "training": f"Measured on training data: the codec was fitted on all {everything}. "
        "Rows of new episodes will be longer.",
        "unknown": f"Measured on all {everything}. The codec may have seen some of them: nothing "
        "shows that it was fitted on this dataset's training part alone, read with these options.",
    }[found.standing]
    chunks = _counted(part.all_windows, "chunk")
    if part.windows < part.all_windows:
        chunks = f"a uniform sample (seed {part.seed}) of {part.windows:,} out of {chunks}"
    rate = "" if coder.fps is None else f" at {coder.fps:g} Hz"
    anchor = "the observed state" if part.census.has_states else "the action before it"
    return (
        f"{what} The figures are of {chunks} of {_counted(part.horizon, 'frame')}{rate}, starting "
        f"{_counted(part.stride, 'frame')} apart, each anchored on {anchor}."
    )


def _remarks(coder: WindowCoder, found: Findings) -> list[str]:
    """What would otherwise make the figures mislead."""
    said, rate = [], coder.definition.codec_fps
    if found.short_chunks:
        said.append(
            f"Chunks cut short by the end of their episode: {found.short_chunks:,} of "
            f"{found.tally.chunks:,}. Whole chunks take more tokens."
        )
    fit, mean = coder.definition.fit, found.tally.mean_tokens
    alike = fit is not None and (fit.horizon, fit.fps) == (found.part.horizon, coder.fps)
    if fit and alike and found.standing == "held_out" and mean > _OVERFITTED * fit.mean_tokens:
        said.append(
            f"Rows take {mean:.1f} tokens here, but {fit.mean_tokens:.1f} in training. The "
            "vocabulary has learnt its few episodes by heart, or these move differently; more "
            "episodes narrow the gap."
        )
    if rate and rate != coder.fps:
        said.append(
            f"The codec resamples to {rate:g} Hz and keeps its bound only at that rate, where the "
            f"worst error is {found.bounded_error:.3f} tolerances. The other errors are at the "
            "data's own frames, and may exceed the tolerance."
        )
    return said


def _fault(found: Findings, names: Sequence[str]) -> str | None:
    if found.bounded_error <= 1:
        return None
    return (
        f"The bound is broken: an error is {found.bounded_error:.6g} tolerances, and the worst "
        f"column is {show(names[int(found.tally.worst.argmax())])}. That is a fault of the "
        "codec, so do not train on its rows."
    )


@dataclass(frozen=True)
class Report:
    """What `evaluate` measured. `print` it for a summary; `to_dict` gives `eval --json`'s keys.

    Attributes:
        fingerprint: That of the codec.
        episodes, frames, columns: The size of the whole dataset.
        fps, horizon: The rate, and the frames in a chunk.
        measured_on: "held_out" if the codec was fitted on the rest of this dataset, as the command
            fits it. Otherwise all of it was measured, and this is "training" or "unknown".
        holdout: Which part was held out, in words.
        measured_episodes, measured_frames, measured_chunks: The size of what was measured.
        sampled: Whether the chunks are a sample, because the dataset is large.
        tokens_per_chunk, p99_tokens, max_tokens: The mean, 99th percentile and longest row, with
            its end id.
        length_limit: The least `max_tokens` for generation that cuts none of these rows.
        tokens_until_first_action: The mean number of ids before a stream releases a frame.
        vocab_size, ids_used: How many ids there are, and how many of them occur.
        worst_error_in_tolerances, rmse_in_tolerances: Over all columns and frames.
        within_tolerance: Whether the bound held. If not, `error` says where.
        column_errors: Each column's name, kind, unit, tolerance, RMSE and worst error.
        notes: What was measured, and what could make the figures mislead.
        compared: With a page: its path as "report", and "curve", "baselines" and "not_compared".
    """

    fingerprint: str
    episodes: int
    frames: int
    columns: int
    fps: float | None
    horizon: int
    measured_on: str
    holdout: str | None
    measured_episodes: int
    measured_frames: int
    measured_chunks: int
    sampled: bool
    tokens_per_chunk: float
    p99_tokens: int
    max_tokens: int
    length_limit: int
    tokens_until_first_action: float
    vocab_size: int
    ids_used: int
    worst_error_in_tolerances: float
    rmse_in_tolerances: float
    within_tolerance: bool
    column_errors: list[dict[str, Any]]
    error: str | None
    notes: list[str]
    compared: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain data, with those of `compared` among them."""
        left_out = ("notes", "compared", *(["error"] if self.error is None else []))
        return {k: v for k, v in asdict(self).items() if k not in left_out} | self.compared

    def __str__(self) -> str:
        table = error_lines([ColumnError(**column) for column in self.column_errors])
        return "\n".join([*self.notes, "", _FIGURES.format(**vars(self)), *table])


def report_of(
    coder: WindowCoder, data: DatasetSample, found: Findings, names: Sequence[str], holdout: str
) -> Report:
    """`names` are the columns', and `holdout` is what `describe_holdout` gave."""
    whole, part, tally = data.whole.census, found.part, found.tally
    errors = column_errors(coder.space, tally.rmse, tally.worst, names)
    return Report(
        fingerprint_of(coder.definition),
        *(whole.episodes, whole.frames, whole.width, coder.fps, part.horizon),
        found.standing,
        holdout if found.standing == "held_out" else None,
        *(part.census.episodes, part.census.frames, tally.chunks, part.windows < part.all_windows),
        *(tally.mean_tokens, tally.p99_tokens, tally.max_tokens, found.length_limit),
        tokens_until_first_action=float(np.mean(found.waits)),
        vocab_size=len(found.uses),
        ids_used=int(np.count_nonzero(found.uses)),
        worst_error_in_tolerances=float(tally.worst.max()),
        rmse_in_tolerances=tally.overall_rmse,
        within_tolerance=found.bounded_error <= 1,
        column_errors=[column._asdict() for column in errors],
        error=_fault(found, names),
        notes=[_scope(coder, data, found, holdout), *_remarks(coder, found)],
    )


def curve_lines(curve: Sequence[dict[str, Any]]) -> Iterator[str]:
    """Row length against error for a terminal, from the "curve" of `compared`."""
    for point in curve:
        worst = leading([ColumnError(**column) for column in point["column_errors"]])
        head = f"At {point['tolerance_factor']:g} x tolerance"
        yield (
            f"{head:<21}{point['tokens_per_chunk']:6.1f} tokens; {printable(worst.name)} has RMSE "
            f"{worst.rmse:.3g} and worst error {worst.worst_error:.3g} {worst.unit or ''}".rstrip()
        )


def compared(others: Comparison) -> dict[str, Any]:
    """A comparison as plain data."""

    def plain(score: Score) -> dict[str, float | None]:
        return {
            "tokens_per_chunk": score.mean_tokens,
            "rmse_in_tolerances": score.rmse,
            "worst_error_in_tolerances": score.worst,
            "velocity_error_in_tolerances": score.velocity_error,
            "acceleration_ratio": score.acceleration,
            "share_changed_by_a_nudge": score.changed,
        }

    return {
        "curve": [
            {"tolerance_factor": at, **plain(score)}
            | {"column_errors": [column._asdict() for column in others.errors[at]]}
            for at, score in others.curve.items()
        ],
        "baselines": [{"name": name} | plain(score) for name, score in others.methods.items()],
        "not_compared": others.gaps,
    }
