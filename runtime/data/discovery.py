"""Finds the datasets and the data files at a path, and says which format they have."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ..errors import ActionCodec2Error, warn
from ..storage.manifest import MANIFEST_NAME
from . import fields
from .opening import encoding_of
from .own_files import INDEX_NAME, is_decoded, is_tokens
from .text import natural_order, some

SUFFIXES = {
    ".hdf5": "hdf5",
    ".h5": "hdf5",
    ".hdf": "hdf5",
    ".parquet": "parquet",
    ".npy": "numpy",
    ".npz": "numpy",
    ".csv": "csv",
    ".tsv": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
}
# Where a folder holds several formats, the first of these is the data and the rest are its notes.
FORMATS = ("lerobot", "rlds", "datasets", "zarr", "hdf5", "parquet", "numpy", "csv", "json")
_ALONE = {".zip": "zarr", ".txt": "csv", ".arrow": "datasets", ".feather": "datasets"}
_PICKLES = (".pkl", ".pickle", ".pt", ".pth")
_READABLE = "LeRobot, RLDS, saved datasets, zarr, HDF5, parquet, NumPy, CSV and JSON can be read."
# By a part of their files' names: formats that are known but not read, and the way out.
_UNREAD = {
    ".array_record": "ArrayRecord files, which are not read. Build the dataset again with "
    "`tfds build --file_format=tfrecord`, or save its actions with numpy.savez(path, *episodes).",
    ".lance": "a Lance table, which is not read. Save its action, episode and frame columns with "
    "pyarrow.parquet.write_table(lance.dataset(path).to_table(columns=[...]), 'data.parquet').",
}


def discover(path: Path, formats: Collection[str] = FORMATS) -> tuple[str, list[Path]]:
    """The format, and each file or dataset folder that has it."""
    if not path.is_dir():
        only_recordings(path, [path])
        return _format_alone(path), [path]
    found: dict[str, list[Path]] = {}
    kind_of = {unit: kind for kind, unit in _walk(path, set())}
    for unit in only_recordings(path, _without_notes(_newest_versions(kind_of))):
        found.setdefault(kind_of[unit], []).append(unit)
    kinds = [kind for kind in FORMATS if kind in found and kind in formats]
    if not kinds:
        refuse_unread_formats(path)
        raise ActionCodec2Error(f"Found no dataset in {path}. {_READABLE}")
    if others := [unit for kind in kinds[1:] for unit in found[kind]]:
        first, listed = found[kinds[0]], some(unit.relative_to(path) for unit in others)
        ours, theirs = (sum(unit.stat().st_size for unit in own) for own in (first, others))
        is_named = any(unit.is_dir() or "action" in unit.name.lower() for unit in first)
        if ours < theirs and not is_named and kinds[0] != "hdf5":  # Notes are small beside data.
            raise ActionCodec2Error(
                f"{path} holds {kinds[0]} files, and more data in {listed}. Give the path of the "
                "recordings, or move the others away."
            )
        warn(f"Reading the {kinds[0]} data in {path}, and not {listed}. Or give its own path.")
    return kinds[0], group_arrays(found["numpy"]) if kinds[0] == "numpy" else found[kinds[0]]


def refuse_unread_formats(path: Path) -> None:
    """Name a format at or under `path` that is known, but cannot be read."""
    for mark, advice in _UNREAD.items():
        if mark in path.name or any(path.rglob(f"*{mark}*")):
            raise ActionCodec2Error(f"{path} holds {advice}")


def _newest_versions(kind_of: dict[Path, str]) -> dict[Path, str]:
    """TensorFlow Datasets keeps each version of the same episodes in a folder such as 1.0.0."""
    versions = [u for u in kind_of if kind_of[u] == "rlds" and re.fullmatch(r"\d+(\.\d+)+", u.name)]
    filled = [unit for unit in versions if any(unit.glob("*.tfrecord*"))]
    newest = {unit.parent: unit for unit in (*versions, *filled)}
    if older := [unit for unit in versions if unit != newest[unit.parent]]:
        warn(f"Reading one version of each dataset, and not {some(older)}. Or give its own path.")
    return {unit: kind for unit, kind in kind_of.items() if unit not in older}


def _without_notes(kind_of: dict[Path, str]) -> list[Path]:
    """Most JSON files are notes, so they count only if they hold records and nothing else does."""
    others = [unit for unit, kind in kind_of.items() if kind != "json"]
    if not all(is_tokens(unit) or is_decoded(unit) for unit in others):
        return others
    return [unit for unit in kind_of if unit in others or _holds_records(unit)]


def _holds_records(file: Path) -> bool:
    if file.name == INDEX_NAME or file.with_name(MANIFEST_NAME).exists():
        return False
    if file.suffix.lower() != ".json" or re.search(r"\d$", file.stem):
        return True
    text = file.read_text(encoding_of(file), errors="replace")
    return bool(re.search(r'\A\s*\[\s*\[|\[\s*{|actions?"\s*:\s*\[', text))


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


def group_arrays(files: Sequence[Path]) -> list[Path]:
    """The files, but a folder in place of actions.npy and its neighbours, which are its fields."""
    singles = [file for file in files if file.suffix.lower() == ".npy"]
    folders = {file.parent for file in singles if fields.is_a(file.stem, fields.EXACT)}
    homes = {file: file.parent for file in singles if file.parent in folders and len(singles) > 1}
    loose = [file for file in singles if file not in homes]
    others = [file for file in loose if "action" not in file.stem.lower()]
    if others == loose and not homes:
        others = [file for file in loose if fields.is_state(file.stem) or fields.is_seen(file.stem)]
    if others := others if len(others) < len(singles) else []:
        warn(f"By their names these are not actions, so they are not read: {some(others)}.")
    skipped = set(others)
    return list(dict.fromkeys(homes.get(file, file) for file in files if file not in skipped))


def entries(folder: Path) -> list[Path]:
    """In natural order, without what editors and operating systems leave behind."""
    names = (name for name in os.listdir(folder) if not name.startswith((".", "~$", "__MACOSX")))
    return [folder / name for name in sorted(names, key=natural_order)]


def files_under(folder: Path, suffix: str) -> list[Path]:
    return [unit for _, unit in _walk(folder, set()) if unit.suffix.lower() == suffix]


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
    refuse_unread_formats(path)
    if suffix in _PICKLES:
        raise ActionCodec2Error(
            f"{path} is a pickle, which can run code and is never loaded. Save its episodes with "
            "numpy.savez(path, *episodes)."
        )
    advice = " Save it as CSV." if suffix in (".xlsx", ".xls", ".ods") else ""
    raise ActionCodec2Error(f"{path} has no known format.{advice} {_READABLE}")
