"""Writes the installed release's records and pickles into a new folder."""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import actioncodec2

from . import Record
from .flags import pin_flags
from .ids import pin_adapters, pin_presets
from .lerobot import pin_lerobot
from .members import pin_members
from .names import pin_names
from .objects import plain_objects, torch_objects
from .outputs import pin_outputs
from .pickles import make_pickles, pin_pickle


def _lines(record: Record, depth: int, indent: str = "") -> str:
    """JSON with a line for each entry at `depth`, which is short and can still be searched."""
    inner = indent + " "
    entries = [
        f"{inner}{json.dumps(key)}: "
        + (
            _lines(value, depth - 1, inner)
            if depth > 1 and isinstance(value, dict)
            else json.dumps(value, separators=(",", ":"))
        )
        for key, value in record.items()
    ]
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}"


def record_release(scratch: Path) -> dict[str, bytes]:
    """The fixture's files, by name."""
    pickles = make_pickles()
    records: dict[str, tuple[int, Record]] = {
        "names": (1, pin_names()),
        "objects": (2, {k: pin_members(v) for k, v in plain_objects(scratch / "api").items()}),
        "torch_objects": (2, {k: pin_members(v) for k, v in torch_objects().items()}),
        "lerobot": (2, pin_lerobot()),
        "flags": (3, pin_flags()),
        "outputs": (2, pin_outputs(scratch / "command")),
        "presets": (1, pin_presets()),
        "adapters": (1, pin_adapters()),
        "pickles": (3, {name: pin_pickle(data) for name, data in pickles.items()}),
    }
    files = {f"{name}.pickle": data for name, data in pickles.items()}
    for name, (depth, record) in records.items():
        files[f"{name}.json"] = f"{_lines(record, depth)}\n".encode()
    return files


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m scripts.pin_release", description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args(argv).folder
    if folder.exists():
        parser.error(f"{folder} exists, and a fixture never changes; name a new folder.")
    with tempfile.TemporaryDirectory() as scratch:
        files = record_release(Path(scratch))
    folder.mkdir(parents=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    print(f"Pinned {Path(actioncodec2.__file__).parent} in {folder}.")


if __name__ == "__main__":
    main()
