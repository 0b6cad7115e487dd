"""Ways to spoil a codec's files: as bytes, as JSON values and as tables."""

from __future__ import annotations

import copy
import json
from typing import Any

import numpy as np
import safetensors.numpy

from .choices import Choices

Files = dict[str, bytes]
MANIFEST, VOCABULARY, TABLES = "processor_config.json", "sparse_bpe.json", "primitives.safetensors"

_NUMBERS = (0, 1, -1, 2, 3, 8, 31, 32, 33, 2**14, 2**16, 2**31, 2**63, 10**400, 0.5, 1e10, 1e-15)
_EXTREMES = (1e15, 1e-300, 5e-324, 1e30, 1e39, 1.7e308, -1.7e308, float("nan"), float("inf"))
_WORDS = (
    *("", "../x", "\ud800", "absolute", "delta", "offset", "acceleration", "smooth", "nearest"),
    *("left", "right", "rotvec", "euler_xyz", "quat_xyzw", "step", "levels", "float64"),
)
_SHAPES: tuple[Any, ...] = (None, True, [], {}, [[]], [None], [0, 1], {"a": 1}, [[0.0], [1.0]])


def _new_value(choices: Choices, old: Any) -> Any:
    kind = choices.below(8)
    if kind < 3 and type(old) is int:
        return old + choices.pick((1, -1, 2, -2, 7))
    if kind < 3 and type(old) is float:
        return old * choices.pick((2, 0.5, -1, 1 + 1e-9, 1e6, 1e-6, 1e12))
    if kind < 5 and isinstance(old, str):
        return choices.pick(_WORDS)
    pools: tuple[tuple[Any, ...], ...] = (_NUMBERS, _NUMBERS, _EXTREMES, _WORDS, _SHAPES)
    return copy.deepcopy(choices.pick(choices.pick(pools)))


def edit_value(choices: Choices, node: Any) -> None:
    """Change, drop, repeat or swap one entry somewhere below `node`."""
    while True:
        keys = list(node) if isinstance(node, dict) else range(len(node))
        if not keys:
            return
        key: Any = choices.pick(keys)
        if not (isinstance(node[key], dict | list) and node[key]) or choices.one_in(8):
            break
        node = node[key]
    other: Any = choices.pick(keys)
    kind = choices.below(10)
    if kind == 9:
        del node[key]
    elif kind == 8:
        node[key], node[other] = node[other], node[key]
    elif kind == 7 and isinstance(node, list):
        node.insert(other, copy.deepcopy(node[key]))
    else:
        node[key] = _new_value(choices, node[key])


def _edit_json(choices: Choices, data: bytes) -> bytes:
    payload = json.loads(data)
    for _ in range(choices.pick((1, 1, 1, 2, 4))):
        # The deeper places are the more interesting, and a walk from the top seldom gets there.
        codec = payload.get("codec")
        space = codec.get("action_space") if isinstance(codec, dict) else None
        node = choices.pick([space, space, codec, codec, payload])
        edit_value(choices, node if isinstance(node, dict) else payload)
    return json.dumps(payload).encode()


def _edit_tables(choices: Choices, data: bytes) -> bytes:
    tables = {name: array.copy() for name, array in safetensors.numpy.load(data).items()}
    name = choices.pick(sorted(tables))
    table, kind = tables.pop(name), choices.below(6)
    if kind < 2:
        at = choices.below(len(table))
        table[at] = choices.pick((table[at] * 2, table[at] / 2, -table[at], 0.0, *_EXTREMES))
    variants = (table, table, table[:-1], table[None], table.astype(np.float32) if kind > 1 else 0)
    if kind < len(variants):
        tables[name] = np.asarray(variants[kind])
    return bytes(safetensors.numpy.save(tables))


def _edit_bytes(choices: Choices, data: bytes) -> bytes:
    at = choices.below(len(data))
    end = at + 1 + choices.below(64)
    flipped = bytes([data[at] ^ 1 << choices.below(8)])
    return choices.pick(
        [
            data[:at] + flipped + data[at + 1 :],
            data[:at],
            data[:at] + data[end:],
            data[:end] + data[at:],
            data[:at] + bytes(end - at) + data[end:],
            data[:at] + choices.take(4) + data[at + 4 :],
        ]
    )


def damaged(choices: Choices, files: Files, stranger: Files) -> Files:
    """`files` with one of them edited, missing, or taken from the codec `stranger`."""
    name, kind = choices.pick((MANIFEST, MANIFEST, MANIFEST, VOCABULARY, TABLES)), choices.below(32)
    if kind == 31:
        return {key: data for key, data in files.items() if key != name}
    if kind == 30:
        return files | {name: stranger[name]}
    edit = _edit_bytes if kind > 21 else _edit_tables if name == TABLES else _edit_json
    return files | {name: edit(choices, files[name])}
