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
from .rotation_steps import RotationQuantizer
from .steps import LinearQuantizer
from .tables import PrimitiveTable
from .waypoints import WaypointQuantizer

PartQuantizer = LinearQuantizer | RotationQuantizer | LevelsQuantizer


class Channel(NamedTuple):
    """A table, and for each of its digits the slot and the cell of its first entry."""

    table: PrimitiveTable
    slots: Sequence[int]
    first_cells: Sequence[int]
    track: int = 0


def _for_part(part: Component, channels: Mapping[int, Channel], dtype: str) -> PartQuantizer:
    tables = [channels[column].table for column in part._channels]
    if isinstance(part, Linear) and part.primitives == "waypoint":
        return WaypointQuantizer(part, tables, dtype, {c: channels[c].track for c in channels})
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
        self.parts = [_for_part(part, channels, dtype) for part in space.components]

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
                table, slots, firsts, _ = self.channels[column]
                digits = zip(
                    slots, firsts, table.zeros, table.split(steps[..., index]), strict=True
                )
                for slot, first, zero, digit in digits:
                    cells[:, :, slot] = first + zero + digit
        return cells

    def reconstruct(
        self, cells: Cells, closed: Integers, start: Start
    ) -> tuple[list[Floats], Integers]:
        """Each component's trajectory, and how many of the `closed` (B,) frames are final.

        From the first frame that is not, every component holds.
        """
        pairs = [(quantizer, self._steps(quantizer.part, cells)) for quantizer in self.parts]
        final = closed
        for quantizer, steps in pairs:
            if isinstance(quantizer, WaypointQuantizer):
                final = np.minimum(final, quantizer.settled(steps, closed))
        return [quantizer.reconstruct(steps, final, start) for quantizer, steps in pairs], final

    def _steps(self, part: Component, cells: Cells) -> Floats:
        steps = np.zeros((len(part._channels), *cells.shape[:2]))
        for index, column in enumerate(part._channels):
            table, slots, firsts, _ = self.channels[column]
            for entries, slot, first in zip(table.digits, slots, firsts, strict=True):
                # A cut row may leave a level unstated; such frames are never final.
                steps[index] += entries.take(cells[:, :, slot] - first, mode="clip")
        return np.moveaxis(steps, 0, -1)
