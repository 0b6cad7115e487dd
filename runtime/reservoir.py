"""A uniform, seeded sample of bounded size, taken while the items stream past."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

Item = TypeVar("Item")


class Reservoir(Generic[Item]):
    """Keeps items whose costs add up to at most `room`, and always at least one.

    The n-th item offered has the seed's n-th random number as its key, and the smallest keys stay.
    So the sample does not depend on who reads which part of the data, or when.
    """

    def __init__(self, seed: int, room: int, most_items: float = math.inf) -> None:
        self.seed, self.room, self.most_items = seed, room, most_items
        self.offered, self.cost, self.cutoff = 0, 0, 1.0
        # A heap of (negated key, place among those offered, cost, item).
        self.entries: list[tuple[float, int, int, Item]] = []
        self._random: np.random.Generator | None = None

    def offer(self, count: int, make: Callable[[int], tuple[int, Item]]) -> None:
        """Offer `count` items. `make(index)` gives the cost and the item, for those that enter."""
        if self._random is None:
            self._random = np.random.Generator(np.random.PCG64(self.seed).advance(self.offered))
        keys = self._random.random(count)
        for index in np.flatnonzero(keys < self.cutoff).tolist():
            if keys[index] < self.cutoff:
                self._keep((-keys[index], self.offered + index, *make(index)))
        self.offered += count

    def items(self) -> list[Item]:
        """Those that are kept, in the order in which they were offered."""
        return [entry[3] for entry in sorted(self.entries, key=lambda entry: entry[1])]

    def piece(self, offered_before: int) -> Reservoir[Item]:
        """An empty reservoir that reads on from that place in the data, for `absorb`."""
        piece: Reservoir[Item] = Reservoir(self.seed, self.room, self.most_items)
        piece.offered, piece.cutoff = offered_before, self.cutoff
        return piece

    def absorb(self, piece: Reservoir[Item]) -> None:
        """Take in what a piece has read."""
        # What the piece had no room for would not fit here either, nor would any larger key.
        while self.entries and -self.entries[0][0] >= piece.cutoff:
            self._drop_largest()
        self.cutoff = min(self.cutoff, piece.cutoff)
        for entry in piece.entries:
            if -entry[0] < self.cutoff:
                self._keep(entry)

    def _keep(self, entry: tuple[float, int, int, Item]) -> None:
        heapq.heappush(self.entries, entry)
        self.cost += entry[2]
        while len(self.entries) > (1 if self.cost > self.room else self.most_items):
            self._drop_largest()

    def _drop_largest(self) -> None:
        negated, _, cost, _ = heapq.heappop(self.entries)
        self.cutoff, self.cost = -negated, self.cost - cost
