"""Checks, before a long job, that its result will have somewhere to go."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from ..errors import ActionCodec2Error
from ..kernels.project_files import code_files
from .families import check_no_robot_is_lost, robots_in
from .hub import download_codec, hub_errors
from .loading import as_folder
from .manifest import TABLES_NAME, Manifest, vocabulary_name
from .ownership import Ownership


def check_writable(folder: Path, option: str) -> None:
    """Refuse a folder that cannot be made or written into. `option` is what named it."""
    upwards = folder.absolute(), *folder.absolute().parents
    existing = next(filter(os.path.lexists, upwards))
    if not existing.is_dir():
        raise ActionCodec2Error(f"{existing} is not a folder; give {option} another name.")
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise ActionCodec2Error(
            f"Cannot write into {existing}: {error.strerror}. Give {option} a writable folder."
        ) from None


def checked_folder(name: str, robots: Collection[str] = ()) -> Path:
    """`--out`, if a codec or a family of these `robots` can be saved there. Nothing is made."""
    folder = as_folder(name)
    check_writable(folder, "--out")
    if folder.is_dir():
        files = {name: path.read_bytes() for name, path in code_files().items()}
        ownership = Ownership(folder)
        ownership.check_keeps_robots(robots)
        ownership.writable(files | {TABLES_NAME: b"", vocabulary_name(0): b""})
    return folder


def check_push_keeps_robots(repo_id: str | None, robots: Collection[str] = ()) -> None:
    """Refuse a `--push` that would delete robots from a family on the Hub."""
    if repo_id is None:
        return
    try:
        saved = Manifest.read(download_codec(repo_id, PurePosixPath(), {}))
    except ActionCodec2Error:  # Most often no codec is there yet. The push itself checks again.
        return
    check_no_robot_is_lost(robots_in(saved.description), robots, repo_id)


def check_repository(repo_id: str) -> None:
    """Refuse a push that has a malformed name or no token. The Hub is not asked."""
    from huggingface_hub import get_token
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    with hub_errors(repo_id):
        validate_repo_id(repo_id)
    if get_token() is None:
        raise ActionCodec2Error(
            "--push needs a token; set HF_TOKEN or call huggingface_hub.login()."
        )
