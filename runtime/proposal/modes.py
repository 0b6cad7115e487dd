"""Modes as the user gives them: one for every column, or each for the columns that it names."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from ..checks import one_of, show
from ..data.fields import matches
from ..data.text import some
from ..errors import ActionCodec2Error
from ..spaces.component import MODES

REST = "*"


class Modes(NamedTuple):
    """`rest` is the mode of the arm, and of each column that has none in `own`."""

    rest: str | None
    own: Mapping[int, str]

    def of(self, column: int) -> str | None:
        return self.own.get(column, self.rest)

    def words(self) -> list[str]:
        """As values of --mode, with columns by number, which needs no quoting."""
        words = [self.rest] if self.rest else []
        for (mode, _), run in groupby(
            enumerate(sorted(self.own)), lambda pair: (self.own[pair[1]], pair[1] - pair[0])
        ):
            first, *others = (column for _, column in run)
            words.append(f"{first}{f'-{others[-1]}' if others else ''}={mode}")
        return words


def read_modes(given: Any, names: Sequence[str] | None, width: int) -> Modes:
    """From None, a mode, or a mapping from columns to modes in which later entries win."""
    if not isinstance(given, Mapping):
        return Modes(None if given is None else one_of("mode", given, MODES), {})
    modes = {key: one_of(f"The mode of {show(key)}", mode, MODES) for key, mode in given.items()}
    rest = modes.pop(REST, None)
    own = {at: mode for key, mode in modes.items() for at in _columns(key, names or (), width)}
    return Modes(rest, own)


def _columns(key: Any, names: Sequence[str], width: int) -> list[int]:
    columns: list[int] = []
    for item in [key] if key in names else str(key).split(","):
        wanted = matches(item, names)
        found = [at for at, name in enumerate(names) if name in wanted]
        if not found and (span := re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", item)):
            first, last = int(span[1]), int(span[2] or span[1])
            found = list(range(first, last + 1)) if last < width else []
        if not found:
            known = f", or from {some(map(repr, names), 40)}" if names else ""
            raise ActionCodec2Error(
                f"mode= or --mode names {show(item)}, which is no column of the action. Choose "
                f"from the numbers 0 to {width - 1}{known}."
            )
        columns += found
    return columns
