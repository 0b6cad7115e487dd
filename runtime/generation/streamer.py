"""Frames from `generate` on one thread to a control loop on another."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Reals
from ..checks import finite_number
from ..spaces.continuation import Pauses
from .feed import RowFeed, RowFinder
from .stream import ActionStream


class ActionStreamer(RowFeed):
    """`generate` calls `put` and `end`; the control loop calls `next_frame` once a tick.

    No frame is skipped or guessed. When the next one is late, the loop gets a command that holds
    still, and the chunk resumes where it paused. For a whole episode, see `Executor`.

    Attributes:
        late_ticks: How many such commands were handed out.
    """

    def __init__(self, stream: ActionStream, processor: RowFinder) -> None:
        super().__init__(stream, processor)
        self._stream, self._pauses = stream, Pauses(stream.spec.engine.space, stream.start)
        self._commands: list[Reals] = []
        self.late_ticks = 0

    @property
    def executed_steps(self) -> int:
        """How many of the chunk's frames were handed out."""
        return len(self._commands) - self.late_ticks

    @property
    def truncated(self) -> bool:
        """Whether the row was cut, so that its last frames only hold still."""
        with self._changed:
            return self._stream.truncated or self._error is not None

    @property
    def current_state(self) -> Any:
        """The state that this chunk starts from, (D,)."""
        return self._stream.current_state

    @property
    def previous_first_order(self) -> Any:
        """The physical step into that state, (D,)."""
        return self._stream.previous_first_order

    def next_frame(self, timeout: float | None = 0.0) -> Reals | None:
        """The next command (D,), or None after the last.

        It waits up to `timeout` seconds, or without limit for None, and then holds still. If the
        row went wrong, this raises once the frames before the fault are out.
        """
        wait = None if timeout is None else max(finite_number("timeout", timeout), 0.0)
        with self._changed:
            done, stream = self.executed_steps, self._stream
            self._changed.wait_for(lambda: stream.released > done or self._is_over(), wait)
            ready = stream.released > done
            if self._stopped or (not ready and stream.ended):
                return None
            if not ready and self._error is not None:
                raise self._error
            frame = stream.frames_from(done, done + 1)[0] if ready else self._last_command()
            command = self._pauses.command(frame, ready)
            self.late_ticks += not ready
            self._commands.append(command)
            return command.copy()

    def __iter__(self) -> Iterator[Reals]:
        """The chunk's frames, each as soon as it is final."""
        while (frame := self.next_frame(None)) is not None:
            yield frame

    def replan(self, current_state: Any = None) -> ActionStreamer:
        """Drop the rest of this chunk, and return a streamer that starts where it stopped.

        Pass the observed `current_state`, (D,), if the codec was fitted on states. Until its first
        frame, the new streamer repeats the last command either way.
        """
        with self._changed:
            executed = np.array(self._commands).reshape(1, -1, self._stream.spec.engine.space.width)
            following = self._stream.following(executed, current_state)
            self._stopped = True
            self._changed.notify_all()
            return ActionStreamer(following, self._processor)

    def _last_command(self) -> Reals:
        if self._commands:
            return self._commands[-1]
        stream = self._stream
        return np.array(
            stream.spec.decode([[]], np.zeros(1, bool), stream.start, stream.dtype)[0][0, 0]
        )
