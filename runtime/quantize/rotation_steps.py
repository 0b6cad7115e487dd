"""Error feedback on SO(3), in NumPy. A frame's three cells are a rotation vector in radians."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np

from ..arrays import Flags, Floats, Reals, first_index
from ..errors import ChunkError
from ..spaces import so3
from ..spaces.component import Start
from ..spaces.representations import REPRESENTATIONS
from ..spaces.rotation import Rotation
from .moves import Moves
from .primitive import KernelSpec, Seen
from .tables import Channel
from .turn_search import searched_turns

# In radians: absolute output follows full turns, so it may lie far beyond pi.
_MAGNITUDE = 32.0
# Keeps a request of zero, give or take rounding, between the same two entries on every machine.
_BIAS = 1e-13
TURN_OUT_OF_REACH = "Fit the codec, or widen the table."


class RotationSteps(Moves[Rotation]):
    """Each frame's cells are a turn or, at order 2, a change of the turn."""

    kernel, axes = "rotation_step", 3

    @classmethod
    def scale(cls, part: Rotation, column: int) -> float:
        return 1.0

    @classmethod
    def largest_action(cls, part: Rotation, column: int) -> float:
        return part.max_action * part.scale if part.max_action else math.inf

    @classmethod
    def _extent(cls, part: Rotation, column: int, seen: Seen | None) -> tuple[float, float, float]:
        return np.pi, _MAGNITUDE / 4, _MAGNITUDE

    @classmethod
    def _widest_spacing(cls, room: float, cap: float) -> float:
        return min(2 * room / math.sqrt(3), cap / 4)

    def __init__(self, part: Rotation, channels: Mapping[int, Channel], dtype: str) -> None:
        super().__init__(part, channels, dtype)
        self._margin = self.tables[0].margin
        # `max_step` bounds the angle of a turn, and `max_action` each of its axes.
        self.caps = self.step_caps(
            part.with_changes(max_action=None), part.columns[0], self._margin
        )
        self._axis_cap = self.largest_action(part, part.columns[0])
        self._least_reach = min(min(-table.reach[0], table.reach[1]) for table in self.tables)
        self._reaches_the_bound = self._least_reach >= self._axis_cap * (1 - 2**-20)

    def encode(self, actions: Reals, start: Start) -> Floats:
        target = self.part.to_trajectory(actions, start)
        batch, horizon, _ = target.shape
        decoder = _Decoder(self, start, batch)
        steps, path = np.empty((batch, horizon, 3)), np.empty_like(target)
        previous = last = np.zeros((batch, 3))
        for frame in range(horizon):
            request = so3.log(so3.between(decoder.predicted(), target[:, frame], self.part.side))
            cap = self.caps[min(frame, 1)] if self.part.order == 1 else np.inf
            previous = steps[:, frame] = self._choose(request, cap, previous, last)
            last = np.where(previous != 0, previous, last)
            path[:, frame] = decoder.advance(previous, frame)
        if self.part.max_action and (missed := self._missed(actions, target, path, start)).any():
            radius = self.part.tolerance - self._margin / 2
            for chunk in np.flatnonzero(missed.any(axis=1)):
                turns = searched_turns(target[chunk], self._corners, self.part.side, radius)
                if len(turns) < horizon and self._reaches_the_bound:
                    reason = self._at_the_bound(actions[chunk, : len(turns) + 1])
                    raise ChunkError(int(chunk), len(turns), self.part.columns[0], reason)
                if len(turns) == horizon:
                    steps[chunk] = turns
            path = self.decode(steps, start)
        self._check(actions, target, path, start)
        return steps

    def _corners(self, aim: Floats) -> Floats:
        """The table's box (B, 8, 3) around each turn (B, 3)."""
        tables = enumerate(self.tables)
        sides = [table.around(aim[:, at] + _BIAS, self._axis_cap) for at, table in tables]
        return np.array(list(product(*sides))).transpose(2, 0, 1)

    def _choose(self, request: Floats, cap: float, previous: Floats, last: Floats) -> Floats:
        """The best corner of the table's box around the request."""
        corners = self._corners(so3.shortened(request, cap))
        size = so3.dot(corners, corners)
        # Exp never lengthens a distance, so this bounds the geodesic error.
        miss = np.where(size > cap * cap, np.inf, so3.norm(corners - request[:, None]))
        best = miss.argmin(axis=1)
        if self.part.selection == "smooth":
            far = miss > self.part.tolerance - self._margin
            differs = (corners != previous[:, None]).any(axis=-1)
            reverses = (corners * last[:, None] < 0).any(axis=-1)
            axes = np.count_nonzero(corners, axis=-1)
            preferred = np.lexsort((size, axes, reverses, differs, far), axis=1)[:, 0]
            best = np.where(far.all(axis=1), best, preferred)
        chosen: Floats = corners[np.arange(len(corners)), best]
        return chosen

    def follow(self, steps: Floats, start: Start) -> Iterator[Floats]:
        decoder = _Decoder(self, start, len(steps))
        return (decoder.advance(steps[:, frame], frame) for frame in range(steps.shape[1]))

    def kernel_specs(self) -> Iterator[KernelSpec]:
        part, numbers = self.part, self._dynamics()
        numbers |= {"columns": part.columns, "anchor": part.anchor, "left": part.side == "left"}
        numbers |= {"representation": list(REPRESENTATIONS).index(part.representation)}
        numbers |= {"tolerance": part.tolerance, "scale": part.scale, "axis_cap": self._axis_cap}
        yield part.channels, numbers | {"first_cap": self.caps[0], "later_cap": self.caps[1]}

    @property
    def _allowed(self) -> float:
        return self.part.tolerance - self._margin / 4

    def _missed(self, actions: Reals, target: Floats, path: Floats, start: Start) -> Flags:
        """(B, T): where the values that `decode` would return break the tolerance."""
        returned = np.zeros(actions.shape, self.dtype)
        returned[:, :, self.part.columns] = self.part.to_actions(path, start)
        return ~(so3.distance(self.part.to_trajectory(returned, start), target) <= self._allowed)

    def _check(self, actions: Reals, target: Floats, path: Floats, start: Start) -> None:
        part, missed = self.part, self._missed(actions, target, path, start)
        if not missed.any():
            return
        chunk, frame = first_index(missed)
        wanted = target[chunk, frame]
        turn = so3.distance(path[chunk, frame - 1] if frame else so3.IDENTITY, wanted)
        reason = f"a turn of {turn:g} rad in one frame is past the "
        if so3.distance(path[chunk, frame], wanted) <= self._allowed:
            reason = f"{self.dtype} cannot keep the tolerance of {part.tolerance:g} here. Raise it."
        elif turn + part.tolerance > self._axis_cap and self._reaches_the_bound:
            reason = self._at_the_bound(actions[chunk, : frame + 1])
        elif turn + part.tolerance > self.caps[min(frame, 1)]:
            name = "max_step" if frame else "max_first_step"
            reason += f"{name} of {getattr(part, name):g}, or too near it. Slow down or raise it."
        else:
            reason += f"table's limit of {self._least_reach:g} about an axis. {TURN_OUT_OF_REACH}"
        raise ChunkError(chunk, frame, part.columns[0], reason)

    def _at_the_bound(self, actions: Reals) -> str:
        """Why the last of these actions (frames, D) cannot be followed under `max_action`."""
        bound, largest = self.part.max_action, float(np.abs(actions[:, self.part.columns]).max())
        if largest > bound * (1 + 2**-20):
            return (
                f"an action of {largest:.7g}, here or earlier, is past the max_action of "
                f"{bound:g}. Clip the actions as the controller does."
            )
        return (
            f"the turns stay at the max_action of {bound:g}, where rounding cannot be made up, "
            f"and no cells were found within the tolerance of {self.part.tolerance:g} rad. Use "
            "shorter chunks, or clip the turns 1% below the bound."
        )


class _Decoder:
    def __init__(self, coder: RotationSteps, start: Start, batch: int) -> None:
        self._part, self._caps = coder.part, coder.caps
        self.orientation = np.tile(so3.IDENTITY, (batch, 1))
        self.velocity = self._part.velocity(start, batch)

    def predicted(self) -> Floats:
        if self._part.order == 1:
            return self.orientation
        return so3.compose(self.orientation, self.velocity, self._part.side)

    def advance(self, step: Floats, frame: int) -> Floats:
        turn = so3.exp(step)
        if self._part.order == 2:
            turn = so3.compose(self.velocity, turn, self._part.side)
            if self._part.max_step is not None:
                turn = so3.exp(so3.shortened(so3.log(turn), self._caps[min(frame, 1)]))
            self.velocity = turn
        self.orientation = so3.compose(self.orientation, turn, self._part.side)
        return self.orientation
