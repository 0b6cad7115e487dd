"""Fit, save, load, encode and decode on synthetic trajectories."""

from __future__ import annotations

import argparse
import tempfile
from typing import Any

from ..jobs.demo import run_demo
from .common import add_backend_argument, say

_REPORT = """\
Data              synthetic: {joints} joints and a gripper at {fps} Hz (generated, not a real robot)
Fitted            {vocab_size} ids on {training_episodes} episodes, with the {backend} backend
Saved and loaded  {where}
Encoded           {chunks} held-out chunks of {horizon} frames ({values_per_chunk} values each)
Tokens per chunk  {tokens_per_chunk:.1f}
Worst error       {worst_error:.6f} rad (tolerance {tolerance:g}), {gripper_errors} gripper errors
"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("demo", help="try it on generated data", description=__doc__)
    add = parser.add_argument
    add("--tolerance", type=float, default=0.01, help="in radians (default: %(default)s)")
    add("--vocab-size", type=int, default=1024, help="ids to fit (default: %(default)s)")
    add_backend_argument(add)
    add("--out", "--output", dest="output", metavar="DIR", help="keep the fitted codec here")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="actioncodec2-demo-") as scratch:
        settings = arguments.tolerance, arguments.vocab_size, arguments.backend
        figures = run_demo(arguments.output or scratch, *settings, arguments.progress)
    where = arguments.output or "through a temporary folder"
    say(_REPORT.format(**figures, where=where).rstrip())
    if not figures["within_tolerance"]:
        figures["error"] = "A decoded value broke the bound. This is a bug; please report it."
    return figures
