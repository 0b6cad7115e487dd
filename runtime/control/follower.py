"""One tick of an executor: a step towards a pose, within bounds. follower.hpp does the same.

A pose is where the commands have led: a position or a level, the running sum of increments, or a
velocity itself. An orientation is a rotation vector in its component's first three columns.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays import Floats
from ..kernels import load_native
from ..spaces import so3
from ..spaces.component import MODES
from ..spaces.representations import REPRESENTATIONS

# The rows of a state, each (D,): the last command, the pose after it, the step that it made, the
# gap to the plan at the last change of plan, how far the pose is behind, and 1 if it was clamped.
COMMAND, POSE, STEP, GAP, LAG, CLAMPED = range(6)
# "line" or "turn", and its numbers by name. bounds.py makes them.
FollowerSpec = tuple[str, dict[str, Any]]
# In tolerances: a step that is only rounding, and a miss that counts as a clamp.
_STILL, _MISS = 1e-3, 1e-2
_ENDLESS = 1e100
_DELTA, _ACCELERATION, _VELOCITY = map(MODES.index, ("delta", "acceleration", "velocity"))


def _clip(values: Floats, low: Any, high: Any) -> Floats:
    """np.clip takes several times as long on a short row."""
    return np.asarray(np.minimum(np.maximum(values, low), high))


def _stoppable(room: Floats, change: Floats) -> Floats:
    """The longest step after which steps that shrink by `change` each tick end within `room`."""
    room = _clip(room, 0.0, _ENDLESS)
    more = np.floor((np.sqrt(1 + 8 * room / change) - 1) / 2)
    return np.asarray(room / (more + 1) + change * more / 2)


class Follower:
    """All calls change the `state` (6, D) that they are given."""

    def __init__(self, specs: list[FollowerSpec], dtype: str) -> None:
        kinds: dict[str, Any] = {"line": _Lines, "turn": _Turn}
        self._parts = [kinds[kind](numbers, dtype) for kind, numbers in specs]

    def switch_plans(self, state: Floats, ours: Floats, theirs: Floats) -> None:
        """Note how far the poses `ours` lie from `theirs`, for the next ticks to fade out."""
        state[LAG] = 0
        for part in self._parts:
            state[GAP, part.channels] = part.gap(ours[part.channels], theirs[part.channels])

    def narrow_gap(self, state: Floats, other: Floats, target: Floats, fade: float) -> None:
        """Keep a blend between `target`, the old plan's pose `other` and the present pose.

        Once the new plan has come our way, the whole gap would lead where neither plan goes.
        """
        for part in self._parts:
            at = part.channels
            here, there = (part.gap(pose[at], target[at]) / fade for pose in (state[POSE], other))
            low, high = np.minimum(here, there), np.maximum(here, there)
            state[GAP, at] = _clip(state[GAP, at], np.minimum(low, 0), np.maximum(high, 0))

    def step(self, state: Floats, target: Floats | None, fade: float, fence: Floats) -> bool:
        """Head for `target` plus `fade` times the gap, or hold. True if a column was clamped.

        `fence` (2, D) has the lowest and the highest pose.
        """
        for part in self._parts:
            part.step(state, target, fade, fence)
        return bool(state[CLAMPED].any())


def make_follower(specs: list[FollowerSpec], width: int, dtype: str, backend: str) -> Follower:
    """A `Follower` for `width` columns, or its twin in the kernels."""
    if (native := load_native(backend)) is None:
        return Follower(specs, dtype)
    lists: list[Any] = [
        (kind, [], {name: np.ravel(value).tolist() for name, value in numbers.items()})
        for kind, numbers in specs
    ]
    kernel: Follower = native.Follower(lists, width, dtype == "float32")
    return kernel


class _Lines:
    """All the columns that are not part of a rotation."""

    def __init__(self, numbers: dict[str, Any], dtype: str) -> None:
        self._numbers, self._dtype, self.channels = numbers, dtype, numbers["columns"]
        mode = numbers["mode"]
        self._accelerates, self._stays = mode == _ACCELERATION, mode != _VELOCITY
        self._sums = self._accelerates | (mode == _DELTA)

    def gap(self, ours: Floats, theirs: Floats) -> Floats:
        apart, noise = ours - theirs, self._numbers["noise"]
        return apart - _clip(apart, -noise, noise)

    def step(self, state: Floats, target: Floats | None, fade: float, fence: Floats) -> None:
        numbers, own, (low, high) = self._numbers, state[:, self.channels], fence[:, self.channels]
        _, pose, before, gap, lag, _ = own
        change, tolerance = numbers["change"], numbers["tolerance"]
        if target is None:
            wanted = aim = np.where(self._stays, pose, 0.0)
            step = aim - pose
        else:
            wanted = target[self.channels] + gap * fade
            aim = _clip(wanted, low, high)
            # Catch up no faster than a bounded acceleration can stop, or it would swing for ever.
            braking = np.sqrt(change * np.abs(lag))
            step = aim - pose - (lag - _clip(lag, -braking, braking))
        step = _clip(
            _clip(step, before - change, before + change), numbers["back"], numbers["forth"]
        )
        step = _clip(step, -_stoppable(pose - low, change), _stoppable(high - pose, change))
        command = reached = np.where(step == aim - pose, aim, pose + step)
        own[CLAMPED] = np.abs(wanted - reached) > _MISS * tolerance
        if self._sums.any():
            # The pose takes the increment as it is sent, so that rounding never adds up.
            base = before * self._accelerates
            sent = (step * (np.abs(step) >= _STILL * tolerance) - base).astype(self._dtype)
            step = np.where(self._sums, base + sent, step)
            command = np.where(self._sums, sent + 0.0, reached)
            reached = np.where(self._sums, pose + step, reached)
        own[COMMAND], own[POSE], own[STEP], own[LAG] = command, reached, step, aim - reached
        state[:, self.channels] = own


class _Turn:
    """One rotation."""

    def __init__(self, numbers: dict[str, Any], dtype: str) -> None:
        self._numbers, self._dtype, self._columns = numbers, dtype, list(numbers["columns"])
        self.channels, self._side = self._columns[:3], "left" if numbers["left"] else "right"
        self._form = list(REPRESENTATIONS.values())[numbers["representation"]]

    def gap(self, ours: Floats, theirs: Floats) -> Floats:
        apart = so3.log(so3.between(so3.exp(theirs), so3.exp(ours), self._side))
        return apart - so3.shortened(apart, self._numbers["noise"])

    def step(self, state: Floats, target: Floats | None, fade: float, fence: Floats) -> None:
        numbers, side, columns = self._numbers, self._side, self._columns
        _, vector, before, gap, lag, _ = state[:, self.channels]
        wanted = pose = so3.exp(vector)
        if target is not None:
            wanted = so3.compose(so3.exp(target[self.channels]), so3.exp(gap * fade), side)
        step = so3.log(so3.between(pose, wanted, side))
        if numbers["mode"] == _ACCELERATION:
            if target is not None:
                step -= lag - so3.shortened(lag, float(np.sqrt(numbers["change"] * so3.norm(lag))))
            step = before - so3.shortened(before - step, numbers["change"])
        step = so3.shortened(step, numbers["speed"])
        step = step * (so3.norm(step) >= _STILL * numbers["tolerance"])
        reached = so3.compose(pose, so3.exp(step), side)
        if numbers["mode"] in (_DELTA, _ACCELERATION):
            state[COMMAND, columns], sent = self._increment(before, step)
            reached, step = so3.compose(pose, sent, side), so3.log(sent)
        elif step.any():
            near = state[COMMAND, columns] * numbers["scale"]
            state[COMMAND, columns] = self._form.write(reached, near) / numbers["scale"]
        behind = so3.log(so3.between(reached, wanted, side))
        state[CLAMPED, columns] = so3.norm(behind) > _MISS * numbers["tolerance"]
        state[np.ix_([POSE, STEP, LAG], self.channels)] = so3.log(reached), step, behind

    def _increment(self, before: Floats, step: Floats) -> tuple[Floats, Floats]:
        """The command for a step, and the step that it makes once it is rounded."""
        numbers, (identity, read, write) = self._numbers, self._form
        base = so3.IDENTITY if numbers["mode"] == _DELTA else so3.exp(before)
        values = write(so3.between(base, so3.exp(step), self._side), np.array(identity, float))
        command = _clip(values / numbers["scale"], numbers["low"], numbers["high"])
        command = command.astype(self._dtype).astype(float)
        return command, so3.compose(base, read(command * numbers["scale"]), self._side)
