"""Opening a dataset's files, with errors that name the file and the remedy."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..checks import optional
from ..errors import ActionCodec2Error

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Name the file in whatever a format's library raises."""
    try:
        yield
    except (ActionCodec2Error, Warning):
        raise
    except Exception as error:  # The libraries have no common error for a damaged file.
        detail = " ".join(str(error).split())[:300]
        raise ActionCodec2Error(
            f"Cannot read {name} ({type(error).__name__}: {detail}). If it is damaged or "
            "unfinished, copy it again, or move it away to go on without it."
        ) from error


def refuse_pointer(path: Path) -> None:
    """Files that are often found in a dataset's place."""
    if path.is_dir():
        return
    with path.open("rb") as file:
        start = file.read(32)
    if not start:
        raise ActionCodec2Error(f"{path} is empty. Copy it again, or move it away.")
    if path.suffix.lower() in (".csv", ".tsv") and start.startswith((b"PK\x03", b"\xd0\xcf\x11")):
        raise ActionCodec2Error(f"{path} is a workbook or an archive, not text. Save it as CSV.")
    if start.startswith(b"version https://git-lfs"):
        raise ActionCodec2Error(f"{path} is a Git LFS pointer, not data. Run `git lfs pull`.")


def encoding_of(path: Path) -> str:
    with path.open("rb") as file:
        found = optional("chardet").detect(file.read(1 << 16), include_encodings=_ENCODINGS)
    return str(found["encoding"])


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())
