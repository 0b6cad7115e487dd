"""Straight lines between knots at fixed frames, in NumPy. segments.py describes the cells."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..arrays import Flags, Floats, Integers, Reals
from ..errors import ChunkError
from ..spaces.component import Start
from ..spaces.linear import Linear
from . import segments
from .lines import Lines
from .moves import JUST_UNDER, shortened
from .primitive import KernelSpec, Seen
from .steps import OUT_OF_REACH
from .tables import Channel

# In tolerances. With a knot on every frame there are no lines to place, so the coarsest will do.
_GRID, _GRID_OF_STEPS = 1.15, 2.0
# A velocity within this many steps of zero is zero. The encoder keeps clear of the edge.
_STANDSTILL, _CLEARANCE = 0.5005, 0.0005
_SIDES = np.arange(2.0)
# Chunks are searched in blocks of about this many values, to bound the memory.
_VALUES_AT_ONCE = 1 << 19
# The kernels follow this many columns at once.
_KERNEL_COLUMNS = 4


class Ramps(Lines):
    """Each column takes its cheapest knots, from the grid points just below and above it."""

    kernel, largest_base = "ramp", 7

    @classmethod
    def _extent(cls, part: Linear, column: int, seen: Seen | None) -> tuple[float, float, float]:
        jump, needed, liked = super()._extent(part, column, seen)
        # A position that has ends jumps no farther in a segment than in a frame.
        is_endless = seen is not None and (part.sums or part.period is not None)
        return jump * (part.knots_apart if is_endless else 1), needed, liked

    @classmethod
    def _spacing(cls, part: Linear, column: int, margin: float) -> float:
        grid = _GRID if part.knots_apart > 1 else _GRID_OF_STEPS
        if part.mode == "velocity":  # What counts as a standstill must be within the tolerance.
            grid = 0.99
        return shortened(grid * (cls.tolerance(part, column) - margin))

    @classmethod
    def _reach(cls, part: Linear, jump: float, cap: float, spacing: float) -> int:
        return super()._reach(part, jump, cap * part.knots_apart, spacing) + 2

    def __init__(self, part: Linear, channels: Mapping[int, Channel], dtype: str) -> None:
        super().__init__(part, channels, dtype)
        if part.max_action:
            self.caps *= JUST_UNDER
        self._grid = np.array([table.spacing for table in self.tables])
        self._radius = (self.tolerances - self.margins) / self._grid
        # The columns' grids are all but the same share of their tolerances.
        self._weight = segments.UNIT * float(np.square(self._grid / self.tolerances).max())
        self._prices = segments.prices_for(part.knots_apart, self._weight)

    def encode(self, actions: Reals, start: Start) -> Floats:
        target = self._target(actions, start)
        # The clip keeps absurd values finite until they are refused.
        positions = np.moveaxis(np.clip(np.nan_to_num(target / self._grid), -1e15, 1e15), 1, 2)
        blocks = np.array_split(
            positions, min(len(positions), positions.size // _VALUES_AT_ONCE + 1)
        )
        cells = np.moveaxis(np.concatenate(list(map(self._cheapest, blocks))), 2, 1)
        reach = np.rint(np.array([table.reach[1] for table in self.tables]) / self._grid)
        steps = np.clip(cells, -reach, reach) * self._grid
        path = self.decode(steps, start)
        self._check_rounding(actions, path, start)
        try:
            self._check_reached(target, path)
        except ChunkError as error:
            at = self.part.columns.index(error.column)
            needed = np.abs(cells[error.chunk, :, at]) * self._grid[at]
            stop = segments.around(error.frame, len(needed), self.part.knots_apart).stop
            # A knot that falls short leaves every later frame behind, so the miss may come later.
            clipped = np.flatnonzero(np.abs(cells[error.chunk, :stop, at]) > reach[at])
            if len(clipped):
                self._refuse_segment(target, error.chunk, int(clipped[0]), at, needed[clipped[0]])
            raise
        return np.asarray(steps)

    def _refuse_segment(
        self, target: Floats, chunk: int, cell: int, at: int, needed: float
    ) -> None:
        """Name what is to blame for a cell that needs more than its table holds."""
        frames = segments.around(cell, target.shape[1], self.part.knots_apart)
        moves = np.diff(target[chunk, :, at], prepend=0)
        frame = frames.start + int(np.abs(moves[frames]).argmax())
        limit, scale = self.tables[at].reach[1], self.part.scale[at]
        if abs(moves[frame]) > min(limit, self.caps[min(frame, 1), at]) + self.tolerances[at]:
            path = target.copy()
            path[chunk, frame, at] = np.inf
            self._check_reached(target, path)
        reason = (
            f"its line must {'move' if cell == frames.start else 'bend'} {needed * scale:g} "
            f"between two knots, over frames {frames.start} to {frames.stop - 1}, which is past "
            f"the table's limit of {limit * scale:g}. {OUT_OF_REACH}"
        )
        raise ChunkError(chunk, frame, self.part.columns[at], reason) from None

    def _cheapest(self, positions: Floats) -> Floats:
        """The cells for (B, columns, T), by Viterbi's algorithm. Ties go to the lower point."""
        radius = np.broadcast_to(self._radius[:, None], positions.shape)
        if self.part.mode == "velocity":
            clear = np.abs(positions) - (_STANDSTILL + _CLEARANCE)
            radius = np.where(np.abs(positions) > radius, np.minimum(radius, clear), radius)
            radius = np.where(positions == 0, _STANDSTILL - _CLEARANCE, radius)
        before, costs = np.zeros((*positions.shape[:2], 1)), np.zeros((1, 1, 1), np.int64)
        options = []
        for frames in segments.segments(positions.shape[2], self.part.knots_apart):
            after = np.floor(positions[:, :, frames.stop - 1, None]) + _SIDES
            # By chunk, column, the side of this knot and the side of the last.
            cells, cost = segments.bent(
                before[:, :, None, :, None],
                after[:, :, :, None, None],
                positions[:, :, None, None, frames, None],
                radius[:, :, None, None, frames],
                self._weight,
                self._prices,
            )
            totals = np.minimum(cost + costs[:, :, None], segments.NEVER)
            before, costs = after, totals.min(axis=3)
            options.append((cells[..., 0], totals.argmin(axis=3)))
        side, chosen, (chunks, columns) = costs.argmin(axis=2), [], np.indices(positions.shape[:2])
        for cells, came_from in reversed(options):
            earlier = came_from[chunks, columns, side]
            chosen.append(cells[chunks, columns, side, earlier])
            side = earlier
        return np.concatenate(chosen[::-1], axis=2)

    def _line(self, steps: Floats) -> Iterator[Floats]:
        knot = np.zeros((len(steps), steps.shape[2]))
        for frames in segments.segments(steps.shape[1], self.part.knots_apart):
            path = segments.drawn(knot, np.rint(steps[:, frames] / self._grid))
            knot = path[:, -1]
            if self.part.mode == "velocity":
                path = np.where(np.abs(path) < _STANDSTILL, 0.0, path)
            yield from np.moveaxis(path * self._grid, 1, 0)

    def final_frames(self, steps: Floats, closed: Integers) -> Integers:
        return segments.whole_segments(closed, steps.shape[1], self.part.knots_apart)

    def kernel_specs(self) -> Iterator[KernelSpec]:
        shared: dict[str, Any] = {
            "spacing": self.part.knots_apart,
            "prices": self._prices,
            "weight": self._weight,
        }
        shared |= {"standstill": [_STANDSTILL - _CLEARANCE, _STANDSTILL, _STANDSTILL + _CLEARANCE]}
        for first in range(0, len(self.tables), _KERNEL_COLUMNS):
            places = list(range(len(self.tables)))[first : first + _KERNEL_COLUMNS]
            columns, numbers = self._kernel_spec(places)
            yield columns, numbers | shared | {"radius": self._radius[places]}

    def lasting(self, horizon: int) -> Flags:
        return segments.knot_cells(horizon, self.part.knots_apart)

    def describe(self, column: int, entry: float) -> tuple[str, float]:
        return "ramp", entry * self.scale(self.part, column)
