"""RLDS as TensorFlow Datasets stores it: features.json, and a record for each episode."""

from __future__ import annotations

import json
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import ActionCodec2Error, warn
from ..discovery import entries, refuse_unread_formats
from ..division import Table
from ..layout import Layout, ShardPlan
from ..opening import read_json, refuse_pointer
from ..text import some
from .tfrecord import examples

_SHARD = re.compile(r".*-([^-]+)\.tfrecord-(\d+)-of-(\d+)(\.gz)?")
# What the releases of TensorFlow Datasets have wrapped around a feature.
_WRAPPERS = ("content", "featuresDict", "features", "sequence", "feature", "jsonFeature", "json")
_NUMERIC = re.compile(r"bool|(float|u?int)\d+")


class _Tensor(NamedTuple):
    width: int
    dtype: str
    encoding: str


def describe(path: Path) -> Layout:
    folder = path if path.is_dir() else path.parent
    if not (folder / "features.json").is_file():
        raise ActionCodec2Error(
            f"{folder} has no features.json, which gives the shapes in RLDS records. Copy it from "
            "where the records came from."
        )
    found = sorted(_tensors(read_json(folder / "features.json"), ""))
    tensors = {key.removeprefix("/steps/"): own for key, own in found if key.startswith("/steps/")}
    if not tensors:
        raise ActionCodec2Error(f"{folder} is not RLDS: its features.json has no 'steps'.")
    files = [file for file in entries(folder) if ".tfrecord" in file.name]
    files = files if path.is_dir() else [path]
    if not files:
        refuse_unread_formats(folder)
        raise ActionCodec2Error(f"{folder} has no tfrecord file. Download its shards.")
    declared = _declared_records(folder)
    if path.is_dir():
        _name_missing_shards(folder, files, declared)
    parts = []
    for file in files:
        refuse_pointer(file)
        name = file.name if path.is_dir() else ""
        read = partial(_read, file, name, tensors, declared.get(_place(file)))
        parts.append(ShardPlan(name, [file, folder / "features.json"], read))
    return Layout({key: tensor.width for key, tensor in tensors.items()}, parts)


def _tensors(feature: Any, key: str) -> Iterator[tuple[str, _Tensor]]:
    if isinstance(feature, str) and feature.startswith("{"):
        feature = json.loads(feature)
    if not isinstance(feature, dict):
        return
    if isinstance((tensor := feature.get("tensor", feature)).get("dtype"), str):
        sizes = tensor.get("shape") or []
        sizes = sizes.get("dimensions", []) if isinstance(sizes, dict) else sizes
        shape, encoding = [int(size or -1) for size in sizes], tensor.get("encoding") or "none"
        if _NUMERIC.fullmatch(tensor["dtype"]) and len(shape) <= 1 and min(shape, default=1) > 0:
            yield key, _Tensor(math.prod(shape), tensor["dtype"], encoding.lower())
        return
    for name, inner in feature.items():
        # A field may have a wrapper's name, but only a field gives its class.
        is_field = isinstance(inner, dict) and bool({"type", "pythonClassName"} & set(inner))
        is_wrapper = name in _WRAPPERS and (name == "feature" or not is_field)
        yield from _tensors(inner, key if is_wrapper else f"{key}/{name}")


def _place(file: Path) -> tuple[str, int]:
    """The split and the number of a shard."""
    match = _SHARD.fullmatch(file.name)
    return (match[1], int(match[2])) if match else ("", 0)


def _declared_records(folder: Path) -> dict[tuple[str, int], int]:
    info = folder / "dataset_info.json"
    return {
        (split["name"], index): int(length)
        for split in (read_json(info).get("splits", []) if info.is_file() else [])
        for index, length in enumerate(split.get("shardLengths", []))
    }


def _name_missing_shards(
    folder: Path, files: list[Path], declared: dict[tuple[str, int], int]
) -> None:
    totals = {m[1]: int(m[3]) for file in files if (m := _SHARD.fullmatch(file.name))}
    named = {(split, index) for split, total in totals.items() for index in range(total)}
    if missing := sorted((named | set(declared)) - set(map(_place, files))):
        warn(
            f"{folder} lacks shards: {some(f'{split} {index}' for split, index in missing)}. "
            "The others are read."
        )


def _read(
    file: Path, name: str, tensors: dict[str, _Tensor], declared: int | None, keys: Sequence[str]
) -> Iterator[tuple[str, Table]]:
    count = 0
    for count, features in enumerate(examples(file), 1):
        where = f"Record {count - 1} of {file}"
        table = {key: _values(where, features, key, tensors[key]) for key in keys}
        yield f"{name}/episode_{count - 1}".lstrip("/"), table
    if declared not in (None, count):
        warn(
            f"{file} holds {count} episodes, and dataset_info.json declares {declared}. "
            "If some are missing, copy it again."
        )


def _values(where: str, features: dict[str, Any], key: str, tensor: _Tensor) -> NDArray[Any]:
    feature = features.get(f"steps/{key}")
    if feature is None:
        raise ActionCodec2Error(f"{where} has no {key!r}, which features.json declares.")
    values: NDArray[Any]
    if feature.HasField("bytes_list"):
        steps = feature.bytes_list.value
        data = b"".join(map(zlib.decompress, steps) if tensor.encoding == "zlib" else steps)
        values = np.frombuffer(data, tensor.dtype).copy()
    elif feature.HasField("float_list"):
        values = np.array(feature.float_list.value, np.float32)
    else:
        values = np.array(feature.int64_list.value, np.int64)
    marks = features.get("steps/is_first")
    frames = len(marks.int64_list.value) if marks else len(values) // tensor.width
    if len(values) != frames * tensor.width:
        raise ActionCodec2Error(
            f"{where} has {len(values)} values of {key!r}, which are not {frames} steps of "
            f"{tensor.width}. Check that features.json belongs to these records."
        )
    return values.reshape(frames, tensor.width)
