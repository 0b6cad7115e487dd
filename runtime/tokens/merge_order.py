"""Encoding in merge order, in plain Python.

A rule names earlier ids only, so one pass over the rules takes every candidate in its turn.
A token's live instances are the bits of one integer, a bit for each root frame.

The full test of a valid merge, by keys, reduces to two cases. A token that closes a later frame
but not its first is never valid. And where two closing tokens with different roots merge, no
instance rooted after the first may touch a frame that the second closes. Any other merge is valid.
"""

from __future__ import annotations

from .layout import NO_ATOM
from .merges import FRAME_BITS, Merge, Vocabulary, set_bits


def atom_roots(vocabulary: Vocabulary, frames: list[list[int]]) -> list[int]:
    """For each id, the frames at which it stands before any merge."""
    roots = [0] * vocabulary.size
    for frame, atoms in enumerate(frames):
        for atom in atoms:
            if atom != NO_ATOM:
                roots[atom] |= 1 << frame
    return roots


def in_row_order(vocabulary: Vocabulary, instances: list[tuple[int, int]]) -> list[int]:
    """Sort (root, token) pairs by key: at each root, the token that closes it comes last."""
    instances.sort(key=lambda at: (at[0], vocabulary.closes[at[1]] != 0, vocabulary.leads[at[1]]))
    return [token for _, token in instances]


class MergeParser:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._merges = [
            merge
            for merge in vocabulary.merges
            if vocabulary.placeable[merge.token]
            and (merge.offset or vocabulary.leads[merge.left] < vocabulary.leads[merge.right])
        ]

    def parse(self, frames: list[list[int]]) -> list[int]:
        """The row for one chunk's sparse frames."""
        live = atom_roots(self._vocabulary, frames)
        rooted = [set(atoms) - {NO_ATOM} for atoms in frames]
        for merge in self._merges:
            token, left, right, offset = merge
            candidates = live[left] & live[right] >> offset
            if not candidates:
                continue
            for root in set_bits(candidates):
                if left in rooted[root] and self._is_valid(merge, root, rooted):
                    rooted[root].remove(left)
                    rooted[root + offset].remove(right)
                    rooted[root].add(token)
                    live[left] ^= 1 << root
                    live[right] ^= 1 << root + offset
                    live[token] |= 1 << root
        instances = [(root, token) for root, tokens in enumerate(rooted) for token in tokens]
        return in_row_order(self._vocabulary, instances)

    def _is_valid(self, merge: Merge, root: int, rooted: list[set[int]]) -> bool:
        closed = self._vocabulary.closes[merge.right]
        return not closed or not any(
            self._vocabulary.windows[other] >> FRAME_BITS * (merge.offset - later) & closed
            for later in range(1, merge.offset + 1)
            for other in rooted[root + later]
            if (later, other) != (merge.offset, merge.right)
        )
