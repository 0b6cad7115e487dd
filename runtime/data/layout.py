"""What a reader says about a file or a folder."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

Table = dict[str, NDArray[Any]]
"""The rows of one episode, by field."""
Batches = Callable[[Sequence[str]], Iterator[Table]]
"""From columns to their rows, in batches that are not empty. It must pickle."""
Read = Callable[[Sequence[str]], Iterator[tuple[str, Table]]]
"""From fields to each episode's label and rows. It must pickle."""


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
