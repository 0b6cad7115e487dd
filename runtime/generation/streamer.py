"""Frames from `generate` on one thread to a control loop on another."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from ..arrays import Reals, as_array, as_row
from ..checks import finite_number
from ..errors import ActionCodec2Error
from .constraint import Constraint, Span
from .stream import ActionStream


class RowFinder(Protocol):
    """What a streamer needs of the logits processor, which imports torch."""

    constraint: Constraint

    @property
    def prompt_length(self) -> int: ...

    @property
    def max_new_tokens(self) -> int: ...

    def own_span(self, ids: list[int]) -> tuple[Span | None, bool]: ...


class ActionStreamer:
    """`generate` calls `put` and `end`; the control loop calls `next_frame` once a tick.

    No frame is skipped or guessed. When the next one is late, the loop gets a command that holds
    still, and the chunk resumes where it paused.

    Attributes:
        late_ticks: How many such commands were handed out.
    """

    def __init__(self, stream: ActionStream, processor: RowFinder) -> None:
        self._stream, self._processor = stream, processor
        self._changed = threading.Condition()
        self._ids: list[int] = []
        self._error: Exception | None = None
        # For each command handed out, how many of the chunk's frames were done by then.
        self._progress: list[int] = []
        self._commands: list[Reals] = []
        self._prompted = self._used = self._stopped = False
        self.late_ticks = 0

    @property
    def executed_steps(self) -> int:
        """How many of the chunk's frames were handed out."""
        return self._progress[-1] if self._progress else 0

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

    def start(self, generate: Callable[..., Any], *inputs: Any, **options: Any) -> threading.Thread:
        """Call `generate` on a new thread, with this streamer and its logits processor.

        If it raises, so does `next_frame`, and the loop is not left holding.
        """
        options["logits_processor"] = [*options.get("logits_processor", ()), self._processor]
        options.setdefault("max_new_tokens", self._processor.max_new_tokens)

        def run() -> None:
            try:
                generate(*inputs, streamer=self, **options)
            except Exception as error:
                with self._changed:
                    self._error = self._error or error
                    self._changed.notify_all()

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def put(self, value: Any) -> None:
        """Take the prompt, or the newest ids."""
        with self._changed:
            if self._used:
                raise ActionCodec2Error("A streamer serves one generate call; use replan().")
            if not self._is_over():
                self._guarded(self._take, as_array("The streamed ids", value))

    def end(self) -> None:
        """Generation is over. Without an end token before this, the row is truncated."""
        with self._changed:
            self._used = True
            if not self._is_over():
                self._guarded(self._close)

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
            command = stream.command([*self._progress[-2:], done + ready])
            self.late_ticks += not ready
            self._progress.append(done + ready)
            self._commands.append(command)
            return command.copy()

    def __iter__(self) -> Iterator[Reals]:
        """The chunk's frames, each as soon as it is final."""
        while (frame := self.next_frame(None)) is not None:
            yield frame

    def replan(self, current_state: Any = None) -> ActionStreamer:
        """Drop the rest of this chunk, and return a streamer that starts where it stopped."""
        with self._changed:
            executed = np.array(self._commands).reshape(1, -1, self._stream.spec.engine.space.width)
            following = self._stream.following(executed, current_state)
            self._stopped = True
            self._changed.notify_all()
            return ActionStreamer(following, self._processor)

    def _is_over(self) -> bool:
        return self._stopped or self._stream.ended or self._error is not None

    def _guarded(self, step: Callable[..., None], *arguments: Any) -> None:
        try:
            step(*arguments)
        except ActionCodec2Error as error:
            # The loop must hear of it too, or it would hold still for ever.
            self._error = error
            raise
        finally:
            self._changed.notify_all()

    def _take(self, ids: Any) -> None:
        if ids.ndim > 2 or (ids.ndim == 2 and len(ids) > 1):
            raise ActionCodec2Error(f"A streamer takes one sequence, and got ids of {ids.shape}.")
        self._ids += as_row("The streamed ids", ids.ravel())
        if not self._prompted and len(self._ids) != self._processor.prompt_length:
            raise ActionCodec2Error(
                f"The prompt has {len(self._ids)} ids, and the processor's prompt_length is "
                f"{self._processor.prompt_length}; set it for each new prompt."
            )
        self._prompted = True
        span, overridden = self._processor.own_span(self._ids)
        if span is None:
            return
        new = self._ids[span.first + len(self._stream.tokens) : span.stop]
        for model_id in new:
            self._stream.push(*self._processor.constraint.id_map.to_codec([model_id]))
        if span.ended:
            self._stream.finish()
        elif overridden:
            self._stream.abort()

    def _close(self) -> None:
        if self._processor.own_span(self._ids)[0] is None:
            raise ActionCodec2Error("Generation ended before the start marker; there is no row.")
        self._stream.abort()
