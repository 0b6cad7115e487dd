"""Learning merges, in NumPy.

Whether an occurrence is valid changes as its neighbours merge, so pairs wait under their plain
count, which is an upper bound, and are counted exactly only at the top of the heap. A pair that
falls short there keeps the lower count for the rest of the round, and starts the next round from
its plain count again. Each round lowers the bar by a quarter. The kernels make the same choices.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable

import numpy as np

from ..arrays import Cells, Integers
from .layout import NO_ATOM, SparseLayout, sparse_frames
from .merges import EVERY_FRAME, FRAME, FRAME_BITS, lowest_bit, span_of

Pair = tuple[int, int, int]
MIN_OCCURRENCES = 2


def _pack(left: Integers | int, right: Integers | int, offset: Integers | int) -> Integers:
    return np.asarray(left << 21 | right << 5 | offset, np.int64)


class _Corpus:
    """All chunks on one time axis, with the live token at each (root frame, lead slot)."""

    def __init__(self, layout: SparseLayout, batches: list[Cells], lookahead: int) -> None:
        self._end = layout.slots
        parts = [np.full((lookahead, layout.slots + 1), NO_ATOM, np.int32)]
        for cells in batches:
            gap = ((0, 0), (0, lookahead), (0, 0))
            frames = np.pad(sparse_frames(layout, cells), gap, constant_values=NO_ATOM)
            parts.append(frames.reshape(-1, layout.slots + 1))
        self._grid = np.concatenate(parts)
        self.windows: list[int] = []
        self._leads: list[int] = []
        self._roots: list[Integers] = []
        for atom, (slot, _) in enumerate(layout.atoms):
            self._add(1 << slot, np.flatnonzero(self._grid[:, slot] == atom))

    def _add(self, window: int, roots: Integers) -> None:
        self.windows.append(window)
        self._leads.append(lowest_bit(window))
        self._roots.append(roots)

    def _closed(self, token: int) -> int:
        return (self.windows[token] >> self._end & EVERY_FRAME) * FRAME

    def pairs_with(self, token: int, lookahead: int) -> Integers:
        """(count, packed pair) for the pairs of `token` with itself and with earlier ids."""
        found = [np.empty((0, 2), np.int64)]
        leads = np.array(self._leads[: token + 1])
        for shift in range(1 - lookahead, lookahead):
            others = self._grid[self._roots[token] + shift].ravel()
            counts = np.bincount(others[others != NO_ATOM], minlength=token + 1)[: token + 1]
            ids = np.flatnonzero(counts >= MIN_OCCURRENCES)
            ids = ids if shift > 0 else ids[ids != token]
            first = leads[token] < leads[ids] if shift == 0 else shift > 0
            keys = np.where(first, _pack(token, ids, abs(shift)), _pack(ids, token, abs(shift)))
            found.append(np.stack([counts[ids], keys], axis=1))
        return np.concatenate(found)

    def occurrences(self, pair: Pair, lookahead: int) -> Integers:
        left, right, offset = pair
        closes_later_only = offset and self._closed(right) and not self._closed(left)
        if closes_later_only or offset + span_of(self.windows[right]) > lookahead:
            return np.empty(0, np.int64)
        if len(self._roots[left]) <= len(self._roots[right]):
            roots = self._roots[left]
            return roots.compress(self._grid[roots + offset, self._leads[right]] == right)
        roots = self._roots[right] - offset
        return roots.compress(self._grid[roots, self._leads[left]] == left)

    def valid(self, pair: Pair, roots: Integers) -> Integers:
        """Those occurrences that may merge and do not overlap an earlier one."""
        left, right, offset = pair
        closed = self._closed(right)
        for later in range(1, offset + 1) if closed else ():
            others = self._grid[roots + later]
            if later == offset:
                others[:, self._leads[right]] = NO_ATOM
            blocks = np.zeros(len(self.windows) + 1, bool)
            for other in np.unique(others[others != NO_ATOM]).tolist():
                blocks[other] = bool(self.windows[other] >> FRAME_BITS * (offset - later) & closed)
            roots = roots[~blocks[others].any(axis=1)]
        if left == right and len(roots):
            roots = roots[np.argsort(roots % offset, kind="stable")]
            index = np.arange(len(roots))
            chained = np.diff(roots, prepend=roots[0]) == offset
            chain_start = np.maximum.accumulate(np.where(chained, 0, index))
            roots = np.sort(roots[(index - chain_start) % 2 == 0])
        return roots

    def merge(self, pair: Pair, roots: Integers) -> None:
        left, right, offset = pair
        self._grid[roots + offset, self._leads[right]] = NO_ATOM
        self._grid[roots, self._leads[left]] = len(self.windows)
        self._add(self.windows[left] | self.windows[right] << FRAME_BITS * offset, roots)
        for part in (left, right):
            old = self._roots[part]
            self._roots[part] = old[self._grid[old, self._leads[part]] == part]

    def uses(self) -> list[int]:
        return [len(roots) for roots in self._roots]


def _learn(
    corpus: _Corpus, size: int, lookahead: int, unordered: bool, advance: Callable[[int], object]
) -> list[Pair]:
    merges: list[Pair] = []
    if len(corpus.windows) >= size:
        return merges
    waiting = [corpus.pairs_with(token, lookahead) for token in range(len(corpus.windows))]
    heap: list[tuple[int, Pair, Pair]] = []

    def admit(pairs: Integers) -> None:
        waiting.append(pairs[pairs[:, 0] < bar])
        for count, key in pairs[pairs[:, 0] >= bar].tolist():
            left, right, offset = pair = key >> 21, key >> 5 & 0xFFFF, key & 31
            tie = (min(left, right), max(left, right), offset) if unordered else pair
            heapq.heappush(heap, (-count, tie, pair))

    bar = max(MIN_OCCURRENCES + 1, *corpus.uses())
    while bar > MIN_OCCURRENCES and len(corpus.windows) < size:
        bar = max(MIN_OCCURRENCES, bar * 3 // 4)
        pairs = np.concatenate(waiting)
        waiting.clear()
        admit(pairs)
        while heap and len(corpus.windows) < size:
            negated, tie, pair = heapq.heappop(heap)
            roots = every = corpus.occurrences(pair, lookahead)
            if len(roots) >= -negated:
                roots = corpus.valid(pair, roots)
            if len(roots) >= -negated:
                corpus.merge(pair, roots)
                merges.append(tie)
                admit(corpus.pairs_with(len(corpus.windows) - 1, lookahead))
                advance(1)
            elif len(roots) >= bar:
                heapq.heappush(heap, (-len(roots), tie, pair))
            elif len(every) >= MIN_OCCURRENCES:
                waiting.append(np.array([[len(every), _pack(*pair)]]))
    return merges


def train(
    layout: SparseLayout,
    batches: list[Cells],
    sizes: tuple[int, int],
    lookahead: int,
    advance: Callable[[int], object],
) -> tuple[list[Pair], list[Pair], list[int]]:
    """The spatial and temporal merges up to `sizes`, and each id's uses at the end."""
    corpus = _Corpus(layout, batches, lookahead)
    spatial = _learn(corpus, sizes[0], 1, True, advance)
    temporal = _learn(corpus, sizes[1], lookahead, False, advance)
    return spatial, temporal, corpus.uses()
