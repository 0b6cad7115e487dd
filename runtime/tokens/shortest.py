"""The search for a short row (parser version 1), in plain Python.

A beam search for an exact cover of the chunk's atoms. Each step adds one token, which must cover
the lowest slot left in the earliest frame left. docs/method.md states the order of ties; a change
that moves any id needs a new parser version.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from .layout import NO_ATOM
from .merge_order import atom_roots, in_row_order
from .merges import FRAME, FRAME_BITS, Vocabulary, lowest_bit, set_bits

PARSER_VERSION = 1
# Twice this shortens rows by under 1%, and takes a third longer.
BEAM_WIDTH = 4
SEARCH_LOOKAHEAD = 8
WHOLE_TOKEN = 1024


def usual_shares(vocabulary: Vocabulary, uses: list[int]) -> list[int]:
    """Each atom's mean share of the token that covers it, out of WHOLE_TOKEN."""
    sizes = vocabulary.summed([1] * vocabulary.layout.atom_count)
    counts = list(uses)
    shares = [count * (WHOLE_TOKEN << 10) // size for count, size in zip(uses, sizes, strict=True)]
    for token, left, right, _ in reversed(vocabulary.merges):
        for part in (left, right):
            counts[part] += counts[token]
            shares[part] += shares[token]
    return [
        max(1, shares[atom] // (counts[atom] << 10)) if counts[atom] else WHOLE_TOKEN
        for atom in range(vocabulary.layout.atom_count)
    ]


class _Path(NamedTuple):
    gain: int
    front: int
    covered: int
    # The path has closed a later frame whose atoms it has yet to cover from this root.
    in_debt: bool
    parent: _Path | None
    token: int


class ShortestParser:
    def __init__(self, vocabulary: Vocabulary, weights: list[int], beam_width: int) -> None:
        self.vocabulary = vocabulary
        self.gains = vocabulary.summed(weights)
        self.beam_width = beam_width

    def parse(self, frames: list[list[int]]) -> list[int]:
        search = _Search(self, frames)
        beam = [_Path(0, 0, 0, False, None, 0)]
        while not (done := [path for path in beam if path.front > search.last]):
            children: dict[tuple[int, int, int], _Path] = {}
            for path in beam:
                for child in search.children(path):
                    children.setdefault((child.gain, child.front, child.covered), child)
            ranked = sorted(children.values(), key=lambda child: -child.gain)
            beam = ranked[: self.beam_width]
            # A debt may prove unpayable, whereas single atoms always finish a path without one.
            if all(path.in_debt for path in beam):
                beam.append(next(path for path in ranked if not path.in_debt))
        instances, path = [], done[0]
        while path.parent is not None:
            instances.append((path.parent.front, path.token))
            path = path.parent
        return in_row_order(self.vocabulary, instances)


class _Search:
    """The tokens that fit each place of one chunk."""

    def __init__(self, parser: ShortestParser, frames: list[list[int]]) -> None:
        vocabulary = self._vocabulary = parser.vocabulary
        self._gains = parser.gains
        needed = [
            sum(1 << slot for slot, atom in enumerate(atoms) if atom != NO_ATOM) for atoms in frames
        ]
        self.last = max((frame for frame, bits in enumerate(needed) if bits), default=-1)
        self._needed = [0] * (len(frames) + 1)
        window = (1 << FRAME_BITS * SEARCH_LOOKAHEAD) - 1
        for frame in reversed(range(self.last + 1)):
            self._needed[frame] = (self._needed[frame + 1] << FRAME_BITS | needed[frame]) & window

        roots = atom_roots(vocabulary, frames)
        # Closing the idle frames at the end is legal, and lets more tokens fit there.
        roots[vocabulary.layout.atom_count - 1] = (1 << len(frames) - 1) - 1
        for token, left, right, offset in vocabulary.merges:
            roots[token] = roots[left] & roots[right] >> offset
        self._fitting: dict[tuple[int, int], list[int]] = {}
        self._payable: dict[tuple[int, int], int] = defaultdict(int)
        for token, bits in enumerate(roots):
            if bits and vocabulary.placeable[token]:
                for root in set_bits(bits):
                    place = root, vocabulary.leads[token]
                    self._fitting.setdefault(place, []).append(token)
                    if not vocabulary.closes[token]:
                        self._payable[place] |= vocabulary.windows[token]

    def children(self, path: _Path) -> list[_Path]:
        needed, children = self._needed[path.front], []
        for token in self._fitting[path.front, lowest_bit(needed & ~path.covered)]:
            window = self._vocabulary.windows[token]
            if window & path.covered:
                continue
            front, covered = path.front, path.covered | window
            left = needed & ~covered
            debt = left & self._vocabulary.closed_by(covered) & ~FRAME
            if debt and debt & ~self._within_reach(front, left & FRAME):
                continue
            while front <= self.last and not self._needed[front] & ~covered & FRAME:
                front, covered = front + 1, covered >> FRAME_BITS
            gain = path.gain + self._gains[token]
            children.append(_Path(gain, front, covered, debt != 0, path, token))
        return children

    def _within_reach(self, front: int, open_slots: int) -> int:
        reach = 0
        for slot in set_bits(open_slots):
            reach |= self._payable.get((front, slot), 0)
        return reach
