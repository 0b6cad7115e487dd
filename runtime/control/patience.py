"""How long an executor puts up with a fault before it raises."""

from __future__ import annotations

from ..checks import whole_number


class Patience:
    """Counts bad ticks, and forgives one for each good tick since.

    A count of bad ticks in a row would never notice a policy that fails all but once a plan.
    """

    def __init__(self, name: str, limit: int | None) -> None:
        self.limit = None if limit is None else whole_number(name, limit, 0, 2**62)
        self._owed = self._good_ticks = 0

    def runs_out(self, good_ticks: int) -> bool:
        """Count a bad tick, given all the good ones so far. After True, it counts afresh."""
        self._owed = max(self._owed - (good_ticks - self._good_ticks), 0) + 1
        self._good_ticks = good_ticks
        if self.limit is None or self._owed <= self.limit:
            return False
        self.reset()
        return True

    def reset(self) -> None:
        """Forgive all the bad ticks so far."""
        self._owed = 0
