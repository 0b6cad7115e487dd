"""The control loop of one episode: plans come in, and one bounded command goes out each tick."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..arrays import Flags, Floats, Integers, Reals
from ..checks import finite_number, whole_number
from ..errors import ActionCodec2Error, ChunkError, warn
from ..generation.chunk import ChunkSpec
from ..generation.continuation import require_lasting_limits
from ..generation.stream import ActionStream, warn_if_unobserved
from ..limits import MAX_HORIZON
from ..spaces.component import Motion, Start
from ..spaces.linear import Linear
from ..windows.accelerations import is_bounded_acceleration
from ..windows.window_coder import as_recorded
from .bounds import bounds_for, follower_specs
from .follower import CLAMPED, COMMAND, POSE, STEP, make_follower
from .plan import Course, Plan, fence_for


def _warn_if_fitted_from_rest(accelerating: list[Motion]) -> None:
    """First-order rows state speeds, so they mean another motion from another starting speed."""
    parts = [part for part in accelerating if part.order == 1 and not is_bounded_acceleration(part)]
    if columns := sorted(column for part in parts for column in part.columns):
        warn(
            f"fit and token files code the accelerations in columns {columns} from rest, but each "
            "plan starts at the present speed. Unless the policy's rows were encoded with "
            "previous_first_order, every plan will first brake. Declare max_step or order=2."
        )


class Executor:
    """Plays overlapping plans as one smooth, bounded run of commands. Make one with the codec.

    One thread calls `next_frame`; any thread may begin and fill plans. Columns of offsets come out
    as positions, since each plan counts them from another state.

    Attributes:
        bounds: What the commands keep to: `low` and `high` in the units of the actions, and
            `top_speed` in physical units for one tick. Each is (D,).
        late_ticks: How many commands held still because no plan had a frame.
        clamped_ticks: How many commands differed from the plan in order to keep the bounds.
    """

    def __init__(
        self,
        spec: ChunkSpec,
        start: Start,
        dtype: str,
        margin: float | None,
        blend: int,
        max_late_ticks: int | None,
    ) -> None:
        if margin is not None and finite_number("margin", margin) < 0:
            raise ActionCodec2Error(f"margin is {margin}; it must be 0 or more, or None.")
        self._spec, self._space, self._dtype = spec, spec.engine.space, dtype
        self._blend = whole_number("blend", blend, 0, MAX_HORIZON)
        self._patience = math.inf
        if max_late_ticks is not None:
            self._patience = whole_number("max_late_ticks", max_late_ticks, 0, 2**62)
        require_lasting_limits(self._space)
        spec.final_frames([], start, dtype)  # Refuses a start that no row can be decoded from.
        self.bounds = bounds_for(spec.engine.definition, margin, spec.fps)
        specs = follower_specs(self._space, self.bounds)
        self._follower = make_follower(specs, self._space.width, dtype, spec.engine.name)
        sums = [column for part in self._space.moving if part.sums for column in part.columns]
        self._range = np.array(self.bounds[:2])
        self._range[:, sums] = [[-np.inf], [np.inf]]
        # The physical size of a step of 1, or 0 for a column that takes no steps.
        self._scales = np.zeros(self._space.width)
        for part in self._space.moving:
            scale = part.scale if isinstance(part, Linear) else 1.0
            self._scales[list(part.channels)] = 0.0 if part.mode == "velocity" else scale
        accelerating = [part for part in self._space.moving if part.mode == "acceleration"]
        self._accelerating = [channel for part in accelerating for channel in part.channels]
        # Their observed steps, which the next tick takes in place of those that it counted.
        self._observed_steps: list[Floats] = []
        if spec.engine.definition.fit:
            _warn_if_fitted_from_rest(accelerating)
        self._no_hold: ChunkError | None = None
        state = self._first_state(start)
        # The next tick and the follower's state before it, replaced as one for `begin` to read.
        self._now = 0, state
        # The latest observed state and the pose at that time, from which increments are added up.
        self._observed = (
            np.zeros(self._space.width) if start.state is None else start.state[0],
            state[POSE],
        )
        self._fence = fence_for(self._space, start, state[POSE], self._range)
        self._courses: list[Course] = []
        self._playing: Course | None = None
        # The course that the playing one took over from.
        self._replaced: Course | None = None
        # What the policy's threads have reported, and the error to raise at the next tick.
        self._errors: list[Exception] = []
        self._failure: Exception | None = None
        self._switched = self._late_in_a_row = self.late_ticks = self.clamped_ticks = 0
        self._clamped = np.zeros(self._space.width, np.int64)

    @property
    def ticks(self) -> int:
        """How many commands were handed out."""
        return self._now[0]

    @property
    def clamped(self) -> Integers:
        """For each column, how many of its commands were clamped, (D,)."""
        return self._clamped.copy()

    def begin(self, current_state: Any = None, *, previous_first_order: Any = None) -> Plan:
        """A new plan, whose frame 0 belongs to the next tick. The old one plays until it is ready.

        Args:
            current_state: The state that the policy is shown, (D,). By default it is where the
                commands have led, which is right for a codec that was fitted without states.
            previous_first_order: By default, the step that the last command made. Accelerations
                count from it from now on, also when they brake.
        """
        tick, state = self._now
        if current_state is None:
            warn_if_unobserved(self._spec, "begin()")
        start = self._spec.start(
            self._commanded(state) if current_state is None else current_state,
            state[STEP] * self._scales if previous_first_order is None else previous_first_order,
            1,
        )
        stream = ActionStream(self._spec, start, "float64")
        course = Course(stream, tick, state[POSE], self._range)
        if current_state is not None and start.state is not None:
            self._observed = start.state[0], state[POSE]
        if previous_first_order is not None and start.velocity is not None:
            at = self._accelerating
            self._observed_steps.append(start.velocity[0, at] / self._scales[at])
        self._courses.append(course)
        return Plan(stream, course, self._errors.append)

    def next_frame(self) -> Reals:
        """The command (D,) for this tick. It never waits: if no plan has a frame, it holds.

        It raises once it has held for `max_late_ticks` in a row. If a plan's `generate` fails, it
        holds for one tick, so that the robot is told to stop, and then raises that error.
        """
        if (failure := self._failure) is not None:
            self._failure = None
            raise failure
        if self._errors:
            self._failure = self._errors.pop(0)
            self._courses.clear()
        tick, before = self._now
        state, course = before.copy(), self._course_at(tick)
        if course is None:
            self._count_late_tick()
        while self._observed_steps:
            state[STEP, self._accelerating] = self._observed_steps.pop(0)
        if course is None:
            clamped = self._follower.step(state, None, 0.0, self._fence)
        else:
            if course is not self._playing:
                self._switch(state, course, tick)
            clamped = self._follow(state, course, tick)
        self._now, self._playing = (tick + 1, state), course
        if clamped:
            self._count_clamp(state[CLAMPED] > 0)
        command: Reals = state[COMMAND].astype(self._dtype)
        return command

    def _first_state(self, start: Start) -> Floats:
        state, everywhere = np.zeros((CLAMPED + 1, self._space.width)), np.ones(1, bool)
        if start.state is None and any(part.is_position for part in self._space.moving):
            raise ActionCodec2Error(
                "An executor needs current_state, to hold a position and to bound its first move."
            )
        position = start._replace(last=start.state if start.last is None else start.last)
        for part in as_recorded(self._space).components:
            try:
                held = part.held(position if part.is_position else start, everywhere)
            except ChunkError as error:
                if part.is_position:
                    raise
                # A level that is not known matters only if the first plan is late.
                self._no_hold, held = error, None
            if held is not None:
                state[COMMAND, part.columns], state[POSE, part.channels] = (
                    held[0],
                    part.pose(held[0]),
                )
        if start.velocity is not None:
            np.divide(start.velocity[0], self._scales, out=state[STEP], where=self._scales > 0)
        if (outside := (state[POSE] < self._range[0]) | (state[POSE] > self._range[1])).any():
            at = int(outside.argmax())
            warn(
                f"The robot starts at {state[POSE, at]:g} in {self._space.label(at)}, outside what "
                f"fit saw ({self._range[0, at]:g} to {self._range[1, at]:g}, with the margin), and "
                "the first plan will move it inside. Check the units, or raise margin."
            )
        return state

    def _commanded(self, state: Floats) -> Floats:
        """The state that the commands have led to."""
        (observed, then), position = self._observed, state[COMMAND].copy()
        for part in self._space.moving:
            if part.sums:
                at, channels = list(part.columns), list(part.channels)
                moved = part.between(then[channels], state[POSE, channels])
                position[at] = part.state_after(observed[None, at], moved[None])[0]
        return np.asarray(position)

    def _course_at(self, tick: int) -> Course | None:
        """The newest that has this tick's frame. Older ones are dropped, as are expired ones."""
        courses, chosen, spent = self._courses, None, 0
        # `begin` may append meanwhile, so only the courses that are counted here are deleted.
        for index in range(len(courses)):
            frame = tick - courses[index].began
            if frame < courses[index].ready:
                chosen, spent = courses[index], index
            elif index == spent and frame >= self._spec.horizon:
                spent += 1
        del courses[:spent]
        return chosen

    def _switch(self, state: Floats, course: Course, tick: int) -> None:
        """Measure the gap to the new plan at a tick where both sides are known."""
        ours = theirs = state[POSE].copy()
        old, frame = self._playing, tick - course.began
        if frame:
            theirs = course.poses[frame - 1]
        elif old and old.has(tick):
            would = state.copy()
            self._follow(would, old, tick)
            ours, theirs = would[POSE], course.poses[0]
        self._follower.switch_plans(state, ours, theirs)
        self._switched, self._replaced, self._fence = tick, old, course.fence
        self._late_in_a_row, self._no_hold = 0, None

    def _follow(self, state: Floats, course: Course, tick: int) -> bool:
        fade = max(self._blend - (tick - self._switched), 0) / (self._blend + 1)
        target, old = course.poses[tick - course.began], self._replaced
        if fade:
            other = old.poses[tick - old.began] if old and old.has(tick) else state[POSE]
            self._follower.narrow_gap(state, other, target, fade)
        return self._follower.step(state, target, fade, course.fence)

    def _count_late_tick(self) -> None:
        if self._no_hold is not None:
            raise ActionCodec2Error(
                f"In {self._space.label(self._no_hold.column)}, {self._no_hold.reason}"
            )
        if self._late_in_a_row >= self._patience and self._failure is None:
            self._late_in_a_row = 0
            raise ActionCodec2Error(
                f"No plan has had a frame for {self._patience} ticks. Check that the policy is "
                f"running and takes less than the horizon of {self._spec.horizon} ticks, or raise "
                "max_late_ticks."
            )
        self._late_in_a_row += 1
        self.late_ticks += 1

    def _count_clamp(self, columns: Flags) -> None:
        self._clamped += columns
        self.clamped_ticks += 1
        if self.clamped_ticks == 1:
            warn(
                f"At tick {self.ticks - 1}, {self._space.label(int(columns.argmax()))} was clamped "
                "to the executor's bounds. Later clamps are only counted, in clamped_ticks. If the "
                "motion was meant, raise margin."
            )
