"""Writes a codec as a folder that is also a Hub repository and an installable project."""

from __future__ import annotations

import os
from dataclasses import replace

import numpy as np
import safetensors.numpy

from ..errors import ActionCodec2Error, about
from ..jsonio import JsonReader
from ..kernels.project_files import code_files
from ..limits import MAX_JSON_BYTES, MAX_MANIFEST_BYTES
from . import staging
from .artifact import Artifact
from .families import robots_in
from .loading import as_folder
from .manifest import (
    CARD_NAME,
    CONFIG_NAME,
    MANIFEST_NAME,
    MAX_TABLES_BYTES,
    MAX_TABLES_HEADER_BYTES,
    MAX_VOCABULARIES,
    MODEL_CONFIG,
    TABLES_NAME,
    Manifest,
    digest,
    json_bytes,
    vocabulary_name,
)
from .ownership import Ownership, marked_card


def save_artifact(
    artifact: Artifact, folder: str | os.PathLike[str], *, code: bool = True
) -> list[str]:
    """Save into `folder`, which then holds the old codec or the new one whatever happens.

    Args:
        artifact: The codec's data.
        folder: Made if it is missing. Other people's files in it are left alone.
        code: Also write the library, which loading through transformers needs. Without it only
            the data files are written, as for the codec at the repository's top level.

    Returns:
        The paths of the files that were written.
    """
    target = as_folder(folder)
    data = _data_files(artifact)
    manifest = Manifest(artifact.description, len(artifact.vocabularies), save_id="", code={})
    try:
        library = {name: path.read_bytes() for name, path in code_files().items()} if code else {}
        target.mkdir(parents=True, exist_ok=True)
        with staging.exclusive(target):
            staging.settle(target)
            ownership = Ownership(target)
            ownership.check_keeps_robots(robots_in(artifact.description))
            files = ownership.writable({**data, **library})
            digests = {name: digest(contents) for name, contents in files.items()}
            manifest = replace(
                manifest,
                save_id=digest(manifest.to_bytes() + json_bytes(digests)),
                code={name: digests[name] for name in library if name in files},
            )
            _check_loads(manifest.to_bytes())
            staging.commit(target, manifest, files)
            ownership.remove_stale(manifest, has_card=CARD_NAME in files)
    except OSError as error:
        raise ActionCodec2Error(
            f"Cannot save into {target}: {error}. Name a writable folder with free space."
        ) from error
    return [str(target / name) for name in (MANIFEST_NAME, *files)]


def _data_files(artifact: Artifact) -> dict[str, bytes]:
    _check_limit("vocabularies", len(artifact.vocabularies), MAX_VOCABULARIES)
    files = {
        vocabulary_name(index): json_bytes(payload)
        for index, payload in enumerate(artifact.vocabularies)
    }
    _check_limit("bytes of vocabularies", sum(map(len, files.values())), MAX_JSON_BYTES)
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {
        name: np.array(table, np.float64, order="C") for name, table in artifact.tables.items()
    }
    tables = safetensors.numpy.save(arrays)
    _check_limit("bytes of tables", len(tables), MAX_TABLES_BYTES)
    _check_limit(
        "bytes of tables' names", int.from_bytes(tables[:8], "little"), MAX_TABLES_HEADER_BYTES
    )
    if artifact.card is not None:
        files[CARD_NAME] = marked_card(artifact.card)
    return {**files, TABLES_NAME: tables, CONFIG_NAME: json_bytes(MODEL_CONFIG, indent=2)}


def _check_loads(manifest: bytes) -> None:
    _check_limit("bytes of description", len(manifest), MAX_MANIFEST_BYTES)
    with about("This codec's description would not load"):
        JsonReader(MAX_MANIFEST_BYTES).count(manifest.decode())


def _check_limit(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise ActionCodec2Error(
            f"This codec has {size:,} {what}, and one with more than {limit:,} would not load. "
            "Fit it with fewer columns, a smaller vocabulary or wider tolerances."
        )
