"""The options that say where the work on shards runs."""

from __future__ import annotations

import argparse
from contextlib import AbstractContextManager

from ..arrays import thread_count
from ..checks import whole_number
from ..errors import ActionCodec2Error
from ..jobs.runners import Runner, on_ray, on_this_machine

_ALL_CORES = -1


def add_engine_arguments(parser: argparse.ArgumentParser) -> None:
    """Sets `engine`, `workers` and `ray_address`."""
    add = parser.add_argument_group("working in parallel, with the same output").add_argument
    add(
        "--workers",
        type=int,
        metavar="N",
        help="shards to work on at once, each in a process of its own; -1 for all cores "
        "(default: 1, or on Ray all of the cluster's cores)",
    )
    add(
        "--engine",
        choices=("local", "ray"),
        default="local",
        help="where the workers are: on this machine, or on a Ray cluster (default: local)",
    )
    add("--ray-address", metavar="ADDRESS", help="the running cluster that --engine ray joins")


def open_engine(options: argparse.Namespace) -> AbstractContextManager[Runner]:
    workers, address = options.workers, options.ray_address
    if workers not in (None, _ALL_CORES):
        whole_number("--workers, unless it is -1 for all cores,", workers, 1, 2**14)
    if options.engine == "local":
        if address is not None:
            raise ActionCodec2Error("--ray-address needs --engine ray.")
        return on_this_machine(thread_count(workers) if workers == _ALL_CORES else workers or 1)
    if address is None:
        raise ActionCodec2Error(
            "--engine ray joins a cluster that is running, so it needs --ray-address. For workers "
            "on this machine, leave out --engine ray, and pass --workers N, or -1 for all cores."
        )
    return on_ray(address, None if workers == _ALL_CORES else workers)
