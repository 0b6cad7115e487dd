"""What all components share. A trajectory is a component's motion relative to the chunk's start."""

from __future__ import annotations

import inspect
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from ..arrays import Flags, Floats, Reals
from ..checks import finite_number, listed, one_of, positive_number, whole_number
from ..errors import ActionCodec2Error, ChunkError
from ..limits import MAX_BINS, MAX_COLUMNS, MAX_KNOT_SPACING, MAX_STATE

MODES = ("absolute", "delta", "offset", "acceleration", "velocity")
# The frames between the knots of ramps that were not fitted. Their ids depend on it.
USUAL_KNOT_SPACING = 5
PerColumn = float | Sequence[float] | Reals
# What a conversion leaves behind, so that a stream can go on with the chunk's next frames.
Carry = dict[str, Floats]
_C = TypeVar("_C", bound="Component")


class Start(NamedTuple):
    """What precedes each chunk: `current_state`, `previous_first_order` and `last_command`.

    Each is (B, D). Only holding reads the last one.
    """

    state: Floats | None = None
    velocity: Floats | None = None
    last: Floats | None = None

    def select(self, chunks: Any) -> Start:
        return Start(*(None if part is None else part[chunks] for part in self))


def _position(name: str, value: object) -> float:
    """An anchor or a limit ends up in decoded values as a state does, so it has the same bound."""
    number = finite_number(name, value)
    if abs(number) > MAX_STATE:
        raise ActionCodec2Error(
            f"{name} is {number:g}; it must be within ±{MAX_STATE:g}. Pass None to have none."
        )
    return number


