"""Columns that take one of a few values, such as a gripper that is open or shut."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Flags, Floats, Reals, first_index
from ..checks import finite_number, listed
from ..errors import ActionCodec2Error, ChunkError
from ..limits import MAX_BINS
from .component import Carry, Component, PerColumn, Start, moderate_number

_LARGEST_LEVEL = 1e30


class Levels(Component):
    """Each column decodes to the nearest of `values`.

    Args:
        tolerance: A value farther than this from every level is refused. Without it, a value
            that is far off is refused: more than half the widest gap between levels, or a
            quarter of their range.
        anchor: The level to hold when a row is cut before its first frame and there is no
            `last_command`. It is used in place of the one nearest `current_state`.
    """

    type_name, primitives = "levels", "level"

    def __init__(
        self,
        columns: Sequence[int] | int,
        values: Sequence[float] | Reals,
        *,
        tolerance: float | None = None,
        anchor: PerColumn | None = None,
    ) -> None:
        self._set_columns(columns)
        given = [finite_number("A level", value) for value in listed("values", values, MAX_BINS)]
        self.values = tuple(sorted(given))
        largest = max(map(abs, given), default=np.inf)
        if largest > _LARGEST_LEVEL or len(np.unique(np.array(given, np.float32))) < len(given):
            raise ActionCodec2Error(
                f"The values of columns {list(self.columns)} must be one or more distinct numbers "
                f"within ±{_LARGEST_LEVEL:g}, which float32 can tell apart."
            )
        self.tolerance = None if tolerance is None else moderate_number("tolerance", tolerance)
        self.anchor = None if anchor is None else self._per_column("anchor", anchor)

    @property
    def tolerances(self) -> tuple[float, ...]:
        return (self.near,) * len(self.columns)

    def summary(self) -> str:
        return f"{len(self.values)} levels from {self.values[0]:g} to {self.values[-1]:g}"

    @property
    def near(self) -> float:
        """How far from its level a value may lie."""
        if self.tolerance is not None:
            return self.tolerance
        values = np.array(self.values)
        widest = np.diff(values).max(initial=0.0)
        # The second term lets float32 copies of the levels, and of their midpoints, pass.
        return float(min(widest / 2, np.ptp(values) / 4) + max(np.abs(values).max(), 1e-9) * 1e-6)

    def snapped(self, values: Floats) -> Floats:
        """The level nearest each value."""
        levels = np.array(self.values)
        return levels[np.searchsorted((levels[:-1] + levels[1:]) / 2, values)]

    def interpolated(self, before: Floats, after: Floats, share: Any) -> Floats:
        return after

    def held(self, start: Start, wanted: Flags) -> Floats:
        before = np.full((len(wanted), len(self.columns)), np.nan)
        if start.last is not None:
            before = start.last[:, self.columns]
        elif self.anchor is not None or start.state is not None:
            before = self.anchored(start, len(wanted))
        snapped = self.snapped(before)
        if (lost := wanted[:, None] & ~(np.abs(before - snapped) <= self.near)).any():
            chunk, at = first_index(lost)
            reason = (
                "no frame is final yet, and there is no level to hold. Pass the level that was "
                "last sent in last_command, or give Levels an anchor."
            )
            raise ChunkError(chunk, 0, self.columns[at], reason)
        return snapped

    def to_trajectory(self, actions: Reals, start: Start, carry: Carry | None = None) -> Floats:
        return actions[:, :, self.columns].astype(np.float64, copy=False)

    def to_actions(self, trajectory: Floats, start: Start, carry: Carry | None = None) -> Floats:
        return trajectory

    def errors(self, wanted: Floats, got: Floats) -> Floats:
        return np.abs(wanted - got) / self.near
