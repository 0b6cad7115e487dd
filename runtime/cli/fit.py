"""Fit a codec on a dataset, and save it with a model card.

With no --action-space, one is proposed from the data, printed with its reasons and saved in DIR for
you to edit. A fifth of the data is held out, and gives the figures.
"""

from __future__ import annotations

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ..codec import ActionCodec2
from ..data.episode import EpisodeSource
from ..data.text import some
from ..errors import ActionCodec2Error
from ..fitting.evaluation import Evaluation, error_lines, errors_in
from ..fitting.settings import MAX_MEMORY
from ..jobs.fitting import FitJob
from ..report.holdout import describe_holdout
from ..spaces.space import ActionSpace
from ..storage.destination import check_push_keeps_robots, checked_folder
from . import fit_options, fit_space
from .common import anchor_text, as_operand, command, data_words, flag_words, open_data, say, tell
from .engine_options import add_engine_arguments, open_engine


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("fit", help="fit a codec on a dataset", description=__doc__)
    fit_options.add_arguments(parser)
    add_engine_arguments(parser)
    parser.set_defaults(run=run, trial=_trial)


def run(options: argparse.Namespace) -> dict[str, Any]:
    with ExitStack() as stack:
        return _fit(options, stack)


def _trial(options: argparse.Namespace) -> None:
    with ExitStack() as stack:
        if fault := _fit(options, stack, saves=False).get("error"):
            raise ActionCodec2Error(fault)


def _fit(options: argparse.Namespace, stack: ExitStack, saves: bool = True) -> dict[str, Any]:
    fit_options.check_numbers(options)
    folder, given = checked_folder(options.out), fit_space.given_space(options)
    fit_options.check_push(options)
    check_push_keeps_robots(options.push)
    source = open_data(options)
    settings = fit_options.read_settings(options, source)
    fit_space.given_modes(options, source)
    fit_space.check_width(options, given, source.width)
    runner = stack.enter_context(open_engine(options))
    job = FitJob(source, settings, runner)
    survey = job.survey
    result: dict[str, Any] = {
        "out": str(folder),
        "format": source.format,
        "episodes": survey.episodes,
        "frames": survey.frames,
        "columns": survey.width,
        "fps": settings.fps,
        "horizon": settings.horizon,
        "left_out": dict(source.left_out),
    }
    rate = f" at {settings.fps:g} Hz" if settings.fps else ""
    counts = f"{survey.episodes:,} episodes, {survey.frames:,} frames{rate}, {survey.width} columns"
    tell(Data=f"{counts} ({source.format}: {', '.join(source.columns)})")
    if left_out := _left_out_text(source):
        tell(Skipped=left_out)
    choice = fit_space.choose_space(options, given, source, survey)
    space, proposal = choice.space, choice.proposal

    try:
        codec = job.train(space)
        space = codec.action_space
    finally:  # If fitting fails, its error speaks of these columns.
        choice.show(space)
        tell(Anchor=anchor_text(job.source, space))
    result["anchored_on"] = "state" if job.source.has_states else "action"
    result["state_column"] = job.source.state_column
    evaluation, is_sample = job.measure(codec)
    if not saves:
        return _fault(space, evaluation)
    codec.save_pretrained(folder, evaluation=evaluation)
    result |= _figures(codec, evaluation, describe_holdout(source), is_sample)
    if proposal:
        proposal = {"file": fit_space.keep_proposal(space, folder)} | proposal
    result["proposal"] = proposal
    _suggest(options, folder, proposal)
    fault = _fault(space, evaluation)
    return result | (fault or fit_options.pushed(options, codec, evaluation=evaluation))


def _fault(space: ActionSpace, evaluation: Evaluation) -> dict[str, Any]:
    if evaluation.max_error <= 1:
        return {}
    errors = np.divide(evaluation.column_max_error, space.tolerances)
    return {
        "error": f"The bound is broken: {space.label(int(errors.argmax()))} is off by "
        f"{evaluation.max_error:.3g} tolerances, so the codec is not fit for use. If that column "
        "has levels, the data lies between them: make it linear, and fit again."
    }


def _left_out_text(source: EpisodeSource) -> str:
    alike: dict[str, list[str]] = {}
    for name, reason in source.left_out.items():
        alike.setdefault(reason, []).append(name)
    return "; ".join(f"{some(names, 12)} ({reason})" for reason, names in alike.items())


def _figures(
    codec: ActionCodec2, evaluation: Evaluation, holdout: str, is_sample: bool
) -> dict[str, Any]:
    fit = codec.fit_summary
    assert fit is not None
    tell(
        Fitted=f"{codec.vocab_size} ids, on {fit.windows:,} windows from {fit.frames:,} frames",
        Measured=f"on {'a sample of the ' * is_sample}held-out data: {holdout}",
        Tokens=f"{evaluation.mean_tokens:.1f} per chunk of {fit.horizon} frames "
        f"(p99 {evaluation.p99_tokens}, longest {evaluation.max_tokens})",
        Error=f"at worst {evaluation.max_error:.3f} tolerances. In each column's own unit:",
    )
    say(*error_lines(errors := errors_in(codec.action_space, evaluation)))
    return {
        "fingerprint": codec.fingerprint,
        "vocab_size": codec.vocab_size,
        "training_frames": fit.frames,
        "measured_on": "held_out",
        "holdout": holdout,
        "sampled": is_sample,
        "tokens_per_chunk": evaluation.mean_tokens,
        "p99_tokens": evaluation.p99_tokens,
        "max_tokens": evaluation.max_tokens,
        "worst_error_in_tolerances": evaluation.max_error,
        "column_errors": [column._asdict() for column in errors],
        "action_space": codec.action_space.to_dict(),
    }


def _suggest(options: argparse.Namespace, folder: Path, proposal: dict[str, Any] | None) -> None:
    data, out = data_words(options), as_operand(folder)
    tell(Saved=str(folder), Report=command("eval", out, *data, "--report=report.html"))
    if proposal:
        usual = {"horizon": None, "vocab_size": None, "seed": 0, "max_memory": MAX_MEMORY}
        flags = flag_words(options, *(key for key in usual if getattr(options, key) != usual[key]))
        again = command("fit", *data, f"--out={out}", f"--action-space={proposal['file']}", *flags)
        tell(Refit=f"{again}  # after editing that file")
