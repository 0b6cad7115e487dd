"""What the primitives that move have in common: tables of steps, sized from the tolerance."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from ..arrays import Floats
from ..errors import ActionCodec2Error
from ..spaces.component import MODES, Motion
from .primitive import Primitive, Seen, Size
from .tables import PrimitiveTable

Part = TypeVar("Part", bound=Motion)

# The relative rounding error of a returned value; float64's allows for a few operations.
ROUNDING = {"float32": 2.0**-24, "float64": 2.0**-50}
# A codec that has seen no data keeps more of its tolerance for rounding, to suit larger values.
_FITTED_MARGIN, _UNFITTED_MARGIN = 1 / 256, 1 / 64
# Small multiples of a spacing this short are exact in float32, so increments sum without drift.
_SPACING_BITS = 12
# A grid's spacing is kept far past float32's precision, and its sums are still exact in float64.
_GRID_BITS = 38
# The share of `max_action` that a step may take, so that rounding in float64 cannot pass it.
JUST_UNDER = 1 - 2**-40


def shortened(spacing: float, bits: int = _SPACING_BITS) -> float:
    """Rounded down to a few binary digits."""
    mantissa, power = math.frexp(spacing)
    return math.ldexp(math.floor(math.ldexp(mantissa, bits)), power - bits)


class Moves(Primitive[Part]):
    """Tables are in a column's own units, or in radians for a rotation."""

    # How many channels' errors add up, as the sides of a box do, to the one that is bounded.
    axes: ClassVar[int] = 1

    @classmethod
    @abstractmethod
    def scale(cls, part: Part, column: int) -> float:
        """The physical size of 1 in the column's table."""

    @classmethod
    @abstractmethod
    def _extent(cls, part: Part, column: int, seen: Seen | None) -> tuple[float, float, float]:
        """The longest jump, and the magnitudes of value that must and that should be codable."""

    @classmethod
    @abstractmethod
    def _widest_spacing(cls, room: float, cap: float) -> float:
        """The spacing that keeps the error within `room`, under steps of at most `cap`."""

    @classmethod
    def _reach(cls, part: Part, jump: float, cap: float, spacing: float) -> int:
        return math.ceil(min(min(jump, cap) * part.order / spacing, 1e30)) + 2

    @classmethod
    def tolerance(cls, part: Part, column: int) -> float:
        """The tolerance in the units of the column's table."""
        return part.tolerances[part.columns.index(column)] / cls.scale(part, column)

    @classmethod
    def step_caps(cls, part: Part, column: int, margin: float) -> tuple[float, float]:
        """The longest step into frame 0 and into later frames, less room for rounding."""
        if part.max_step is None:
            return (cls.largest_action(part, column),) * 2
        at, scale = part.columns.index(column), cls.scale(part, column)
        given = part.max_first_step, part.max_step
        limits = ((limit[at] if type(limit) is tuple else limit) / scale for limit in given)
        first, later = (limit - min(margin, limit / 256) for limit in limits)
        return first, later

    @classmethod
    @abstractmethod
    def largest_action(cls, part: Part, column: int) -> float:
        """`max_action` in the units of the column's table, or infinity."""

    @classmethod
    def _spacing(cls, part: Part, column: int, margin: float) -> float:
        cap = cls.step_caps(part, column, margin)[1]
        if part.max_action is not None:
            # Recordings stay at the bound for many frames, so the longest step must nearly be it.
            widest = cls._widest_spacing(cls.tolerance(part, column) - margin, math.inf)
            return cap / math.ceil(cap / widest) * JUST_UNDER
        bits = _SPACING_BITS
        if part.quantum is not None:  # Like a cap, it must be a whole number of steps.
            cap, bits = part.quantum / cls.scale(part, column), _GRID_BITS
        return shortened(cls._widest_spacing(cls.tolerance(part, column) - margin, cap), bits)

    @classmethod
    def _own_table(cls, part: Part, column: int) -> Floats | None:
        """The user's table of steps, if there is one."""
        if isinstance(part.primitives, str):
            return None
        return np.array(part.primitives, np.float64) / cls.scale(part, column)

    @classmethod
    def size(cls, part: Part, column: int, seen: Seen | None, dtype: str) -> Size:
        jump, needed, liked = cls._extent(part, column, seen)
        tolerance, entries = cls.tolerance(part, column), cls._own_table(part, column)
        rounding = max(needed, min(liked, tolerance / 4.001 / ROUNDING[dtype])) * ROUNDING[dtype]
        share = _UNFITTED_MARGIN if seen is None else _FITTED_MARGIN
        margin, room = max(tolerance * share, 2 * rounding), tolerance / 2
        if entries is not None:
            room = tolerance - float(np.diff(entries).max() / 2) * math.sqrt(cls.axes)
            margin = max(min(margin, room), rounding / 2)
        if margin > room:
            raise ActionCodec2Error(
                f"The tolerance of column {column} is {tolerance:g} in its own units, which is "
                f"finer than {dtype} can keep for its values. Raise it to {2 * margin:.2g} or "
                "more, or fit on float64 data and decode with dtype=float64."
            )
        if entries is not None:
            return Size(margin)
        cap = max(cls.step_caps(part, column, margin))
        return Size(margin, cls._reach(part, jump, cap, cls._spacing(part, column, margin)))

    @classmethod
    def least_bins(cls, part: Part, column: int) -> int:
        entries = cls._own_table(part, column)
        return 1 if entries is None else 1 + 2 * int(max(np.sum(entries < 0), np.sum(entries > 0)))

    @classmethod
    def table(
        cls, part: Part, column: int, radices: Sequence[int], margin: float
    ) -> PrimitiveTable:
        if (entries := cls._own_table(part, column)) is not None:
            return PrimitiveTable((entries,), margin, False)
        return PrimitiveTable.evenly(cls._spacing(part, column, margin), radices, margin)

    @classmethod
    def saved_margin(cls, part: Part, column: int, saved: Floats) -> float:
        if saved.shape != (1,) or not 0 < saved[0] <= cls.tolerance(part, column) / 2:
            raise ActionCodec2Error(f"The margin of column {column} is missing or out of range.")
        return float(saved[0])

    def physical_caps(self) -> Floats:
        """`step_caps` in physical units, (2, channel groups)."""
        part, pairs = self.part, zip(self.part.channel_groups, self.tables, strict=False)
        caps = [
            np.multiply(self.step_caps(part, group[0], table.margin), self.scale(part, group[0]))
            for group, table in pairs
        ]
        return np.stack(caps, axis=1)

    def speed_limits(self) -> Iterator[tuple[tuple[int, ...], float, float]]:
        part, caps = self.part, self.step_caps
        if part.max_action is not None:
            yield from (((column,), *caps(part, column, 0.0)) for column in part.channels)
        # At order 2 a speed depends on many atoms, so the decoder caps it instead.
        elif part.max_step is not None and part.order == 1:
            for group, table in zip(part.channel_groups, self.tables, strict=False):
                yield group, *caps(part, group[0], table.margin)

    def describe(self, column: int, entry: float) -> tuple[str, float]:
        kind = "step" if self.part.order == 1 else "step_change"
        return kind, entry * self.scale(self.part, column)

    def _dynamics(self) -> dict[str, Any]:
        """The part of a kernel's spec that all moves have."""
        mode, smooth = MODES.index(self.part.mode), self.part.selection == "smooth"
        return {"mode": mode, "order": self.part.order, "smooth": smooth}
