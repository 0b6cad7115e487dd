"""The file that lists a family's datasets: for each robot, the options that `fit` would take."""

from __future__ import annotations

import argparse
import json
import os
from copy import copy
from pathlib import Path
from typing import Any, NoReturn

from ..checks import fields, positive_number, whole_number
from ..errors import ActionCodec2Error, about
from ..jsonio import read_json
from ..limits import MAX_ROBOTS
from ..spaces.presets import PRESETS
from ..storage.families import read_robot_name
from . import fit_options

_FLAGS = [
    "column",
    "state_column",
    "fps",
    "revision",
    "action_space",
    "mode",
    "tolerance",
    "horizon",
]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ActionCodec2Error(f"{message}.")


def read_robots(file: str, shared: dict[str, Any]) -> dict[str, argparse.Namespace]:
    """By robot, `fit`'s options and its `weight`. `shared` are those that all robots have."""
    path, parser = Path(os.path.expanduser(file)), _Parser()
    fit_options.add_arguments(parser)
    entries, robots = read_json(path), {}
    count = len(entries) if isinstance(entries, dict) else 0
    whole_number(f"The number of robots in {path}, by name,", count, 1, MAX_ROBOTS)
    for name, entry in entries.items():
        with about(f"{path}, robot {read_robot_name(name)!r}"):
            fields("Its entry", entry, ["data"], [*_FLAGS, "weight"])
            words = [word for key in _FLAGS for word in _words(key, entry.get(key))]
            options = parser.parse_args([*words, "--out=", "--", str(entry["data"])])
            options.weight = positive_number("weight", entry.get("weight", 1))
        options.data = _beside(path, options.data)
        if options.action_space not in (None, *PRESETS):
            options.action_space = _beside(path, options.action_space)
        robots[name] = argparse.Namespace(**vars(options) | shared)
    return robots


def with_flags(robot: argparse.Namespace, flags: list[str]) -> argparse.Namespace:
    """A copy of a robot's options, with more of `fit`'s flags."""
    fit_options.add_arguments(parser := _Parser())
    return parser.parse_args([*flags, "--out=", "--", robot.data], copy(robot))


def as_entry(flags: list[str]) -> str:
    """The same flags, as they are written in the file."""
    entry: dict[str, list[str]] = {}
    for key, _, value in (flag.removeprefix("--").partition("=") for flag in flags):
        entry.setdefault(key, []).append(value)
    return json.dumps(entry)


def _words(key: str, value: Any) -> list[str]:
    if key == "state_column" and value is False:
        return ["--no-state"]
    values = [] if value is None else value if isinstance(value, list) else [value]
    if key == "tolerance" and values:
        values = [",".join(map(str, values))]
    return [f"--{key.replace('_', '-')}={item}" for item in values]


def _beside(file: Path, name: str) -> str:
    """A path counts from the file's folder. What is not there may be on the Hub."""
    path = file.parent / os.path.expanduser(name)
    return str(path) if os.path.lexists(path) else name
