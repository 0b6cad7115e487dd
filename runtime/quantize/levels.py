"""Snapping to levels, in NumPy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..arrays import Floats, Integers, Reals, first_index
from ..errors import ChunkError
from ..spaces.component import Start
from ..spaces.levels import Levels
from .primitive import KernelSpec, Primitive
from .tables import PrimitiveTable


class LevelChoice(Primitive[Levels]):
    """Each frame's cell is the index of the nearest level."""

    kernel, is_absolute = "level", True

    @classmethod
    def least_bins(cls, part: Levels, column: int) -> int:
        return len(part.values)

    @classmethod
    def table(
        cls, part: Levels, column: int, radices: Sequence[int], margin: float
    ) -> PrimitiveTable:
        return PrimitiveTable((np.array(part.values),), 0.0, False)

    def check(self, actions: Reals, start: Start) -> None:
        self.encode(actions, start)

    def encode(self, actions: Reals, start: Start) -> Floats:
        values = self.part.to_trajectory(actions, start)
        levels = self.part.snapped(values)
        if self.part.tolerance is not None:
            far = np.abs(values - levels.astype(self.dtype)) > self.part.tolerance
            if far.any():
                chunk, frame, at = first_index(far)
                reason = (
                    f"{values[chunk, frame, at]:g} is more than the tolerance of "
                    f"{self.part.tolerance:g} from every level. Add levels, or use Linear."
                )
                raise ChunkError(chunk, frame, self.part.columns[at], reason)
        return levels

    def decode(self, steps: Floats, start: Start) -> Floats:
        return steps

    def _before(self, final: Integers, start: Start) -> Floats:
        part = self.part
        before = np.full((len(final), len(part.columns)), np.nan)
        if part.anchor is not None or start.state is not None:
            before = part.anchored(start, len(final))
        snapped = part.snapped(before)
        if (lost := (final == 0)[:, None] & ~(np.abs(before - snapped) <= part.near)).any():
            chunk, at = first_index(lost)
            reason = (
                "the row was cut before its first frame, and there is no level to hold. "
                "Pass the last commanded level in current_state, or give Levels an anchor."
            )
            raise ChunkError(chunk, 0, part.columns[at], reason)
        return snapped[:, None]

    def kernel_specs(self) -> Iterator[KernelSpec]:
        part = self.part
        for at, column in enumerate(part.columns):
            numbers = {"near": part.near, "strict": part.tolerance is not None}
            yield [column], numbers | {"columns": column, "anchor": part.anchor and part.anchor[at]}

    def describe(self, column: int, entry: float) -> tuple[str, float]:
        return "level", entry
