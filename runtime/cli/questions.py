"""What the data does not settle, gathered into one command that the user can check and copy."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import TypeVar

from ..errors import ActionCodec2Error, UnclearError
from .common import command
from .fit_options import parse_mode

_Result = TypeVar("_Result")


class Questions:
    """Goes on with a guess at each open choice, to find the next. Nothing is fitted on a guess."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._open = options, list[UnclearError]()

    def ask(self, step: Callable[[], _Result]) -> _Result:
        """The result of `step`, which reads the options, with a guess put into them if need be."""
        try:
            return step()
        except UnclearError as error:
            self._open.append(error)
            self._take(**error.guess)
        try:
            with open(os.devnull, "w", encoding="utf-8") as nowhere, redirect_stdout(nowhere):
                return step()
        except ActionCodec2Error:
            self.raise_if_any()
            raise

    def _take(
        self, column: Sequence[str] = (), horizon: Sequence[str] = (), mode: Sequence[str] = ()
    ) -> None:
        options = self._options
        options.column = list(column) or options.column
        options.horizon = int(horizon[0]) if horizon else options.horizon
        options.mode = [*(options.mode or ()), *map(parse_mode, mode)]

    def raise_if_any(self) -> None:
        if self._open:
            guesses = {key: value for error in self._open for key, value in error.guess.items()}
            raise UnclearError("\n".join(map(str, self._open)), **guesses)


def with_guesses(words: Sequence[str], error: UnclearError) -> str:
    """The command that was typed, with the guesses added."""
    flags = [f"--{flag}={value}" for flag, values in error.guess.items() for value in values]
    end = words.index("--") if "--" in words else len(words)
    return command(*words[:end], *flags, *words[end:])
