"""Replaces many files as one, so that a save can be killed at any point.

The new files are first written into a hidden staging folder, named by the save's id. Replacing
the manifest, which names that id, commits the save. The files are then moved into place, and until
that is done a reader takes each one from the staging folder if it is still there.
"""

from __future__ import annotations

import os
import shutil
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import ActionCodec2Error
from ..files import write_atomically
from .manifest import CARD_NAME, MANIFEST_NAME, Manifest
from .ownership import holds_generated_card

_PREFIX = ".actioncodec2-save-"  # processing_actioncodec2.py knows it too.


def staging_folder(folder: Path, manifest: Manifest) -> Path:
    """Where the manifest's files wait to be moved into place. Absent once they all are."""
    return folder / f"{_PREFIX}{manifest.save_id}"


def current_path(folder: Path, manifest: Manifest, name: str) -> Path:
    """Where the manifest's file `name` is at this moment."""
    staged = staging_folder(folder, manifest) / name
    return staged if os.path.exists(staged) else folder / name


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Make saves into one folder take turns, as when every rank of a training run saves."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            # Locking the folder itself leaves no lock file to be uploaded with the codec.
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            with suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield


def commit(folder: Path, manifest: Manifest, files: Mapping[str, bytes]) -> None:
    """Make `manifest` and `files` the folder's codec. Call it inside `exclusive`."""
    # The old manifest may name the same id, so that name must never hold half-written files.
    draft = folder / f"{_PREFIX}draft-{uuid.uuid4().hex}"
    staging = staging_folder(folder, manifest)
    try:
        for name, data in {**files, MANIFEST_NAME: manifest.to_bytes()}.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(draft / name, data)
        os.replace(draft, staging)
        _sync(staging)
        _sync(folder)
        os.replace(staging / MANIFEST_NAME, folder / MANIFEST_NAME)
        _sync(folder)
    finally:
        settle(folder)


def settle(folder: Path) -> None:
    """Finish a save that was committed, and clear away any that was not."""
    with suppress(ActionCodec2Error):
        staging = staging_folder(folder, Manifest.read(folder))
        if staging.is_dir() and not staging.is_symlink():
            # The user may have written a card since that save was killed.
            if os.path.lexists(folder / CARD_NAME) and not holds_generated_card(folder):
                (staging / CARD_NAME).unlink(missing_ok=True)
            for path in sorted(path for path in staging.rglob("*") if path.is_file()):
                target = folder / path.relative_to(staging)
                target.parent.mkdir(parents=True, exist_ok=True)
                os.replace(path, target)
    for leftover in folder.glob(f"{_PREFIX}*"):
        shutil.rmtree(leftover, ignore_errors=True)


def _sync(folder: Path) -> None:
    with suppress(OSError):  # Windows cannot open a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
