"""How far each table must reach, and how much of the tolerance rounding needs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..errors import ActionCodec2Error, warn
from ..quantize.kinds import kind_of
from ..quantize.primitive import Seen
from ..spaces.space import ActionSpace

# In tolerances: the move that a fitted column should reach even if no column moved at all.
_LEAST_JUMP = 300


class Sizes(NamedTuple):
    """By channel: its margin and, if its table is evenly spaced, its reach in steps."""

    dtype: str
    margins: dict[int, float]
    reach: dict[int, int]


def sizes_for(space: ActionSpace, seen: Seen | None, dtype: str) -> Sizes:
    """For the data `seen`, or for any usual data if that is None."""
    sizes = Sizes(dtype, {}, {})
    for part in space.components:
        for column in part.channels:
            sizes.margins[column], reach = kind_of(part).size(part, column, seen, dtype)
            if reach is not None:
                sizes.reach[column] = reach
    return sizes


def wished_reach(space: ActionSpace, reach: Mapping[int, int]) -> dict[int, int]:
    """The steps that each channel of `reach` needs to move as far as the busiest of its kind.

    A joint that was idle in the data may move later, and its tolerance may be far finer than its
    neighbours', so the moves are compared by their physical size.
    """
    parts = {column: space.owner(column) for column in reach}
    tolerances = {at: part.tolerances[part.columns.index(at)] for at, part in parts.items()}
    kinds = {at: (part.type_name, part.mode, part.unit) for at, part in parts.items()}
    longest: dict[object, float] = {}
    for at, steps in reach.items():
        # A step is one or two tolerances, and `reach` holds twice the longest move.
        longest[kinds[at]] = max(longest.get(kinds[at], 0.0), steps * tolerances[at])
    jumps = {at: max(longest[kinds[at]], _LEAST_JUMP * tolerances[at]) for at in reach}
    return {at: kind_of(part).useful_reach(part, at, jumps[at]) for at, part in parts.items()}


def fitted_sizes(space: ActionSpace, seen: Seen, is_float64: bool) -> Sizes:
    """In float32 or, if the data allows and the tolerances need it, in float64."""
    try:
        return sizes_for(space, seen, "float32")
    except ActionCodec2Error:
        if not is_float64:
            raise
    sizes = sizes_for(space, seen, "float64")
    warn("A tolerance is finer than float32 can keep, so this codec decodes only to dtype=float64.")
    return sizes
