"""An action space as lines for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping

from ..checks import printable
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.space import ActionSpace

_MOST_LEVELS_SHOWN = 5


def _coding(space: ActionSpace, column: int) -> str:
    part = space.owner(column)
    if isinstance(part, Levels) and len(part.values) <= _MOST_LEVELS_SHOWN:
        return "levels " + ", ".join(f"{value:g}" for value in part.values)
    if not isinstance(part, Linear):
        first = part.columns[0]
        is_first = column == first or isinstance(part, Levels)
        summary = part.summary() + part.clipping(column)
        return summary if is_first else f"the same rotation as column {first}"
    at = part.columns.index(column)
    text = f"{part.mode} within {part.tolerance[at]:g} {part.unit or ''}".rstrip()
    text += "" if part.scale[at] == 1 else f", scale {part.scale[at]:g}"
    text += part.clipping(column)
    text += f", period {part.period:g}" if part.period else ""
    text += f", exact on a grid of {part.quantum:g}" if part.quantum else ""
    return text + ("" if part.anchor is None else f", from {part.anchor[at]:g}")


def space_lines(space: ActionSpace, reasons: Mapping[int, str]) -> Iterator[str]:
    names = [printable(name) for name in space.names or [""] * space.width]
    room = min(max(map(len, names)), 32)
    for column, name in enumerate(names):
        head = f"{column:>4}  {name:<{room}}  " if room else f"{column:>4}  "
        yield head + printable(_coding(space, column)) + space.owner(column).drawing()
        if column in reasons:
            yield from textwrap.wrap(
                printable(reasons[column]), 100, initial_indent=" " * 8, subsequent_indent=" " * 8
            )
