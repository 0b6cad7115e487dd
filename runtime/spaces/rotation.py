"""Columns that together hold one orientation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Flags, Floats, Reals, first_index
from ..checks import one_of
from ..errors import ActionCodec2Error, ChunkError
from . import so3
from .component import Carry, Motion, PerColumn, Start, moderate_number, speed_limits
from .representations import REPRESENTATIONS
from .smoothing import FARTHEST, penalised


class Rotation(Motion):
    """One rotation, coded on SO(3). The other arguments are those of `Linear`.

    Args:
        tolerance: The guaranteed bound on the geodesic angle at every frame, in radians. For
            deltas, it bounds the composed rotation.
        representation: "rotvec", "euler_xyz" (fixed axes: roll, pitch, yaw), "quat_xyzw",
            "quat_wxyz" or "rot6d" (the first two columns of the matrix, one after the other).
        side: "right" composes steps in the body's frame, "left" in the world's.
        scale: Radians per unit, for "rotvec" and "euler_xyz".
        selection: "smooth" prefers cells that repeat or rest, which shortens rows; "nearest"
            gives a lower mean error. Ramps make their own choice, and ignore it.
        max_action: As for `Linear`, on each column of a "rotvec".
    """

    type_name, unit, kinds = "rotation", "rad", ("step", "ramp")
    scale: float

    def __init__(
        self,
        columns: Sequence[int],
        tolerance: float,
        mode: str = "absolute",
        *,
        representation: str = "rotvec",
        side: str = "right",
        scale: float = 1.0,
        anchor: PerColumn | None = None,
        order: int = 1,
        selection: str = "smooth",
        primitives: str | Sequence[float] | None = None,
        max_step: float | None = None,
        max_first_step: float | None = None,
        max_action: float | None = None,
        knot_spacing: int | None = None,
    ) -> None:
        self._set_columns(columns)
        self._set_dynamics(mode, order, selection)
        where = f"columns {list(self.columns)}"
        if self.mode == "velocity":
            raise ActionCodec2Error(
                f"An angular velocity is three independent numbers, so declare {where} as "
                'Linear(mode="velocity").'
            )
        self.tolerance = moderate_number(f"The tolerance of {where}", tolerance)
        self.scale = moderate_number(f"The scale of {where}", scale)
        self.representation = one_of("representation", representation, REPRESENTATIONS)
        self.side = one_of("side", side, ("left", "right"))
        width = len(REPRESENTATIONS[representation].identity)
        if len(self.columns) != width:
            raise ActionCodec2Error(f"{representation!r} takes {width} columns, not the {where}.")
        if width > 3 and self.scale != 1:
            raise ActionCodec2Error(f"{representation!r} has no scale; leave it at 1.")
        self.anchor = None if anchor is None else self._per_column("anchor", anchor)
        if self.anchor is not None and np.isnan(self.read(np.array(self.anchor))).any():
            raise ActionCodec2Error(f"The anchor {list(self.anchor)} of {where} is no rotation.")
        self._set_primitives(primitives, 2 * self.tolerance / np.sqrt(3))
        self._set_knots(knot_spacing)
        self.max_step, self.max_first_step = speed_limits(max_step, max_first_step, moderate_number)
        if max_action is not None:
            self.max_action = moderate_number(f"The max_action of {where}", max_action)
            # A longer turn would be written the short way round, about other axes.
            if representation != "rotvec" or self.max_action * self.scale > 1.8:
                raise ActionCodec2Error(
                    f'The max_action of {where} needs representation="rotvec", and may be at most '
                    "1.8 rad after scale. Otherwise use max_step."
                )
        self._check_max_action()

    @property
    def channels(self) -> tuple[int, ...]:
        return self.columns[:3]

    @property
    def channel_groups(self) -> list[tuple[int, ...]]:
        return [self.channels]

    @property
    def zero(self) -> Floats:
        return so3.IDENTITY

    @property
    def neutral_state(self) -> Floats:
        return np.array(REPRESENTATIONS[self.representation].identity, np.float64)

    @property
    def tolerances(self) -> tuple[float, ...]:
        return (self.tolerance,) * len(self.columns)

    def summary(self) -> str:
        return f"{self.mode} {self.representation} ({self.side}) within {self.tolerance:g} rad"

    def read(self, values: Floats) -> Floats:
        """Values (..., columns) as unit quaternions (..., 4), or NaN if they name no rotation."""
        return REPRESENTATIONS[self.representation].read(values * self.scale)

    def _checked(self, values: Floats, what: str) -> Floats:
        rotations = self.read(values)
        if (bad := ~np.isfinite(rotations.sum(axis=-1))).any():
            chunk, frame = first_index(bad)
            kind = "a zero quaternion" if len(self.columns) == 4 else "degenerate"
            reason = f"{what} {values[chunk, frame].tolist()} is {kind}, and names no rotation."
            raise ChunkError(chunk, frame, self.columns[0], reason)
        return rotations

    def _origin(self, start: Start, batch: int) -> Floats:
        return self._checked(self.anchored(start, batch)[:, None], "current_state")

    def velocity(self, start: Start, batch: int) -> Floats:
        """The turn before the chunk, (B, 4)."""
        known = start.velocity
        return so3.exp(np.zeros((batch, 3)) if known is None else known[:, self.channels])

    def pose(self, values: Floats) -> Floats:
        return so3.log(self._checked(values[None, None], "the position")[0, 0])

    def moved(self, pose: Floats, trajectory: Floats) -> Floats:
        return so3.log(so3.compose(so3.exp(pose), trajectory, self.side))

    def between(self, pose: Floats, later: Floats) -> Floats:
        return so3.between(so3.exp(pose), so3.exp(later), self.side)

    def _composed(self, steps: Floats, first: Floats, carry: Carry, name: str) -> Floats:
        path = so3.accumulate(carry.get(name, first), steps, self.side)
        carry[name] = path[:, -1]
        return path

    def _changes(self, path: Floats, first: Floats, carry: Carry, name: str) -> Floats:
        before, carry[name] = carry.get(name, first), path[:, -1]
        return so3.differences(before, path, self.side)

    def to_trajectory(self, actions: Reals, start: Start, carry: Carry | None = None) -> Floats:
        path = self._checked(actions[:, :, self.columns].astype(np.float64), "the action")
        carry = {} if carry is None else carry
        if self.mode == "absolute":
            return so3.between(self._origin(start, len(path)), path, self.side)
        if self.mode == "acceleration":
            path = self._composed(path, self.velocity(start, len(path)), carry, "turn")
        return self._composed(path, so3.IDENTITY, carry, "orientation") if self.sums else path

    def to_actions(self, trajectory: Floats, start: Start, carry: Carry | None = None) -> Floats:
        batch, horizon, _ = trajectory.shape
        identity, _, write = REPRESENTATIONS[self.representation]
        near, carry = np.array(identity, np.float64), {} if carry is None else carry
        if self.sums:
            steps = self._changes(trajectory, so3.IDENTITY, carry, "orientation")
            if self.mode == "acceleration":
                steps = self._changes(steps, self.velocity(start, batch), carry, "turn")
            return write(steps, near) / self.scale
        if self.mode == "absolute":
            trajectory = so3.compose(self._origin(start, batch), trajectory, self.side)
            near = self.anchored(start, batch) * self.scale
        values = np.empty((batch, horizon, len(self.columns)))
        for frame in range(horizon):
            values[:, frame] = carry["near"] = write(trajectory[:, frame], carry.get("near", near))
        return values / self.scale

    def increments(self, trajectory: Floats) -> Floats:
        return so3.log(so3.differences(so3.IDENTITY, trajectory, self.side))

    def errors(self, wanted: Floats, got: Floats) -> Floats:
        errors = so3.distance(wanted, got) / self.tolerance
        return np.repeat(errors[..., None], len(self.columns), axis=-1)

    def speeds(self, trajectory: Floats) -> Floats:
        return so3.norm(self.increments(trajectory))[..., None]

    def interpolated(self, before: Floats, after: Floats, share: Any) -> Floats:
        step = so3.log(so3.between(before, after, "right"))
        return so3.compose(before, so3.exp(step * share), "right")

    def state_after(self, before: Floats, moved: Floats) -> Floats:
        # As for Linear, the state of increments is physical, and that of offsets is in their units.
        scale = self.scale if self.mode == "offset" else 1.0
        identity, read, write = REPRESENTATIONS[self.representation]
        # The codec never reads these columns, so callers may leave them at zero.
        before = np.where(np.isnan(read(before * scale)[:, :1]), identity, before * scale)
        return write(so3.compose(read(before), moved, self.side), before) / scale

    def _at_rest(self, position: Floats, wanted: Flags) -> Floats:
        used = np.where(wanted[:, None], position, self.neutral_state)
        self._checked(used[:, None], "the position to hold")
        return position

    def _smoothest(self, trajectory: Floats, start: Start, margins: Floats) -> Floats:
        # Summed steps are flat coordinates for the short stretch that the penalty looks at.
        flat = so3.log(so3.differences(trajectory[:, 0], trajectory, "right")).cumsum(axis=1)
        farthest = max(FARTHEST * self.tolerance - margins[0], 1e-300)
        shift = so3.shortened(penalised(flat) - flat, farthest)
        return so3.compose(trajectory, so3.exp(shift), "right")
