"""The `fit-family` and `eval-family` verbs: one vocabulary for the datasets that a file lists."""

from __future__ import annotations

import argparse
import json
from typing import Any

from ..data.holdout import describe_holdout
from ..errors import ActionCodec2Error, TooFewIdsError, UnclearError, about, warn
from ..family import CodecFamily
from ..fitting.fitter import Fitter
from ..jobs.fitting import FitJob
from ..jobs.runners import Runner
from ..spaces.presets import resolve_space
from ..spaces.space import ActionSpace
from ..storage.destination import checked_folder
from . import fit_options, fit_space
from .common import add_backend_argument, open_data, say, tell
from .engine_options import add_engine_arguments, open_engine
from .family_file import read_robots

_FILE = 'a JSON file such as {"aloha": {"data": "demos/aloha", "action_space": "aloha"}}'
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


def _given_spaces(robots: dict[str, argparse.Namespace]) -> dict[str, ActionSpace | None]:
    """An id means another motion as a step than as a ramp, so files of steps set the default."""
    spaces, chosen = {}, {}
    for name, robot in robots.items():
        with about(f"Robot {name!r}"):
            space = spaces[name] = fit_space.given_space(robot)
        if space is None or robot.primitives or fit_space.takes_usual_primitives(robot):
            continue
        if kinds := [part.primitives for part in space.moving if not part.quantum]:
            chosen[name] = "ramp" in kinds
    if without := [name for name, has_ramps in chosen.items() if not has_ramps]:
        if any(chosen.values()):
            effect = "another's has, so an id means different motions on them"
        else:
            effect = "so the family has none"
            for robot in filter(fit_space.takes_usual_primitives, robots.values()):
                robot.primitives = "step"
        warn(
            f"The action space's file for {without[0]!r} has no ramps, and {effect}. Pass "
            "--primitives ramp to give them to every robot."
        )
    return spaces


def _read(
    robot: argparse.Namespace, given: ActionSpace | None, count: int, runner: Runner | None
) -> tuple[FitJob, Fitter, str]:
    """Its job, its training windows, and which part of it is held out."""
    try:
        source = open_data(robot)
        fit_space.check_width(robot, given, source.width)
        job = FitJob(source, fit_options.read_settings(robot, source, count), runner)
        space, _ = fit_space.settle_space(robot, given, source, job.survey)
    except UnclearError as error:
        guess = json.dumps({key: list(values) for key, values in error.guess.items()})
        raise ActionCodec2Error(f"{error}\nThe best guess for its entry is {guess}.") from None
    return job, job.member(space), describe_holdout(source)


def run_fit(options: argparse.Namespace) -> dict[str, Any]:
    fit_options.check_numbers(options)
    fit_options.check_push(options)
    folder = checked_folder(options.out)
    robots = read_robots(options.file, {key: getattr(options, key) for key in _SHARED})
    spaces, jobs, fitters, holdouts = _given_spaces(robots), {}, {}, {}
    with open_engine(options) as runner:
        workers = runner if options.engine == "ray" else None
        for name, robot in robots.items():
            tell(Robot=name)
            with about(f"Robot {name!r}"):
                read = _read(robot, spaces[name], len(robots), workers)
            jobs[name], fitters[name], holdouts[name] = read
        weights = [robot.weight for robot in robots.values()]
        try:
            family = CodecFamily.from_fitters(fitters, weights)
        except TooFewIdsError:
            if not all(map(fit_space.takes_usual_primitives, robots.values())):
                raise
            for name, job in jobs.items():
                fitters[name] = job.member(resolve_space(fitters[name].space, primitives="step"))
            family = CodecFamily.from_fitters(fitters, weights)
            fit_space.warn_of_steps(options)
    tell(Fitted=f"{family.vocab_size} ids")
    evaluations, figures = {}, {}
    for name, job in jobs.items():
        with about(f"Robot {name!r}"):
            found = evaluations[name] = job.measure(family[name])[0]
        figures[name] = {"holdout": holdouts[name], "tokens_per_chunk": found.mean_tokens}
        figures[name] |= {
            "max_tokens": found.max_tokens,
            "worst_error_in_tolerances": found.max_error,
        }
        tell(
            Measured=f"{name}: {found.mean_tokens:.1f} tokens per chunk of {found.horizon} frames, "
            f"at worst {found.max_error:.3f} tolerances, on {holdouts[name]}"
        )
    family.save_pretrained(folder, evaluations=evaluations)
    tell(Saved=str(folder))
    result = {
        "out": str(folder),
        "fingerprint": family.fingerprint,
        "vocab_size": family.vocab_size,
    }
    result |= {"robots": figures}
    if broken := [name for name, found in evaluations.items() if found.max_error > 1]:
        fault = "If it has levels, its data lies between them: make that column linear."
        return result | {"error": f"The bound is broken for {broken[0]!r}. {fault}"}
    return result | fit_options.pushed(options, family, evaluations=evaluations)


def run_eval(options: argparse.Namespace) -> dict[str, Any]:
    # Imported here so that --help and the other verbs never load the report.
    from ..jobs.measuring import evaluate

    place = {"backend": options.backend, "revision": options.codec_revision}
    family, reports = CodecFamily.from_pretrained(options.family, **place), {}
    for name, robot in read_robots(options.file, {}).items():
        with about(f"Robot {name!r}"):
            given = {"horizon": robot.horizon, "fps": robot.fps, "progress": options.progress}
            reports[name] = evaluate(family[name], open_data(robot), **given)
        tell(Robot=name)
        say(str(reports[name]), "")
    faults = [f"Robot {name!r}: {report.error}" for name, report in reports.items() if report.error]
    result = {"robots": {name: report.to_dict() for name, report in reports.items()}}
    return result | ({"error": "\n".join(faults)} if faults else {})