class Component(ABC):
    """Some columns of an action, and what they mean. Components never change once made.

    A kind of component that lacks one of these options has the value given here.
    """

    # Its "type" in a saved action space.
    type_name: ClassVar[str]
    columns: tuple[int, ...]
    anchor: tuple[float, ...] | None
    primitives: str | tuple[float, ...]
    mode: str | None = None
    order: int = 1
    unit: str | None = None
    limits: tuple[tuple[float, ...] | None, ...] | None = None
    max_step: Any = None
    max_first_step: Any = None
    max_action: Any = None
    knot_spacing: int | None = None
    period: float | None = None
    quantum: float | None = None

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__:
            raise AttributeError(f"{type(self).__name__} cannot be changed; make a new one.")
        super().__setattr__(name, value)

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def with_changes(self: _C, **changes: Any) -> _C:
        """A new component with some of the arguments replaced."""
        return type(self)(**self.arguments() | changes)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return False
        return all(getattr(self, name) == getattr(other, name) for name in self.arguments())

    def __hash__(self) -> int:
        return hash(self.columns)

    def __repr__(self) -> str:
        parameters = inspect.signature(type(self)).parameters
        given = {k: v for k, v in self.arguments().items() if v != parameters[k].default}
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in given.items())})"

    def _set_columns(self, columns: Any) -> None:
        columns = [columns] if isinstance(columns, numbers.Integral) else columns
        given = listed(f"{type(self).__name__}'s columns", columns, MAX_COLUMNS)
        if not given:
            raise ActionCodec2Error(f"{type(self).__name__} has no columns; give it at least one.")
        self.columns = tuple(whole_number("A column", at, 0, MAX_COLUMNS - 1) for at in given)

    def _per_column(
        self, name: str, value: Any, check: Callable[[str, object], float] = _position
    ) -> tuple[float, ...]:
        single = np.isscalar(value) or value is None or getattr(value, "ndim", None) == 0
        value = value.item() if single and hasattr(value, "item") else value
        values = [value] * len(self.columns) if single else listed(name, value, MAX_COLUMNS)
        if len(values) != len(self.columns):
            raise ActionCodec2Error(
                f"{name} has {len(values)} values for the {len(self.columns)} columns "
                f"{list(self.columns)}; give one value, or one for each column."
            )
        pairs = zip(self.columns, values, strict=True)
        return tuple(check(f"The {name} of column {column}", item) for column, item in pairs)

    def anchored(self, start: Start, batch: int) -> Floats:
        """The anchor or the state in this component's columns, (B, columns)."""
        if self.anchor is not None:
            return np.broadcast_to(self.anchor, (batch, len(self.columns)))
        if start.state is None:
            raise missing_state(self)
        return start.state[:, self.columns]

    @property
    def channels(self) -> tuple[int, ...]:
        """The columns that name this component's channels."""
        return self.columns

    @property
    def channel_groups(self) -> list[tuple[int, ...]]:
        """The channels that move as one, and so share a track and a speed limit."""
        return [(column,) for column in self.columns]

    @property
    def sums(self) -> bool:
        """Whether the actions are increments, which add up to the trajectory."""
        return self.mode in ("delta", "acceleration")

    @property
    def needs_state(self) -> bool:
        """Whether encoding and decoding read `current_state`."""
        return self.anchor is None and (self.mode == "absolute" or self.is_fenced)

    @property
    def is_fenced(self) -> bool:
        """Whether it has limits on a position. A velocity's limits are on the value alone."""
        return self.limits is not None and self.mode != "velocity"

    @property
    def is_position(self) -> bool:
        """Whether an action names a place for the robot, outright or counted from the state."""
        return self.mode in ("absolute", "offset")

    @property
    def starts_nowhere(self) -> bool:
        """Whether the trajectory's zero is an anchor, and so no place where the robot has been."""
        return self.mode == "absolute" and self.anchor is not None

    @property
    def zero(self) -> Floats:
        """The trajectory at the chunk's start."""
        return np.zeros(len(self.columns))

    @property
    def neutral_state(self) -> Floats:
        """A state (columns,) from which any row decodes."""
        return self.zero

    @property
    @abstractmethod
    def tolerances(self) -> tuple[float, ...]:
        """For each column, in physical units."""

    @abstractmethod
    def summary(self) -> str:
        """One line on what the columns mean."""

    def drawing(self) -> str:
        """Words to add to a description, if its motion is not drawn in steps."""
        if self.primitives == "ramp" and self.knot_spacing:
            return f", as ramps of {self.knot_spacing} frames"
        return f", as {self.primitives}s" if self.primitives in ("ramp", "waypoint") else ""

    def clipping(self, column: int) -> str:
        """What a description of this column adds for its `max_action`; nothing if it has none."""
        if self.max_action is None:
            return ""
        sizes = np.broadcast_to(self.max_action, len(self.columns))
        return f", actions up to {sizes[self.columns.index(column)]:g} in size"

    def confined(self, trajectory: Floats, start: Start) -> Floats:
        """The trajectory (B, T, ...), kept inside the position limits."""
        return trajectory

    def smoothed(self, trajectory: Floats, start: Start, margins: Floats) -> Floats:
        """With less of a staircase: no value moves by over half a tolerance, or past a limit."""
        return trajectory

    @abstractmethod
    def interpolated(self, before: Floats, after: Floats, share: Any) -> Floats:
        """The point of a trajectory that lies `share` (0 to 1) of the way between two others."""

    def pose(self, values: Floats) -> Floats:
        """A position (..., columns) as an executor keeps it, (..., channels)."""
        return values

    def moved(self, pose: Floats, trajectory: Floats) -> Floats:
        """The poses (T, channels) along a trajectory (T, ...) that starts from `pose`."""
        return pose + trajectory

    def between(self, pose: Floats, later: Floats) -> Floats:
        """The point of a trajectory that leads from one pose to another."""
        return later - pose

    @abstractmethod
    def held(self, start: Start, wanted: Flags) -> Floats | None:
        """The action (B, columns) that holds before a first frame, for the chunks `wanted`.

        None means that the start of the trajectory already does.
        """

    @abstractmethod
    def to_trajectory(self, actions: Reals, start: Start, carry: Carry | None = None) -> Floats:
        """Whole actions (B, T, D) -> this component's trajectory (B, T, ...)."""

    @abstractmethod
    def to_actions(self, trajectory: Floats, start: Start, carry: Carry | None = None) -> Floats:
        """A trajectory -> this component's columns (B, T, columns)."""

    @abstractmethod
    def errors(self, wanted: Floats, got: Floats) -> Floats:
        """The distance between two trajectories in tolerances, (B, T, columns)."""


