"""Turn token files back into actions."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

from ..arrays import thread_count
from ..errors import ActionCodec2Error
from ..spaces.component import Motion
from . import common
from .encode import totals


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
    from ..data.own_files import DECODED_NAME
    from ..pipeline.token_chunks import ChunkCoder
    from ..pipeline.token_folder import open_finished
    from ..pipeline.token_jobs import decoded_episodes, write_actions

    out, codec = options.out, common.open_codec(options)
    if out.exists() and not (out.is_dir() and all(n.startswith(".") for n in os.listdir(out))):
        raise ActionCodec2Error(f"{out} is already in use; give --out a new or empty folder.")
    manifest = open_finished(options.tokens, codec.fingerprint)
    result = totals(manifest) | {"out": str(out)}
    coder = ChunkCoder(codec, manifest.header, thread_count(options.threads))
    episodes = decoded_episodes(options.tokens, manifest, coder)
    out.mkdir(parents=True, exist_ok=True)
    bar = common.progress(options, episodes, total=result["episodes"], desc="Decoding")
    write_actions(out / DECODED_NAME, bar, coder, manifest.header.fps, codec.action_space.names)
    text = "Decoded {episodes:,} episodes ({frames:,} frames) into {out}."
    common.say(options, text.format(**result))
    moving = (part for part in codec.action_space.components if isinstance(part, Motion))
    if any(part.mode in ("delta", "acceleration") for part in moving):
        common.say(
            options,
            "For increments the tolerance holds on the sum from each chunk's start. Summed over "
            "several chunks, their errors can add up.",
        )
    return result
