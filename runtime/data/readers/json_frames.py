"""JSON and JSON Lines: a list of frames, or an object with a list for each field."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...checks import show
from ...errors import ActionCodec2Error
from .. import fields
from ..division import Table
from ..layout import SAMPLE_ROWS, Layout
from ..opening import encoding_of
from ..text import frame_rate, parse_time
from . import tables

_VALUE_START = re.compile(r"\S")


def describe(path: Path) -> Layout:
    columns, fps = _columns(path)
    table = {name: _values(name, cells) for name, cells in columns.items()}
    layout = Layout({k: v.shape[1] for k, v in table.items() if v.dtype.kind in "fi"}, fps=fps)
    layout.unfit = {k: _fault(path, v) for k, v in columns.items() if k not in layout.fields}
    layout.is_spreadsheet = not any(isinstance(columns[key][0], list) for key in layout.fields)
    head = {name: values[:SAMPLE_ROWS] for name, values in table.items()}
    return tables.describe(path, [tables.TableFile(path, layout, head, partial(_read, path))])[0]


def _read(path: Path, keys: Sequence[str]) -> Iterator[Table]:
    columns = _columns(path)[0]
    yield {key: _values(key, columns[key]) for key in keys or list(columns)[:1]}


def _values(name: str, cells: list[Any]) -> Any:
    """(rows, width) numbers, with NaN for null, or else each cell as text."""
    if fields.is_a(name, fields.TIME):  # A time that is no date is a number, or is missing.
        cells = [parse_time(cell) if isinstance(cell, str) else cell for cell in cells]
    with suppress(ValueError, TypeError, OverflowError):  # This reads numbers in quotes too.
        if (values := np.array(cells, np.float64)).ndim < 3 and values.size:
            is_label = fields.episode_among([name]) and not (values % 1).any()
            return (values.astype(int) if is_label else values).reshape(len(cells), -1)
    return np.array([[str(cell)[:100]] for cell in cells])


def _fault(path: Path, cells: list[Any]) -> str:
    pairs = (_values("", cells[max(at - 1, 0) : at + 1]) for at in range(len(cells)))
    at = next((at for at, pair in enumerate(pairs) if pair.dtype != float), 0)
    return f"text, deeper lists or uneven rows in {path} (frame {at} is {show(cells[at])})"


def _columns(path: Path) -> tuple[dict[str, list[Any]], float | None]:
    """Each field's cells, under names such as `action.x`, and any "fps"."""
    values = list(_documents(path))
    frames = values[0] if len(values) == 1 and path.suffix.lower() == ".json" else values
    whole = dict(_flat(frames)) if isinstance(frames, dict) else {"": frames}
    lists = {key: own for key, own in whole.items() if isinstance(own, list) and own}
    if not lists:
        raise ActionCodec2Error(
            f'{path} is not a list of frames, such as [{{"action": [0.1, 0.2]}}, ...], nor an '
            'object such as {"actions": [[0.1, 0.2], ...]}. Save it so.'
        )
    main = lists[fields.find(fields.EXACT, lists) or max(lists, key=lambda key: len(lists[key]))]
    columns: dict[str, list[Any]] = {}
    for key, own in lists.items():
        if own is main and isinstance(own[0], dict) and not fields.is_action(key):
            key = ""
        if len(own) == len(main) or (fields.is_action(key) and len(own) > len(main) / 2):
            rows = [dict(_flat(row, key)) for row in own]
            names = dict.fromkeys(name for row in rows for name in row)
            columns |= {name or "action": [row.get(name) for row in rows] for name in names}
    return columns, frame_rate(whole.get("fps"))


def _flat(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        yield name, value
        return
    for key, inner in value.items():
        yield from _flat(inner, f"{name}.{key}" if name else key)


def _documents(path: Path) -> Iterator[Any]:
    text, end = path.read_text(encoding_of(path)), 0
    while start := _VALUE_START.search(text, end):
        try:
            value, end = json.JSONDecoder().raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            near = text[max(0, error.pos - 12) : error.pos + 12]
            raise ActionCodec2Error(
                f"{path} is not valid JSON at line {error.lineno}, near {near!r}. JSON has no "
                "comments, code fences or commas before a closing bracket, and may not end early."
            ) from None
        yield value
