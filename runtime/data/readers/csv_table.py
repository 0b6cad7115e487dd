"""CSV files with a row for each frame, read in batches."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import ActionCodec2Error
from .. import fields
from ..bookkeeping import SAMPLE_ROWS
from ..layout import Layout, Table
from ..text import parse_time, some
from . import tables
from .csv_dialect import Dialect, Row, is_number, parse, sniff

_BATCH_ROWS = 4096
# Numbers that the delimiter has not parted from each other, or from the ends of a printed list.
_BADLY_PARTED = re.compile(r"[-+\d.e]+( +[-+\d.e]+)+|[\[(]+[-+\d.e]+|[-+\d.e]+[\]);]+")
_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average|min|max|count|std):?", re.I)


def describe(path: Path) -> Layout:
    dialect = sniff(path)
    rows = next(_batches(dialect, SAMPLE_ROWS), [])
    cells = {name: _cells(dialect, rows, name) for name in dialect.names}
    numeric = [name for name in cells if rows and _is_numeric(name, cells[name])]
    dates = [name for name in cells if fields.is_time(name) and all(map(parse_time, cells[name]))]
    known = filter(None, (*numeric, *dates, fields.find(fields.EPISODE, cells)))
    sample = {name: _values(dialect, rows, name, strict=False) for name in known}
    names = [name for name in dialect.names if name in dialect.header or any(cells[name])]
    file = tables.TableFile(path, names, dict.fromkeys(numeric, 1), sample, partial(_read, dialect))
    return tables.describe(path, [file])[0]


def _is_numeric(name: str, cells: list[str]) -> bool:
    """One number is enough, so that a column with mistakes is refused rather than left out."""
    if fields.is_action(name):  # Even blank, with units or as lists: anything but words.
        return not all(cell[:1].isalpha() and not is_number(cell) for cell in cells)
    return any(is_number(cell) or _BADLY_PARTED.fullmatch(cell) for cell in cells)


def _read(dialect: Dialect, names: Sequence[str]) -> Iterator[Table]:
    for rows in _batches(dialect, _BATCH_ROWS):
        yield {name: _values(dialect, rows, name) for name in names} or {"": np.zeros(len(rows))}


def _batches(dialect: Dialect, size: int) -> Iterator[list[Row]]:
    rows = dialect.rows()
    while batch := list(islice(rows, size)):
        for line, cells in batch:
            if len(cells) > len(dialect.names):
                raise ActionCodec2Error(
                    f"Line {line} of {dialect.path} has {len(cells)} cells, and there are "
                    f"{len(dialect.names)} columns. Remove the extra cells, or name their column."
                )
            if (first := next(filter(None, cells)))[-1] > "9" and _SUMMARY.fullmatch(first):
                raise ActionCodec2Error(
                    f"Line {line} of {dialect.path} is a summary ({first!r}). Remove it."
                )
        yield batch


def _cells(dialect: Dialect, rows: list[Row], name: str) -> list[str]:
    index = dialect.names.index(name)
    return [cells[index] if index < len(cells) else "" for _, cells in rows]


def _values(dialect: Dialect, rows: list[Row], name: str, strict: bool = True) -> NDArray[Any]:
    cells = _cells(dialect, rows, name)
    if fields.find(fields.EPISODE, [name]) and all(cells):
        # A spreadsheet writes 3 as 3.0 or 3,00 in some rows and not in others.
        labels = {cell: re.sub(r"^(\d+)[.,]0+$", r"\1", cell) for cell in set(cells)}
        return np.array([labels[cell] for cell in cells])
    parsed = [parse(cell, dialect.decimal) for cell in cells]
    if fields.is_time(name) and all(value is None for value in parsed):
        parsed = [parse_time(cell) for cell in cells]
    values = np.array(parsed, np.float64)
    if strict and len(wrong := np.flatnonzero(~np.isfinite(values))):
        at = cells.index("") if "" in cells else wrong[0]
        lines = some((rows[index][0] for index in wrong if index != at), 3)
        found = repr(cells[at][:40]) if cells[at] else "nothing"
        raise ActionCodec2Error(
            f"Line {rows[at][0]} of {dialect.path} has {found} under {name!r}"
            f"{f' (see also lines {lines})' if lines else ''}. Each cell needs one finite number, "
            f"with {dialect.decimal!r} as its decimal mark. Correct it, or choose other columns "
            "with column= or --column."
        )
    return values
