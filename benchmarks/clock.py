"""A simulated clock for a `Controller`, on which a model takes the time that it is said to."""

from __future__ import annotations

import threading
from collections.abc import Iterator


class SimulatedWorker:
    """In place of the controller's thread. A policy calls `think`, and then yields no frames."""

    def __init__(self) -> None:
        self._time = self._model_time = 0.0
        self._steps: Iterator[None] | None = None

    def think(self, seconds: float) -> None:
        self._model_time += seconds

    def tick(self, seconds: float) -> None:
        """Let time pass, and the model go as far as it gets in it."""
        self._time += seconds
        self._catch_up()

    def now(self) -> float:
        return self._time

    @property
    def is_busy(self) -> bool:
        return self._steps is not None

    def start(self, steps: Iterator[None]) -> None:
        self._steps, self._model_time = steps, self._time
        self._catch_up()

    def wait_for(self, event: threading.Event) -> None:
        while not event.is_set():
            self.tick(self._model_time - self._time)

    def finish(self, seconds: float) -> None:
        while self.is_busy:
            self.tick(self._model_time - self._time)

    def _catch_up(self) -> None:
        while self._steps is not None and self._model_time <= self._time + 1e-9:
            if next(self._steps, self) is self:
                self._steps = None
