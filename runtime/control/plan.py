"""One row of an executor: ids come in on any thread, and poses go out to the control loop."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Floats, Reals, as_reals, first_index, require_finite
from ..errors import ActionCodec2Error
from ..generation.stream import ActionStream
from ..spaces.component import Carry, Start
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.space import ActionSpace
from .feed import RowFeed, RowFinder


def fence_for(space: ActionSpace, start: Start, pose: Floats, usual: Floats) -> Floats:
    """The lowest and highest pose, (2, D). Limits on increments count from the latest state."""
    fence = usual.copy()
    for part in space.moving:
        if isinstance(part, Linear) and part.sums:
            at = list(part.columns)
            fence[:, at] = np.concatenate(part.bounds(start, 1)) + pose[at]
    return fence


def _meant_levels(space: ActionSpace, part: Levels, values: Floats) -> Floats:
    """The level that each value (T, columns) stands for. A blend of two stands for neither."""
    levels, snapped = np.array(part.values), part.snapped(values)
    gaps = np.diff(levels, prepend=-np.inf, append=np.inf)[np.searchsorted(levels, values)]
    # Among many fine levels, either neighbour will do.
    doubt = np.where(gaps >= np.ptp(levels) / 4, gaps * (0.45 if part.tolerance else 0.251), np.inf)
    if (unclear := np.abs(values - snapped) > np.minimum(doubt, part.near)).any():
        frame, at = first_index(unclear)
        raise ActionCodec2Error(
            f"Frame {frame} has {values[frame, at]:g} in {space.label(part.columns[at])}, which is "
            f"not clearly one of its {part.summary()}. Choose a level for it. To merge samples, "
            "use consensus and not a mean."
        )
    return snapped


class Course:
    """A plan's frames as poses. The control loop reads it with no lock, so `ready` is set last.

    Attributes:
        began: The time of its frame 0, on a clock that stops while the robot holds.
        poses: (T, D), of which the first `ready` are known.
    """

    def __init__(self, stream: ActionStream, began: int, pose: Floats, usual: Floats) -> None:
        space, start = stream.spec.engine.space, stream.start
        self.began, self.ready, self._start = began, 0, start
        self.is_dropped = False
        self.fence = fence_for(space, start, pose, usual)
        self.poses = np.zeros((stream.spec.horizon, space.width))
        self._parts, self._pose = [], pose
        # For accelerations after a hold: a pose of the plan, and the robot's that stands for it.
        self._root: tuple[Floats, Floats] | None = None
        for part in space.components:
            origin = pose[list(part.channels)] * part.sums
            if part.mode == "absolute":
                origin = part.pose(part.anchored(start, 1)[0])
            elif part.mode == "offset" and start.state is not None:
                origin = part.pose(start.state[0, part.columns])
            self._parts.append((part, origin, Carry(), Carry()))

    def has(self, tick: int) -> bool:
        """Whether the pose for this tick is known."""
        return tick - self.began < self.ready

    def pose(self, frame: int) -> Floats:
        """That of a frame which is ready, (D,), or with -1 the pose that the plan starts from."""
        pose: Floats = self.poses[frame] if frame >= 0 else self._pose
        if self._root is not None:
            pose, (planned, real) = pose.copy(), self._root
            for part, *_ in self._parts:
                if part.mode == "acceleration":
                    at = list(part.channels)
                    pose[at] = part.moved(real[at], part.between(planned[at], pose[at])[None])[0]
        return pose

    def resume(self, frame: int, pose: Floats) -> None:
        """Let accelerations go on at this frame from `pose`, wherever the plan had them."""
        self._root = self.poses[frame - 1] if frame else self._pose, pose.copy()

    def extend(self, frames: Reals) -> None:
        """Take the next final frames, (n, D)."""
        new = slice(self.ready, self.ready + len(frames))
        for part, origin, carry, turns in self._parts if len(frames) else ():
            path = part.to_trajectory(frames[None], self._start, carry)[0]
            poses = part.moved(origin, path)
            if isinstance(part, Linear) and part.period:
                # The state may have wrapped, while the commands have gone on round.
                poses = part.unwrapped(poses[None], self._pose[None, None, part.columns], turns)[0]
            self.poses[new, part.channels] = poses
        self.ready = new.stop


class Plan:
    """One row for an `Executor`, which `executor.begin` returns. Any thread may call it.

    Its calls return the frames (n, D) that have become final, as a stream's do. Those are for
    logging: send the robot only what `executor.next_frame` returns.
    """

    def __init__(
        self, stream: ActionStream, course: Course, report: Callable[[Exception], None]
    ) -> None:
        self.spec, self._stream, self._course, self._report = stream.spec, stream, course, report
        self._lock, self._cut, self._played = threading.Lock(), False, False

    @property
    def current_state(self) -> Floats | None:
        """The state that this plan starts from, (D,)."""
        return self._stream.current_state

    @property
    def previous_first_order(self) -> Floats | None:
        """The physical step that the last command before it made, (D,)."""
        return self._stream.previous_first_order

    @property
    def tokens(self) -> list[int]:
        """The ids taken so far."""
        return self._stream.tokens

    @property
    def ended(self) -> bool:
        """Whether it was finished, played or aborted."""
        return self._cut or self._stream.ended or (self._played and self._is_full)

    @property
    def truncated(self) -> bool:
        """Whether the row was aborted, or forced to end by `max_tokens`."""
        return self._cut or self._stream.truncated

    @property
    def dropped(self) -> bool:
        """Whether no further frame of it will be played, so that generating it can stop."""
        return self._cut or self._course.is_dropped

    def push(self, token: int) -> Reals:
        """Take one id. One that is not allowed raises, and leaves the plan as it was."""
        return self._extend(lambda: self._stream.push(token))

    def finish(self, *, complete: bool | None = None) -> Reals:
        """End a whole row, as `ActionStream.finish` does."""
        if self._stream.truncated or complete is False:
            self.abort()
        return self._extend(lambda: self._stream.finish(complete=complete))

    def play(self, actions: Any) -> None:
        """Take a whole chunk, (T, D), in place of a row: for one, the `consensus` of several rows.

        Encoding that again would round it again. The executor's bounds apply all the same.
        """
        shape = as_reals("actions", actions).shape
        if shape != self._course.poses.shape:
            raise ActionCodec2Error(
                f"actions has shape {shape}; it must be {self._course.poses.shape}, the "
                "executor's horizon and the action's columns."
            )
        self.extend(actions)

    def extend(self, actions: Any) -> None:
        """`play`, for a chunk that comes in parts: its next frames, (n, D)."""
        space, frames = self.spec.engine.space, as_reals("actions", actions).astype(np.float64)
        if frames.ndim != 2 or frames.shape[1] != space.width:
            raise ActionCodec2Error(
                f"actions has shape {frames.shape}; it must be (frames, {space.width})."
            )
        if not len(frames):
            return
        require_finite("actions", frames, ("frame", "column"))
        space.to_trajectories(frames[None], self._stream.start)  # Refuses what is no rotation.
        for part in space.components:
            if isinstance(part, Levels):
                frames[:, part.columns] = _meant_levels(space, part, frames[:, part.columns])
        with self._lock:
            room = self.spec.horizon - self._course.ready
            if self._stream.ended or self.tokens or len(frames) > room:
                raise ActionCodec2Error(
                    f"This plan has a row, or no room for {len(frames)} more frames. A chunk needs "
                    "a new plan, from executor.begin()."
                )
            self._played = self._played or not self._cut
            self._course.extend(frames[:0] if self._cut else frames)

    def fail(self, error: Exception) -> None:
        """Say that the policy broke. The executor holds for one tick, and then raises `error`."""
        self._report(error)

    def abort(self) -> None:
        """End a row that was cut. Its final frames still play, and its generation stops.

        It does nothing to a plan that has ended, since another thread may end one at any moment.
        """
        with self._lock:
            self._cut = self._cut or not (self.ended or self._is_full)

    def streamer(self, processor: RowFinder) -> RowFeed:
        """A `streamer=` that fills this plan from `generate`. Its `start` runs that on a thread."""
        if processor.constraint.grammar.key != self.spec.grammar.key:
            raise ActionCodec2Error(
                "The logits processor and the executor must be made from the same codec, with the "
                "same horizon, fps and max_tokens."
            )
        return RowFeed(self, processor)

    @property
    def _is_full(self) -> bool:
        return self._course.ready == self.spec.horizon

    def _extend(self, release: Callable[[], Reals]) -> Reals:
        with self._lock:
            if self._played:
                raise ActionCodec2Error("This plan has played a chunk; begin a new one for a row.")
            frames = np.zeros((0, self.spec.engine.space.width)) if self._cut else release()
            self._course.extend(frames)
            return frames
