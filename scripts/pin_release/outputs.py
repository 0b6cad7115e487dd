"""Each verb's exit status, and the keys and types in its `--json`."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from actioncodec2 import (
    ActionCodec2,
    cli,
)

from . import Record
from .inputs import HORIZON, SPACE, motion, write_dataset

# In order, with @ for a scratch folder. Its `preset` is unfitted, so that its ids keep their sense.
_COMMANDS = {
    "fit with a proposal": "fit @data --out @proposed --fps 8 --mode absolute --vocab-size 200",
    "fit": "fit @data --out @codec --fps 8 --action-space @space.json --vocab-size 200",
    "eval": "eval @codec @data",
    "eval with a report": "eval @codec @data --report @report.html",
    "encode": "encode @codec @data --out @tokens",
    "decode": "decode @codec @tokens --out @decoded",
    "inspect a fitted codec": "inspect @codec",
    "inspect an unfitted codec": "inspect @preset",
    "inspect an id": "inspect @preset {first}",
    "inspect a row": "inspect @preset {row} --horizon 8",
    "inspect each id": "inspect @preset {row} {unused} --each",
    "demo": "demo --vocab-size 200 --tolerance 0.05",
    "refused input": "inspect @preset -1",
    "a mistyped command": "fit",
}


def run_command(words: Sequence[str]) -> tuple[Any, str]:
    """The exit status, and stdout."""
    output = io.StringIO()
    with redirect_stdout(output), redirect_stderr(io.StringIO()):
        try:
            return cli.main(words), output.getvalue()
        except SystemExit as stop:
            return stop.code, output.getvalue()


def json_keys(value: Any, path: str = "") -> Iterator[str]:
    """Each key at any depth with its type, as in "tracks[].ids: number"."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from json_keys(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for inner in value:
            yield from json_keys(inner, f"{path}[]")
    if path:
        kinds = {dict: "object", list: "list", str: "text", bool: "flag", type(None): "null"}
        yield f"{path}: {kinds.get(type(value), 'number')}"


def prepare_commands(scratch: Path) -> ActionCodec2:
    write_dataset(scratch / "data")
    (scratch / "space.json").write_text(json.dumps(SPACE.to_dict()))
    preset = ActionCodec2("dual_eef_abs")
    preset.save_pretrained(scratch / "preset", code=False)
    return preset


def describe_output(command: str, scratch: Path) -> Record:
    words = [str(scratch / word[1:]) if word[0] == "@" else word for word in command.split()]
    status, text = run_command([*words, "--json"])
    return {"status": status, "keys": sorted(set(json_keys(json.loads(text))))}


def pin_outputs(scratch: Path) -> Record:
    preset = prepare_commands(scratch)
    actions = motion(preset.action_space, HORIZON + 1)
    (row,) = preset.encode(actions[1:], actions[0])
    every_id = map(str, range(preset.vocab_size))
    meanings = run_command(["inspect", str(scratch / "preset"), *every_id, "--each", "--json"])[1]
    unused = next(token["id"] for token in json.loads(meanings)["tokens"] if token.get("unused"))
    ids = {"first": row[0], "row": " ".join(map(str, row)), "unused": unused}
    commands = {name: command.format(**ids) for name, command in _COMMANDS.items()}
    return {name: {"command": c} | describe_output(c, scratch) for name, c in commands.items()}
