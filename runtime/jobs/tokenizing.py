"""Whole jobs on token files: a dataset into a folder of them, and that folder back."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..checks import whole_number
from ..codec import ActionCodec2
from ..data.episode import EpisodeSource
from ..data.own_files import DECODED_NAME
from ..errors import ActionCodec2Error, warn
from ..progress import progress_bar
from ..storage.staging import exclusive
from ..token_files.chunks import ChunkCoder
from ..token_files.folder import ListedFile, TokenIndex, begin, open_finished
from ..token_files.parquet import Header
from ..token_files.shards import EncodeShard, decoded_episodes, write_actions
from .agreement import agreed_timing
from .runners import Runner


def header_for(
    codec: ActionCodec2,
    source: EpisodeSource,
    horizon: int | None,
    stride: int | None,
    fps: float | None,
) -> Header:
    """How `source` will be cut, once it is known to suit the codec."""
    horizon, fps = agreed_timing(codec, source, horizon, fps)
    stride = horizon if stride is None else stride
    whole_number("--stride, which past the horizon would skip frames,", stride, 1, horizon)
    return Header(
        codec.fingerprint, horizon, stride, fps, "state" if source.has_states else "action"
    )


def encode_dataset(
    codec: ActionCodec2,
    source: EpisodeSource,
    header: Header,
    state_column: str | None,
    out: Path,
    starting: AbstractContextManager[Runner],
    threads: int,
    progress: bool,
) -> dict[str, Any]:
    """Write a file for each shard that has none yet, and return the folder's totals.

    `state_column` is as the user wrote it, which is how folders record it.
    """
    folder, shards = out.absolute(), source.shards
    # A dataset that cannot be read should not leave a folder that is tied to it.
    next(iter(source), None)
    if unplaced := ChunkCoder(codec, header).unplaced:
        warn(
            f"The limits of columns {unplaced} are measured from a position, and without "
            "--state-column there is none. They are not applied, and those anchors are NaN."
        )
    if folder.exists() and not folder.is_dir():
        raise ActionCodec2Error(f"{out} is a file; give --out a new or empty folder.")
    fresh = tuple(ListedFile(shard.name, shard.stamp) for shard in shards)
    plan = TokenIndex(header, source.columns, state_column, fresh)
    folder.mkdir(parents=True, exist_ok=True)
    with exclusive(folder):
        plan = begin(folder, plan)
        items = ((at, shard, plan.parts[at].written) for at, shard in enumerate(shards))
        with starting as runner:
            results = runner.map(EncodeShard(codec, header, folder, threads), items)
            done = list(progress_bar(progress, "Encoding", results, total=len(shards)))
        parts = (replace(p, written=w) for p, (w, _) in zip(plan.parts, done, strict=True))
        finished = replace(plan, parts=tuple(parts))
        if finished != plan:
            finished.save(folder)
    return finished.totals() | {"out": str(out), "files_kept": sum(kept for _, kept in done)}


def decode_folder(
    codec: ActionCodec2, tokens: Path, out: Path, threads: int, progress: bool
) -> dict[str, Any]:
    """Write the episodes of a finished folder as one table, and return the folder's totals."""
    if out.exists() and not (out.is_dir() and all(n.startswith(".") for n in os.listdir(out))):
        raise ActionCodec2Error(f"{out} is already in use; give --out a new or empty folder.")
    listing = open_finished(tokens, codec.fingerprint)
    totals, coder = listing.totals(), ChunkCoder(codec, listing.header, threads)
    episodes = decoded_episodes(tokens, listing, coder)
    out.mkdir(parents=True, exist_ok=True)
    bar = progress_bar(progress, "Decoding", episodes, total=totals["episodes"])
    write_actions(out / DECODED_NAME, bar, coder, listing.header.fps, codec.action_space.names)
    return totals | {"out": str(out)}