class Motion(Component):
    """A component that moves by primitives."""

    mode: str
    selection: str
    # The names that `primitives=` takes. quantize/kinds.py has the class for each.
    kinds: ClassVar[tuple[str, ...]]
    # If not, it has steps until a codec chooses for it.
    names_primitives: bool
    # The physical size of an action of 1: one number, or one for each column.
    scale: Any

    def _set_dynamics(self, mode: Any, order: Any, selection: Any) -> None:
        self.mode = one_of("mode", mode, MODES)
        self.order = whole_number("order", order, 1, 2)
        self.selection = one_of("selection", selection, ("nearest", "smooth"))

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | ({} if self.names_primitives else {"primitives": None})

    @property
    def needs_steps(self) -> bool:
        """Whether it has an option that only steps have."""
        return self.order == 2 or self.quantum is not None

    def _set_primitives(self, primitives: Any, widest: float) -> None:
        self.names_primitives = primitives is not None
        primitives = "step" if primitives is None else primitives
        if isinstance(primitives, str):
            self.primitives = one_of("primitives, unless it is a table,", primitives, self.kinds)
            return
        entries = listed("primitives", primitives, MAX_BINS // 2)
        table = sorted({finite_number("A primitive", entry) + 0.0 for entry in entries})
        if 0.0 not in table or len(table) < 2:
            raise ActionCodec2Error("primitives must hold an exact 0 and at least one other step.")
        low, high = max(pairwise(table), key=lambda pair: pair[1] - pair[0])
        if high - low > widest * (1 - 2**-10):
            raise ActionCodec2Error(
                f"primitives has a gap from {low:g} to {high:g}. To keep the tolerance after "
                f"rounding, gaps must be at least 0.1% under {widest:g}; add entries."
            )
        self.primitives = tuple(table)

    def _set_knots(self, spacing: Any) -> None:
        if self.primitives != "ramp" and spacing is not None:
            raise ActionCodec2Error('knot_spacing is for primitives="ramp"; set both.')
        if self.primitives == "ramp" and self.order != 1:
            raise ActionCodec2Error(
                'Ramps have no second order; leave order unset, or set primitives to "step".'
            )
        if spacing is not None:
            self.knot_spacing = whole_number("knot_spacing", spacing, 1, MAX_KNOT_SPACING)

    @property
    def knots_apart(self) -> int:
        """For ramps, the frames from one knot to the next."""
        return self.knot_spacing or USUAL_KNOT_SPACING

    def _check_max_action(self) -> None:
        is_plain = (self.mode, self.order, self.max_step) == ("delta", 1, None)
        if self.max_action is not None and not (is_plain and self.primitives in ("step", "ramp")):
            raise ActionCodec2Error(
                'max_action is for mode="delta", with order 1, ramps or even steps, and no '
                "max_step. Bound other columns with limits or max_step."
            )

    @abstractmethod
    def increments(self, trajectory: Floats) -> Floats:
        """The physical step into each frame, (B, T, channels)."""

    @abstractmethod
    def speeds(self, trajectory: Floats) -> Floats:
        """What `max_step` bounds: the size of each frame's step, (B, T, channel groups)."""

    @abstractmethod
    def state_after(self, before: Floats, moved: Floats) -> Floats:
        """For a relative mode, the state (B, columns) at the trajectory's point `moved`."""

    def held(self, start: Start, wanted: Flags) -> Floats | None:
        if self.mode == "offset" and start.last is not None and start.state is not None:
            place = self.with_changes(mode="absolute", anchor=None)
            path = self.confined(place.to_trajectory(start.last[:, None], start), start)
            return self.to_actions(path, start)[:, 0]
        if self.mode != "absolute" or (start.last is None and self.anchor is None):
            return None
        position = start.state if start.last is None else start.last
        if position is None:
            reason = (
                "the row was cut before its first frame, and an anchor is no position to hold. "
                "Pass last_command, or current_state."
            )
            raise ChunkError(int(wanted.argmax()), 0, self.columns[0], reason)
        return self._at_rest(position[:, self.columns], wanted)

    @abstractmethod
    def _at_rest(self, position: Floats, wanted: Flags) -> Floats:
        """The absolute actions (B, columns) that stay at `position`, for the chunks `wanted`."""

    @abstractmethod
    def _smoothest(self, trajectory: Floats, start: Start, margins: Floats) -> Floats:
        """`smoothed`, with no regard for the speed limit."""

    def smoothed(self, trajectory: Floats, start: Start, margins: Floats) -> Floats:
        if self.max_action is not None:  # Smoothing overshoots wherever the bound is reached.
            return trajectory
        smooth = self._smoothest(trajectory, start, margins)
        if self.max_step is None:
            return smooth
        # Speed is convex in the blend, so one share per chunk keeps every frame under its limit.
        plain, rough = self.speeds(trajectory), self.speeds(smooth)
        limit = np.broadcast_to(self.max_step, plain.shape).copy()
        limit[:, 0] = self.max_first_step
        limit = np.maximum(limit * (1 - 2**-7), plain)
        room = np.divide(limit - plain, rough - plain, out=np.ones_like(plain), where=rough > limit)
        return self.interpolated(trajectory, smooth, room.min(axis=1, keepdims=True))


def speed_limits(
    max_step: Any, max_first_step: Any, read: Callable[[str, Any], Any]
) -> tuple[Any, Any]:
    if max_step is None:
        if max_first_step is not None:
            raise ActionCodec2Error("max_first_step is max_step's allowance for frame 0; set both.")
        return None, None
    later = read("max_step", max_step)
    return later, later if max_first_step is None else read("max_first_step", max_first_step)


def moderate_number(name: str, value: object) -> float:
    """A positive number whose products and squares stay far from overflow and underflow."""
    number = positive_number(name, value)
    if not 1e-15 <= number <= 1e15:
        raise ActionCodec2Error(
            f"{name} is {number:g}, which no dtype can keep; it must be from 1e-15 to 1e15."
        )
    return number


def missing_state(component: Component) -> ActionCodec2Error:
    return ActionCodec2Error(
        f"current_state is missing, and columns {list(component.columns)} are measured from it. "
        "Pass current_state of shape (batch, columns), or give the component an anchor."
    )
