"""What a reader says about a file or a folder, and the helpers that all readers share."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ..checks import optional, positive_number
from ..errors import ActionCodec2Error

Table = dict[str, NDArray[Any]]
"""The rows of one episode, by field."""
Batches = Callable[[Sequence[str]], Iterator[Table]]
"""From columns to their rows, in batches that are not empty. It must pickle."""
Read = Callable[[Sequence[str]], Iterator[tuple[str, Table]]]
"""From fields to each episode's label and rows. It must pickle."""

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


class ShardPlan(NamedTuple):
    """A shard before its fields are chosen. `name` is empty if it is the whole file or store."""

    name: str
    files: Sequence[Path]
    read: Read


@dataclass
class Layout:
    """The numeric fields with their widths, and the shards that hold them."""

    fields: dict[str, int]
    shards: list[ShardPlan]
    fps: float | None = None
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # In a spreadsheet each field is one column, and together they are the action.
    is_spreadsheet: bool = False
    text_fields: tuple[str, ...] = ()
    # Names that two columns share.
    repeated: tuple[str, ...] = ()
    # What each field holds that is named like the action, but has no row of numbers for each frame.
    unfit: dict[str, str] = field(default_factory=dict)
    # Why some fields are no part of the action, or None if only their names can tell.
    bookkeeping: dict[str, str] | None = None


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Name the file in whatever a format's library raises."""
    try:
        yield
    except (ActionCodec2Error, Warning):
        raise
    except Exception as error:  # The libraries have no common error for a damaged file.
        detail = " ".join(str(error).split())[:300]
        raise ActionCodec2Error(
            f"Cannot read {name} ({type(error).__name__}: {detail}). If it is damaged or "
            "unfinished, copy it again, or move it away to go on without it."
        ) from error


def encoding_of(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(1 << 16)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ActionCodec2Error(f"{path} is a workbook or an archive, not text. Save it as CSV.")
    return str(optional("chardet").detect(start, include_encodings=_ENCODINGS)["encoding"])


def parse_time(text: str) -> float | None:
    """Seconds, from an ISO date and time."""
    try:
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


def natural_order(name: object) -> tuple[list[str | int], str]:
    """A sort key that puts demo_2 before demo_10."""
    pieces = re.split(r"([0-9]+)", str(name))
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], str(name)


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few, and how many more there are."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if texts[most:] else "")


def frame_rate(value: Any) -> float | None:
    """`value`, if it can be a rate."""
    try:
        return positive_number("fps", float(value))
    except (TypeError, ValueError, OverflowError):
        return None


def refuse_pointer(path: Path) -> None:
    """Two files that are often found in a dataset's place."""
    with path.open("rb") as file:
        start = file.read(32)
    if not start:
        raise ActionCodec2Error(f"{path} is empty. Copy it again, or move it away.")
    if start.startswith(b"version https://git-lfs"):
        raise ActionCodec2Error(f"{path} is a Git LFS pointer, not data. Run `git lfs pull`.")
