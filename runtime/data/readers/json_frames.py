"""JSON and JSON Lines: a list of frames, by itself or inside an object, as an Arrow table."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...checks import optional
from ...errors import ActionCodec2Error
from .. import fields
from ..opening import encoding_of
from ..own_files import decoded_metadata
from ..text import parse_time

_VALUE_START = re.compile(r"\S")


def read_table(path: Path) -> Any:
    """Nested objects become columns such as `action.x`, and any "fps" a note in the schema."""
    arrow, text, fps = optional("pyarrow"), path.read_text(encoding_of(path)), None
    values = list(_values(text))
    frames = values[0] if len(values) == 1 and path.suffix.lower() == ".json" else values
    if isinstance(frames, dict):
        lists = [v for v in frames.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        fps, frames = frames.get("fps"), lists[0] if len(lists) == 1 else None
    if not isinstance(frames, list) or not frames:
        raise ActionCodec2Error(
            f'{path} is not a list of frames, such as [{{"action": [0.1, 0.2]}}, ...]. Save it so.'
        )
    rows = [each if isinstance(each, dict) else {"action": each} for each in frames]
    return arrow.table(dict(_columns(rows, "")), metadata=decoded_metadata(fps, None))


def _values(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    while start := _VALUE_START.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        yield value


def _columns(rows: list[Any], prefix: str) -> Iterator[tuple[str, Any]]:
    arrow = optional("pyarrow")
    for key in dict.fromkeys(key for row in rows if row for key in row):
        name, cells = prefix + key, [row.get(key) if row else None for row in rows]
        if all(cell is None or isinstance(cell, dict) for cell in cells) and any(cells):
            yield from _columns(cells, f"{name}.")
            continue
        if fields.is_time(name) and all(isinstance(c, str) and parse_time(c) for c in cells):
            cells = [parse_time(str(cell)) for cell in cells]
        try:
            yield name, arrow.array(cells)
        except (arrow.ArrowException, OverflowError) as error:
            if fields.is_action(name):
                raise ActionCodec2Error(
                    f"{name!r} holds values of several kinds ({error}). Give it numbers in every "
                    "frame."
                ) from None
            yield name, arrow.array(map(str, cells))  # A note must not stop the action's reading.
