"""A shard into its token file, and a folder of token files back into episodes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Reals
from ..codec import ActionCodec2
from ..data.episode import Shard
from ..data.own_files import decoded_metadata
from ..errors import ActionCodec2Error
from .chunks import ChunkCoder
from .folder import TokenIndex, Written, check_digest, part_path
from .parquet import (
    REDO,
    Chunks,
    Header,
    file_sha256,
    import_arrow,
    read_part,
    write_parquet,
    write_part,
)

_GROUP_VALUES = 1 << 20


class _Counts:
    def __init__(self, stride: int) -> None:
        self._stride = stride
        self._sums, self._longest = np.zeros(4, np.int64), 0

    def add(self, block: Chunks) -> Chunks:
        lengths = list(map(len, block.ids))
        frames = np.minimum(block.frames, self._stride).sum()
        self._sums += [(block.start_frames == 0).sum(), frames, len(lengths), sum(lengths)]
        self._longest = max([self._longest, *lengths])
        return block

    def written(self, path: Path) -> Written:
        episodes, frames, chunks, tokens = self._sums.tolist()
        return Written(file_sha256(path), episodes, frames, chunks, tokens, self._longest)


def _require_same_speeds(path: Path, stored: Chunks | None, fresh: Chunks | None) -> None:
    """A folder must not mix two ways to code accelerations. These are a shard's first blocks."""
    if stored is None or fresh is None or fresh.start.velocity is None:
        return
    speeds, count = stored.start.velocity, min(len(stored.ids), len(fresh.ids))
    if speeds is None or not np.allclose(speeds[:count], fresh.start.velocity[:count]):
        raise ActionCodec2Error(
            f"{path} codes each chunk's accelerations from rest, as version 0.1 did. It still "
            "decodes, but a policy that learns it brakes in every plan. Choose another --out."
        )


@dataclass
class EncodeShard:
    """A job for an engine. It gives what the shard's file holds, and whether it was there."""

    codec: ActionCodec2
    header: Header
    folder: Path
    threads: int

    @cached_property
    def _coder(self) -> ChunkCoder:
        return ChunkCoder(self.codec, self.header, self.threads)

    def __call__(self, item: tuple[int, Shard, Written | None]) -> tuple[Written, bool]:
        index, shard, recorded = item
        path, coder = part_path(self.folder, index), self._coder
        tally, was_there = _Counts(self.header.stride), os.path.lexists(path)
        if was_there and coder.gains_speed:
            stored = read_part(path, self.header, shard.name, coder.width)
            _require_same_speeds(path, next(stored, None), next(coder.encode(shard), None))
        if not was_there:
            blocks = map(tally.add, coder.encode(shard))
            write_part(path, self.header, shard.name, coder.width, coder.has_velocity, blocks)
        elif recorded is not None:
            check_digest(path, recorded)
            return recorded, True
        else:
            for block in read_part(path, self.header, shard.name, coder.width):
                tally.add(block)
        return tally.written(path), was_there


def decoded_episodes(
    folder: Path, listing: TokenIndex, coder: ChunkCoder
) -> Iterator[tuple[str, Reals]]:
    """Each episode's name and actions. Of overlapping chunks, the latest to start gives a frame."""
    for index, part in enumerate(listing.parts):
        path = part_path(folder, index)
        blocks = read_part(path, listing.header, part.shard, coder.width)
        for name, chunks in groupby(_decoded_chunks(path, blocks, coder), itemgetter(0)):
            pieces, frames = [], 0
            for _, start, actions in chunks:
                if start != frames:
                    raise ActionCodec2Error(
                        f"{path} is damaged: a chunk of episode {name!r} starts at frame {start}, "
                        f"not {frames}. {REDO}"
                    )
                pieces.append(actions[: listing.header.stride].copy())
                frames += len(pieces[-1])
            yield name, np.concatenate(pieces)


def _decoded_chunks(
    path: Path, blocks: Iterable[Chunks], coder: ChunkCoder
) -> Iterator[tuple[str, int, Reals]]:
    for block in blocks:
        try:
            actions = coder.decode(block)
        except ActionCodec2Error as error:
            raise ActionCodec2Error(f"{path} does not decode: {error} {REDO}") from None
        yield from zip(block.episodes, block.start_frames.tolist(), actions, strict=True)


def write_actions(
    path: Path,
    episodes: Iterable[tuple[str, Reals]],
    coder: ChunkCoder,
    fps: float | None,
    names: Sequence[str] | None,
) -> None:
    """A table with a row for each frame, in the columns that `load_episodes` knows."""
    pa, _ = import_arrow()
    width, dtype = coder.width, coder.dtype
    text, vector = pa.dictionary(pa.int32(), pa.string()), pa.list_(pa.type_for_alias(dtype), width)
    columns = {"episode_index": pa.int64(), "episode": text, "frame_index": pa.int64()}

    def arrays(group: list[tuple[int, str, Reals]]) -> list[Any]:
        numbers, names, actions = zip(*group, strict=True)
        lengths = list(map(len, actions))
        owners = np.repeat(np.arange(len(group), dtype=np.int32), lengths)
        return [
            np.repeat(numbers, lengths),
            pa.DictionaryArray.from_arrays(owners, list(names)),
            np.concatenate([np.arange(length) for length in lengths]),
            pa.FixedSizeListArray.from_arrays(np.concatenate(actions).ravel(), width),
        ]

    def groups() -> Iterator[list[Any]]:
        group, values = [], 0
        for number, (name, actions) in enumerate(episodes):
            group.append((number, name, actions))
            values += actions.size
            if values >= _GROUP_VALUES:
                yield arrays(group)
                group, values = [], 0
        if group:
            yield arrays(group)

    schema = pa.schema(columns | {"action": vector}, decoded_metadata(fps, names))
    write_parquet(path, schema, groups())
