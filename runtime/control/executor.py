"""The control loop of one episode: plans come in, and one bounded command goes out each tick."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays import Flags, Floats, Integers, Reals
from ..checks import finite_number, whole_number
from ..errors import ActionCodec2Error
from ..generation.chunk import ChunkSpec
from ..generation.continuation import require_lasting_limits
from ..generation.stream import ActionStream, require_observed
from ..limits import MAX_HORIZON
from ..spaces.component import Start
from ..spaces.linear import Linear
from .bounds import bounds_for, clamped_too_long, follower_specs, read_top_speed
from .follower import CLAMPED, COMMAND, GAP, LAG, POSE, STEP, make_follower
from .patience import Patience
from .plan import Course, Plan, fence_for
from .starting import around_start, first_state, require_real_speeds
from .windings import Windings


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
        dtype: Any,
        margin: float | None,
        top_speed: Any,
        blend: int,
        max_late_ticks: int | None,
        max_clamped_ticks: int | None,
    ) -> None:
        if margin is not None and finite_number("margin", margin) < 0:
            raise ActionCodec2Error(f"margin is {margin}; it must be 0 or more, or None.")
        definition, space = spec.engine.definition, spec.engine.space
        self._spec, self._space, self._windings = spec, space, Windings(spec, dtype)
        self._dtype = self._windings.dtype
        self._blend = whole_number("blend", blend, 0, MAX_HORIZON)
        self._lateness = Patience("max_late_ticks", max_late_ticks)
        self._clamping = [
            Patience("max_clamped_ticks", max_clamped_ticks) for _ in range(space.width)
        ]
        require_lasting_limits(space)
        require_real_speeds(definition, start)
        spec.final_frames([], start, self._dtype)  # Refuses a start that no row can decode from.
        # Why the first state may not be held. That matters only if the first plan is late.
        state, self._no_hold = first_state(definition, start)
        speeds = read_top_speed(top_speed, space.width)
        bounds, first_move = bounds_for(definition, margin, spec.fps, speeds)
        self.bounds = around_start(space, bounds, first_move, start)
        self._follower, self._first_follower = (
            make_follower(follower_specs(space, own), space.width, self._dtype, spec.engine.name)
            for own in (self.bounds, self.bounds._replace(top_speed=first_move))
        )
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
        self._velocities = [
            channel for part in space.moving if part.mode == "velocity" for channel in part.channels
        ]
        # Whether accelerations are still getting back to the plan's speed after a hold.
        self._is_regaining = False
        # Their observed steps, which the next tick takes in place of those that it counted.
        self._observed_steps: list[Floats] = []
        if start.velocity is not None:
            np.divide(start.velocity[0], self._scales, out=state[STEP], where=self._scales > 0)
        # The plans' clock and the follower's state, replaced as one for `begin` to read. The clock
        # stops while the robot holds, so no motion is skipped that was not made.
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
        self._has_played = False
        self._switched = self.late_ticks = self.clamped_ticks = 0
        self._clamped = np.zeros(self._space.width, np.int64)

    @property
    def ticks(self) -> int:
        """How many commands were handed out."""
        return self._now[0] + self.late_ticks

    @property
    def clamped(self) -> Integers:
        """For each column, how many of its commands were clamped, (D,)."""
        return self._clamped.copy()

    @property
    def last_command(self) -> Floats:
        """The last command, (D,), or before the first what would be held."""
        return self._windings.unwound(self._now[1][COMMAND].copy())

    def drop_plans(self) -> None:
        """Play no more of the plans so far. Call it on the thread that calls `next_frame`."""
        self._drop(len(self._courses))

    def begin(self, current_state: Any = None, *, previous_first_order: Any = None) -> Plan:
        """A new plan, which takes over as soon as it has a frame to play.

        Until then the old plan plays, and each of its ticks uses up one of the new plan's frames.
        A tick in which the robot holds uses up none.

        Args:
            current_state: The state that the policy is shown, (D,). A codec that was fitted with
                states needs it. For any other, it is by default where the commands have led.
            previous_first_order: By default, the step that the last command made. Accelerations
                count from it from now on, also when they brake.
        """
        tick, state = self._now
        if current_state is None:
            require_observed(self._spec, "begin()")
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

        It raises once it has held for too long: see `max_late_ticks`. If a plan's `generate` fails,
        or a column is clamped for too long, it holds for one tick, so that the robot is told to
        stop, and then raises.
        """
        if (failure := self._failure) is not None:
            self._failure = None
            raise failure
        if self._errors:
            self._failure = self._errors.pop(0)
            self.drop_plans()
        tick, before = self._now
        state, course = before.copy(), self._course_at(tick)
        if course is None:
            self._count_late_tick()
        while self._observed_steps:
            state[STEP, self._accelerating] = self._observed_steps.pop(0)
        if course is None:
            clamped = self._follower.step(state, None, 0.0, self._fence)
            self._is_regaining = bool(self._accelerating)
        else:
            if course is not self._playing:
                self._switch(state, course, tick)
            if self._is_regaining:
                # It went on while it braked, so making for the plan's place would drive it back.
                course.resume(tick - course.began, state[POSE])
                state[GAP, self._accelerating] = state[LAG, self._accelerating] = 0
            clamped = self._follow(state, course, tick)
            if self._is_regaining:
                self._is_regaining = bool(state[CLAMPED, self._accelerating].any())
            self._has_played, self._no_hold = True, None
        self._windings.check(state[COMMAND])
        self._now, self._playing = (tick + (course is not None), state), course
        if clamped:
            self._count_clamp(state[CLAMPED] > 0, course is not None)
        command: Reals = state[COMMAND].astype(self._dtype)
        return command

    def _commanded(self, state: Floats) -> Floats:
        """The state that the commands have led to."""
        (observed, then), position = self._observed, state[COMMAND].copy()
        for part in self._space.moving:
            if part.sums:
                at, channels = list(part.columns), list(part.channels)
                moved = part.between(then[channels], state[POSE, channels])
                position[at] = part.state_after(observed[None, at], moved[None])[0]
        return self._windings.unwound(position)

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
        self._drop(spent)
        return chosen

    def _drop(self, count: int) -> None:
        for course in self._courses[:count]:
            course.is_dropped = True
        del self._courses[:count]

    def _switch(self, state: Floats, course: Course, tick: int) -> None:
        """Measure the gap to the new plan at a tick where both sides are known."""
        ours = theirs = state[POSE].copy()
        old, frame = self._playing, tick - course.began
        if frame:
            theirs = course.pose(frame - 1)
        elif old and old.has(tick):
            would = state.copy()
            self._follow(would, old, tick)
            ours, theirs = would[POSE], course.pose(0)
        self._follower.switch_plans(state, ours, theirs)
        if old is None:  # Easing a velocity in after each hold would lose motion for good.
            state[GAP, self._velocities] = 0
        self._switched, self._replaced, self._fence = tick, old, course.fence
        if not self._has_played:  # A policy's first call is often its slowest.
            self._lateness.reset()

    def _follow(self, state: Floats, course: Course, tick: int) -> bool:
        fade = max(self._blend - (tick - self._switched), 0) / (self._blend + 1)
        target, old = course.pose(tick - course.began), self._replaced
        if fade:
            other = old.pose(tick - old.began) if old and old.has(tick) else state[POSE]
            self._follower.narrow_gap(state, other, target, fade)
        follower = self._follower if self._has_played else self._first_follower
        return follower.step(state, target, fade, course.fence)

    def _count_late_tick(self) -> None:
        if self._no_hold is not None:
            raise ActionCodec2Error(self._no_hold)
        if self._failure is None and self._lateness.runs_out(self.ticks - self.late_ticks):
            self.drop_plans()  # Frames that come after this are too old to play.
            raise ActionCodec2Error(
                f"No plan has had a frame for {self._lateness.limit} ticks, in a row or with too "
                "few played in between. Check that the policy and any server of it answer, that "
                "its rows are not cut short, and that it plans faster than the robot moves, or "
                "raise max_late_ticks."
            )
        self.late_ticks += 1

    def _count_clamp(self, columns: Flags, is_planned: bool) -> None:
        self._clamped += columns
        self.clamped_ticks += 1
        for at in np.flatnonzero(columns).tolist() if is_planned else ():
            patience = self._clamping[at]
            if patience.runs_out(self.ticks - int(self._clamped[at])) and not self._errors:
                self._errors.append(clamped_too_long(self._space, self.bounds, at, patience.limit))
