"""How far each table must reach, and how much of the tolerance rounding needs."""

from __future__ import annotations

from typing import NamedTuple

from ..errors import ActionCodec2Error, warn
from ..quantize.kinds import kind_of
from ..quantize.primitive import Seen
from ..spaces.space import ActionSpace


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
