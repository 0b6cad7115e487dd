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


def answer(
    words: Sequence[str], error: UnclearError, parse: Callable[[Sequence[str]], argparse.Namespace]
) -> dict[str, Any]:
    """Every open question as "error", and a "command" if the evidence gives one that works.

    Each guess is added to the words, and the verb's `trial` runs them without writing anything.
    That brings up the next question, or shows that the command is no good.
    """
    said, words = [str(error)], list(words)
    end = words.index("--") if "--" in words else len(words)
    while flags := [f"--{flag}={value}" for flag, own in error.guess.items() for value in own]:
        if set(flags) <= set(words):
            break
        words[end:end], end = flags, end + len(flags)
        try:
            with redirect_stdout(io.StringIO()), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                options = parse(words)
                options.trial(options)
        except UnclearError as later:
            said.append(str(error := later))
            continue
        except ActionCodec2Error as fault:
            said.append(f"It also fails with {' '.join(flags)}: {fault}")
            break
        said += ["This command has been tried, and works. Check it against your robot:"]
        return {"error": "\n".join([*said, command(*words)]), "command": command(*words)}
    return {"error": "\n".join(said)}


def read_through(options: argparse.Namespace) -> None:
    """The trial of a verb that has none of its own."""
    source = load_episodes(
        options.data, options.column, state_column=False, revision=options.revision
    )
    for _ in source:
        pass
