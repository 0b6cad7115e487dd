"""From observations to commands: a policy that takes time, and a robot that cannot wait."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from copy import deepcopy
from inspect import signature
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Reals
from ..checks import show, whole_number
from ..errors import ActionCodec2Error
from ..keys import ANCHOR, STATE, STEP
from ..limits import MAX_HORIZON
from .executor import Executor
from .lead import best_lead, blend_for
from .plan import Plan
from .readings import LeapGuard, latest, starting_key
from .worker import Worker

# The delay is taken from this many plans, and the tick from this many steps.
_TIMED_PLANS, _TIMED_STEPS = 8, 25
# No shorter gap between steps is a pause.
_PAUSE_SECONDS = 1.0
# How long a stopped generation is waited for: by a loop that is being left, and by a new episode.
_CLOSING_SECONDS, _STOPPING_SECONDS = 1.0, 60.0
_SET_BY_THE_POLICY = {"horizon", "current_state", "fps"}


class PlanTerms(NamedTuple):
    """What a policy's plans are in. A policy's `terms(observation)` returns it.

    Attributes:
        horizon, fps: The frames in a plan, and their rate or None.
        starts_from: The observation's key that a plan counts from: "observation.state", or
            "current_state" for the last command, or None if the action space needs neither.
    """

    codec: Any
    horizon: int
    fps: float | None
    starts_from: str | None


class _Generation:
    """One plan being filled. The worker writes to it, and the control thread reads it."""

    def __init__(self, plan: Plan, began: int) -> None:
        self.plan, self.began = plan, began
        # For each frame so far, the seconds after the beginning at which it came.
        self.arrivals: list[float] = []
        self.has_news = threading.Event()
        self.error: Exception | None = None
        # Whether it was stopped because its later frames will not be played.
        self.is_enough = False

    def steps(self, frames: Any, worker: Worker, asked: float) -> Iterator[None]:
        """`frames` starts the policy."""
        try:
            for new in frames():
                self.plan.extend(new)
                self.arrivals += [worker.now() - asked] * len(new)
                if self.arrivals:
                    self.has_news.set()
                if self.is_enough or self.plan.dropped or self.plan.ended:
                    break
                yield
            if not self.arrivals and not self.plan.dropped:
                raise ActionCodec2Error("The policy's plan ended without a frame.")
        except Exception as error:
            self.error = error
            if not self.plan.dropped:
                self.plan.fail(error)
        finally:
            self.has_news.set()


class Controller:
    """Runs a policy beside a robot's control loop. Call `step` once a tick.

    It decides when to plan from the delay that it measures, runs one generation at a time on
    another thread, and sends every frame through an executor's bounds.

    Args:
        policy: A `Policy` or a `RemotePolicy`, or any object with their `terms` and `plan`.
        replan_after: Begin a new plan after at most so many frames of the last, whatever the
            overlap. By default `max_overlap` decides.
        max_overlap: How many frames before a plan's end the next is begun, if the policy is quick
            enough to gain by it; by default half the horizon. With 0, the robot stands still while
            the policy thinks.
        plan_options: For the policy's `plan`, such as `samples` and `temperature`.
        worker: It serves simulations, and may change.
        executor_options: For `codec.executor`, such as `margin`, `max_late_ticks` or, for the
            first episode, `last_command`. `blend` is by default two thirds of the overlap.

    Attributes:
        executor: That of the present episode, or None before its first step.
    """

    def __init__(
        self,
        policy: Any,
        *,
        replan_after: int | None = None,
        max_overlap: int | None = None,
        plan_options: Mapping[str, Any] | None = None,
        worker: Any = None,
        **executor_options: Any,
    ) -> None:
        if not (hasattr(policy, "terms") and hasattr(policy, "plan")):
            raise ActionCodec2Error(
                f"policy is {show(type(policy))}; pass a Policy or a RemotePolicy."
            )
        for name, value, least in (
            ("replan_after", replan_after, 1),
            ("max_overlap", max_overlap, 0),
        ):
            whole_number(name, least if value is None else value, least, MAX_HORIZON)
        self._policy, self._worker = policy, worker or Worker()
        self._replan_after, self._max_overlap = replan_after or MAX_HORIZON, max_overlap
        self._plan_options, self._executor_options = dict(plan_options or {}), executor_options
        self._timed: deque[list[float]] = deque(maxlen=_TIMED_PLANS)
        self._steps: deque[float] = deque(maxlen=_TIMED_STEPS)
        self._lead: int | None = None
        self._latest: _Generation | None = None
        self._guard: LeapGuard | None = None
        self._is_closed = False
        self.executor: Executor | None = None

    @property
    def ticks(self) -> int:
        """How many commands this episode has had."""
        return self.executor.ticks if self.executor else 0

    @property
    def held_ticks(self) -> int:
        """How many of them held still, because the policy was late."""
        return self.executor.late_ticks if self.executor else 0

    @property
    def clamped_ticks(self) -> int:
        """How many of them differed from the plan in order to keep the bounds."""
        return self.executor.clamped_ticks if self.executor else 0

    def step(self, observation: Mapping[str, Any]) -> Reals:
        """The command (D,) for this tick. Only an episode's first step waits for the policy.

        If the policy fails, or is late for too long, it holds, and then raises. After an error or
        a long pause, no earlier plan is played.
        """
        if self._is_closed:
            raise ActionCodec2Error("This controller was closed. Make a new one.")
        if not isinstance(observation, Mapping):
            raise ActionCodec2Error(f"observation is {show(observation)}; pass a dict.")
        executor = self.executor or self._start_episode(observation)
        try:
            self._require_same_episode(observation)
            if self._was_paused():
                executor.drop_plans()
            if self._latest is None or self._is_due(self._latest, executor):
                self._begin(executor, observation)
            return executor.next_frame()
        except BaseException:
            executor.drop_plans()
            raise

    def reset(self, last_command: Any = None) -> None:
        """End the episode and stop its generation. The next `step` starts afresh.

        Args:
            last_command: What the robot is still being told, (D,), if it grips something.
        """
        if self._latest is not None:
            self._latest.plan.abort()
        self.executor = self._latest = None
        self._executor_options["last_command"] = last_command
        self._steps.clear()

    def close(self) -> None:
        """Stop generating. The counts of the last episode stay."""
        self._is_closed = True
        if self._latest is not None:
            self._latest.plan.abort()
        self._worker.finish(_CLOSING_SECONDS)

    def __enter__(self) -> Controller:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start_episode(self, observation: Mapping[str, Any]) -> Executor:
        self._worker.finish(_STOPPING_SECONDS)
        if self._worker.is_busy:
            raise ActionCodec2Error(
                f"The policy's last generation has not stopped in {_STOPPING_SECONDS:g} seconds, "
                "so the model is stuck. Restart it."
            )
        self._terms = terms = self._policy.terms(observation)
        space, options = terms.codec.action_space, self._executor_options
        known = set(signature(terms.codec.executor).parameters) - _SET_BY_THE_POLICY
        if unknown := sorted(options.keys() - known):
            raise ActionCodec2Error(
                f"A controller has no option {unknown[0]!r}. Its executor takes {sorted(known)}, "
                "and the policy's options, such as samples, go in plan_options."
            )
        state = options.get("last_command")
        if key := starting_key(space, terms.starts_from, observation, state is not None):
            state = latest(observation, key)
        blend = blend_for(self._overlap, self._replan_after)
        executor: Executor = terms.codec.executor(
            terms.horizon, state, fps=terms.fps, **{"blend": blend} | options
        )
        self._robot, self._guard = observation.get("robot"), None
        if key == STATE:
            self._guard = LeapGuard(space, executor.bounds.top_speed, latest(observation, STATE))
        first = self._begin(executor, observation)
        self._worker.wait_for(first.has_news)
        if first.error is not None:
            self._latest = None
            raise first.error
        options.pop(STEP, None)
        self.executor = executor
        return executor

    def _require_same_episode(self, observation: Mapping[str, Any]) -> None:
        if observation.get("robot") != self._robot:
            raise ActionCodec2Error(
                f"This episode is for the robot {self._robot!r}. Call controller.reset() first."
            )
        if self._guard and STATE in observation:
            self._guard.check(latest(observation, STATE))

    def _was_paused(self) -> bool:
        """Time this step. After longer than a plan lasts, the world is not as the plan saw it."""
        now = self._worker.now()
        gap = now - self._steps[-1] if len(self._steps) > 1 else 0
        is_long = gap > _PAUSE_SECONDS and gap > self._terms.horizon * self._tick()
        self._steps.append(now)
        return is_long

    def _begin(self, executor: Executor, observation: Mapping[str, Any]) -> _Generation:
        # A driver often overwrites its buffers while the policy is still reading them.
        seen, key = deepcopy(dict(observation)), self._terms.starts_from
        state = latest(seen, key) if key and (key == STATE or key in seen) else None
        plan = executor.begin(state, previous_first_order=seen.get(STEP))
        seen[STEP] = plan.previous_first_order
        if key == ANCHOR:
            seen.setdefault(ANCHOR, executor.last_command)
        self._latest = generation = _Generation(plan, _played(executor))
        self._timed.append(generation.arrivals)
        self._lead = None

        def frames() -> Any:
            return self._policy.plan(seen, **self._plan_options)

        self._worker.start(generation.steps(frames, self._worker, self._worker.now()))
        return generation

    def _is_due(self, generation: _Generation, executor: Executor) -> bool:
        """Whether to begin a plan now. A generation that is no longer needed is stopped."""
        frame, horizon = _played(executor) - generation.began, self._terms.horizon
        if self._worker.is_busy:
            if (
                frame >= self._replan_after
                and len(generation.arrivals) > frame + self._measured_lead()
            ):
                generation.is_enough = True
            return False
        if self._lead is None and len(self._steps) > 1:
            # Plans drift, so where overlap pays, the next is begun as early as is allowed.
            self._lead = self._overlap if self._measured_lead() else 0
        known = min(len(generation.arrivals), horizon)
        is_lost = generation.error is not None or generation.plan.dropped
        return is_lost or frame >= min(self._replan_after, known - (self._lead or 0))

    @property
    def _overlap(self) -> int:
        horizon = self._terms.horizon
        return horizon // 2 if self._max_overlap is None else min(self._max_overlap, horizon - 1)

    def _tick(self) -> float:
        """The seconds between steps, or 0 if there has been only one."""
        return float(median(np.diff(self._steps).tolist() or [0.0]))

    def _measured_lead(self) -> int:
        tick, horizon = self._tick(), self._terms.horizon
        if tick <= 0:
            return 0
        plans = [np.array(own) / tick for own in self._timed if own]
        return best_lead(plans, horizon, self._overlap)


def _played(executor: Executor) -> int:
    return executor.ticks - executor.late_ticks
