"""CSV files with a row for each frame, read in batches."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import ActionCodec2Error, warn
from .. import fields
from ..layout import Layout, ShardPlan, Table, some
from .csv_dialect import SAMPLE_LINES, Dialect, Row, sniff
from .csv_numbers import is_number, parse, parse_time
from .rows import Keys, count_rows, gather, in_order

_BATCH_ROWS = 4096
_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average|min|max|count|std):?", re.I)


def describe(path: Path) -> Layout:
    dialect = sniff(path)
    if twice := [name for name, count in Counter(dialect.names).items() if count > 1]:
        raise ActionCodec2Error(f"{path} has two columns named {twice[0]!r}. Rename one.")
    sample = list(islice(dialect.rows(), SAMPLE_LINES))
    if not sample:
        raise ActionCodec2Error(f"{path} has a header and no rows. Move it away.")
    cells = {name: _cells(dialect, sample, name) for name in dialect.names}
    numeric = [name for name in cells if _is_numeric(name, cells[name])]
    used = (name for name in cells if name in dialect.header or any(cells[name]))
    text = tuple(name for name in used if name not in numeric)
    clocks = [name for name in text if all(parse_time(cell) for cell in cells[name])]
    keys = Keys.among(dialect.names, numeric + clocks)
    if not dialect.header and len(numeric) > 1 and _steady_step(cells[numeric[0]], dialect):
        warn(
            f"{path} has no header, and its first column rises evenly, as a time or an index does. "
            "If it is one, name the others with column= or --column (column_1, column_2 and so on)."
        )
    part = ShardPlan("", [path], partial(_read, dialect, keys))
    fps = _rate(dialect, {name: cells[name] for name in numeric})
    return Layout(dict.fromkeys(numeric, 1), [part], fps, is_spreadsheet=True, text_fields=text)


def _is_numeric(name: str, cells: list[str]) -> bool:
    """One number is enough, so that a column with mistakes is refused rather than left out."""
    if fields.is_action(name):  # Even blank, with units or as lists: anything but words.
        return not all(cell[:1].isalpha() and not is_number(cell) for cell in cells)
    return any(map(is_number, cells))


def _steady_step(cells: list[str], dialect: Dialect) -> float | None:
    values = np.array([parse(cell, dialect.decimal) for cell in cells], np.float64)
    steps = np.diff(values)
    steps = steps[steps > 0]
    if len(steps) < max(3, 0.8 * len(values)):
        return None
    even = steps[abs(steps / np.median(steps) - 1) < 0.1]
    return float(even.mean()) if len(even) >= 0.9 * len(steps) else None


def _rate(dialect: Dialect, cells: dict[str, list[str]]) -> float | None:
    """From a steady clock that can only be in seconds."""
    clock = fields.find(fields.TIME, cells)
    if clock is None or re.search(r"(?<![a-z])([mun\u00b5]s|min|h)\b", clock.lower()):
        return None
    step = _steady_step(cells[clock], dialect)
    if step is None or not 0.0005 <= step <= 0.5:
        return None
    rate = 1 / step
    return float(round(rate)) if abs(rate - round(rate)) < 0.0005 * rate else round(rate, 2)


def _read(dialect: Dialect, keys: Keys, chosen: Sequence[str]) -> Iterator[tuple[str, Table]]:
    path = dialect.path
    needed = list(dict.fromkeys(filter(None, (*chosen, keys.order))))
    counts = count_rows(path, (_labels(dialect, rows, keys) for rows in _batches(dialect)), keys)
    tables = (
        (_labels(dialect, rows, keys), {name: _numbers(dialect, rows, name) for name in needed})
        for rows in _batches(dialect)
    )
    for label, table in gather(path, tables, counts):
        where = f"Episode {label} in {path}" if keys.episode else str(path)
        table = in_order(where, table, keys.order)
        name = f"episode_{label}" if label.isdigit() else label
        yield name, {key: table[key] for key in chosen}


def _batches(dialect: Dialect) -> Iterator[list[Row]]:
    rows = dialect.rows()
    while batch := list(islice(rows, _BATCH_ROWS)):
        for line, cells in batch:
            if len(cells) > len(dialect.names):
                raise ActionCodec2Error(
                    f"Line {line} of {dialect.path} has {len(cells)} cells, and there are "
                    f"{len(dialect.names)} columns. Remove the extra cells, or name their column."
                )
            first = next(filter(None, cells))
            if first[-1] > "9" and _SUMMARY.fullmatch(first):
                raise ActionCodec2Error(
                    f"Line {line} of {dialect.path} is a summary ({first!r}), not a frame. "
                    "Remove it."
                )
        yield batch


def _cells(dialect: Dialect, rows: list[Row], name: str) -> list[str]:
    index = dialect.names.index(name)
    return [cells[index] if index < len(cells) else "" for _, cells in rows]


def _labels(dialect: Dialect, rows: list[Row], keys: Keys) -> NDArray[Any]:
    if keys.episode is None:
        return np.full(len(rows), "")
    cells = _cells(dialect, rows, keys.episode)
    if "" in cells:
        raise ActionCodec2Error(
            f"Line {rows[cells.index('')][0]} of {dialect.path} has no {keys.episode!r}. "
            "Fill it in on every row."
        )
    # A spreadsheet writes 3 as 3.0 or 3,00 in some rows and not in others.
    labels = {cell: re.sub(r"^(\d+)[.,]0+$", r"\1", cell) for cell in set(cells)}
    return np.array([labels[cell] for cell in cells])


def _numbers(dialect: Dialect, rows: list[Row], name: str) -> NDArray[np.float64]:
    cells = _cells(dialect, rows, name)
    parsed = [parse(cell, dialect.decimal) for cell in cells]
    if fields.find(fields.TIME, [name]) and all(value is None for value in parsed):
        parsed = [parse_time(cell) for cell in cells]
    values = np.array(parsed, np.float64)
    if len(wrong := np.flatnonzero(~np.isfinite(values))):
        cell, lines = cells[wrong[0]], some((rows[index][0] for index in wrong[1:]), 3)
        found = repr(cell[:40]) if cell else "nothing"
        raise ActionCodec2Error(
            f"Line {rows[wrong[0]][0]} of {dialect.path} has {found} under {name!r}"
            f"{f' (see also lines {lines})' if lines else ''}. Each cell needs one finite number, "
            f"with {dialect.decimal!r} as its decimal mark. Correct it, or choose other columns "
            "with column= or --column."
        )
    return values
