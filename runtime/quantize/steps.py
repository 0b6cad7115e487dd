"""Error feedback along a line, in NumPy.

The encoder runs the decoder beside it and always aims from that reconstruction at the true
position, so rounding errors never add up. Arrays are (B, T, columns) in the columns' own units.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..arrays import Floats, Reals, first_index
from ..errors import ChunkError
from ..spaces.component import Start
from ..spaces.linear import Linear
from .moves import ROUNDING, Moves
from .primitive import KernelSpec, Seen
from .tables import Channel

# In tolerances: the jump that a codec which has seen no data can make in one frame.
UNFITTED_REACH = 2000
OUT_OF_REACH = "Check current_state and the units, or fit the codec on such data."


class Steps(Moves[Linear]):
    """Each frame's cell is a step or, at order 2, a change of the step."""

    kernel = "step"

    @classmethod
    def scale(cls, part: Linear, column: int) -> float:
        return part.scale[part.columns.index(column)]

    @classmethod
    def largest_action(cls, part: Linear, column: int) -> float:
        return part.max_action[part.columns.index(column)] if part.max_action else math.inf

    @classmethod
    def _extent(cls, part: Linear, column: int, seen: Seen | None) -> tuple[float, float, float]:
        if seen is None:
            return UNFITTED_REACH * cls.tolerance(part, column), 0.0, 0.0
        low, high = float(seen.low[0, column]), float(seen.high[0, column])
        size, turn = max(-low, high), (part.period or math.inf) / cls.scale(part, column)
        if part.sums:
            frames = seen.horizon if part.mode == "acceleration" else 1
            step = min(max(high - low, size), turn / 2) * seen.slowdown * frames
            if part.mode == "acceleration" and (part.limits or part.max_step or part.order == 1):
                # These windows start at the recorded speed, and not from rest.
                step += seen.top_speed[column] / cls.scale(part, column) * seen.slowdown
            return 2 * step, 4 * size, 2 * step * seen.horizon
        if part.starts_nowhere or part.mode == "velocity":
            anchor = part.anchor[part.columns.index(column)] if part.anchor else 0.0
            low, high = min(low, anchor), max(high, anchor)
        else:
            low, high = min(low, seen.low[1, column]), max(high, seen.high[1, column])
        needed = max(size, high - low)
        if part.period:  # A chunk may wind on at the top speed.
            needed += seen.top_speed[column] / cls.scale(part, column) * seen.horizon + turn
        return min(2 * (high - low), turn), needed, 4 * (size + high - low)

    @classmethod
    def useful_reach(cls, part: Linear, column: int, jump: float) -> int:
        cap = max(cls.step_caps(part, column, 0.0))
        spacing = cls._spacing(part, column, cls.tolerance(part, column) / 64)
        return cls._reach(part, jump / cls.scale(part, column), cap, spacing)

    @classmethod
    def _widest_spacing(cls, room: float, cap: float) -> float:
        # A whole number of steps must make up the limit, or motion near it would fall behind.
        return cap / math.ceil(cap / (2 * room)) if math.isfinite(cap) else 2 * room

    def __init__(self, part: Linear, channels: Mapping[int, Channel], dtype: str) -> None:
        super().__init__(part, channels, dtype)
        self.margins = np.array([table.margin for table in self.tables])
        self.tolerances = np.divide(part.tolerance, part.scale)
        pairs = zip(part.columns, self.tables, strict=True)
        # Row 0 is for frame 0, row 1 for the rest.
        self.caps = np.array([self.step_caps(part, at, table.margin) for at, table in pairs]).T

    def check(self, actions: Reals, start: Start) -> None:
        self._target(actions, start)

    def encode(self, actions: Reals, start: Start) -> Floats:
        target = self._target(actions, start)
        part = self.part
        unclamped = part.order == 1 and part.limits is None and np.isinf(self.caps).all()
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

    def follow(self, steps: Floats, start: Start) -> Iterator[Floats]:
        decoder = LinearDecoder(self, start, len(steps))
        return (decoder.advance(steps[:, frame], frame) for frame in range(steps.shape[1]))

    def decode(self, steps: Floats, start: Start) -> Floats:
        if self.part.order == 1 and not self.part.is_fenced:
            return steps.cumsum(axis=1)
        return super().decode(steps, start)

    def kernel_specs(self) -> Iterator[KernelSpec]:
        return (self._kernel_spec([at]) for at in range(len(self.tables)))

    def _kernel_spec(self, chosen: list[int]) -> KernelSpec:
        """Of the columns at these places in the component."""
        part, (low, high, inset) = self.part, self.part.fence()
        each: dict[str, Any] = {"columns": part.columns, "anchor": part.anchor, "scale": part.scale}
        each |= {"tolerance": self.tolerances, "low": low, "high": high, "inset": inset}
        each |= {"first_cap": self.caps[0], "later_cap": self.caps[1]}
        each["period"] = np.divide(part.period or 0.0, part.scale)
        own = {name: [v[at] for at in chosen] for name, v in each.items() if v is not None}
        return own["columns"], self._dynamics() | own | {"limited": part.limits is not None}

    def _target(self, actions: Reals, start: Start) -> Floats:
        """The trajectory, which must lie inside the limits."""
        target = self.part.to_trajectory(actions, start)
        if self.part.limits is None:
            return target
        low, high, inset = self.part.fence()
        position = target + self.part.origin(start, len(target))[:, None]
        if (outside := (position < low - inset) | (position > high + inset)).any():
            chunk, frame, at = first_index(outside)
            value, below, above = np.multiply(
                [position[chunk, frame, at], low[at], high[at]], self.part.scale[at]
            )
            reason = f"the target {value:g} is outside the limits ({below:g}, {above:g})."
            raise ChunkError(
                chunk, frame, self.part.columns[at], f"{reason} Clip it or widen them."
            )
        return target

    def _check_rounding(self, actions: Reals, path: Floats, start: Start) -> None:
        """Half of the margin pays for returning the values in the codec's dtype."""
        if self.part.sums:
            returned = np.zeros(actions.shape, self.dtype)
            returned[:, :, self.part.columns] = self.part.to_actions(path, start)
            rounding = np.abs(self.part.short_way(self.part.to_trajectory(returned, start) - path))
        else:
            rounding = np.abs(actions[:, :, self.part.columns], dtype=np.float64)
            if self.part.period:  # It is returned whole turns away from where it was given.
                rounding = np.maximum(rounding, np.abs(self.part.to_actions(path, start)))
            rounding *= ROUNDING[self.dtype]
        if (coarse := ~(rounding <= self.margins / 2)).any():
            chunk, frame, at = first_index(coarse)
            column = self.part.columns[at]
            limit = self.margins[at] / 2 / ROUNDING[self.dtype]
            raise ChunkError(
                chunk,
                frame,
                column,
                f"{self.dtype} cannot keep the tolerance of {self.part.tolerance[at]:g} at the "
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
        remedy = OUT_OF_REACH
        if abs(move) > cap and part.max_action:
            limit = f"is past the max_action of {cap:g}, which is {cap * scale:g} after scale"
            remedy = "Clip the actions as the controller does."
        elif abs(move) > cap:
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
    def __init__(self, coder: Steps, start: Start, batch: int) -> None:
        part = coder.part
        self._second_order, self._caps = part.order == 2, coder.caps
        self.low, self.high = part.bounds(start, batch)
        self.position = np.zeros((batch, len(part.columns)))
        self.velocity = part.velocity(start, batch)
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
