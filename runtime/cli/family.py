"""The `fit-family` and `eval-family` verbs: one vocabulary for the datasets that a file lists."""

from __future__ import annotations

import argparse
from typing import Any

from ..checks import printable
from ..errors import ActionCodec2Error, UnclearError, about
from ..family import CodecFamily
from ..fitting.evaluation import error_lines, errors_in
from ..jobs.agreement import as_fitted
from ..jobs.family_fitting import Member, fit_family
from ..jobs.fitting import FitJob
from ..jobs.runners import Runner
from ..report.holdout import describe_holdout
from ..spaces.space import ActionSpace
from ..storage.destination import check_push_keeps_robots, checked_folder
from . import fit_options, fit_space
from .common import add_backend_argument, anchor_text, open_data, say, tell
from .engine_options import add_engine_arguments, open_engine
from .family_file import as_entry, read_robots, with_flags
from .questions import tried

_FILE = 'a JSON file such as {"aloha": {"data": "demos/aloha", "action_space": "aloha"}}'
_BETWEEN_LEVELS = "If it has levels, its data lies between them: make that column linear."
_SHARED = ("primitives", "vocab_size", "max_memory", "seed", "threads", "backend", "progress")


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "fit-family",
        help="fit one vocabulary on several robots' datasets",
        description="Fit one vocabulary on the datasets that FILE lists, and save it with a codec "
        "for each robot. A fifth of each dataset is held out, and gives the figures in the card.",
    )
    parser.add_argument("file", metavar="FILE", help=_FILE)
    parser.add_argument("--out", metavar="DIR", required=True, help="the family's folder")
    fit_options.add_training_arguments(parser)
    add_engine_arguments(parser)
    parser.set_defaults(run=run_fit, horizon=None)

    parser = subparsers.add_parser(
        "eval-family",
        help="run eval for each robot of a family",
        description="Measure each robot of a family on its dataset in FILE, as `eval` does.",
    )
    parser.add_argument("family", metavar="FAMILY", help="a family's folder or Hub id")
    parser.add_argument("file", metavar="FILE", help=_FILE)
    parser.add_argument("--codec-revision", metavar="REVISION", help="the family's, on the Hub")
    add_backend_argument(parser.add_argument)
    parser.set_defaults(run=run_eval)


def _member(
    robot: argparse.Namespace, given: ActionSpace | None, count: int, runner: Runner
) -> tuple[Member, fit_space.Choice]:
    """What its entry describes, and the reasons for its action space."""

    def read(options: argparse.Namespace) -> tuple[Member, fit_space.Choice]:
        source = open_data(options)
        fit_space.check_width(options, given, source.width)
        job = FitJob(source, fit_options.read_settings(options, source, count), runner)
        choice = fit_space.choose_space(options, given, source, job.survey)
        return Member(job, choice.space, options.weight), choice

    def trial(flags: list[str]) -> None:
        evaluations = fit_family({"robot": read(with_flags(robot, flags))[0]})[1]
        if evaluations["robot"].max_error > 1:
            raise ActionCodec2Error(f"The bound is broken. {_BETWEEN_LEVELS}")

    try:
        return read(robot)
    except UnclearError as error:
        said, flags = tried(error, trial)
        advice = f"\nIt has been fitted alone with {as_entry(flags)} in its entry, and that works."
        raise ActionCodec2Error(said + advice * bool(flags)) from None


def run_fit(options: argparse.Namespace) -> dict[str, Any]:
    fit_options.check_numbers(options)
    fit_options.check_push(options)
    robots = read_robots(options.file, {key: getattr(options, key) for key in _SHARED})
    folder = checked_folder(options.out, robots)
    check_push_keeps_robots(options.push, robots)
    given, members, choices, figures = {}, {}, {}, {}
    for name, robot in robots.items():
        with about(f"Robot {name!r}"):
            given[name] = fit_space.given_space(robot)
    with open_engine(options) as runner:
        for name, robot in robots.items():
            with about(f"Robot {name!r}"):
                members[name], choices[name] = _member(robot, given[name], len(robots), runner)
        spaces = {name: member.space for name, member in members.items()}
        try:
            family, evaluations = fit_family(members)
            spaces = {name: codec.action_space for name, codec in family.items()}
        finally:  # If fitting fails, its error speaks of these columns.
            for name, space in spaces.items():
                tell(Robot=name)
                choices[name].show(space)
                tell(Anchor=anchor_text(members[name].job.source, space))
    tell(Fitted=f"{family.vocab_size} ids")
    for name, found in evaluations.items():
        source = members[name].job.source
        holdout, errors = describe_holdout(source), errors_in(spaces[name], found)
        figures[name] = {
            "anchored_on": "state" if source.has_states else "action",
            "state_column": source.state_column,
            "holdout": holdout,
            "tokens_per_chunk": found.mean_tokens,
            "max_tokens": found.max_tokens,
            "worst_error_in_tolerances": found.max_error,
            "column_errors": [column._asdict() for column in errors],
        }
        tell(
            Measured=f"{name}: {found.mean_tokens:.1f} tokens per chunk of {found.horizon} frames, "
            f"at worst {found.max_error:.3f} tolerances, on {holdout}"
        )
        say(*error_lines(errors))
    family.save_pretrained(folder, evaluations=evaluations)
    tell(Saved=str(folder))
    result = {
        "out": str(folder),
        "fingerprint": family.fingerprint,
        "vocab_size": family.vocab_size,
    }
    result |= {"robots": figures}
    if broken := [name for name, found in evaluations.items() if found.max_error > 1]:
        return result | {"error": f"The bound is broken for {broken[0]!r}. {_BETWEEN_LEVELS}"}
    return result | fit_options.pushed(options, family, evaluations=evaluations)


def run_eval(options: argparse.Namespace) -> dict[str, Any]:
    # Imported here so that --help and the other verbs never load the report.
    from ..jobs.measuring import evaluate

    place = {"backend": options.backend, "revision": options.codec_revision}
    family, reports = CodecFamily.from_pretrained(options.family, **place), {}
    for name, robot in read_robots(options.file, {}).items():
        with about(f"Robot {name!r}"):
            given = {"horizon": robot.horizon, "fps": robot.fps, "progress": options.progress}
            codec = family[name]
            source = as_fitted(codec, open_data(robot))
            reports[name] = evaluate(codec, source, **given)
        tell(Robot=name)
        anchor = printable(anchor_text(source, codec.action_space))
        say(str(reports[name]), f"{'Anchor':<18}{anchor}", "")
    faults = [f"Robot {name!r}: {report.error}" for name, report in reports.items() if report.error]
    result = {"robots": {name: report.to_dict() for name, report in reports.items()}}
    return result | ({"error": "\n".join(faults)} if faults else {})
