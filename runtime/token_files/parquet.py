"""One parquet file of token rows. docs/token-files.md describes the format, which is permanent."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Rows
from ..checks import fields, one_of, optional, positive_number, show, whole_number
from ..data.own_files import METADATA_KEY, TOKENS
from ..errors import ActionCodec2Error
from ..files import replacing
from ..limits import MAX_HORIZON
from ..spaces.component import Start

FORMAT_VERSION = 1
REDO = "Delete that file and run the same `actioncodec2 encode` again."
_READ_VALUES = 1 << 19


@dataclass(frozen=True)
class Header:
    """All that decides what the rows mean. Every file of a folder carries it."""

    fingerprint: str
    horizon: int
    stride: int
    fps: float | None
    anchored_on: str

    def to_dict(self) -> dict[str, Any]:
        return {"format": TOKENS, "format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_dict(cls, path: Path, payload: Any, more: Iterable[str]) -> Header:
        """`more` names the other fields that `payload` must have."""
        if not isinstance(payload, Mapping) or payload.get("format") != TOKENS:
            raise ActionCodec2Error(f"{path} was not written by `actioncodec2 encode`; move it.")
        version = whole_number(f"format_version in {path}", payload.get("format_version"), 1, 2**63)
        if version > FORMAT_VERSION:
            raise ActionCodec2Error(
                f"{path} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade actioncodec2."
            )
        fields(str(path), payload, ["format", "format_version", *cls.__annotations__, *more])
        horizon = whole_number(f"horizon in {path}", payload["horizon"], 1, MAX_HORIZON)
        return cls(
            str(payload["fingerprint"]),
            horizon,
            whole_number(f"stride in {path}", payload["stride"], 1, horizon),
            None if payload["fps"] is None else positive_number(f"fps in {path}", payload["fps"]),
            one_of(f"anchored_on in {path}", payload["anchored_on"], ("action", "state")),
        )


class Chunks(NamedTuple):
    """Consecutive rows of a file."""

    episodes: list[str]
    start_frames: Integers
    frames: Integers
    start: Start
    ids: Rows


def import_arrow() -> tuple[Any, Any]:
    return optional("pyarrow", "A token file"), optional("pyarrow.parquet", "A token file")


def file_sha256(path: Path) -> str:
    state = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            state.update(block)
    return state.hexdigest()


def write_part(
    path: Path, header: Header, shard: str, width: int, has_velocity: bool, blocks: Iterable[Chunks]
) -> None:
    """Write a row group for each block."""
    pa, _ = import_arrow()
    vector = pa.list_(pa.float64(), width)
    columns = {"episode": pa.string(), "start_frame": pa.int64(), "frames": pa.int32()}
    columns |= {"anchor": vector} | ({"previous_first_order": vector} if has_velocity else {})
    metadata = {METADATA_KEY: json.dumps(header.to_dict() | {"shard": shard})}
    schema = pa.schema(columns | {"ids": pa.list_(pa.int32())}, metadata)
    write_parquet(path, schema, (_arrays(pa, block) for block in blocks))


def write_parquet(path: Path, schema: Any, groups: Iterable[list[Any]]) -> None:
    """The file appears whole, or not at all."""
    pa, pq = import_arrow()
    options = {"compression": "zstd", "write_page_checksum": True}
    with replacing(path) as file, pq.ParquetWriter(file, schema, **options) as out:
        for columns in groups:
            out.write_table(pa.table(columns, schema=schema))


def _arrays(pa: Any, block: Chunks) -> list[Any]:
    ends = np.cumsum([0, *map(len, block.ids)], dtype=np.int32)
    ids = np.fromiter(chain.from_iterable(block.ids), np.int32, ends[-1])
    vectors = [part for part in block.start if part is not None]
    return [
        pa.array(block.episodes, pa.string()),
        pa.array(block.start_frames, pa.int64()),
        pa.array(block.frames, pa.int32()),
        *(pa.FixedSizeListArray.from_arrays(part.ravel(), part.shape[1]) for part in vectors),
        pa.ListArray.from_arrays(ends, ids),
    ]


def read_part(path: Path, header: Header, shard: str, width: int) -> Iterator[Chunks]:
    """The rows of a file, which must be the one that was written for `shard` under `header`."""
    pa, pq = import_arrow()
    try:
        with open(path, "rb") as raw, pq.ParquetFile(raw, page_checksum_verification=True) as file:
            payload = json.loads((file.schema_arrow.metadata or {}).get(METADATA_KEY, "null"))
            found = Header.from_dict(path, payload, ["shard"]).to_dict()
            for key, wanted in (header.to_dict() | {"shard": shard}).items():
                if (got := (payload | found)[key]) != wanted:
                    raise ActionCodec2Error(
                        f"{path} belongs to another run: its {key} is {show(got)}, not "
                        f"{show(wanted)}. {REDO}"
                    )
            rows = max(1, _READ_VALUES // (header.horizon * width))
            for batch in file.iter_batches(rows, use_threads=False):
                yield _chunks(batch, width)
    except ActionCodec2Error:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise ActionCodec2Error(f"{path} is damaged ({error}). {REDO}") from None


def _chunks(batch: Any, width: int) -> Chunks:
    def vectors(name: str) -> Floats:
        values: Floats = batch[name].flatten().to_numpy().reshape(len(batch), width)
        return values.astype(np.float64)

    has_velocity = "previous_first_order" in batch.schema.names
    return Chunks(
        batch["episode"].to_pylist(),
        batch["start_frame"].to_numpy(),
        batch["frames"].to_numpy(),
        Start(vectors("anchor"), vectors("previous_first_order") if has_velocity else None),
        batch["ids"].to_pylist(),
    )
