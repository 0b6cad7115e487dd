"""The options of `fit`, and every check of them that needs no pass over the data."""

from __future__ import annotations

import argparse
from typing import Any

from ..arrays import thread_count
from ..checks import whole_number
from ..data.episode import EpisodeSource
from ..errors import ActionCodec2Error
from ..fitting.settings import MAX_MEMORY, VOCAB_SIZE, FitSettings
from ..jobs.fitting import fit_timing
from ..kernels import load_native
from ..limits import MAX_HORIZON, MAX_VOCAB_SIZE
from ..proposal.modes import REST
from ..spaces.component import MODES
from ..spaces.linear import PRIMITIVES
from ..spaces.presets import PRESETS
from ..storage.destination import check_repository
from .common import add_backend_argument, add_data_arguments, byte_size, parse_tolerance, tell


def parse_mode(text: str) -> tuple[str, str]:
    """An argparse type: the columns, and their mode."""
    columns, _, mode = text.rpartition("=")
    if mode not in MODES:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not MODE or COLUMNS=MODE; the modes are {', '.join(MODES)}"
        )
    return columns or REST, mode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", required=True, help="the codec's folder")
    add_data_arguments(parser)
    add = parser.add_argument_group("what the columns mean").add_argument
    add(
        "--action-space",
        metavar="NAME|FILE",
        help=f"a JSON file such as a saved proposal, or a preset: {', '.join(PRESETS)} "
        "(default: propose one from the data)",
    )
    add(
        "--mode",
        metavar="MODE",
        type=parse_mode,
        action="append",
        help="for the proposal: absolute (positions), delta (increments), velocity, offset "
        "(positions that the policy will give from the chunk's start) or acceleration. Add "
        "--mode COLUMNS=MODE for columns that differ, as in --mode 6-8=velocity or --mode "
        "'base_*=velocity' (default: as the data shows)",
    )
    add(
        "--tolerance",
        type=parse_tolerance,
        help="the largest error. 0.005 is in each column's unit, after any scale (radians for a "
        "rotation); 0.005,0.005,0.02 gives each column its own; 1%% is a share of each column's "
        "range (default: the action space's own, or 1%%)",
    )
    add("--horizon", type=int, metavar="FRAMES", help="in a chunk (default: one second's)")
    add_training_arguments(parser)


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    """Those that a family's robots share."""
    add = parser.add_argument_group("training").add_argument
    add(
        "--primitives",
        choices=PRIMITIVES,
        help="how motion is described: ramp is smooth and short, step is the fastest to encode, "
        "and waypoint is the shortest but harder to learn than ramp "
        "(default: ramp, unless the action space names another)",
    )
    add(
        "--vocab-size",
        type=int,
        metavar="N",
        help=f"the most ids (default: {VOCAB_SIZE}, or fewer for one robot with little data)",
    )
    add(
        "--max-memory",
        type=byte_size,
        metavar="SIZE",
        default=MAX_MEMORY,
        help="for training, which samples the data to stay within it (default: 256MiB)",
    )
    add("--seed", type=int, default=0, help="chooses the samples (default: %(default)s)")
    add("--threads", type=int, metavar="N", help="-1 for all cores (default: 1)")
    add_backend_argument(add)
    add = parser.add_argument_group("publishing").add_argument
    add("--push", metavar="REPO", help="also push the codec to this Hub repository")
    add("--private", action="store_true", help="make that repository private, if it is new")


def check_numbers(options: argparse.Namespace) -> None:
    if options.vocab_size is not None:
        whole_number("--vocab-size", options.vocab_size, 1, MAX_VOCAB_SIZE)
    whole_number("--max-memory, in bytes (2GB also works),", options.max_memory, 2**20, 2**62)
    whole_number("--seed", options.seed, 0, 2**64)
    thread_count(options.threads)
    if options.horizon is not None:
        whole_number("--horizon", options.horizon, 1, MAX_HORIZON)


def check_push(options: argparse.Namespace) -> None:
    if options.push is not None:
        check_repository(options.push)
    elif options.private:
        raise ActionCodec2Error("--private applies to --push REPO; give both or neither.")


def pushed(options: argparse.Namespace, fitted: Any, **card: Any) -> dict[str, Any]:
    """Push a codec or a family if --push asks for it, and return what --json says of that."""
    if options.push is None:
        return {}
    try:
        commit = fitted.push_to_hub(options.push, private=options.private or None, **card)
    except ActionCodec2Error as error:
        return {"error": f"The codec is saved in {options.out}, but the push failed. {error}"}
    tell(Pushed=commit.commit_url)
    return {"commit_url": commit.commit_url}


def read_settings(
    options: argparse.Namespace, source: EpisodeSource, sharers: int = 1
) -> FitSettings:
    timing = fit_timing(source, options.fps, options.horizon)
    load_native(options.backend)
    more = {name: getattr(options, name) for name in ("max_memory", "seed", "threads", "progress")}
    return FitSettings(*timing, options.vocab_size, options.backend, sharers=sharers, **more)
