"""Finds the datasets and the data files at a path, and says which format they have."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from ..errors import ActionCodec2Error, warn
from .layout import natural_order, some
from .own_files import is_decoded, is_tokens

SUFFIXES = {
    ".hdf5": "hdf5",
    ".h5": "hdf5",
    ".hdf": "hdf5",
    ".parquet": "parquet",
    ".npy": "numpy",
    ".npz": "numpy",
    ".csv": "csv",
    ".tsv": "csv",
}
# Where a folder holds several formats, the first of these is the data and the rest are its notes.
FORMATS = ("lerobot", "rlds", "datasets", "zarr", "hdf5", "parquet", "numpy", "csv")
_ALONE = {".zip": "zarr", ".txt": "csv", ".arrow": "datasets"}
_PICKLES = (".pkl", ".pickle", ".pt", ".pth")
_READABLE = "LeRobot, RLDS, saved datasets, zarr, HDF5, parquet, npy, npz and CSV can be read."


def discover(path: Path, formats: Collection[str] = FORMATS) -> tuple[str, list[Path]]:
    """The format, and each file or dataset folder that has it."""
    if not path.is_dir():
        only_recordings(path, [path])
        return _format_alone(path), [path]
    found: dict[str, list[Path]] = {}
    kind_of = {unit: kind for kind, unit in _walk(path, set())}
    for unit in only_recordings(path, list(kind_of)):
        found.setdefault(kind_of[unit], []).append(unit)
    kinds = [kind for kind in FORMATS if kind in found and kind in formats]
    if not kinds:
        raise ActionCodec2Error(f"Found no dataset in {path}. {_READABLE}")
    if others := [unit.relative_to(path) for kind in kinds[1:] for unit in found[kind]]:
        warn(
            f"Reading the {kinds[0]} data in {path}, and not {some(others)}. "
            "To read one of those, give its own path."
        )
    return kinds[0], found[kinds[0]]


def only_recordings(root: Path, units: list[Path]) -> list[Path]:
    """Without what `encode` and `decode` wrote there. Decoded actions are data if they are all."""
    data = [unit for unit in units if not is_tokens(unit)]
    if units and not data:
        raise ActionCodec2Error(
            f"{root} holds tokens, not actions. `actioncodec2 decode` turns them into a dataset."
        )
    decoded = [unit for unit in data if unit.parent != root and is_decoded(unit)]
    if len(decoded) in (0, len(data)):
        return data
    warn(
        f"Not reading {some(unit.relative_to(root) for unit in decoded)} in {root}, which "
        "`actioncodec2 decode` wrote. To read decoded actions, give their own path."
    )
    return [unit for unit in data if unit not in decoded]


def entries(folder: Path) -> list[Path]:
    """In natural order, without what editors and operating systems leave behind."""
    names = (name for name in os.listdir(folder) if not name.startswith((".", "~$", "__MACOSX")))
    return [folder / name for name in sorted(names, key=natural_order)]


def files_under(folder: Path, suffix: str) -> Iterator[Path]:
    for entry in entries(folder):
        if entry.is_dir():
            yield from files_under(entry, suffix)
        elif entry.suffix.lower() == suffix:
            yield entry


def _walk(folder: Path, seen: set[Path]) -> Iterator[tuple[str, Path]]:
    if folder.resolve() in seen:  # A link back to a folder that has been read.
        return
    seen.add(folder.resolve())
    if kind := _format_of_folder(folder):
        yield kind, folder
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from _walk(entry, seen)
        elif entry.name.lower().endswith(".zarr.zip"):
            yield "zarr", entry
        elif entry.suffix.lower() in SUFFIXES:
            yield SUFFIXES[entry.suffix.lower()], entry


def _format_of_folder(folder: Path) -> str | None:
    def has(*names: str) -> bool:
        return any((folder / name).exists() for name in names)

    if has("meta/info.json"):
        return "lerobot"
    if has(".zgroup", ".zarray", "zarr.json"):
        return "zarr"
    if has("state.json") and has("dataset_info.json"):
        return "datasets"
    if (has("features.json") and has("dataset_info.json")) or any(folder.glob("*.tfrecord*")):
        return "rlds"
    return None


def _format_alone(path: Path) -> str:
    suffix = path.suffix.lower()
    if kind := SUFFIXES.get(suffix) or _ALONE.get(suffix):
        return kind
    if ".tfrecord" in path.name:
        return "rlds"
    if suffix in _PICKLES:
        raise ActionCodec2Error(
            f"{path} is a pickle, which can run code and is never loaded. Save its episodes with "
            "numpy.savez(path, *episodes)."
        )
    advice = " Save it as CSV." if suffix in (".xlsx", ".xls", ".ods") else ""
    raise ActionCodec2Error(f"{path} has no known format.{advice} {_READABLE}")
