"""Knows the files that `encode` and `decode` write, which may lie inside a dataset's folder."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..checks import optional
from .text import frame_rate

TOKENS, METADATA_KEY = "actioncodec2-tokens", b"actioncodec2"
# Readers of parquet folders skip names that start with "_" or ".".
INDEX_NAME = "_tokens.json"
DECODED, DECODED_NAME = "actioncodec2-actions", "actions.parquet"
_PART_NAME = re.compile(r"part-\d+\.parquet")


def is_tokens(file: Path) -> bool:
    if not _PART_NAME.fullmatch(file.name):
        return False
    # A damaged part has only the listing to speak for it, and one from the Hub only its footer.
    return file.with_name(INDEX_NAME).exists() or _note_in(file).get("format") == TOKENS


def is_decoded(file: Path) -> bool:
    return file.name == DECODED_NAME and _note_in(file).get("format") == DECODED


def decoded_metadata(fps: float | None, names: Sequence[str] | None) -> dict[bytes, str]:
    note = {"format": DECODED, "format_version": 1, "fps": fps, "names": names}
    return {METADATA_KEY: json.dumps(note)}


def rate_and_names(schema: Any) -> tuple[float | None, tuple[str, ...]]:
    """What `decoded_metadata` put in an Arrow schema, if anything."""
    note = _note(schema)
    if note.get("format") != DECODED:
        return None, ()
    names = note.get("names")
    return frame_rate(note.get("fps")), tuple(map(str, names)) if isinstance(names, list) else ()


def _note(schema: Any) -> dict[str, Any]:
    try:
        note = json.loads((schema.metadata or {}).get(METADATA_KEY, "null"))
    except (ValueError, RecursionError):
        return {}
    return note if isinstance(note, dict) else {}


def _note_in(file: Path) -> dict[str, Any]:
    try:
        return _note(optional("pyarrow.parquet").read_schema(file))
    except Exception:  # It is then taken for data, and its reader names the fault.
        return {}
