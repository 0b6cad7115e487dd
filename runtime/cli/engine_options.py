"""The options that say where the work on shards runs."""

from __future__ import annotations

import argparse
from contextlib import AbstractContextManager

from ..checks import whole_number
from ..errors import ActionCodec2Error
from ..jobs.runners import Runner, running


def add_engine_arguments(parser: argparse.ArgumentParser) -> None:
    """Sets `engine`, `workers` and `ray_address`."""
    add = parser.add_argument_group("working in parallel").add_argument
    add(
        "--engine",
        choices=("local", "ray"),
        default="local",
        help="both give the same output (default: local, one shard at a time in this process)",
    )
    add(
        "--workers",
        type=int,
        metavar="N",
        help="shards that Ray works on at once (default: all cores)",
    )
    add(
        "--ray-address",
        metavar="ADDRESS",
        help="a running Ray cluster to join (default: start a private one on this machine)",
    )


def open_engine(options: argparse.Namespace) -> AbstractContextManager[Runner]:
    if options.engine != "ray" and (options.workers, options.ray_address) != (None, None):
        raise ActionCodec2Error("--workers and --ray-address need --engine ray.")
    if options.workers is not None:
        whole_number("--workers", options.workers, 1, 2**16)
    return running(options.engine, options.workers, options.ray_address)
