"""Turn token files back into actions."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from ..arrays import thread_count
from . import common


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "decode",
        help="turn token files back into actions",
        description="Decode a folder that `encode` wrote into DIR/actions.parquet, which has a row "
        "for each frame and is itself a dataset that the other commands read.",
    )
    common.add_codec_arguments(parser)
    add = parser.add_argument
    add("tokens", type=Path, metavar="TOKENS", help="the folder that `encode` wrote")
    add("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    add("--threads", type=int, metavar="N", help="1 by default, or -1 for all cores")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> dict[str, Any]:
    from ..jobs.tokenizing import decode_folder

    codec, threads = common.open_codec(options), thread_count(options.threads)
    result = decode_folder(codec, options.tokens, options.out, threads, options.progress)
    text = "Decoded {episodes:,} episodes ({frames:,} frames) into {out}."
    common.say(text.format(**result))
    if any(part.sums for part in codec.action_space.components):
        common.say(
            "For increments the tolerance holds on the sum from each chunk's start. Summed over "
            "several chunks, their errors can add up."
        )
    return result
