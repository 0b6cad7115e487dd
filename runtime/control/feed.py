"""The ids of one `generate` call, passed on to a plan as they come."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Protocol

from ..arrays import as_array, as_row
from ..errors import ActionCodec2Error
from ..generation.constraint import Constraint, Span


class RowFinder(Protocol):
    """What a feed needs of the logits processor, which imports torch."""

    constraint: Constraint

    @property
    def prompt_length(self) -> int: ...

    @property
    def max_new_tokens(self) -> int: ...

    def own_span(self, ids: list[int], seen: int = 0) -> tuple[Span | None, bool]: ...


class Row(Protocol):
    """What a feed fills."""

    @property
    def ended(self) -> bool: ...

    @property
    def dropped(self) -> bool: ...

    def fail(self, error: Exception) -> None: ...

    def push(self, token: int) -> object: ...

    def finish(self, *, complete: bool) -> object: ...

    def abort(self) -> object: ...


class _Dropped(Exception):
    """Leaves `generate` from inside its streamer, which works whatever `generate` is."""


class RowFeed:
    """A `streamer=` for one `generate` call, which calls `put` and `end`."""

    def __init__(self, row: Row, processor: RowFinder) -> None:
        self._row, self._processor = row, processor
        self._ids: list[int] = []
        self._started = self._prompted = self._used = self._failed = False

    def start(self, generate: Callable[..., Any], *inputs: Any, **options: Any) -> threading.Thread:
        """Call `generate` on a new thread, with this streamer and its logits processor.

        If it raises, so does the executor's `next_frame`, and the loop is not left holding. It is
        stopped at its next id once the plan is aborted or dropped.
        """
        options["logits_processor"] = [*options.get("logits_processor", ()), self._processor]
        options.setdefault("max_new_tokens", self._processor.max_new_tokens)

        self._started = True

        def run() -> None:
            try:
                generate(*inputs, streamer=self, **options)
            except _Dropped:
                self._row.abort()
            except Exception as error:
                self._fail(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def put(self, value: Any) -> None:
        """Take the prompt, or the newest ids."""
        if self._used:
            raise ActionCodec2Error("A streamer serves one generate call; begin another plan.")
        if self._started and self._row.dropped:
            raise _Dropped
        self._guarded(self._take, value)

    def end(self) -> None:
        """Generation is over. Without an end token before this, the row is truncated."""
        self._used = True
        self._guarded(self._close)

    def _fail(self, error: Exception) -> None:
        """An error in `put` also ends `generate`, and is reported only once."""
        if not self._failed:
            self._failed = True
            self._row.fail(error)

    def _guarded(self, step: Callable[..., None], *arguments: Any) -> None:
        if self._failed or self._row.ended:
            return
        try:
            step(*arguments)
        except ActionCodec2Error as error:
            self._fail(error)
            raise

    def _take(self, value: Any) -> None:
        ids, seen = as_array("The streamed ids", value), len(self._ids)
        if ids.ndim > 2 or (ids.ndim == 2 and len(ids) > 1):
            raise ActionCodec2Error(f"A streamer takes one sequence, and got ids of {ids.shape}.")
        self._ids += as_row("The streamed ids", ids.ravel())
        if not self._prompted and len(self._ids) != self._processor.prompt_length:
            raise ActionCodec2Error(
                f"The prompt has {len(self._ids)} ids, and the processor's prompt_length is "
                f"{self._processor.prompt_length}; set it for each new prompt."
            )
        self._prompted = True
        span, overridden = self._processor.own_span(self._ids, seen)
        if span is None:
            return
        for model_id in self._ids[max(span.first, seen) : span.stop]:
            self._row.push(*self._processor.constraint.id_map.to_codec([model_id]))
        if span.ended:
            self._row.finish(complete=True)
        elif overridden:
            self._row.abort()

    def _close(self) -> None:
        if self._processor.own_span(self._ids)[0] is None:
            raise ActionCodec2Error("Generation ended before the start marker; there is no row.")
        self._row.abort()
