"""Write a dataset's token rows as parquet files."""

from __future__ import annotations

import argparse
import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..arrays import thread_count
from ..checks import whole_number
from ..codec import ActionCodec2
from ..engine.arguments import read_clock
from ..errors import ActionCodec2Error, warn
from ..limits import MAX_HORIZON
from ..pipeline.agreement import check_anchor, check_names
from ..storage.staging import exclusive
from . import common
from .engine_options import add_engine_arguments, open_engine

if TYPE_CHECKING:
    from ..data.episode import EpisodeSource
    from ..pipeline.token_files import Header
    from ..pipeline.token_folder import Manifest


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
    parser.set_defaults(run=run)


def _header(options: argparse.Namespace, codec: ActionCodec2, source: EpisodeSource) -> Header:
    from ..pipeline.token_files import Header

    fit = codec.fit_summary
    fitted_fps = fit.fps if fit else None
    fps = options.fps or source.fps or fitted_fps
    if (
        fps
        and fitted_fps
        and not codec.codec_fps
        and not math.isclose(fps, fitted_fps, rel_tol=0.01)
    ):
        warn(
            f"The data has {fps:g} frames a second, and the codec was fitted at {fitted_fps:g}. "
            "The tolerance holds, but the same ids stand for motion at another speed."
        )
    horizon = options.horizon
    if horizon is None:
        if not (fit or fps):
            raise ActionCodec2Error("This codec was not fitted, so give --horizon or --fps.")
        horizon = fit.horizon if fit else max(1, round(fps or 0))
    whole_number("--horizon", horizon, 1, MAX_HORIZON)
    stride = horizon if options.stride is None else options.stride
    whole_number("--stride, which past the horizon would skip frames,", stride, 1, horizon)
    if codec.codec_fps and not fps:
        raise ActionCodec2Error("This codec resamples, and the data has no rate; give --fps.")
    read_clock(codec.codec_fps, horizon, fps)
    anchored_on = "state" if source.has_states else "action"
    return Header(codec.fingerprint, horizon, stride, float(fps) if fps else None, anchored_on)


def totals(manifest: Manifest) -> dict[str, Any]:
    """What a finished folder holds, as --json gives it."""
    files = [part.written for part in manifest.parts if part.written]
    sums = {
        key: sum(getattr(file, key) for file in files)
        for key in ("episodes", "frames", "chunks", "tokens")
    }
    header = manifest.header
    return sums | {
        "tokens_per_chunk": sums["tokens"] / max(1, sums["chunks"]),
        "max_tokens": max((file.max_tokens for file in files), default=0),
        "fingerprint": header.fingerprint,
        "horizon": header.horizon,
        "stride": header.stride,
        "fps": header.fps,
        "files": len(files),
    }


def run(options: argparse.Namespace) -> dict[str, Any]:
    from ..pipeline.token_chunks import ChunkCoder
    from ..pipeline.token_files import import_arrow
    from ..pipeline.token_folder import Manifest, Part, begin
    from ..pipeline.token_jobs import EncodeShard

    import_arrow()
    threads, starting = thread_count(options.threads), open_engine(options)
    codec, source = common.open_codec(options), common.open_data(options)
    header, shards, folder = _header(options, codec, source), source.shards, options.out.absolute()
    check_names(codec.action_space, source.names, "codec")
    check_anchor(codec, source.has_states)
    coder = ChunkCoder(codec, header)
    # The wrong --column is the usual mistake, and should not leave a folder that is tied to it.
    coder.check(next(iter(source), None))
    if coder.unplaced:
        warn(
            f"The limits of columns {coder.unplaced} are measured from a position, and without "
            "--state-column there is none. They are not applied, and those anchors are NaN."
        )
    if folder.exists() and not folder.is_dir():
        raise ActionCodec2Error(f"{options.out} is a file; give --out a new or empty folder.")
    fresh = tuple(Part(shard.name, shard.stamp) for shard in shards)
    plan = Manifest(header, tuple(source.columns), options.state_column, fresh)
    folder.mkdir(parents=True, exist_ok=True)
    with exclusive(folder):
        plan = begin(folder, plan)
        items = ((at, shard, plan.parts[at].written) for at, shard in enumerate(shards))
        with starting as engine:
            results = engine.map(EncodeShard(codec, header, folder, threads), items)
            done = list(common.progress(options, results, total=len(shards), desc="Encoding"))
        parts = (replace(p, written=w) for p, (w, _) in zip(plan.parts, done, strict=True))
        finished = replace(plan, parts=tuple(parts))
        if finished != plan:
            finished.save(folder)
    result: dict[str, Any] = {**totals(finished), "out": str(options.out)}
    result["files_kept"] = sum(kept for _, kept in done)
    common.say(
        options,
        "Encoded {episodes:,} episodes ({frames:,} frames) as {chunks:,} chunks of "
        "{tokens_per_chunk:.1f} tokens on average, and {max_tokens} at most.\n"
        "Saved in {out} (files: {files:,}; already there: {files_kept:,}).".format(**result),
    )
    return result
