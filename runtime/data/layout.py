"""What a reader says about a file or a folder."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .division import Division, Table

# The first rows of a file, from which its form and its clock are judged.
SAMPLE_ROWS = 300
Read = Callable[[Sequence[str]], Iterator[tuple[str, Table]]]
"""From fields to each recording's label and rows. It must pickle."""


class ShardPlan(NamedTuple):
    """A shard before its fields are chosen. `name` is empty if it is the whole file or store."""

    name: str
    files: Sequence[Path]
    read: Read


@dataclass
class Layout:
    """The numeric fields with their widths, and the shards that hold them."""

    fields: dict[str, int]
    shards: list[ShardPlan] = field(default_factory=list)
    fps: float | None = None
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # What each of the other fields holds.
    unfit: dict[str, str] = field(default_factory=dict)
    # In a spreadsheet each field is one column.
    is_spreadsheet: bool = False
    division: Division = field(default_factory=Division)
