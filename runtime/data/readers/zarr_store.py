"""Zarr v2 and v3, as a folder or a zip: Diffusion Policy's replay buffer, or any stacked arrays."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ...checks import optional
from ...errors import ActionCodec2Error, warn
from .. import fields
from ..division import Table
from ..layout import Layout, ShardPlan
from ..text import frame_rate
from . import stacked

_ARRAY_FILES = (".zarray", "zarr.json")
_NUMERIC = r"[<>|][fiub]\d|bool|(float|u?int)(8|16|32|64)"
# The zarr library would run this on the bytes of a chunk.
_UNSAFE_CODEC = r'"(numcodecs\.)?pickle"'


class _Array:
    """Opened only when its values are needed, since a picture's codec may not be installed."""

    def __init__(self, store: Any, path: str, folder: Any, metadata: dict[str, Any]) -> None:
        self._store, self.path, self.folder = store, path, folder
        self.shape, kind = tuple(metadata["shape"]), metadata.get("dtype") or metadata["data_type"]
        self.dtype = np.dtype(kind if re.fullmatch(_NUMERIC, str(kind)) else object)

    @cached_property
    def opened(self) -> Any:
        return optional("zarr").open_array(store=self._store, path=self.path, mode="r")

    def __getitem__(self, rows: Any) -> Any:
        return self.opened[rows]


def describe(path: Path) -> Layout:
    with _opened(path) as arrays:
        layout = stacked.describe(arrays, shard := ShardPlan("", [path], partial(_read, path)))
        rates = (arrays[k].opened.attrs.get("fps") for k in arrays if fields.is_action(k))
        layout.fps = next(filter(None, map(frame_rate, rates)), None) or layout.fps
    # Pictures are most of a store's files, and no concern of its stamp.
    folders = [
        a.folder
        for a in arrays.values()
        if path.is_dir() and 0 < len(a.shape) < 4 and a.dtype != object
    ]
    files = sorted(file for folder in folders for file in folder.rglob("*") if file.is_file())
    layout.shards = [shard._replace(files=files or [path])]
    return layout


def _read(path: Path, keys: Sequence[str]) -> Iterator[tuple[str, Table]]:
    with _opened(path) as arrays:
        for key in arrays.keys() & keys:
            array = arrays[key].opened
            unit = getattr(array, "shards", None) or array.chunks
            whole = np.prod(-(-np.array(array.shape) // unit))
            if (present := _count_chunks(arrays[key].folder)) < whole:
                if array.ndim > 1 and _has_holes(array[:], array.fill_value, unit[0]):
                    raise ActionCodec2Error(
                        f"{key!r} in {path} has only {present} of its {whole} chunks, and the "
                        f"others would read as {array.fill_value}. Copy the store again."
                    )
                warn(
                    f"{key!r} in {path} has {present} of its {whole} chunks, and the others read "
                    f"as {array.fill_value}. That is right only if they held nothing else; "
                    "otherwise copy the store again."
                )
        yield from stacked.episodes(path, arrays, keys)


def _has_holes(values: Any, fill: Any, rows: int) -> bool:
    """Zarr omits chunks of filler. But a true rest does not start and end just where chunks do."""
    blank = (values == fill).reshape(len(values), -1).all(axis=1)
    edges = np.flatnonzero(np.diff(blank)) + 1
    return rows >= 8 and len(edges) > 0 and not (edges % rows).any()


@contextmanager
def _opened(path: Path) -> Iterator[dict[str, _Array]]:
    with ExitStack() as stack:
        root: Any = path
        store: Any = str(path)
        if not path.is_dir():
            root = zipfile.Path(stack.enter_context(zipfile.ZipFile(path)))
            store = optional("zarr").storage.ZipStore(str(path), mode="r")
            stack.callback(_close, store)
        found = {array.path: array for array in _arrays(path, store, root, "")}
        if not found:
            raise ActionCodec2Error(f"{path} holds no zarr array. If it is a zip, unpack it.")
        yield {name: found[inner] for inner, name in _short_names(list(found)).items()}


def _close(store: Any) -> None:
    with suppress(AttributeError):  # Zarr 3 cannot close a zip from which it has read nothing.
        store.close()


def _arrays(path: Path, store: Any, folder: Any, inner: str) -> Iterator[_Array]:
    for name in _ARRAY_FILES:
        if (folder / name).is_file() and (folder / name).exists():
            metadata = json.loads((folder / name).read_bytes())
            if metadata.get("node_type", "array") == "array":
                if not re.search(_UNSAFE_CODEC, json.dumps({**metadata, "attributes": None})):
                    yield _Array(store, inner, folder, metadata)
                else:
                    warn(f"{inner!r} in {path} is pickled, which can run code; it is not read.")
                return
    for child in sorted(folder.iterdir(), key=lambda child: child.name):
        if child.is_dir() and not child.name.startswith((".", "__MACOSX")):
            yield from _arrays(path, store, child, f"{inner}/{child.name}".lstrip("/"))


def _short_names(paths: list[str]) -> dict[str, str]:
    """Each path without the folder that a zip wraps around all, and without data/ or meta/."""
    parts = [PurePosixPath(path).parts for path in paths]
    while all(len(own) > 1 and own[0] == parts[0][0] for own in parts):
        parts = [own[1:] for own in parts]
    short = [own[1:] if own[1:] and own[0] in ("data", "meta") else own for own in parts]
    short = short if len(set(short)) == len(short) else parts
    return {path: "/".join(own) or "action" for path, own in zip(paths, short, strict=True)}


def _count_chunks(folder: Any) -> int:
    return sum(
        _count_chunks(child) if child.is_dir() else child.name.lstrip("c.")[:1].isdigit()
        for child in folder.iterdir()
    )
