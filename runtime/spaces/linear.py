"""Columns that each move along a line: joints, translations, continuous grippers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Flags, Floats, Reals
from ..checks import listed, show, whole_number
from ..errors import ActionCodec2Error, warn
from ..limits import MAX_SEGMENT
from .component import Carry, Motion, PerColumn, Start, moderate_number, speed_limits
from .smoothing import FARTHEST, penalised

PRIMITIVES = ("step", "waypoint", "ramp")
_SEGMENT = 16


class Linear(Motion):
    """Independent scalar columns. Numbers are physical (after `scale`) unless stated.

    Args:
        tolerance: The guaranteed bound on the position at every frame. For deltas and
            accelerations, the position is the running sum.
        mode: "absolute" (needs a state or an anchor), "delta" (an increment per frame), "offset"
            (from the chunk's start), "acceleration" or "velocity". A velocity keeps the tolerance
            on each value, needs no state, decodes a zero exactly, and is zero while it holds.
        scale: The physical size of an action of 1.
        unit: A label for reports. "rad" also warns of values that look like degrees.
        anchor: A constant to use in place of `current_state`, in the same units.
        order: 1 codes steps; 2 codes changes of the step.
        selection: "smooth" rests, where the tolerance allows, rather than reverse. That takes a
            table of your own, or `max_step`; otherwise there is never a choice, and it warns.
        primitives: "ramp" for straight lines between fixed frames, "step" for evenly spaced steps,
            a table of steps that includes 0, or "waypoint" for lines through a few free points. By
            default `fit` takes ramps if the other options allow, and an unfitted codec has steps.
        knot_spacing: For ramps, the frames from one knot to the next. By default `fit` chooses.
        max_segment: For waypoints, the most frames that a line may take: 16 by default. A stream
            can lag by one frame less than this.
        limits: (low, high) positions that decoding never exceeds; None leaves a side open.
        max_step: The largest move in one frame.
        max_first_step: The same for frame 0, which also closes the gap to the state.
        max_action: For deltas, the size at which the controller clips an action, before `scale`.
            No decoded action exceeds it, and motion right at it can still be coded.
        period: One whole turn of an angle that wraps, such as 2 pi or 360. Each move is coded the
            short way round, and the tolerance holds on the circle. Decoded angles go on from the
            state with no jump, so they may leave the range that was recorded.
        quantum: The spacing of a grid that the values lie on, as a keyboard's commands do. Moves
            along that grid decode exactly, and others within the tolerance.
    """

    type_name, kinds = "linear", PRIMITIVES
    scale: tuple[float, ...]

    def __init__(
        self,
        columns: Sequence[int] | int,
        tolerance: PerColumn,
        mode: str = "absolute",
        *,
        scale: PerColumn = 1.0,
        unit: str | None = None,
        anchor: PerColumn | None = None,
        order: int = 1,
        selection: str = "nearest",
        primitives: str | Sequence[float] | None = None,
        max_segment: int | None = None,
        limits: tuple[PerColumn | None, PerColumn | None] | None = None,
        max_step: PerColumn | None = None,
        max_first_step: PerColumn | None = None,
        max_action: PerColumn | None = None,
        knot_spacing: int | None = None,
        period: float | None = None,
        quantum: float | None = None,
    ) -> None:
        self._set_columns(columns)
        self._set_dynamics(mode, order, selection)
        self.tolerance = self._per_column("tolerance", tolerance, moderate_number)
        self.scale = self._per_column("scale", scale, moderate_number)
        for column, bound, size in zip(self.columns, self.tolerance, self.scale, strict=True):
            if bound > size:  # Steps are in the column's own units, and must not sum to infinity.
                moderate_number(f"The tolerance of column {column} over its scale", bound / size)
        if unit is not None and not (isinstance(unit, str) and len(unit) <= 100):
            raise ActionCodec2Error(f"unit is {show(unit)}; it must be a short text.")
        self.unit = unit
        self.anchor = None if anchor is None else self._per_column("anchor", anchor)
        self._set_primitives(primitives, 2 * min(self.tolerance))
        self._set_knots(knot_spacing)
        self.max_segment = self._read_segment(max_segment)
        self.limits = None if limits is None else self._read_limits(limits)
        low, high, inset = self.fence()
        if (narrow := high - low <= 2 * inset).any():
            raise ActionCodec2Error(
                f"The limits of column {self.columns[int(narrow.argmax())]} are too close together "
                "to keep after rounding; widen them, or use Levels for a constant."
            )
        self.max_step, self.max_first_step = speed_limits(
            max_step, max_first_step, lambda name, v: self._per_column(name, v, moderate_number)
        )
        if max_action is not None:
            self.max_action = self._per_column("max_action", max_action, moderate_number)
        self._check_max_action()
        has_choices = not isinstance(self.primitives, str) or (
            self.primitives == "step" and (self.max_step or self.max_action or quantum)
        )
        if self.selection == "smooth" and not has_choices:
            advice = 'For smooth motion, use primitives="ramp".'
            warn(
                f'selection="smooth" has no effect on columns {list(self.columns)}, since it needs '
                "a choice of steps within the tolerance. "
                + ("Ramps are smooth without it." if self.primitives == "ramp" else advice)
            )
        if self.mode == "velocity":
            self._check_velocity(low, high)
        if period is not None:
            self.period = self._read_period(period)
        if quantum is not None:
            self.quantum = self._read_quantum(quantum)

    def _read_period(self, value: Any) -> float:
        period = moderate_number("period", value)
        if self.mode in ("velocity", "acceleration") or self.limits or self.max_action:
            raise ActionCodec2Error(
                'period is for the modes "absolute", "offset" and "delta", with no limits or '
                "max_action. A joint that has end stops cannot go round, so leave its period out."
            )
        if period <= 8 * max(self.tolerance):
            raise ActionCodec2Error(
                f"period is {period:g}; it must be over 8 tolerances ({8 * max(self.tolerance):g})"
                ". Give it in the tolerance's unit."
            )
        return period

    def _read_quantum(self, value: Any) -> float:
        if (self.primitives, self.max_step, self.max_action) != ("step", None, None):
            raise ActionCodec2Error(
                "quantum sets the spacing of even steps, so it cannot go with other primitives, "
                "max_step or max_action. Leave out one of them."
            )
        return moderate_number("quantum", value)

    def _check_velocity(self, low: Floats, high: Floats) -> None:
        plain = self.anchor, self.order, self.selection, self.max_step
        if plain != (None, 1, "nearest", None) or self.primitives not in ("step", "ramp"):
            raise ActionCodec2Error(
                'mode="velocity" takes only scale, unit, limits and quantum, with steps or ramps. '
                "Anything else would keep a zero from decoding exactly. To bound the speed, use "
                "limits."
            )
        if (moving := (low > 0) | (high < 0)).any():
            raise ActionCodec2Error(
                f"The limits of column {self.columns[int(moving.argmax())]} leave out 0, so this "
                "velocity could never stop; widen them."
            )

    def _read_segment(self, frames: Any) -> int | None:
        if self.primitives != "waypoint":
            if frames is not None:
                raise ActionCodec2Error('max_segment is for primitives="waypoint"; set both.')
            return None
        if self.order != 1 or self.selection != "nearest":
            raise ActionCodec2Error("Waypoints have no order or selection; leave both unset.")
        return whole_number("max_segment", _SEGMENT if frames is None else frames, 1, MAX_SEGMENT)

    def _read_limits(self, limits: Any) -> tuple[tuple[float, ...] | None, ...]:
        sides = listed("limits, which is (low, high),", limits, 2)
        if len(sides) != 2:
            raise ActionCodec2Error(f"limits is {show(limits)}; it must be (low, high).")
        low, high = (None if side is None else self._per_column("limit", side) for side in sides)
        for column, below, above in zip(self.columns, low or (), high or (), strict=False):
            if below >= above:
                raise ActionCodec2Error(
                    f"Column {column} has limits ({below:g}, {above:g}); low must be under high."
                )
        return low, high

    @property
    def tolerances(self) -> tuple[float, ...]:
        return self.tolerance

    @property
    def needs_steps(self) -> bool:
        return super().needs_steps or self.selection == "smooth"

    @property
    def neutral_state(self) -> Floats:
        inside: Floats = np.clip(0.0, *self.fence()[:2])
        return inside * self.scale if self.sums else inside

    def summary(self) -> str:
        low, high = min(self.tolerance), max(self.tolerance)
        within = f"{low:g}" if low == high else f"{low:g} to {high:g}"
        return f"{self.mode} within {within} {self.unit or ''}".strip()

    def origin(self, start: Start, batch: int) -> Floats:
        """The position before the chunk, in the columns' own units."""
        if self.mode == "velocity":
            return np.zeros((batch, len(self.columns)))
        origin = self.anchored(start, batch)
        # Increments have no position in their own units, so their state is physical.
        return origin / self.scale if self.sums else origin

    def velocity(self, start: Start, batch: int) -> Floats:
        """The step before the chunk, (B, columns), in the columns' own units."""
        if start.velocity is None:
            return np.zeros((batch, len(self.columns)))
        return start.velocity[:, self.columns] / self.scale

    def fence(self) -> tuple[Floats, Floats, Floats]:
        """The limits in the columns' own units, and how far inside them rounding is safe."""
        low, high = (
            np.divide(np.full(len(self.columns), far) if side is None else side, self.scale)
            for side, far in zip(self.limits or (None, None), (-np.inf, np.inf), strict=True)
        )
        sides = np.nan_to_num(np.abs([low, high]), posinf=0.0)
        slack = np.divide(self.tolerance, self.scale) / 512
        inset = np.maximum(sides.max(axis=0) * 2**-22, slack if self.sums else slack / 128)
        return low, high, inset

    def bounds(self, start: Start, batch: int) -> tuple[Floats, Floats]:
        """Where the trajectory may go, both (B, columns)."""
        if not self.is_fenced:
            far = np.full((batch, len(self.columns)), np.inf)
            return -far, far
        (low, high), origin = self.inside(), self.origin(start, batch)
        return low - origin, high - origin

    def inside(self) -> tuple[Floats, Floats]:
        """The limits in the columns' own units, drawn in so that rounding cannot pass them."""
        low, high, inset = self.fence()
        if self.mode == "velocity":
            return np.minimum(low + inset, 0.0), np.maximum(high - inset, 0.0)
        return low + inset, high - inset

    def short_way(self, moves: Floats) -> Floats:
        """Moves (..., columns) in the columns' own units, less any whole turns."""
        if self.period is None:
            return moves
        turn = np.divide(self.period, self.scale)
        return np.asarray(moves - turn * np.rint(moves / turn))

    def unwrapped(self, places: Floats, first: Any, carry: Carry) -> Floats:
        """Positions (B, T, columns), each within half a turn of the one before, or of `first`."""
        if self.period is None:
            return places
        turn = np.divide(self.period, self.scale)
        jumps = np.rint(_changes(places, first, carry, "wrapped") / turn)
        return np.asarray(places - turn * _summed(jumps, carry, "turns"))

    def to_trajectory(self, actions: Reals, start: Start, carry: Carry | None = None) -> Floats:
        values = actions[:, :, self.columns].astype(np.float64, copy=False)
        carry = {} if carry is None else carry
        if self.mode == "absolute":
            values = values - self.origin(start, len(values))[:, None]
        if self.is_position:
            return self.unwrapped(values, 0.0, carry)
        values = self.short_way(values)
        if self.mode == "acceleration":
            values = self.velocity(start, len(values))[:, None] + _summed(values, carry, "gained")
        return _summed(values, carry, "position") if self.sums else values

    def to_actions(self, trajectory: Floats, start: Start, carry: Carry | None = None) -> Floats:
        if self.mode == "absolute":
            return trajectory + self.origin(start, len(trajectory))[:, None]
        if self.mode == "velocity" and self.limits:
            # Only the output is clipped, so that the trajectory stays on a grid that holds zero.
            return np.asarray(np.clip(trajectory, *self.inside()))
        carry = {} if carry is None else carry
        values = _changes(trajectory, 0.0, carry, "position") if self.sums else trajectory
        if self.mode == "acceleration":
            values = _changes(values, self.velocity(start, len(values))[:, None], carry, "step")
        return values

    def increments(self, trajectory: Floats) -> Floats:
        return np.diff(trajectory, axis=1, prepend=0.0) * self.scale

    def errors(self, wanted: Floats, got: Floats) -> Floats:
        errors: Floats = np.abs(self.short_way(wanted - got)) * self.scale / self.tolerance
        return errors

    def speeds(self, trajectory: Floats) -> Floats:
        return np.abs(self.increments(trajectory))

    def interpolated(self, before: Floats, after: Floats, share: Any) -> Floats:
        return np.asarray(before + (after - before) * share)

    def confined(self, trajectory: Floats, start: Start) -> Floats:
        if not self.is_fenced:
            return trajectory
        low, high = self.bounds(start, len(trajectory))
        return np.clip(trajectory, low[:, None], high[:, None])

    def state_after(self, before: Floats, moved: Floats) -> Floats:
        return before + moved * (self.scale if self.sums else 1)

    def _at_rest(self, position: Floats, wanted: Flags) -> Floats:
        return np.asarray(np.clip(position, *self.inside()))

    def _smoothest(self, trajectory: Floats, start: Start, margins: Floats) -> Floats:
        farthest = np.maximum(FARTHEST * np.divide(self.tolerance, self.scale) - margins, 0)
        # Centred on its first frame, a column that rests stays exactly where it is.
        centred = trajectory - trajectory[:, :1]
        shift = np.clip(penalised(centred) - centred, -farthest, farthest)
        if self.mode == "velocity":
            shift[trajectory == 0] = 0
        return self.confined(trajectory + shift, start)


def _summed(values: Floats, carry: Carry, name: str) -> Floats:
    if name in carry:
        values = np.concatenate([values[:, :1] + carry[name], values[:, 1:]], axis=1)
    total: Floats = values.cumsum(axis=1)
    carry[name] = total[:, -1:]
    return total


def _changes(values: Floats, first: Any, carry: Carry, name: str) -> Floats:
    before, carry[name] = carry.get(name, first), values[:, -1:]
    return np.diff(values, axis=1, prepend=before)
