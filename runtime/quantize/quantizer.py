"""Whole actions <-> cells: each component's quantiser, and where its digits lie."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Cells, Floats, Integers, Reals, require_finite
from ..spaces.component import Component, Start
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace
from .levels import LevelsQuantizer
from .linear import LinearQuantizer
from .rotation import RotationQuantizer
from .tables import PrimitiveTable

PartQuantizer = LinearQuantizer | RotationQuantizer | LevelsQuantizer


class Channel(NamedTuple):
    """A table, and for each of its digits the slot and the cell of its first entry."""

    table: PrimitiveTable
    slots: Sequence[int]
    first_cells: Sequence[int]


def _for_part(part: Component, tables: list[PrimitiveTable], dtype: str) -> PartQuantizer:
    if isinstance(part, Linear):
        return LinearQuantizer(part, tables, dtype)
    if isinstance(part, Rotation):
        return RotationQuantizer(part, tables, dtype)
    assert isinstance(part, Levels)
    return LevelsQuantizer(part, tables, dtype)


class Quantizer:
    """Actions (B, T, D) <-> cells (B, T, slots). `channels` is keyed by column."""

    def __init__(
        self, space: ActionSpace, channels: Mapping[int, Channel], slots: int, dtype: str
    ) -> None:
        self.space, self.channels, self.slots, self.dtype = space, channels, slots, dtype
        self.parts = [
            _for_part(part, [channels[column].table for column in part._channels], dtype)
            for part in space.components
        ]

    def check_targets(self, actions: Reals, start: Start) -> None:
        """Refuse values outside their limits or far from every level, whatever their rate."""
        for quantizer in self.parts:
            if isinstance(quantizer, LinearQuantizer):
                quantizer.check_limits(quantizer.part._to_trajectory(actions, start), start)
            elif isinstance(quantizer, LevelsQuantizer):
                quantizer.quantize(actions, start)

    def quantize(self, actions: Reals, start: Start) -> Cells:
        require_finite("actions", actions, ("chunk", "frame", "column"))
        cells = np.full((*actions.shape[:2], self.slots), -1, np.int16)
        for quantizer in self.parts:
            # Values near the largest float overflow on the way to being refused.
            with np.errstate(over="ignore", invalid="ignore"):
                steps = quantizer.quantize(actions, start)
            for index, column in enumerate(quantizer.part._channels):
                table, slots, firsts = self.channels[column]
                digits = zip(
                    slots, firsts, table.zeros, table.split(steps[..., index]), strict=True
                )
                for slot, first, zero, digit in digits:
                    cells[:, :, slot] = first + zero + digit
        return cells

    def reconstruct(self, cells: Cells, final: Integers, start: Start) -> list[Floats]:
        """Each component's trajectory. Frames from `final` (B,) on hold."""
        paths = []
        for quantizer in self.parts:
            columns = quantizer.part._channels
            steps = np.zeros((len(columns), *cells.shape[:2]))
            for index, column in enumerate(columns):
                table, slots, firsts = self.channels[column]
                for entries, slot, first in zip(table.digits, slots, firsts, strict=True):
                    # A cut row may leave a level unstated; such frames are never final.
                    steps[index] += entries.take(cells[:, :, slot] - first, mode="clip")
            paths.append(quantizer.reconstruct(np.moveaxis(steps, 0, -1), final, start))
        return paths
