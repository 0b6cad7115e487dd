"""JSON and JSON Lines: a list of frames, by itself or inside an object."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import ActionCodec2Error
from .. import fields
from ..bookkeeping import SAMPLE_ROWS
from ..layout import Layout, Table, encoding_of, frame_rate, parse_time
from . import tables


def describe(path: Path) -> Layout:
    frames, fps = _frames(path)
    names = list(dict.fromkeys(key for frame in frames for key in frame))
    frames = frames[:SAMPLE_ROWS]
    first = {key: v for frame in frames[::-1] for key, v in frame.items() if _is_numeric(v)}
    # An action that is no list of numbers is refused, so that nothing else is read in its place.
    widths = {k: np.size(first.get(k)) for k in names if k in first or fields.is_action(k)}
    lists = [key for key in first if isinstance(first[key], list)]
    single = (key for key in (*widths, fields.find(fields.EPISODE, names)) if key not in lists)
    sample = {key: _column(path, frames, key, 1, False) for key in single if key}
    read = partial(_read, path, widths)
    file = tables.TableFile(path, names, widths, sample, read, not lists, fps)
    return tables.describe(path, [file])[0]


def _read(path: Path, widths: dict[str, int], keys: Sequence[str]) -> Iterator[Table]:
    frames = _frames(path)[0]
    table = {key: _column(path, frames, key, widths.get(key, 1), True) for key in keys}
    yield table or {"": np.zeros(len(frames))}


def _frames(path: Path) -> tuple[list[dict[str, Any]], float | None]:
    text, fps = path.read_text(encoding_of(path)), None
    if path.suffix.lower() == ".json":
        frames = json.loads(text)
    else:
        frames = [json.loads(line) for line in text.split("\n") if line.strip()]
    if isinstance(frames, dict):
        lists = [v for v in frames.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        frames, fps = lists[0] if len(lists) == 1 else None, frame_rate(frames.get("fps"))
    if not isinstance(frames, list):
        raise ActionCodec2Error(
            f'{path} is not a list of frames, such as [{{"action": [0.1, 0.2]}}, ...]. Save it so.'
        )
    return [dict(_flat(f if isinstance(f, dict) else {"action": f}, "")) for f in frames], fps


def _flat(frame: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, item in frame.items():
        if isinstance(item, dict):
            yield from _flat(item, f"{prefix}{key}.")
        else:
            is_date = isinstance(item, str) and fields.is_time(key)
            yield prefix + key, (is_date and parse_time(item)) or item


def _is_numeric(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return bool(items) and all(isinstance(item, (int, float)) for item in items)


def _column(
    path: Path, frames: list[dict[str, Any]], key: str, width: int, strict: bool
) -> NDArray[Any]:
    cells = [frame.get(key) for frame in frames]
    if fields.find(fields.EPISODE, [key]) and None not in cells:
        return np.array(cells)
    good = [_is_numeric(cell) and np.size(cell) == width for cell in cells]
    if strict and not all(good):
        raise ActionCodec2Error(
            f"Frame {good.index(False)} of {path} has {cells[good.index(False)]!r:.60} as {key!r}, "
            "which must be plain numbers, as many in every frame. Correct it."
        )
    rows = [
        np.ravel(cell) if ok else [np.nan] * width for cell, ok in zip(cells, good, strict=True)
    ]
    return np.array(rows, np.float64)
