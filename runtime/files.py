"""Writing a file so that a reader, or a crash, finds the old contents or the new."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """An open file that takes the place of `path` if the block ends without an error."""
    target = Path(path)
    temporary = target.with_name(f".{target.name[:50]}.{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        # A full disk, or a file that is too large, is reported with no name.
        if error.errno and not error.filename:
            error.filename = str(target)
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Replace the file at `path` with `data`."""
    with replacing(path) as file:
        file.write(data)
