"""An executor for a host that plays whole chunks itself, as LeRobot's real-time chunking does.

The host replaces its queue with each new chunk, less the frames that it played meanwhile. So a
chunk is what an executor would send from the observation on: the old plan until the new one is
there, and then the blend into it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Flags, Floats, Reals, as_reals
from ...checks import whole_number
from ...control.bounds import clamped_too_long
from ...control.controller import PlanTerms
from ...control.executor import Executor
from ...control.lead import blend_for
from ...control.patience import Patience
from ...control.plan import Plan
from ...control.readings import latest, starting_key
from ...errors import ActionCodec2Error, warn
from ...generation.continuation import start_after
from ...keys import ANCHOR, STEP
from ...spaces.component import Start
from ...windows.window_coder import as_recorded

Observation = Mapping[str, Any]
# What LeRobot may take to prepare an observation and to queue its chunk.
_HANDLING_SECONDS = 0.02


def new_executor(terms: PlanTerms, seen: Observation, last: Any = None, **options: Any) -> Executor:
    """For a robot that stands as it is `seen`, and whose `last` command may be known."""
    key = starting_key(terms.codec.action_space, terms.starts_from, seen, last is not None)
    state = latest(seen, key) if key else last
    options |= {"last_command": last, "previous_first_order": seen.get(STEP), "fps": terms.fps}
    executor: Executor = terms.codec.executor(terms.horizon, state, dtype="float32", **options)
    return executor


def begin(executor: Executor, terms: PlanTerms, seen: Observation) -> tuple[Plan, Observation]:
    """A new plan, and the observation with what its chunk counts from."""
    seen = {ANCHOR: executor.last_command, **seen} if terms.starts_from == ANCHOR else seen
    plan = executor.begin(latest(seen, terms.starts_from) if terms.starts_from else None)
    return plan, {STEP: plan.previous_first_order, **seen}


def left_overs(given: Any, size: int, width: int) -> list[Reals | None]:
    """LeRobot's `prev_chunk_left_over`, (n, D) or (B, n, D), for each robot of a batch."""
    if given is None or not given.numel():
        return [None] * size
    frames = as_reals("prev_chunk_left_over", given.detach().float().cpu())
    batch = frames[None] if frames.ndim == 2 else frames
    if batch.ndim != 3 or batch.shape[::2] != (size, width):
        raise ActionCodec2Error(
            f"prev_chunk_left_over has shape {frames.shape}; it must be ({size}, frames, {width})."
        )
    return list(batch)


def ask_for_whole_left_overs(config: Any) -> None:
    """LeRobot passes on only `execution_horizon` frames, and the old plan may play for longer."""
    if getattr(config, "rtc_config", None) is not None:
        config.rtc_config.execution_horizon = config.chunk_size


class _Sent(NamedTuple):
    """A chunk's commands and which were clamped, both (T, D), what preceded them, and when."""

    commands: Reals
    clamped: Flags
    start: Start
    began: float


