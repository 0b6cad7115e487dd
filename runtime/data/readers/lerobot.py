"""LeRobot v2.0, v2.1 and v3.0. The data files are believed, and the metadata only checks them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...checks import optional
from ...errors import ActionCodec2Error, warn
from ..clocks import common_rate
from ..discovery import files_under, only_recordings, refuse_unread_formats
from ..layout import Layout
from ..opening import read_json
from ..text import frame_rate, some
from .arrow import describe_files


def describe(root: Path) -> Layout:
    info = read_json(root / "meta" / "info.json")
    data = root / "data"
    files = only_recordings(data, [*files_under(data, ".parquet")]) if data.is_dir() else []
    if not files:
        refuse_unread_formats(root)
        raise ActionCodec2Error(f"{root} has no parquet file under data/. Download that folder.")
    layout, lengths = describe_files(root, files)
    _compare_with_metadata(root, info, lengths)
    return _with_metadata(root, layout, info)


def describe_file(file: Path) -> Layout:
    """One parquet file, with the rate and the names of the dataset that it lies in, if any."""
    layout, _ = describe_files(file, [file])
    for folder in file.parents[:2]:
        if folder.name == "data" and (info := folder.parent / "meta" / "info.json").is_file():
            return _with_metadata(file, layout, read_json(info))
    return layout


def _with_metadata(place: Path, layout: Layout, info: Mapping[str, Any]) -> Layout:
    rates = {f"the metadata of {place}": frame_rate(info.get("fps")), "its timestamps": layout.fps}
    declared, timed = rates.values()
    # Where the two disagree, neither is taken.
    layout.fps = None if declared and timed and not common_rate(rates) else declared or timed
    for key, feature in (info.get("features") or {}).items():
        names = _flat_names(feature.get("names"))
        if names and len(set(names)) == len(names) == layout.fields.get(key):
            layout.names[key] = tuple(names)
    return layout


def _flat_names(names: Any) -> list[str]:
    if isinstance(names, dict):
        if all(isinstance(index, int) for index in names.values()):
            return sorted(names, key=names.__getitem__)
        flat = _flat_names(list(names.values()))
        if len(set(flat)) == len(flat):
            return flat
        return [f"{group}.{name}" for group in names for name in _flat_names(names[group])]
    if isinstance(names, list):
        return [name for item in names for name in _flat_names(item)]
    return [] if names is None else [str(names)]


def _compare_with_metadata(root: Path, info: Mapping[str, Any], found: Mapping[Any, int]) -> None:
    faults = []
    for noun, count in ("episodes", len(found)), ("frames", sum(found.values())):
        if (total := info.get(f"total_{noun}", count)) != count:
            faults.append(f"it declares {total} {noun}, and the files hold {count}")
    try:
        declared = _declared_lengths(root / "meta")
    except (OSError, ValueError, KeyError, TypeError) as error:
        declared = {}
        faults.append(f"its list of episodes cannot be read ({type(error).__name__})")
    if missing := [index for index in declared if index not in found]:
        faults.append(f"episodes {some(missing)} are missing")
    if declared and (unlisted := [index for index in found if index not in declared]):
        faults.append(f"episodes {some(unlisted)} are not listed")
    if changed := [index for index in found if declared.get(index, found[index]) != found[index]]:
        lengths = some(f"{index} has {found[index]}, not {declared[index]}" for index in changed)
        faults.append(f"numbers of frames differ (episode {lengths})")
    if faults:
        warn(
            f"The metadata of {root} does not match its data: {'; '.join(faults)}. "
            "Every row in the files is read. If some are missing, download the dataset again."
        )


def _declared_lengths(meta: Path) -> dict[Any, int]:
    rows = []
    if (meta / "episodes").is_dir():
        parquet = optional("pyarrow.parquet")
        for file in files_under(meta / "episodes", ".parquet"):
            rows += parquet.ParquetFile(file).read(["episode_index", "length"]).to_pylist()
    elif (meta / "episodes.jsonl").is_file():
        lines = (meta / "episodes.jsonl").read_bytes().splitlines()
        rows = [json.loads(line) for line in lines if line.strip()]
    return {row["episode_index"]: row["length"] for row in rows}
