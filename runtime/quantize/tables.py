"""Primitive tables: the steps that one channel can take in a frame."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class PrimitiveTable:
    """A channel's step is the sum of one entry from each digit.

    Evenly spaced steps use several digits of one sign, so a few cells reach far and a sparse row
    seldom pays for the coarse ones. A custom table, or a list of levels, is a single digit.

    Attributes:
        digits: Ascending entries, finest digit first, in the column's own units (or radians).
        margin: The part of the tolerance that is kept for rounding the returned values.
        even: Whether the digits count in multiples of one spacing.
    """

    digits: tuple[Floats, ...]
    margin: float
    even: bool

    @classmethod
    def evenly(cls, spacing: float, radices: Sequence[int], margin: float) -> PrimitiveTable:
        places = [math.prod(radices[:digit]) for digit in range(len(radices))]
        pairs = zip(radices, places, strict=True)
        return cls(
            tuple(np.arange(1 - n, n, dtype=np.float64) * (place * spacing) for n, place in pairs),
            margin,
            True,
        )

    @cached_property
    def zeros(self) -> list[int]:
        return [int(np.searchsorted(entries, 0.0)) for entries in self.digits]

    @property
    def spacing(self) -> float:
        return float(self.digits[0][self.zeros[0] + 1])

    @property
    def reach(self) -> tuple[float, float]:
        return sum(digit[0] for digit in self.digits), sum(digit[-1] for digit in self.digits)

    def saved(self) -> dict[str, Floats]:
        """Its arrays in a saved codec, by name."""
        digits = {f"digit.{at}": digit for at, digit in enumerate(self.digits)}
        return {"margin": np.array([self.margin])} | digits

    def _within(self, cap: float) -> Floats:
        return self.digits[0][np.abs(self.digits[0]) <= cap]

    def _most_steps(self, cap: float) -> float:
        return float(np.floor(min(self.reach[1], cap) / self.spacing))

    def nearest(self, request: Floats, cap: float) -> Floats:
        """The nearest entry that is no longer than `cap`."""
        if self.even:
            most = self._most_steps(cap)
            steps: Floats = np.clip(np.rint(request / self.spacing), -most, most)
            return steps * self.spacing
        entries = self._within(cap)
        return entries[np.searchsorted((entries[:-1] + entries[1:]) / 2, request)]

    def around(self, request: Floats, cap: float) -> tuple[Floats, Floats]:
        """The entries just below and above, or the table's end twice. `cap` ends an even one."""
        if self.even:
            most, below = self._most_steps(cap), np.floor(request / self.spacing)
            low, high = (np.clip(below + up, -most, most) * self.spacing for up in (0, 1))
            return low, high
        above = np.searchsorted(self.digits[0], request, side="right")
        return self.digits[0].take(above - 1, mode="clip"), self.digits[0].take(above, mode="clip")

    def split(self, steps: Floats) -> list[Integers]:
        """Each digit's entry, counted from its zero."""
        if not self.even:
            return [np.searchsorted(self.digits[0], steps) - self.zeros[0]]
        count = np.rint(steps / self.spacing).astype(np.int64)
        sign, rest, digits = np.sign(count), np.abs(count), []
        for zero in self.zeros:
            rest, digit = np.divmod(rest, zero + 1)
            digits.append(sign * digit)
        return digits


class Channel(NamedTuple):
    """A table, and for each of its digits the slot and the cell of its first entry."""

    table: PrimitiveTable
    slots: Sequence[int]
    first_cells: Sequence[int]
    track: int

    def native(self) -> tuple[Any, ...]:
        """As the kernels take it."""
        table = self.table
        entries = [digit.tolist() for digit in table.digits]
        digits = zip(entries, self.slots, self.first_cells, table.zeros, strict=True)
        return list(digits), table.even, table.margin
