"""Error feedback along a line, in NumPy.

The encoder runs the decoder beside it and always aims from that reconstruction at the true
position, so rounding errors never add up. Arrays are (B, T, columns) in the columns' own units.
"""

from __future__ import annotations

import numpy as np

from ..arrays import Floats, Integers, Reals, first_index
from ..errors import ChunkError
from ..spaces.component import Start
from ..spaces.linear import Linear
from .tables import ROUNDING, PrimitiveTable, own_tolerance, step_caps


class LinearQuantizer:
    def __init__(self, part: Linear, tables: list[PrimitiveTable], dtype: str) -> None:
        self.part, self.tables, self._dtype = part, tables, dtype
        self.margins = np.array([table.margin for table in tables])
        self.tolerances = np.array([own_tolerance(part, column) for column in part.columns])
        pairs = zip(part.columns, tables, strict=True)
        # Row 0 is for frame 0, row 1 for the rest.
        self.caps = np.array([step_caps(part, at, table.margin) for at, table in pairs]).T

    def quantize(self, actions: Reals, start: Start) -> Floats:
        target = self.part._to_trajectory(actions, start)
        self.check_limits(target, start)
        part = self.part
        unclamped = part.order == 1 and part.limits is None and part.max_step is None
        if unclamped and part.selection == "nearest" and self.tables[0].even:
            steps, path = self._rounded(target)
        else:
            steps, path = self._with_feedback(target, start)
        self._check_rounding(actions, path, start)
        self._check_reached(target, path)
        return steps

    def _rounded(self, target: Floats) -> tuple[Floats, Floats]:
        """With nothing to clamp, feedback comes to rounding each position on its own."""
        spacing = np.array([table.spacing for table in self.tables])
        path = np.rint(target / spacing) * spacing
        steps = np.diff(path, axis=1, prepend=0.0)
        reached = np.abs(steps) <= [table.reach[1] for table in self.tables]
        return steps, np.where(reached, path, path - steps)

    def _with_feedback(self, target: Floats, start: Start) -> tuple[Floats, Floats]:
        decoder = LinearDecoder(self, start, len(target))
        steps, path = np.empty_like(target), np.empty_like(target)
        last = np.zeros_like(decoder.position)
        for frame in range(target.shape[1]):
            request = target[:, frame] - decoder.predicted()
            caps = self.caps[min(frame, 1)] if self.part.order == 1 else self.caps[0] + np.inf
            step = steps[:, frame]
            for index, table in enumerate(self.tables):
                step[:, index] = table.nearest(request[:, index], caps[index])
            if self.part.selection == "smooth":
                # Of the entries that do not reverse, zero is the nearest to one that does.
                step[(step * last < 0) & (np.abs(request) <= self.tolerances - self.margins)] = 0
                last = np.where(step != 0, step, last)
            path[:, frame] = decoder.advance(step, frame)
        return steps, path

    def reconstruct(self, steps: Floats, final: Integers, start: Start) -> Floats:
        """The trajectory; from frame `final` on, the position holds."""
        decoder = LinearDecoder(self, start, len(steps))
        moving = (np.arange(steps.shape[1]) < final[:, None])[..., None]
        if self.part.order == 1 and self.part.limits is None:
            return (steps * moving).cumsum(axis=1)
        path = np.empty_like(steps)
        for frame in range(steps.shape[1]):
            decoder.velocity = decoder.velocity * moving[:, frame]
            path[:, frame] = decoder.advance(steps[:, frame] * moving[:, frame], frame)
        return path

    def check_limits(self, target: Floats, start: Start) -> None:
        if self.part.limits is None:
            return
        low, high, inset = self.part._fence()
        position = target + self.part._origin(start, len(target))[:, None]
        if (outside := (position < low - inset) | (position > high + inset)).any():
            chunk, frame, at = first_index(outside)
            value, below, above = np.multiply(
                [position[chunk, frame, at], low[at], high[at]], self.part.scale[at]
            )
            reason = f"the target {value:g} is outside the limits ({below:g}, {above:g})."
            raise ChunkError(
                chunk, frame, self.part.columns[at], f"{reason} Clip it or widen them."
            )

    def _check_rounding(self, actions: Reals, path: Floats, start: Start) -> None:
        """Half of the margin pays for returning the values in the codec's dtype."""
        if self.part._sums:
            returned = np.zeros(actions.shape, self._dtype)
            returned[:, :, self.part.columns] = self.part._to_actions(path, start)
            rounding = np.abs(self.part._to_trajectory(returned, start) - path)
        else:
            rounding = np.abs(actions[:, :, self.part.columns], dtype=np.float64)
            rounding *= ROUNDING[self._dtype]
        if (coarse := ~(rounding <= self.margins / 2)).any():
            chunk, frame, at = first_index(coarse)
            column = self.part.columns[at]
            limit = self.margins[at] / 2 / ROUNDING[self._dtype]
            raise ChunkError(
                chunk,
                frame,
                column,
                f"{self._dtype} cannot keep the tolerance of {self.part.tolerance[at]:g} at the "
                f"value {actions[chunk, frame, column]:g}; the limit is about {limit:.3g}. Check "
                "the units, raise the tolerance, or fit the codec on such data.",
            )

    def _check_reached(self, target: Floats, path: Floats) -> None:
        missed = ~(np.abs(target - path) <= self.tolerances - 0.75 * self.margins)
        if not missed.any():
            return
        chunk, frame, at = first_index(missed)
        part, table, cap = self.part, self.tables[at], self.caps[min(frame, 1), at]
        scale, name = part.scale[at], "max_step" if frame else "max_first_step"
        move = target[chunk, frame, at] - (path[chunk, frame - 1, at] if frame else 0.0)
        low, high = np.multiply(table.reach, scale)
        remedy = "Check current_state and the units, or fit the codec on such data."
        if abs(move) > cap:
            limit = f"is past the {name} of {getattr(part, name)[at]:g}"
            if part.order == 1 and not table.even:
                longest = abs(table.nearest(np.array([move]), cap)[0]) * scale
                limit += f", within which the longest primitive is {longest:g}"
            remedy = "Slow the motion or raise it."
        elif part.order == 1:
            limit = f"is past the table's limit for a step ({low:g} to {high:g})"
        else:
            limit = f"differs from the last by more than the table's limit ({low:g} to {high:g})"
        reason = f"a move of {move * scale:g} in one frame, with any lag, {limit}. {remedy}"
        raise ChunkError(chunk, frame, part.columns[at], reason)


class LinearDecoder:
    def __init__(self, quantizer: LinearQuantizer, start: Start, batch: int) -> None:
        part = quantizer.part
        self._second_order, self._caps = part.order == 2, quantizer.caps
        self.low, self.high = part._bounds(start, batch)
        self.position = np.zeros((batch, len(part.columns)))
        self.velocity = part._velocity(start, batch)
        outside = np.maximum(self.low, -self.high)
        if (lunges := outside > self._caps[0]).any():
            chunk, at = first_index(lunges)
            reason = (
                f"current_state is {outside[chunk, at] * part.scale[at]:g} outside the limits, "
                "more than max_first_step allows. Move the robot back inside them first."
            )
            raise ChunkError(chunk, 0, part.columns[at], reason)

    def predicted(self) -> Floats:
        return self.position + self.velocity if self._second_order else self.position

    def advance(self, step: Floats, frame: int) -> Floats:
        if self._second_order:
            cap = self._caps[min(frame, 1)]
            step = self.velocity = np.clip(self.velocity + step, -cap, cap)
        self.position = np.clip(self.position + step, self.low, self.high)
        return self.position
