"""Commands for a joint that goes round, which grow for as long as it turns."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays import Floats
from ..errors import ActionCodec2Error
from ..generation.chunk import ChunkSpec
from ..spaces.linear import Linear

# Up to this many tolerances, float32 rounds a command by at most 1/32 of one.
_MOST_TOLERANCES = 2**19


class Windings:
    """Chooses a `dtype` that keeps the tolerance, and watches over one that the caller chose.

    Wrapping the commands would keep them small, but would spin a multi-turn servo back.
    """

    def __init__(self, spec: ChunkSpec, dtype: Any) -> None:
        self._space, self._fit = spec.engine.space, spec.engine.definition.fit
        parts = [
            part
            for part in self._space.moving
            if isinstance(part, Linear) and part.period and part.is_position
        ]
        self._parts = parts
        self.dtype = spec.dtype("float64" if parts and dtype is None else dtype)
        self._largest = [
            (column, _MOST_TOLERANCES * size)
            for part in (parts if self.dtype == "float32" else ())
            for column, size in zip(
                part.columns, np.divide(part.tolerances, part.scale), strict=True
            )
        ]

    def unwound(self, position: Floats) -> Floats:
        """A position (D,), less the whole turns that take it away from what was fitted."""
        position, zeros = position.copy(), np.zeros(len(position))
        seen = np.array([self._fit.low, self._fit.high] if self._fit else [zeros, zeros])
        for part in self._parts:
            at = list(part.columns)
            (low, high), angles = seen[:, at], position[at]
            nearest = (low + high) / 2 + part.short_way(angles - (low + high) / 2)
            position[at] = np.where((angles < low) | (angles > high), nearest, angles)
        return position

    def check(self, command: Floats) -> None:
        """Refuse a command (D,) that the type can no longer hold."""
        for column, largest in self._largest:
            if abs(command[column]) > largest:
                raise ActionCodec2Error(
                    f"The command for {self._space.label(column)} has wound past {largest:g}, "
                    "where float32 is too coarse for its tolerance. Leave out the executor's dtype."
                )
