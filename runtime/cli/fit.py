"""Fit a codec on a dataset, and save it with a model card.

With no --action-space, one is proposed from the data, printed with its reasons and saved in DIR for
you to edit. A fifth of the data is held out, and gives the figures.
"""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..codec import ActionCodec2
from ..errors import ActionCodec2Error
from ..spaces.space import ActionSpace
from . import fit_options
from .common import as_operand, command, data_words, open_data, printable, progress, say
from .proposal.survey import Survey

if TYPE_CHECKING:
    from ..data.episode import Episode, EpisodeSource
    from ..report.evaluation import Evaluation

_FEWEST_FRAMES = 5


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("fit", help="fit a codec on a dataset", description=__doc__)
    fit_options.add_arguments(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> dict[str, Any]:
    # Imported here so that --help and the other verbs start quickly.
    from ..data.holdout import describe_holdout
    from . import fit_space, training

    fit_options.check_numbers(options)
    folder, given = fit_options.checked_folder(options.out), fit_space.given_space(options)
    fit_options.check_push(options)
    source = open_data(options)
    settings = fit_options.read_settings(options, source.fps)

    def episodes() -> Iterator[Episode]:
        with progress(options, desc="Reading", unit=" frames", unit_scale=True) as bar:
            for episode in source:
                fit_space.check_width(options, given, episode.actions.shape[1])
                bar.update(len(episode.actions))
                yield episode

    survey = Survey(episodes(), options.seed)
    if survey.frames < _FEWEST_FRAMES:
        raise ActionCodec2Error(
            f"The data has {survey.frames} frames; holding some out takes {_FEWEST_FRAMES} or more."
        )
    result: dict[str, Any] = {
        "out": str(folder),
        "format": source.format,
        "episodes": survey.episodes,
        "frames": survey.frames,
        "columns": survey.width,
        "fps": settings.fps,
        "horizon": settings.horizon,
        "anchored_on": "state" if source.has_states else "action",
    }
    rate = f" at {settings.fps:g} Hz" if settings.fps else ""
    counts = f"{survey.episodes:,} episodes, {survey.frames:,} frames{rate}, {survey.width} columns"
    _tell(options, Data=f"{counts} ({source.format}: {', '.join(source.columns)})")
    space, proposal = fit_space.settle_space(options, given, source, survey, folder)
    _tell(options, Anchor=_anchor_text(options, source, space))

    codec = training.train(space, source, survey, settings)
    evaluation, is_sample = training.measure(codec, source, survey, settings)
    codec.save_pretrained(folder, evaluation=evaluation)
    held_out = "a sample of " * is_sample + describe_holdout(source)
    result |= _figures(options, codec, evaluation, held_out) | proposal
    _suggest(options, folder, proposal["proposal"])
    return result | _pushed(options, codec, evaluation)


def _tell(options: argparse.Namespace, **facts: str) -> None:
    for topic, text in facts.items():
        say(options, f"{topic:<10}{printable(text)}")


def _anchor_text(options: argparse.Namespace, source: EpisodeSource, space: ActionSpace) -> str:
    offsets = (getattr(part, "mode", None) == "offset" for part in space.components)
    if not any(part._needs_state for part in space.components) and not any(offsets):
        return "none: neither the observed state nor the previous action is needed"
    if source.has_states:
        return f"the observed state ({options.state_column}) at each chunk's first frame"
    field = shlex.quote(next(iter(source.state_candidates), "NAME"))
    return f"the previous action; to anchor on the observed state, add --state-column {field}"


def _figures(
    options: argparse.Namespace, codec: ActionCodec2, evaluation: Evaluation, held_out: str
) -> dict[str, Any]:
    fit = codec.fit_summary
    assert fit is not None
    chunk = f"{fit.horizon} frames"
    _tell(
        options,
        Fitted=f"{codec.vocab_size} ids, on {fit.windows:,} windows from {fit.frames:,} frames",
        Measured=f"on held-out data: {held_out}",
        Tokens=f"{evaluation.mean_tokens:.1f} per chunk of {chunk} "
        f"(p99 {evaluation.p99_tokens}, longest {evaluation.max_tokens})",
        Error=f"at worst {evaluation.max_error:.3f} tolerances",
    )
    return {
        "fingerprint": codec.fingerprint,
        "vocab_size": codec.vocab_size,
        "training_frames": fit.frames,
        "held_out": held_out,
        "tokens_per_chunk": evaluation.mean_tokens,
        "p99_tokens": evaluation.p99_tokens,
        "max_tokens": evaluation.max_tokens,
        "worst_error_in_tolerances": evaluation.max_error,
        "action_space": codec.action_space.to_dict(),
    }


def _suggest(options: argparse.Namespace, folder: Path, proposal: dict[str, Any] | None) -> None:
    data, out = data_words(options), as_operand(folder)
    _tell(options, Saved=str(folder), Report=command("eval", out, *data, "--report=report.html"))
    if proposal:
        usual = {"horizon": None, "vocab_size": fit_options.VOCAB_SIZE, "seed": 0}
        usual["max_memory"] = fit_options.MAX_MEMORY
        changed = (name for name, value in usual.items() if getattr(options, name) != value)
        flags = [f"--{name.replace('_', '-')}={getattr(options, name)}" for name in changed]
        again = command("fit", *data, f"--out={out}", f"--action-space={proposal['file']}", *flags)
        _tell(options, Refit=f"{again}  # after editing that file")


def _pushed(
    options: argparse.Namespace, codec: ActionCodec2, evaluation: Evaluation
) -> dict[str, Any]:
    if options.push is None:
        return {}
    try:
        private = options.private or None
        commit = codec.push_to_hub(options.push, evaluation=evaluation, private=private)
    except ActionCodec2Error as error:
        return {"error": f"The codec is saved in {options.out}, but the push failed. {error}"}
    _tell(options, Pushed=commit.commit_url)
    return {"commit_url": commit.commit_url}