class Relay:
    """One robot's chunks in one episode. Call `begin` before the policy, and `finish` after it.

    Args:
        margin, max_clamped_ticks: As for `codec.executor`.
    """

    def __init__(
        self, terms: PlanTerms, margin: float | None, max_clamped_ticks: int | None = None
    ) -> None:
        self._terms, self._margin, self._space = terms, margin, terms.codec.action_space
        self._recorded, width = as_recorded(self._space), self._space.width
        self._patience = [Patience("max_clamped_ticks", max_clamped_ticks) for _ in range(width)]
        self._free_ticks = [0] * width
        self._sent: _Sent | None = None

    def begin(self, seen: Observation, left_over: Reals | None, usually_played: int) -> Observation:
        """The observation to show the policy.

        Args:
            left_over: The last chunk's frames that are still to be played, (n, D). With None,
                the robot is taken to be at rest, and `usually_played` of them to have been played.
        """
        self._began, terms, sent = perf_counter(), self._terms, self._sent
        self._old = old = np.zeros((0, 0)) if left_over is None else self._unpadded(left_over)
        self._old_clamped = np.zeros((len(old), self._space.width), bool)
        played = terms.horizon - len(old)
        if sent is not None and len(old):
            # After a change of task, LeRobot may have thrown that chunk away and kept an older one.
            is_ours = np.array_equal(old, sent.commands[played:])
            if is_ours:
                self._old_clamped = sent.clamped[played:]
            # Frames that are all alike do not tell how many were played, so the clock must.
            if _repeats(old) == len(old):
                played = max(round((self._began - sent.began) * (terms.fps or 0)), played, 1)
            self._count_clamps(sent.clamped[:played])
            if is_ours:
                seen = {**self._after(sent, played), **seen}
        elif sent is not None:
            self._count_clamps(sent.clamped[:usually_played])
        blend = blend_for(terms.horizon - played, played)
        # Frames that will never be played may be clamped too, so the executor does not judge that.
        options = {"margin": self._margin, "blend": blend, "max_clamped_ticks": None}
        self._executor = new_executor(terms, seen, old[0] if len(old) else None, **options)
        if len(old):
            before, _ = begin(self._executor, terms, seen)
            before.extend(self._as_planned(old, before.current_state))
        self._plan, seen = begin(self._executor, terms, seen)
        return seen

    def finish(self, chunk: Reals, delay: int | None) -> Reals:
        """The commands (T, D) for the policy's chunk. `delay` is LeRobot's `inference_delay`."""
        executor, plan, switch = self._executor, self._plan, self._switch(delay)
        commands, counts = [], [executor.clamped]
        for tick in range(self._terms.horizon):
            if tick == switch:
                plan.play(chunk)
            commands.append(executor.next_frame())
            counts.append(executor.clamped)
        sent, clamped = np.array(commands), np.diff(counts, axis=0) > 0
        if switch:
            sent[:switch], clamped[:switch] = self._old[:switch], self._old_clamped[:switch]
        start = Start(*map(_batched, (plan.current_state, plan.previous_first_order)))
        self._sent = _Sent(sent.copy(), clamped, start, self._began)
        return sent

    def _switch(self, delay: int | None) -> int:
        """The frame at which the new plan takes over. The host must not have played past it."""
        if not (known := len(self._old)):
            return 0
        ticks = whole_number("inference_delay", delay or 0, 0, 2**31)
        # LeRobot foretells the delay from earlier plans, and a longer row takes longer than those.
        if ticks and (fps := self._terms.fps):
            ticks = max(ticks, math.ceil((perf_counter() - self._began + _HANDLING_SECONDS) * fps))
        if ticks > known and self._may_be_cut:
            warn(
                f"The new plan is {ticks} ticks late, and prev_chunk_left_over has {known} frames. "
                "If more were left, the robot will jump. Pass them all."
            )
        # An executor blends only from a plan that it has been playing.
        return min(max(ticks, 1), known, self._terms.horizon - 1)

    def _unpadded(self, frames: Reals) -> Reals:
        """LeRobot fills it up with copies of the last frame, which the robot will never get."""
        horizon = self._terms.horizon
        self._may_be_cut = len(frames) < horizon
        if self._sent is None or self._may_be_cut:
            return frames[:horizon]
        padding = max(_repeats(frames) - _repeats(self._sent.commands), 0)
        return frames[: min(len(frames) - padding, horizon)]

    def _after(self, sent: _Sent, played: int) -> Observation:
        """Where the commands so far have led, for a policy that counts from that."""
        done = sent.commands[None, :played]
        known: dict[str, Any] = {STEP: start_after(self._recorded, done, sent.start).velocity}
        if self._terms.starts_from == ANCHOR:
            known[ANCHOR] = done[:, -1] if played else sent.start.state
        return {key: values[0] for key, values in known.items() if values is not None}

    def _as_planned(self, commands: Reals, state: Floats | None) -> Reals:
        """Commands hold positions where a plan has offsets."""
        frames, start = commands[None].astype(np.float64), Start(_batched(state))
        for part, recorded in zip(self._space.components, self._recorded.components, strict=True):
            if part.mode == "offset":
                path = recorded.to_trajectory(frames, start)
                frames[..., part.columns] = part.to_actions(path, start)
        return np.asarray(frames[0])

    def _count_clamps(self, played: Flags) -> None:
        for (_, at), is_clamped in np.ndenumerate(played):
            if not is_clamped:
                self._free_ticks[at] += 1
            elif (patience := self._patience[at]).runs_out(self._free_ticks[at]):
                raise clamped_too_long(self._space, self._executor.bounds, at, patience.limit)


def _batched(values: Floats | None) -> Floats | None:
    return None if values is None else values[None]


def _repeats(frames: Reals) -> int:
    """How many frames at the end equal the last."""
    return int(np.logical_and.accumulate((frames == frames[-1]).all(axis=1)[::-1]).sum())
