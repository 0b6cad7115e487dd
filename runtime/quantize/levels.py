"""Snapping to levels, in NumPy."""

from __future__ import annotations

import numpy as np

from ..arrays import Floats, Integers, Reals, first_index
from ..errors import ChunkError
from ..spaces.component import Start
from ..spaces.levels import Levels
from .tables import PrimitiveTable


class LevelsQuantizer:
    def __init__(self, part: Levels, tables: list[PrimitiveTable], dtype: str) -> None:
        self.part, self.tables, self._dtype = part, tables, dtype

    def quantize(self, actions: Reals, start: Start) -> Floats:
        values = self.part._to_trajectory(actions, start)
        levels = self.part._snapped(values)
        if self.part.tolerance is not None:
            far = np.abs(values - levels.astype(self._dtype)) > self.part.tolerance
            if far.any():
                chunk, frame, at = first_index(far)
                reason = (
                    f"{values[chunk, frame, at]:g} is more than the tolerance of "
                    f"{self.part.tolerance:g} from every level. Add levels, or use Linear."
                )
                raise ChunkError(chunk, frame, self.part.columns[at], reason)
        return levels

    def reconstruct(self, levels: Floats, final: Integers, start: Start) -> Floats:
        """From frame `final` on, the last final level holds, or else the one before the chunk."""
        frames = np.minimum(np.arange(levels.shape[1]), np.maximum(final - 1, 0)[:, None])
        held = np.take_along_axis(levels, frames[..., None], axis=1)
        if (unknown := final == 0).any():
            before = np.full((len(levels), len(self.part.columns)), np.nan)
            if self.part.anchor is not None or start.state is not None:
                before = self.part._anchored(start, len(levels))
            snapped = self.part._snapped(before)
            if (lost := unknown[:, None] & ~(np.abs(before - snapped) <= self.part._near)).any():
                chunk, at = first_index(lost)
                reason = (
                    "the row was cut before its first frame, and there is no level to hold. "
                    "Pass the last commanded level in current_state, or give Levels an anchor."
                )
                raise ChunkError(chunk, 0, self.part.columns[at], reason)
            held[unknown] = snapped[unknown, None]
        return held
