"""Reads a codec's files as untrusted data: no code, no pickle, and a limit on every size."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from ..errors import ActionCodec2Error
from ..jsonio import JsonReader, read_bytes
from .artifact import Artifact
from .hub import DOWNLOAD_OPTIONS, download_codec, is_repo_id
from .manifest import (
    MANIFEST_NAME,
    MAX_TABLES_BYTES,
    MAX_TABLES_HEADER_BYTES,
    TABLES_NAME,
    Manifest,
    vocabulary_name,
)
from .staging import current_path, staging_folder
from .variants import VARIANTS_FOLDER, inner_folder, no_codec

ADAPTER_FIELD = "adapter"  # processing_actioncodec2.py knows it too.
_ATTEMPTS = 10


def load_artifact(source: str | os.PathLike[str], **hub_options: Any) -> Artifact:
    """Read the codec in a folder or a Hub repository, or in its `subfolder=` or `variant=`."""
    artifact = _read_settled(_locate(source, **hub_options))
    if ADAPTER_FIELD in artifact.description:
        raise ActionCodec2Error(
            f"{source} holds a FastAdapter, whose rows are not a plain codec's. Load it with "
            "FastAdapter.from_pretrained or AutoProcessor."
        )
    return artifact


def load_adapter_artifact(source: str | os.PathLike[str], **hub_options: Any) -> Artifact:
    """`load_artifact` for a saved `FastAdapter`."""
    artifact = _read_settled(_locate(source, **hub_options))
    if ADAPTER_FIELD not in artifact.description:
        raise ActionCodec2Error(
            f"{source} holds a plain codec, whose rows have no terminator. Load it with "
            "ActionCodec2.from_pretrained, or save a FastAdapter."
        )
    return artifact


def _read_settled(folder: Path) -> Artifact:
    # Another process may be saving here. Only what was read under one manifest belongs together.
    for attempts_left in reversed(range(_ATTEMPTS)):
        manifest = Manifest.read(folder)
        was_moving = os.path.exists(staging_folder(folder, manifest))
        try:
            artifact = _read(folder, manifest)
        except ActionCodec2Error:
            is_moving = was_moving or os.path.exists(staging_folder(folder, manifest))
            if not attempts_left or (not is_moving and Manifest.read(folder) == manifest):
                raise
        else:
            if Manifest.read(folder) == manifest:
                return artifact
    raise ActionCodec2Error(f"{folder} keeps changing; load it once the saves have finished.")


def as_folder(path: object) -> Path:
    """A user's name for a folder, as a path."""
    if not isinstance(path, str | os.PathLike) or path == "" or "\0" in str(path):
        raise ActionCodec2Error(f"{path!r:.80} does not name a folder; pass a str or a Path.")
    return Path(os.path.expanduser(path))


def _locate(
    source: object,
    subfolder: str | None = None,
    variant: str | None = None,
    trust_remote_code: object = None,  # Callers pass it out of habit; no code is run either way.
    **options: Any,
) -> Path:
    if unknown := sorted(options.keys() - set(DOWNLOAD_OPTIONS)):
        raise ActionCodec2Error(
            f"from_pretrained has no option {unknown[0]!r}; those for finding the files are "
            f"subfolder, variant, {', '.join(DOWNLOAD_OPTIONS)}."
        )
    top, inner = as_folder(source), inner_folder(subfolder, variant)
    if not os.path.isdir(top):
        if is_repo_id(source) and not os.path.lexists(top):
            return download_codec(str(source), inner, options)
        raise ActionCodec2Error(
            f"{top} is not a folder. Name the folder that save_pretrained wrote, or a Hub "
            "repository as the str 'owner/name'."
        )
    # As in transformers, the download options mean nothing for a local folder.
    if not os.path.lexists(top / inner / MANIFEST_NAME):
        base = top / inner_folder(subfolder)
        nearby = [*base.glob(MANIFEST_NAME), *base.glob(f"{VARIANTS_FOLDER}/*/{MANIFEST_NAME}")]
        raise no_codec(top, inner, (path.relative_to(top).as_posix() for path in nearby))
    return top / inner


def _read(folder: Path, manifest: Manifest) -> Artifact:
    vocabularies = []
    reader = JsonReader()
    for index in range(manifest.vocabulary_count):
        path = current_path(folder, manifest, vocabulary_name(index))
        payload = reader.read(path)
        if not isinstance(payload, dict):
            raise ActionCodec2Error(f"{path} must hold a JSON object; copy or save it again.")
        vocabularies.append(payload)
    tables = _read_tables(current_path(folder, manifest, TABLES_NAME))
    return Artifact(manifest.description, vocabularies, tables)


def _read_tables(path: Path) -> dict[str, NDArray[np.float64]]:
    data = read_bytes(path, max_bytes=MAX_TABLES_BYTES)
    try:
        if int.from_bytes(data[:8], "little") > MAX_TABLES_HEADER_BYTES:
            raise ValueError(f"its header claims more than {MAX_TABLES_HEADER_BYTES:,} bytes")
        tables = {}
        for name, tensor in sorted(safetensors.deserialize(data), key=lambda item: item[0]):
            if tensor["dtype"] != "F64":
                raise ValueError(f"table {name!r:.80} is {tensor['dtype']}, and must be F64")
            tables[name] = np.frombuffer(tensor["data"], "<f8").reshape(tensor["shape"])
    except (safetensors.SafetensorError, ValueError) as error:
        raise ActionCodec2Error(
            f"{path} is truncated or damaged ({error!s:.200}); copy or save the codec again."
        ) from None
    return tables
