"""Findings as plain text and plain numbers, for the terminal, the page and `--json` alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..checks import show
from ..fitting.round_trip import RoundTrip
from .baselines import Score
from .columns import column_errors
from .comparison import Comparison
from .findings import Findings
from .samples import Survey

# Held-out rows are always somewhat longer than training ones; this much longer is worth a word.
_OVERFITTED = 1.5


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def scope(trip: RoundTrip, data: Survey, found: Findings, holdout: str) -> str:
    """What was measured, and whether the codec had seen it."""
    part, whole = found.part, data.whole
    everything = f"{_counted(whole.frames, 'frame')} in {_counted(whole.count, 'episode')}"
    what = {
        "held_out": f"Measured on held-out data: {holdout}. That is {part.frames:,} of "
        f"{everything}.",
        "training": f"Measured on training data: the codec was fitted on all {everything}. "
        "Rows of new episodes will be longer.",
        "unknown": f"Measured on all {everything}. The codec may have seen some of them: nothing "
        "shows that it was fitted on this dataset's training part alone, read with these options.",
    }[found.standing]
    chunks = _counted(part.all_windows, "chunk")
    if part.windows < part.all_windows:
        chunks = f"a uniform sample (seed {part.seed}) of {part.windows:,} out of {chunks}"
    rate = "" if trip.fps is None else f" at {trip.fps:g} Hz"
    anchor = "the observed state" if part.has_states else "the action before it"
    return (
        f"{what} The figures are of {chunks} of {_counted(part.horizon, 'frame')}{rate}, starting "
        f"{_counted(part.stride, 'frame')} apart, each anchored on {anchor}."
    )


def remarks(trip: RoundTrip, found: Findings) -> list[str]:
    """What would otherwise make the figures mislead."""
    said, rate = [], trip.engine.definition.codec_fps
    if found.short_chunks:
        said.append(
            f"Chunks cut short by the end of their episode: {found.short_chunks:,} of "
            f"{found.tally.chunks:,}. Whole chunks take more tokens."
        )
    fit, mean = trip.engine.definition.fit, found.tally.mean_tokens
    alike = fit is not None and (fit.horizon, fit.fps) == (found.part.horizon, trip.fps)
    if fit and alike and found.standing == "held_out" and mean > _OVERFITTED * fit.mean_tokens:
        said.append(
            f"Rows take {mean:.1f} tokens here, but {fit.mean_tokens:.1f} in training. The "
            "vocabulary has learnt its few episodes by heart, or these move differently; more "
            "episodes narrow the gap."
        )
    if rate and rate != trip.fps:
        said.append(
            f"The codec resamples to {rate:g} Hz and keeps its bound only at that rate, where the "
            f"worst error is {found.bounded_error:.3f} tolerances. The other errors are at the "
            "data's own frames, and may exceed the tolerance."
        )
    return said


def fault(found: Findings, names: Sequence[str]) -> str | None:
    if found.bounded_error <= 1:
        return None
    return (
        f"The bound is broken: an error is {found.bounded_error:.6g} tolerances, and the worst "
        f"column is {show(names[int(found.tally.worst.argmax())])}. If it has levels, the data "
        "lies between them: make it a linear column, and fit again."
    )


def figures(
    trip: RoundTrip, data: Survey, found: Findings, names: Sequence[str], holdout: str
) -> dict[str, Any]:
    part, tally = found.part, found.tally
    return {
        "episodes": data.whole.count,
        "frames": data.whole.frames,
        "columns": part.width,
        "fps": trip.fps,
        "horizon": part.horizon,
        "measured_on": found.standing,
        "holdout": holdout if found.standing == "held_out" else None,
        "measured_episodes": part.count,
        "measured_frames": part.frames,
        "measured_chunks": tally.chunks,
        "sampled": part.windows < part.all_windows,
        "tokens_per_chunk": tally.mean_tokens,
        "p99_tokens": tally.p99_tokens,
        "max_tokens": tally.max_tokens,
        "length_limit": found.length_limit,
        "tokens_until_first_action": float(np.mean(found.waits)),
        "vocab_size": len(found.uses),
        "ids_used": int(np.count_nonzero(found.uses)),
        "worst_error_in_tolerances": float(tally.worst.max()),
        "rmse_in_tolerances": float(np.sqrt(np.square(tally.rmse).mean())),
        "within_tolerance": found.bounded_error <= 1,
        "column_errors": [column._asdict() for column in column_errors(trip.space, names, tally)],
    }


def compared(others: Comparison) -> dict[str, Any]:
    def plain(score: Score) -> dict[str, float]:
        return {
            "tokens_per_chunk": score.mean_tokens,
            "rmse_in_tolerances": score.rmse,
            "worst_error_in_tolerances": score.worst,
        }

    return {
        "curve": [{"tolerance_factor": at} | plain(score) for at, score in others.curve.items()],
        "baselines": [{"name": name} | plain(score) for name, score in others.methods.items()],
        "not_compared": others.gaps,
    }
