"""Write a dataset's token rows as parquet files."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from ..arrays import thread_count
from ..jobs.agreement import as_fitted
from . import common
from .engine_options import add_engine_arguments, open_engine


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "encode",
        help="write a dataset's token rows as parquet files",
        description="Cut each episode into chunks, and write their ids, one file for each shard "
        "of DATA. If it is stopped, the same command goes on from the last finished shard.",
    )
    common.add_codec_arguments(parser)
    common.add_data_arguments(parser)
    add = parser.add_argument
    add("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    add("--horizon", type=int, metavar="FRAMES", help="a chunk's length (default: as fitted)")
    add(
        "--stride",
        type=int,
        metavar="FRAMES",
        help="from one chunk's start to the next (default: the horizon; less makes them overlap)",
    )
    add("--threads", type=int, metavar="N", help="for each shard: 1 by default, -1 for all cores")
    add_engine_arguments(parser)
    parser.set_defaults(run=run, trial=common.try_codec_on_data)


def run(options: argparse.Namespace) -> dict[str, Any]:
    from ..jobs.tokenizing import encode_dataset, header_for
    from ..token_files.parquet import import_arrow

    import_arrow()
    how = open_engine(options), thread_count(options.threads), options.progress
    codec = common.open_codec(options)
    source = as_fitted(codec, common.open_data(options))
    header = header_for(codec, source, options.horizon, options.stride, options.fps)
    field = options.state_column or source.state_column
    result = encode_dataset(codec, source, header, field, options.out, *how)
    common.say(
        "Encoded {episodes:,} episodes ({frames:,} frames) as {chunks:,} chunks of "
        "{tokens_per_chunk:.1f} tokens on average, and {max_tokens} at most.\n"
        "Saved in {out} (files: {files:,}; already there: {files_kept:,}).".format(**result)
    )
    common.say(f"Anchor: {common.anchor_text(source, codec.action_space)}.")
    return result
