"""Knows the files that `encode` and `decode` write, which may lie inside a dataset's folder."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..checks import optional

TOKENS, METADATA_KEY = "actioncodec2-tokens", b"actioncodec2"
# Readers of parquet folders skip names that start with "_" or ".".
INDEX_NAME = "_tokens.json"
DECODED, DECODED_NAME = "actioncodec2-actions", "actions.parquet"
_PART_NAME = re.compile(r"part-\d+\.parquet")


def is_tokens(file: Path) -> bool:
    if not _PART_NAME.fullmatch(file.name):
        return False
    # A damaged part has only the listing to speak for it, and one from the Hub only its footer.
    return file.with_name(INDEX_NAME).exists() or note_in(file).get("format") == TOKENS


def is_decoded(file: Path) -> bool:
    return file.name == DECODED_NAME and note_in(file).get("format") == DECODED


def decoded_metadata(fps: float | None, names: Sequence[str] | None) -> dict[bytes, str]:
    note = {"format": DECODED, "format_version": 1, "fps": fps, "names": names}
    return {METADATA_KEY: json.dumps(note)}


def note_in(file: Path) -> dict[str, Any]:
    """What this library wrote in a parquet file's footer, if anything."""
    try:
        metadata = optional("pyarrow.parquet").read_schema(file).metadata
        return dict(json.loads(metadata[METADATA_KEY]))
    except Exception:  # It is then taken for data, and its reader names any fault.
        return {}
