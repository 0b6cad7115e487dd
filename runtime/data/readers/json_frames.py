"""JSON and JSON Lines: a list of frames, by itself or inside an object, as an Arrow table."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ...checks import optional
from ...errors import ActionCodec2Error
from ..layout import encoding_of
from ..own_files import decoded_metadata


def read_table(path: Path) -> Any:
    """Nested objects become columns such as `action.x`, and any "fps" a note in the schema."""
    arrow, text, fps = optional("pyarrow"), path.read_text(encoding_of(path)), None
    if path.suffix.lower() == ".json":
        frames = json.loads(text)
    else:
        frames = [json.loads(line) for line in text.split("\n") if line.strip()]
    if isinstance(frames, dict):
        lists = [v for v in frames.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        fps, frames = frames.get("fps"), lists[0] if len(lists) == 1 else None
    if not isinstance(frames, list) or not frames:
        raise ActionCodec2Error(
            f'{path} is not a list of frames, such as [{{"action": [0.1, 0.2]}}, ...]. Save it so.'
        )
    rows = arrow.array([each if isinstance(each, dict) else {"action": each} for each in frames])
    table = arrow.Table.from_struct_array(rows)
    while any(map(arrow.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table.replace_schema_metadata(decoded_metadata(fps, None))
