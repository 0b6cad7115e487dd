"""What the data does not settle, gathered into one command that has been tried."""

from __future__ import annotations

import argparse
import io
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any

from ..data.loading import load_episodes
from ..errors import ActionCodec2Error, UnclearError
from .common import command


def tried(error: UnclearError, trial: Callable[[list[str]], object]) -> tuple[str, list[str]]:
    """Every open question, and the flags that answer them if the evidence gives some that work.

    Each guess is added to the flags, and `trial` runs them without writing anything. That brings up
    the next question, or shows that they are no good.
    """
    said, flags = [str(error)], list[str]()
    while guess := [f"--{flag}={value}" for flag, own in error.guess.items() for value in own]:
        if set(guess) <= set(flags):
            break
        flags += guess
        try:
            with redirect_stdout(io.StringIO()), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                trial(flags)
            return "\n".join(said), flags
        except UnclearError as later:
            said.append(str(error := later))
        except ActionCodec2Error as fault:
            said.append(f"It also fails with {' '.join(guess)}: {fault}")
            break
    return "\n".join(said), []


def answer(
    words: Sequence[str], error: UnclearError, parse: Callable[[Sequence[str]], argparse.Namespace]
) -> dict[str, Any]:
    """Every open question as "error", and a "command" if one has passed the verb's `trial`."""
    end = words.index("--") if "--" in words else len(words)

    def trial(flags: list[str]) -> None:
        options = parse([*words[:end], *flags, *words[end:]])
        options.trial(options)

    said, flags = tried(error, trial)
    if not flags:
        return {"error": said}
    line = command(*words[:end], *flags, *words[end:])
    said += "\nThis command has been tried, and works. Check it against your robot:"
    return {"error": f"{said}\n{line}", "command": line}


def read_through(options: argparse.Namespace) -> None:
    """The trial of a verb that has none of its own."""
    source = load_episodes(
        options.data, options.column, state_column=False, revision=options.revision
    )
    for _ in source:
        pass
