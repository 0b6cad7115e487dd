"""Arguments that have an item for each row of a batch of several robots."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..checks import listed
from ..errors import ActionCodec2Error

MOST_ROWS = 2**24
_ONE_ROBOTS = ("current_state", "last_command", "previous_first_order")


def per_row(name: str, values: Any, count: int) -> list[Any]:
    """`count` items. None, a number or a flag stands for all of them."""
    if values is None or isinstance(values, (int, np.integer, np.bool_)):
        return [values] * count
    if len(own := listed(name, values, MOST_ROWS)) != count:
        raise ActionCodec2Error(f"{name} has {len(own)} items, and robots has {count}.")
    return own


def check_shared(options: Mapping[str, Any]) -> None:
    """Refuse to give one robot's values to every row."""
    for name in _ONE_ROBOTS:
        if name in options:
            raise ActionCodec2Error(
                f"{name} is for one robot. Pass {name}s, with an item or None for each of robots."
            )
