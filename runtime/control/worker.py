"""Where a controller's generations run, and the clock that times them."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterator

THREAD_NAME = "actioncodec2 planner"


class Worker:
    """Runs one generation at a time, on a thread. A simulation has another with these members."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None

    def now(self) -> float:
        """In seconds."""
        return time.perf_counter()

    @property
    def is_busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, steps: Iterator[None]) -> None:
        """Run `steps` to their end."""
        self._thread = threading.Thread(
            target=deque, args=(steps, 0), name=THREAD_NAME, daemon=True
        )
        self._thread.start()

    def wait_for(self, event: threading.Event) -> None:
        """Until the steps set it."""
        event.wait()

    def finish(self, seconds: float) -> None:
        """Wait for the steps to end, but no longer than that."""
        if self._thread is not None:
            self._thread.join(seconds)
