"""Geodesics between knots at fixed frames, in NumPy. segments.py describes the cells.

A segment is drawn among the rotation vectors at its first knot. A straight line there is a
geodesic, and Exp never lengthens a distance, so what holds there holds for the angle.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np

from ..arrays import Flags, Floats, Integers, Reals
from ..errors import ChunkError
from ..spaces import so3
from ..spaces.component import Start
from ..spaces.rotation import Rotation
from . import segments
from .moves import JUST_UNDER, shortened
from .primitive import KernelSpec, Seen
from .rotation_steps import RotationSteps
from .tables import Channel

# On each axis, in tolerances.
_GRID = 0.8
_CORNERS = np.array(list(product((0.0, 1.0), repeat=3)))
# Keeps a move of zero, give or take rounding, in the same box of the grid on every machine.
_BIAS = 1e-9


class RotationRamps(RotationSteps):
    """Each knot in turn takes the cheapest corner of the grid's box around it."""

    kernel, largest_base = "rotation_ramp", 7

    @classmethod
    def _extent(cls, part: Rotation, column: int, seen: Seen | None) -> tuple[float, float, float]:
        jump, needed, liked = super()._extent(part, column, seen)
        # A correction may lead from a half turn one way to a half turn the other.
        return 2 * jump, needed, liked

    @classmethod
    def _spacing(cls, part: Rotation, column: int, margin: float) -> float:
        return shortened(_GRID * (part.tolerance - margin))

    @classmethod
    def _reach(cls, part: Rotation, jump: float, cap: float, spacing: float) -> int:
        return super()._reach(part, jump, 2 * cap * part.knots_apart, spacing) + 2

    def __init__(self, part: Rotation, channels: Mapping[int, Channel], dtype: str) -> None:
        super().__init__(part, channels, dtype)
        self._axis_cap *= JUST_UNDER
        self._grid = self.tables[0].spacing
        self._most = np.rint(np.array([table.reach[1] for table in self.tables]) / self._grid)
        self._radius = (part.tolerance - self._margin) / self._grid
        self._weight = segments.UNIT * (self._grid / part.tolerance) ** 2
        self._prices = segments.prices_for(part.knots_apart, self._weight)

    def encode(self, actions: Reals, start: Start) -> Floats:
        target = self.part.to_trajectory(actions, start)
        steps = self._cells(target, closest=False)
        path = self.decode(steps, start)
        if self.part.max_action and (again := self._missed(actions, target, path, start)).any():
            # An axis that is held at the bound cannot make up a lag, which adds to the error on
            # the other two. Staying as close as the grid allows leaves room for it.
            rows = again.any(axis=1)
            steps[rows] = self._cells(target[rows], closest=True)
            path = self.decode(steps, start)
        try:
            self._check(actions, target, path, start)
        except ChunkError as error:
            # A segment that its table cannot hold misses before the turn that is too fast.
            frames = segments.around(error.frame, steps.shape[1], self.part.knots_apart)
            if (np.abs(steps[error.chunk, frames]) >= self._most * self._grid).any():
                path = target.copy()
                before = np.concatenate([so3.IDENTITY[None], target[error.chunk, :-1]])
                turns = so3.distance(before[frames], target[error.chunk, frames])
                frame = frames.start + int(turns.argmax())
                path[error.chunk, frame] = before[frame]
                self._check(actions, target, path, start)
            raise
        return steps

    def _cells(self, target: Floats, closest: bool) -> Floats:
        """(B, T, 3) in radians: the cheapest cells, or those that bring every frame closest."""
        knot, steps = np.tile(so3.IDENTITY, (len(target), 1, 1)), np.empty((*target.shape[:2], 3))
        side = self.part.side
        for frames in segments.segments(target.shape[1], self.part.knots_apart):
            flat = (so3.log(so3.between(knot, target[:, frames], side)) / self._grid)[:, None]
            end = flat[:, :, -1] + _BIAS
            corners = np.rint(end) if closest else np.floor(end) + _CORNERS
            radius = np.full(flat.shape[2], 0.0 if closest else self._radius)
            cells, cost = segments.bent(
                np.zeros(3), corners, flat, radius, self._weight, self._prices
            )
            best = cells[np.arange(len(cells)), cost.argmin(axis=1)]
            steps[:, frames] = np.clip(best, -self._most, self._most) * self._grid
            knot = so3.compose(knot, so3.exp(steps[:, frames.start, None]), side)
        return steps

    def follow(self, steps: Floats, start: Start) -> Iterator[Floats]:
        knot = reached = np.tile(so3.IDENTITY, (len(steps), 1))
        for frames in segments.segments(steps.shape[1], self.part.knots_apart):
            flat = segments.drawn(np.zeros((len(steps), 3)), np.rint(steps[:, frames] / self._grid))
            path = so3.compose(knot[:, None], so3.exp(flat * self._grid), self.part.side)
            knot = path[:, -1]
            for frame, along in enumerate(np.moveaxis(path, 1, 0), frames.start):
                reached = self._towards(reached, along, self.caps[min(frame, 1)])
                yield reached

    def _towards(self, before: Floats, along: Floats, cap: float) -> Floats:
        """A geodesic's speed depends on many atoms, so the decoder caps it."""
        if np.isinf(cap) and np.isinf(self._axis_cap):
            return along
        wanted = so3.log(so3.between(before, along, self.part.side))
        step = np.clip(so3.shortened(wanted, cap), -self._axis_cap, self._axis_cap)
        is_capped = (step != wanted).any(axis=-1, keepdims=True)
        return np.where(is_capped, so3.compose(before, so3.exp(step), self.part.side), along)

    def final_frames(self, steps: Floats, closed: Integers) -> Integers:
        return segments.whole_segments(closed, steps.shape[1], self.part.knots_apart)

    def speed_limits(self) -> Iterator[tuple[tuple[int, ...], float, float]]:
        return iter(())

    def kernel_specs(self) -> Iterator[KernelSpec]:
        ((channels, numbers),) = super().kernel_specs()
        numbers |= {"spacing": self.part.knots_apart, "prices": self._prices}
        yield channels, numbers | {"radius": self._radius, "weight": self._weight}

    def lasting(self, horizon: int) -> Flags:
        return segments.knot_cells(horizon, self.part.knots_apart)

    def describe(self, column: int, entry: float) -> tuple[str, float]:
        return "ramp", entry
