"""A folder of token files, and the listing that says what belongs in it and whether it is done."""

from __future__ import annotations

import json
import os
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ..checks import fields, listed, show, whole_number
from ..data.own_files import INDEX_NAME
from ..errors import ActionCodec2Error
from ..files import write_atomically
from ..jsonio import read_json
from .parquet import REDO, Header, file_sha256

_MAX_INDEX_BYTES = 2**28
_LEFTOVER = re.compile(r"\.(part-\d+\.parquet|_tokens\.json)\.[0-9a-f]{32}\.tmp")
_ELSEWHERE = "Choose another --out, or delete the folder."


class Written(NamedTuple):
    """What a finished file holds."""

    sha256: str
    episodes: int
    frames: int
    chunks: int
    tokens: int
    max_tokens: int


@dataclass(frozen=True)
class ListedFile:
    shard: str
    stamp: str
    written: Written | None = None


@dataclass(frozen=True)
class TokenIndex:
    header: Header
    columns: tuple[str, ...]
    state_column: str | None
    parts: tuple[ListedFile, ...]

    def totals(self) -> dict[str, Any]:
        """What a finished folder holds, as --json gives it."""
        files = [part.written for part in self.parts if part.written]
        sums = {key: sum(getattr(file, key) for file in files) for key in Written._fields[1:-1]}
        return sums | {
            "tokens_per_chunk": sums["tokens"] / max(1, sums["chunks"]),
            "max_tokens": max((file.max_tokens for file in files), default=0),
            **{key: value for key, value in asdict(self.header).items() if key != "anchored_on"},
            "files": len(files),
        }

    def save(self, folder: Path) -> None:
        parts = [asdict(p) | {"written": p.written and p.written._asdict()} for p in self.parts]
        source = {"columns": self.columns, "state_column": self.state_column, "parts": parts}
        text = json.dumps(self.header.to_dict() | source, indent=1) + "\n"
        write_atomically(folder / INDEX_NAME, text.encode())

    @classmethod
    def read(cls, folder: Path) -> TokenIndex:
        path = folder / INDEX_NAME
        if not path.exists():
            raise ActionCodec2Error(
                f"{folder} has no {INDEX_NAME}; name a folder that `actioncodec2 encode` wrote."
            )
        payload = read_json(path, max_bytes=_MAX_INDEX_BYTES)
        return cls(
            Header.from_dict(path, payload, ["columns", "state_column", "parts"]),
            tuple(listed(f"columns in {path}", payload["columns"], 2**20)),
            payload["state_column"],
            tuple(
                _part(path, entry) for entry in listed(f"parts in {path}", payload["parts"], 2**24)
            ),
        )


def _part(path: Path, entry: Any) -> ListedFile:
    fields(f"A part in {path}", entry, ["shard", "stamp", "written"])
    written = None
    if entry["written"] is not None:
        given = fields(f"A part in {path}", entry["written"], Written._fields)
        counts = [whole_number(f"{k} in {path}", given[k], 0, 2**63) for k in Written._fields[1:]]
        written = Written(str(given["sha256"]), *counts)
    return ListedFile(str(entry["shard"]), str(entry["stamp"]), written)


def part_path(folder: Path, index: int) -> Path:
    return folder / f"part-{index:06d}.parquet"


def _check_codec(folder: Path, header: Header, fingerprint: str, remedy: str) -> None:
    if header.fingerprint != fingerprint:
        raise ActionCodec2Error(
            f"{folder} holds another codec's tokens: their fingerprint is "
            f"{header.fingerprint[:64]}, and this codec's is {fingerprint}. {remedy}"
        )


def _check_no_strays(folder: Path, listing: TokenIndex) -> None:
    """Whoever reads the folder as one table would take their rows for ours."""
    own = {part_path(folder, index) for index in range(len(listing.parts))}
    for path in sorted(set(folder.glob("part-*.parquet")) - own):
        raise ActionCodec2Error(f"{path} is not listed in {INDEX_NAME}; move it away.")


def begin(folder: Path, plan: TokenIndex) -> TokenIndex:
    """Claim an empty folder, or take up one that the very same run was writing."""
    names = sorted(os.listdir(folder))
    if INDEX_NAME in names:
        saved = TokenIndex.read(folder)
        found = _with_repairs(folder, saved, plan)
        _check_same_run(folder, found, plan)
        _check_no_strays(folder, found)
        plan = found
        if plan != saved:
            plan.save(folder)
    elif others := [name for name in names if not name.startswith(".")]:
        raise ActionCodec2Error(
            f"{folder} holds other files, such as {others[0]!r}; give --out a new or empty folder."
        )
    else:
        plan.save(folder)
    for name in filter(_LEFTOVER.fullmatch, names):
        (folder / name).unlink(missing_ok=True)
    return plan


def _with_repairs(folder: Path, found: TokenIndex, plan: TokenIndex) -> TokenIndex:
    """A shard with no file yet may change, so that repairing a bad one loses no finished work."""
    now = {part.shard: part for part in plan.parts}
    parts = (
        part if os.path.lexists(part_path(folder, index)) else now.get(part.shard, part)
        for index, part in enumerate(found.parts)
    )
    return replace(found, parts=tuple(parts))


def _check_same_run(folder: Path, found: TokenIndex, plan: TokenIndex) -> None:
    _check_codec(folder, found.header, plan.header.fingerprint, _ELSEWHERE)
    before, now = (
        {"columns": list(run.columns), "state_column": run.state_column} | asdict(run.header)
        for run in (found, plan)
    )
    for key in now:
        if before[key] != now[key]:
            raise ActionCodec2Error(
                f"{folder} was encoded with {key} {show(before[key])}, not {show(now[key])}. "
                f"{_ELSEWHERE}"
            )
    old, new = ({part.shard: part.stamp for part in run.parts} for run in (found, plan))
    changed = [shard for shard in old | new if old.get(shard) != new.get(shard)]
    if changed or list(old) != list(new):
        shard = (changed or list(new))[0]
        how = "is new" if shard not in old else "has changed" if shard in new else "is gone"
        raise ActionCodec2Error(
            f"{folder} was encoded from other data: the shard {shard!r} {how}. {_ELSEWHERE}"
        )


def open_finished(folder: Path, fingerprint: str) -> TokenIndex:
    """The listing of a folder that is complete, undamaged and this codec's."""
    listing = TokenIndex.read(folder)
    _check_codec(folder, listing.header, fingerprint, "Name the codec that encoded them.")
    _check_no_strays(folder, listing)
    again = "Run the same `actioncodec2 encode` again, which goes on where it stopped."
    for index, part in enumerate(listing.parts):
        path = part_path(folder, index)
        if part.written is None:
            raise ActionCodec2Error(f"{folder} is unfinished. {again}")
        if not path.is_file():
            raise ActionCodec2Error(f"{path} is missing. {again}")
        check_digest(path, part.written)
    return listing


def check_digest(path: Path, recorded: Written) -> None:
    if file_sha256(path) != recorded.sha256:
        raise ActionCodec2Error(f"{path} is damaged: it is not the file that was written. {REDO}")
