"""The files of one dataset, taken together, before its action is chosen."""

from __future__ import annotations

import hashlib
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checks import show
from ..errors import ActionCodec2Error
from . import fields
from .division import Table, marks_among
from .episode import Shard
from .layout import Layout

# A sample has about so many frames, from so many shards all over the dataset.
_FRAMES, _SHARDS = 24_000, 12


class Dataset:
    """Has its fields' `widths`, the `marks` that start episodes, and `faults` met in samples."""

    def __init__(self, root: Path, layouts: dict[Path, Layout]) -> None:
        self._root, self.layouts, self.marks = root, layouts, dict[str, int]()
        self.faults: dict[str, str] = {}
        self.widths = {key: n for own in layouts.values() for key, n in own.fields.items()}
        self.is_spreadsheet = all(layout.is_spreadsheet for layout in layouts.values())

    def is_everywhere(self, key: str) -> bool:
        return all(own.fields.get(key) == self.widths[key] for own in self.layouts.values())

    def shards(self, columns: Sequence[str], states: Sequence[str] = ()) -> tuple[Shard, ...]:
        """Those that hold these fields."""
        actions, seen = ({key: self.widths[key] for key in keys} for keys in (columns, states))
        shards, root = [], self._root
        for unit, layout in self.layouts.items():
            place = "/".join(unit.relative_to(root).parts) if root.is_dir() else root.name
            order, is_divided, _ = division = layout.division
            marks = {k: edge for k, edge in self.marks.items() if k in layout.fields}
            division = division if is_divided else division._replace(marks=marks)
            # A doubtful name, such as "index", may turn out to be a part of the action.
            if order in actions and not fields.is_bookkeeping(order):
                division = division._replace(order=None)
            for part in layout.shards if actions.keys() <= layout.fields.keys() else ():
                name = "/".join(filter(None, (place, part.name))) or "."
                facts = [(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, part.files)]
                stamp = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
                shards.append(Shard(name, stamp, part.read, place, division, actions, seen))
        return tuple(shards)

    def sample(self, keys: Sequence[str]) -> tuple[Table, NDArray[Any]]:
        """Some rows (N, width) of each field that can be read, and each row's episode."""
        shards, tables = self.shards(keys) if keys else (), list[Table]()
        shards = shards[:: 1 + len(shards) // (_SHARDS + 1)]
        try:
            with warnings.catch_warnings():  # They are given when the episodes are really read.
                warnings.simplefilter("ignore")
                for shard in shards:
                    room = _FRAMES // len(shards)
                    for _, table in shard.tables(keys):
                        tables.append({key: table[key][:_FRAMES] for key in keys})
                        if (room := room - len(table[keys[0]])) <= 0:
                            break
            labels = np.repeat(range(len(tables)), [len(table[keys[0]]) for table in tables])
            rows = {key: np.concatenate([table[key] for table in tables]) for key in keys}
            return {k: v.reshape(len(labels), -1).astype(float) for k, v in rows.items()}, labels
        except ValueError as error:  # It matters only if that field is chosen, and is raised then.
            self.faults |= {keys[0]: str(error)} if len(keys) == 1 else {}
            each = [self.sample([key]) for key in keys if len(keys) > 1]
            labels = next((labels for table, labels in each if table), np.zeros(0))
            alike = (table for table, own in each if np.array_equal(own, labels))
            return {key: values for table in alike for key, values in table.items()}, labels

    def find_marks(self, chosen: Sequence[str]) -> None:
        """Where no structure parts the episodes, find the columns that do."""
        keys = [key for key in self.widths if key in chosen or fields.is_action(key)]
        keys += [key for key, width in self.widths.items() if width == 1 and key not in keys]
        if len(keys) > 1 and not all(own.division.is_divided for own in self.layouts.values()):
            found = marks_among(*self.sample(keys))
            self.marks = {key: edge for key, edge in found.items() if key not in chosen}

    def require_alike(self, keys: Sequence[str]) -> None:
        """Refuse files that differ in the width of these fields, or in their columns' names."""
        for key in keys:
            having = [unit for unit, layout in self.layouts.items() if key in layout.fields]
            model = max(having, key=lambda unit: key in self.layouts[unit].names)
            width, names = self.layouts[model].fields[key], self.layouts[model].names.get(key, ())
            for unit, layout in self.layouts.items():
                if layout.shards and (own := layout.fields.get(key, 0)) != width:
                    raise ActionCodec2Error(
                        f"{key!r} has width {width} in {model}, but "
                        f"{f'width {own} in' if own else 'is missing from'} {unit}. Keep each kind "
                        "of recording in a folder of its own, or name common fields with --column."
                    )
                for at, pair in enumerate(zip(names, layout.names.get(key, names), strict=True)):
                    if pair[0] != pair[1]:
                        raise ActionCodec2Error(
                            f"Column {at} of {key!r} is {show(pair[0])} in {model}, but "
                            f"{show(pair[1])} in {unit}. Read each by its own path or, if only the "
                            "spelling differs, give them the same names."
                        )

    def given_names(self, key: str) -> tuple[str, ...]:
        """Those of a field's columns, if every file gives the same."""
        given = {layout.names.get(key, ()) for layout in self.layouts.values()}
        return given.pop() if len(given) == 1 else ()

    def column_names(self, columns: Sequence[str]) -> tuple[str, ...] | None:
        if len(columns) == 1 and not self.is_spreadsheet:
            return self.given_names(columns[0]) or None
        names: list[str] = []
        for key in columns:
            width, own = self.widths[key], self.given_names(key)
            numbered = [f"{key}[{index}]" for index in range(width)] if width > 1 else [key]
            names += own if own and not set(own) & set(names) else numbered
        return tuple(names)
