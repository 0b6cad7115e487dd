"""Saves a codec at its place in a folder, where transformers' Auto classes can find it."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from ..errors import ActionCodec2Error
from ..files import write_atomically
from ..jsonio import MAX_JSON_BYTES, read_bytes
from ..kernels.project_files import project_root
from .artifact import Artifact
from .families import robots_in
from .loading import as_folder
from .manifest import CONFIG_NAME, MODEL_CONFIG, Manifest, json_bytes
from .ownership import Ownership
from .saving import save_artifact
from .variants import inner_folder

# transformers looks for these at the top, whatever the subfolder. They hand over to the library
# that lies beside each codec, so codecs saved by different releases can share them.
ENTRY_FILES = ("configuration_actioncodec2.py", "processing_actioncodec2.py")
_ENTRY_MARK = b"# ActionCodec2 entry file:"


def place_artifact(
    artifact: Artifact,
    folder: str | os.PathLike[str],
    *,
    subfolder: str | None = None,
    variant: str | None = None,
    code: bool = True,
) -> list[str]:
    """`save_artifact` into a subfolder or a variant of `folder`, or at its top."""
    top, inner = as_folder(folder), inner_folder(subfolder, variant)
    if not code:
        return save_artifact(artifact, top / inner, code=False)
    if not inner.parts:
        # Refuses a family's folder, or another processor's, before anything is written.
        Ownership(top).check_keeps_robots(robots_in(artifact.description))
        # Entry files of another release, left by its variants, would be taken for a stranger's.
        _write({path: data for path, data in _entry_files(top).items() if os.path.lexists(path)})
        return save_artifact(artifact, top)
    written = save_artifact(artifact, top / inner)
    files = _entry_files(top)
    # Where no codec lies above a variant, config.json alone leads the Auto classes to it.
    base = top / inner_folder(subfolder)
    if not os.path.lexists(base / CONFIG_NAME):
        with suppress(ActionCodec2Error):  # The folder is another processor's.
            config = Ownership(base).writable({CONFIG_NAME: json_bytes(MODEL_CONFIG, indent=2)})
            files |= {base / name: data for name, data in config.items()}
    _write(files)
    return [*written, *map(str, files)]


def _entry_files(top: Path) -> dict[Path, bytes]:
    """Those that we may write: not a stranger's, nor those of a codec that lies at the top."""
    with suppress(ActionCodec2Error):
        Manifest.read(top)
        if all(os.path.lexists(top / name) for name in ENTRY_FILES):
            return {}
    return {
        top / name: read_bytes(project_root() / name, max_bytes=MAX_JSON_BYTES)
        for name in ENTRY_FILES
        if _is_free(top / name)
    }


def _is_free(path: Path) -> bool:
    with suppress(ActionCodec2Error):
        return read_bytes(path, max_bytes=MAX_JSON_BYTES).startswith(_ENTRY_MARK)
    return not os.path.lexists(path)


def _write(files: dict[Path, bytes]) -> None:
    for path, data in files.items():
        try:
            write_atomically(path, data)
        except OSError as error:
            raise ActionCodec2Error(
                f"Cannot write {path}: {error.strerror}. Name a writable folder with free space."
            ) from error
