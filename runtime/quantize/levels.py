"""Snapping to levels, in NumPy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..arrays import Floats, Reals, first_index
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

    def follow(self, steps: Floats, start: Start) -> Iterator[Floats]:
        return iter(np.moveaxis(steps, 1, 0))

    def kernel_specs(self) -> Iterator[KernelSpec]:
        numbers = {"near": self.part.near, "strict": self.part.tolerance is not None}
        return (([column], numbers | {"columns": column}) for column in self.part.columns)

    def describe(self, column: int, entry: float) -> tuple[str, float]:
        return "level", entry
