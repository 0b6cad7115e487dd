"""Zarr v2 and v3, as a folder or a zip: Diffusion Policy's replay buffer, or any stacked arrays."""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from ...checks import optional
from ...errors import ActionCodec2Error, warn
from ..layout import Layout, ShardPlan, Table, frame_rate
from . import stacked

_ARRAY_FILES = (".zarray", "zarr.json")
# The zarr library would run these on the bytes of a chunk.
_UNSAFE_CODECS = ("pickle", "numcodecs.pickle")


def describe(path: Path) -> Layout:
    with _opened(path) as (arrays, _):
        widths = stacked.widths(arrays)
        fps = next(filter(None, (frame_rate(a.attrs.get("fps")) for a in arrays.values())), None)
        # Pictures are most of a store's files, and no concern of its stamp.
        folders = [path / arrays[key].path for key in widths]
    files = [path]
    if path.is_dir():
        files = sorted(file for folder in folders for file in folder.rglob("*") if file.is_file())
    return Layout(widths, [ShardPlan("", files, partial(_read, path))], fps)


def _read(path: Path, keys: Sequence[str]) -> Iterator[tuple[str, Table]]:
    with _opened(path) as (arrays, count_chunks):
        for key in keys:
            array = arrays[key]
            unit = getattr(array, "shards", None) or array.chunks
            whole = math.prod(
                -(-size // step) for size, step in zip(array.shape, unit, strict=True)
            )
            if (present := count_chunks(array.path)) < whole:
                warn(
                    f"{key!r} in {path} has {present} of its {whole} chunks, and the others read "
                    f"as {array.fill_value}. That is right only if they held nothing else; "
                    "otherwise copy the store again."
                )
        yield from stacked.episodes(path, arrays, keys)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[dict[str, Any], Callable[[str], int]]]:
    """The arrays by name, and a count of the chunks stored at an array's path."""
    zarr = optional("zarr")
    with ExitStack() as stack:
        root: Any = path
        store: Any = str(path)
        if not path.is_dir():
            root = zipfile.Path(stack.enter_context(zipfile.ZipFile(path)))
            store = zarr.storage.ZipStore(str(path), mode="r")
        found = dict(_array_folders(path, root, ""))
        if not found:
            raise ActionCodec2Error(f"{path} holds no zarr array. If it is a zip, unpack it.")
        arrays = {
            name: zarr.open_array(store=store, path=inner, mode="r")
            for inner, name in _short_names(list(found)).items()
        }
        if not path.is_dir():
            stack.callback(store.close)
        yield arrays, lambda inner: _count_chunks(found[inner])


def _array_folders(path: Path, folder: Any, inner: str) -> Iterator[tuple[str, Any]]:
    for name in _ARRAY_FILES:
        if (folder / name).is_file() and (folder / name).exists():
            metadata = json.loads((folder / name).read_bytes())
            if metadata.get("node_type", "array") == "array":
                if not _mentions_pickle({**metadata, "attributes": None}):
                    yield inner, folder
                else:
                    warn(f"{inner!r} in {path} is pickled, which can run code; it is not read.")
                return
    for child in sorted(folder.iterdir(), key=lambda child: child.name):
        if child.is_dir() and not child.name.startswith((".", "__MACOSX")):
            yield from _array_folders(path, child, f"{inner}/{child.name}".lstrip("/"))


def _mentions_pickle(value: Any) -> bool:
    if isinstance(value, (dict, list)):
        return any(map(_mentions_pickle, value.values() if isinstance(value, dict) else value))
    return value in _UNSAFE_CODECS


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
