"""Each verb's operands and flags, as its `--help` gives them."""

from __future__ import annotations

import os
import re
from unittest import mock

from . import Record
from .outputs import run_command

_VERBS = ("fit", "eval", "encode", "decode", "inspect", "demo")


def _takes(values: str) -> str:
    if "..." in values:
        return "any number" if values.startswith("[") else "one or more"
    return "at most one" if values.startswith("[") else str(len(values.split()))


def read_help(text: str) -> Record:
    """The operands in order, and each flag's values, choices and numeric default."""
    usage, _, body = text.partition("\n\n")
    entries = re.findall(r"^  (\S.*?)(?:\s{2,}(?<=   )(\S.*)| {2}(\S.*))?$", body, re.MULTILINE)
    flags: Record = {}
    operands = []
    for head, *said in entries:
        if not head.startswith("-"):
            shown = re.findall(rf" (\[{head}(?: \.\.\.)?\]|{head}(?: \[{head} \.\.\.\])?)", usage)
            operands.append(_takes(shown[-1]))
            continue
        forms = [form.partition(" ") for form in re.split(r", (?=-)", head)]
        values = forms[-1][2]
        facts: Record = {"takes": _takes(values)}
        if values.startswith("{"):
            facts["choices"] = values.strip("{}").split(",")
        # A default that is given in words may be reworded.
        if default := re.search(r"\(default: (\d[^ )]*)\)|(\d\S*) by default", "".join(said)):
            facts["default"] = default[1] or default[2]
        required = re.search(rf"(?<!\|) {forms[0][0]}(?![\w-])", usage) is not None
        flags |= {flag: facts | {"required": required} for flag, _, _ in forms}
    return {"operands": operands, "flags": flags}


def describe_verb(verb: str) -> Record:
    with mock.patch.dict(os.environ, COLUMNS="10000", NO_COLOR="1", PYTHON_COLORS="0"):
        status, text = run_command([verb, "--help"])
    return {"status": status} | read_help(text)


def pin_flags() -> Record:
    return {verb: describe_verb(verb) for verb in _VERBS}
