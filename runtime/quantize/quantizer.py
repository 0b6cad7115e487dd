"""Whole actions <-> cells: each component's primitive, and where its digits lie."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Cells, Floats, Integers, Reals, require_finite
from ..spaces.component import Component, Start
from ..spaces.space import ActionSpace
from .kinds import kind_of
from .tables import Channel


class Quantizer:
    """Actions (B, T, D) <-> cells (B, T, slots). `channels` is keyed by column."""

    def __init__(
        self, space: ActionSpace, channels: Mapping[int, Channel], slots: int, dtype: str
    ) -> None:
        self.channels, self._slots = channels, slots
        self.primitives = [kind_of(part)(part, channels, dtype) for part in space.components]

    def check(self, actions: Reals, start: Start) -> None:
        """Refuse values outside their limits or far from every level, whatever their rate."""
        for primitive in self.primitives:
            primitive.check(actions, start)

    def quantize(self, actions: Reals, start: Start) -> Cells:
        """The cells, with -1 in the slots that no channel uses."""
        require_finite("actions", actions, ("chunk", "frame", "column"))
        cells = np.full((*actions.shape[:2], self._slots), -1, np.int16)
        for primitive in self.primitives:
            # Values near the largest float overflow on the way to being refused.
            with np.errstate(over="ignore", invalid="ignore"):
                steps = primitive.encode(actions, start)
            for index, column in enumerate(primitive.part.channels):
                table, slots, firsts, _ = self.channels[column]
                digits = table.split(steps[..., index])
                for slot, first, zero, digit in zip(
                    slots, firsts, table.zeros, digits, strict=True
                ):
                    cells[:, :, slot] = first + zero + digit
        return cells

    def reconstruct(
        self, cells: Cells, closed: Integers, start: Start
    ) -> tuple[list[Floats], Integers]:
        """Each component's trajectory, and how many of the `closed` (B,) frames are final.

        From the first frame that is not, every component holds.
        """
        steps = self.steps(cells)
        final = self.final_frames(steps, closed)
        paths = [each.decode(own, start) for each, own in zip(self.primitives, steps, strict=True)]
        return self.held(paths, final, start), final

    def steps(self, cells: Cells) -> list[Floats]:
        """For each primitive, the table entries (B, T, channels) that the cells name."""
        return [self._steps(primitive.part, cells) for primitive in self.primitives]

    def final_frames(self, steps: list[Floats], closed: Integers) -> Integers:
        """How many of the `closed` (B,) frames no primitive leaves open."""
        pairs = zip(self.primitives, steps, strict=True)
        return np.asarray(np.min([each.final_frames(own, closed) for each, own in pairs], axis=0))

    def held(self, paths: list[Floats], final: Integers, start: Start) -> list[Floats]:
        """The trajectories, standing still from frame `final` (B,) on."""
        if final.min() == paths[0].shape[1]:
            return paths
        pairs = zip(self.primitives, paths, strict=True)
        return [primitive.hold(path, final, start) for primitive, path in pairs]

    def kernel_specs(self) -> list[tuple[str, list[Any], dict[str, list[float]]]]:
        """For each of the kernels' primitives: its kind, its channels and its numbers."""
        return [
            (
                primitive.kernel,
                [self.channels[column].native() for column in columns],
                {name: np.ravel(v).tolist() for name, v in numbers.items() if v is not None},
            )
            for primitive in self.primitives
            for columns, numbers in primitive.kernel_specs()
        ]

    def _steps(self, part: Component, cells: Cells) -> Floats:
        steps = np.zeros((len(part.channels), *cells.shape[:2]))
        for index, column in enumerate(part.channels):
            table, slots, firsts, _ = self.channels[column]
            for entries, slot, first in zip(table.digits, slots, firsts, strict=True):
                # A cut row may leave a level unstated; such frames are never final.
                steps[index] += entries.take(cells[:, :, slot] - first, mode="clip")
        return np.moveaxis(steps, 0, -1)
