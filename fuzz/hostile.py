"""Codecs that are bad by design: one past each limit, and the costliest just inside them."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from actioncodec2 import limits
from actioncodec2.storage.manifest import MAX_TABLES_BYTES, vocabulary_name

from .damage import MANIFEST, TABLES, VOCABULARY

FIXTURE = Path(__file__).parent.parent / "tests" / "fixtures" / "format_1"
# By file name: bytes, parsed JSON or a dict of tables.
Contents = dict[str, Any]
Edit = Callable[[Contents], None]
_SPACE = (MANIFEST, "codec", "action_space", "components")


def put(*path: Any, value: Callable[[Any], Any] | Any) -> Edit:
    """Set the entry at `path` to `value`, or to what that makes of the old one."""

    def edit(node: Any) -> None:
        for key in path[:-1]:
            node = node[key]
        old = node.get(path[-1]) if isinstance(node, dict) else node[path[-1]]
        node[path[-1]] = value(old) if callable(value) else value

    return edit


def _as_bytes(name: str, value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    if name == TABLES:
        return bytes(safetensors.numpy.save(value))
    return json.dumps(value, separators=(",", ":")).encode()


def _cut(name: str) -> Edit:
    return put(name, value=lambda old: _as_bytes(name, old)[:-40])


def _nested(depth: int) -> Any:
    return [_nested(depth - 1)] if depth else 0


def _spread(files: Contents, payloads: list[Any]) -> None:
    files[MANIFEST]["vocabulary_count"] = len(payloads)
    files |= {vocabulary_name(at): payload for at, payload in enumerate(payloads)}


def _heavy_tables(files: Contents) -> None:
    files[TABLES]["spare"] = np.zeros((MAX_TABLES_BYTES - 2**16) // 8)


def _everything_heavy(files: Contents) -> None:
    def ballast() -> list[Any]:
        objects = [{f"\N{ROBOT FACE}{at}": 0.5} for at in range(limits.MAX_JSON_STRINGS - 1000)]
        return [objects, [_nested(20)] * 2000, [0.5] * 185_000]

    files[MANIFEST]["codec"]["samples"] = ballast()
    files[VOCABULARY]["spatial_merges"] = ballast()
    _heavy_tables(files)


def _full_vocabularies(count: int, last: Edit) -> Edit:
    def edit(files: Contents) -> None:
        entry = files[MANIFEST]["codec"]["vocabularies"][0]
        atoms = len(entry["weights"])
        merges = [[a, b, at] for at in range(1, 8) for a in range(atoms) for b in range(atoms)]
        payload = files[VOCABULARY] | {"temporal_merges": merges[: 2**17 // 2 - atoms]}
        _spread(files, [payload] * 2 + [files[VOCABULARY]] * (count - 2))
        files[MANIFEST]["codec"]["vocabularies"] *= count
        last(files)

    return edit


def _widest(files: Contents, columns: int = 123) -> None:
    """The most table entries that still fit their file, all correct; only the seal is wrong."""
    radix, spacing, codec = 8192, 1.5, files[MANIFEST]["codec"]
    files[VOCABULARY] |= {"layout": {"bins": [2 * radix - 1] * 2, "zero": [radix - 1] * 2}}
    files[VOCABULARY]["temporal_merges"] = []
    part = {"type": "linear", "columns": list(range(columns)), "tolerance": 1, "mode": "delta"}
    seating = {"first_id": 0, "lanes": [[0, 1]], "level_slots": [], "weights": [1] * 32765}
    codec |= {"action_space": {"components": [part]}, "fit": None, "vocabularies": [seating]}
    codec["tracks"] = [{"vocabulary": 0, "columns": [at]} for at in range(columns)]
    steps = np.arange(1 - radix, radix) * spacing
    table = {"margin": np.array([0.25]), "digit.0": steps, "digit.1": steps * radix}
    stored = range(min(columns, 123))
    files[TABLES] = {f"column.{at}.{key}": table[key] for at in stored for key in table}


def _line(**options: Any) -> dict[str, Any]:
    return {"type": "linear", "columns": [0], "tolerance": 1, **options}


_RULES = (VOCABULARY, "temporal_merges")
# Each case's edit of the fixture, and words that its message must hold.
CASES: dict[str, tuple[Edit, str]] = {
    "bins 1e10": (put(VOCABULARY, "layout", "bins", value=[1e10]), "bins[0] is 10000000000.0"),
    "bins 10**10": (put(VOCABULARY, "layout", "bins", value=[10**10]), "be from 1 to 16384"),
    "32 slots": (put(VOCABULARY, "layout", "bins", value=[3] * 32), "the limit is 31"),
    "long lookahead": (put(VOCABULARY, "lookahead", value=33), "lookahead is 33"),
    "long horizon": (put(MANIFEST, "codec", "fit", "horizon", value=10**9), "from 1 to 100000"),
    "wide beam": (put(MANIFEST, "codec", "parser", "beam_width", value=10**9), "beam_width is"),
    "too many rules": (put(*_RULES, value=[[0, 0, 1]] * 70_000), "the limit is 65536"),
    "duplicate rules": (put(*_RULES, value=lambda old: old + old[:1]), "duplicate of an earlier"),
    "a rule that uses itself": (put(*_RULES, 0, 0, value=500), "left id of temporal_merges[0]"),
    "deep nesting": (put(VOCABULARY, value=b"[" * 4_000_000), "nested too deeply"),
    "truncated description": (_cut(MANIFEST), f"{MANIFEST} is truncated"),
    "truncated vocabulary": (_cut(VOCABULARY), f"{VOCABULARY} is truncated"),
    "truncated tables": (_cut(TABLES), f"{TABLES} is truncated"),
    "NaN in a table": (put(TABLES, "column.0.digit.0", value=lambda old: old * np.nan), "no NaN"),
    "NaN in JSON": (put(*_SPACE, 0, "tolerance", value=np.nan), "holds NaN"),
    "newer format": (put(MANIFEST, "format_version", value=2), "format_version 2, which is newer"),
    "newer vocabulary": (put(VOCABULARY, "format_version", value=2), "has format version 2"),
    "newer parser": (put(MANIFEST, "codec", "parser", "version", value=99), "parser version 99"),
    "a path as save_id": (put(MANIFEST, "save_id", value="/../other"), "16 hexadecimal digits"),
    "a path in code": (put(MANIFEST, "code", value={"../other.py": ""}), "inside the folder"),
    "no samples": (put(MANIFEST, "codec", "samples", value=[]), "no samples"),
    "large JSON": (put(VOCABULARY, value=lambda _: b" " * 5_000_000), f"{VOCABULARY} is too large"),
    "large tables": (put(TABLES, value=lambda _: bytes(34_000_000)), f"{TABLES} is too large"),
    "4 MB of lists": (put(*_RULES, value=[_nested(20)] * 95_000), "too many lists and objects"),
    "4 MB of strings": (put(*_RULES, value=["ab"] * 800_000), "too many strings"),
    "4 MB of numbers": (put(*_RULES, value=[0.5] * 1_000_000), "too many values"),
    "4 MB of escapes": (put(*_RULES, value="\\" * 2_000_000), "it must be a list"),
    "4 MB of digits": (put(VOCABULARY, value=lambda _: b"9" * 4_000_000), "not valid JSON"),
    "4 MB of lists in 1,024 files": (
        lambda files: _spread(files, [{"a": [_nested(20)] * 95}] * 1024),
        "too many lists",
    ),
    "245,760 columns": (
        put(*_SPACE, value=[_line(columns=[0] * 1024, anchor=0, max_step=1)] * 240),
        "columns in all components",
    ),
    "too many primitives": (
        put(*_SPACE, value=[_line(primitives=list(range(8192)))] * 34),
        "values in the description",
    ),
    "the most primitives": (
        put(*_SPACE, value=[_line(primitives=list(range(8192)))] * 31),
        "listed twice",
    ),
    "too many ids in all": (_full_vocabularies(3, lambda files: None), "ids in all vocabularies"),
    "too many ids in tracks": (lambda files: _widest(files, 1024), "summed over all tracks"),
    "the most ids, unsealed": (_full_vocabularies(2, lambda files: None), "its own fingerprint"),
    "the most tables, unsealed": (_widest, "match its own fingerprint"),
    "32 MB of unknown tables": (_heavy_tables, "unknown table 'spare'"),
    "every file at its limit": (_everything_heavy, "number of values in the"),
}


def write_edited(edit: Edit, folder: Path) -> None:
    files: Contents = {
        name: json.loads((FIXTURE / name).read_bytes()) for name in (MANIFEST, VOCABULARY)
    }
    files[TABLES] = safetensors.numpy.load_file(FIXTURE / TABLES)
    edit(files)
    for name, value in files.items():
        (folder / name).write_bytes(_as_bytes(name, value))


def write_case(name: str, folder: Path) -> None:
    write_edited(CASES[name][0], folder)
