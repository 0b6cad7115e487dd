"""Primitive tables: the steps that one channel can take in a frame."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Floats, Integers
from ..errors import ActionCodec2Error
from ..spaces.component import Component
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation

# The relative rounding error of a returned value; float64's allows for a few operations.
ROUNDING = {"float32": 2.0**-24, "float64": 2.0**-50}
# Small multiples of a spacing this short are exact in float32, so increments sum without drift.
_SPACING_BITS = 12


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

    def around(self, request: Floats) -> tuple[Floats, Floats]:
        """The entries just below and above, or the table's end twice."""
        if self.even:
            most, below = self._most_steps(math.inf), np.floor(request / self.spacing)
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


def own_tolerance(part: Linear | Rotation, column: int) -> float:
    """The tolerance in the units of the column's table."""
    if isinstance(part, Rotation):
        return part.tolerance
    index = part.columns.index(column)
    return part.tolerance[index] / part.scale[index]


def step_caps(part: Linear | Rotation, column: int, margin: float) -> tuple[float, float]:
    """The longest step into frame 0 and into later frames, less room for rounding."""
    if part.max_step is None:
        return math.inf, math.inf
    limits = part.max_first_step, part.max_step
    if isinstance(part, Linear):
        index = part.columns.index(column)
        limits = limits[0][index] / part.scale[index], limits[1][index] / part.scale[index]
    first, later = (limit - min(margin, limit / 256) for limit in limits)
    return first, later


def margin_for(
    part: Linear | Rotation, column: int, share: float, magnitude: float, dtype: str
) -> float:
    """At least `share` of the tolerance, and enough to round values of `magnitude` twice over."""
    tolerance = own_tolerance(part, column)
    margin = max(tolerance * share, 2 * magnitude * ROUNDING[dtype])
    room = tolerance / 2
    if not isinstance(part.primitives, str):
        half_gap = np.diff(custom_entries(part, column)).max() / 2
        room = tolerance - float(half_gap) * (math.sqrt(3) if isinstance(part, Rotation) else 1)
        margin = max(min(margin, room), magnitude * ROUNDING[dtype] / 2)
    if margin > room:
        raise ActionCodec2Error(
            f"The tolerance of column {column} is {tolerance:g} in its own units, which is finer "
            f"than {dtype} can keep for its values. Raise it to {2 * margin:.2g} or more, or fit "
            "on float64 data and decode with dtype=float64."
        )
    return margin


def spacing_for(part: Linear | Rotation, column: int, margin: float) -> float:
    # A finer grid gives each waypoint two places to choose from.
    spacing = (own_tolerance(part, column) - margin) * (1 if part.primitives == "waypoint" else 2)
    cap = step_caps(part, column, margin)[1]
    if isinstance(part, Rotation):
        spacing = min(spacing / math.sqrt(3), cap / 4)
    elif math.isfinite(cap):
        # A whole number of steps must make up the limit, or motion near it would fall behind.
        spacing = cap / math.ceil(cap / spacing)
    mantissa, exponent = math.frexp(spacing)
    return math.ldexp(math.floor(math.ldexp(mantissa, _SPACING_BITS)), exponent - _SPACING_BITS)


def custom_entries(part: Linear | Rotation, column: int) -> Floats:
    scale = part.scale[part.columns.index(column)] if isinstance(part, Linear) else 1.0
    return np.array(part.primitives, np.float64) / float(scale)


def table_for(
    part: Component, column: int, radices: Sequence[int], margin: float
) -> PrimitiveTable:
    if isinstance(part, Levels):
        return PrimitiveTable((np.array(part.values),), 0.0, False)
    assert isinstance(part, (Linear, Rotation))
    if isinstance(part.primitives, str):
        return PrimitiveTable.evenly(spacing_for(part, column, margin), radices, margin)
    return PrimitiveTable((custom_entries(part, column),), margin, False)
