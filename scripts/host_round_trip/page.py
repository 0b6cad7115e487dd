"""The code on a host's page of the manual, so that a run uses what a reader would copy."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_CODE = re.compile(r"^```(?:python|bash|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def block(host: str, words: str, changes: Mapping[str, str] | None = None) -> str:
    """The one block of code on the page of `host` that contains `words`.

    Each key of `changes`, such as an example's path, must occur in it, and becomes its value.
    """
    page = ROOT / "docs" / "hosts" / f"{host}.md"
    found: list[str] = [code for code in _CODE.findall(page.read_text("utf-8")) if words in code]
    if len(found) != 1:
        raise LookupError(f"{len(found)} blocks of {page.name} contain {words!r}, and not one.")
    code = found[0]
    for old, new in (changes or {}).items():
        if old not in code:
            raise LookupError(f"The block with {words!r} in {page.name} has no {old!r}.")
        code = code.replace(old, new)
    return code


def commands(code: str) -> list[list[str]]:
    """The words of each command in a shell block."""
    lines = code.replace("\\\n", "").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]
