"""Several tracks in one row: what each may hold, and whose turn it is."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from .merges import FRAME_BITS, Vocabulary


class SpeedLimit(NamedTuple):
    """A bound on the length of one frame's step, over one channel or a rotation's three.

    A channel's step is taken as the sum of the sizes of its slots' atoms. That sum only grows as
    tokens arrive, so the token that breaks the limit can be refused at once.
    """

    name: str
    channels: Sequence[Sequence[int]]
    first: float
    later: float


@dataclass(frozen=True)
class Track:
    """One sequence of frames.

    Attributes:
        first_id: The id that the vocabulary's token 0 has in a row.
        sizes: By atom, the size of its step; None where this track has no use for the atom.
        weights: By atom, its usual share of a token; empty if the track is never searched.
    """

    vocabulary: Vocabulary
    first_id: int
    active: tuple[bool, ...]
    sizes: Sequence[float | None]
    limits: tuple[SpeedLimit, ...] = ()
    weights: Sequence[int] = field(default_factory=tuple)

    @classmethod
    def plain(cls, vocabulary: Vocabulary, active: Sequence[bool]) -> Track:
        sizes = [0.0 if (*active, True)[slot] else None for slot, _ in vocabulary.layout.atoms]
        return cls(vocabulary, 0, tuple(active), sizes)

    @cached_property
    def usable(self) -> list[bool]:
        unused = self.vocabulary.summed([int(size is None) for size in self.sizes])
        return [not count for count in unused]

    @cached_property
    def absolute(self) -> int:
        """The slots that frame 0 must state, as bits."""
        return sum(1 << slot for slot in self.vocabulary.layout.absolute_slots if self.active[slot])

    @cached_property
    def end_of_frame(self) -> int:
        """The bit of a window that closes its first frame."""
        return 1 << self.vocabulary.layout.slots

    @cached_property
    def steps(self) -> list[list[tuple[int, int, int, float]]]:
        """By token, the (offset, limit, channel, size) of each atom under a speed limit."""
        owners = {
            slot: (index, channel)
            for index, limit in enumerate(self.limits)
            for channel, slots in enumerate(limit.channels)
            for slot in slots
        }
        slots = [slot for slot, _ in self.vocabulary.layout.atoms]
        return [
            [
                (offset, *owners[slots[atom]], self.sizes[atom] or 0.0)
                for offset, atom in atoms
                if slots[atom] in owners
            ]
            for atoms in self.vocabulary.atoms
        ]


@dataclass(frozen=True)
class RowFormat:
    """The tracks of a row. Their cells lie side by side, in this order."""

    tracks: tuple[Track, ...]
    beam_width: int = 1
    # Whether a row of one track also has an id for ending it, which it never uses.
    keeps_end_id: bool = False
    ends_rows: bool = False

    @cached_property
    def end_id(self) -> int | None:
        """The id that ends a track; a row of one track has none."""
        return self._token_count if len(self.tracks) > 1 else None

    @cached_property
    def vocab_size(self) -> int:
        return self._token_count + (len(self.tracks) > 1 or self.keeps_end_id) + self.ends_rows

    @cached_property
    def row_end(self) -> int | None:
        """The last id, if every whole row ends in it. Without it, a cut row passes for whole."""
        return self.vocab_size - 1 if self.ends_rows else None

    @property
    def _token_count(self) -> int:
        return max(track.first_id + track.vocabulary.size for track in self.tracks)

    @property
    def token_ids(self) -> range:
        """The ids that hold atoms, and so end neither a track nor the row."""
        return range(self._token_count)

    @cached_property
    def slot_ranges(self) -> list[slice]:
        """Where each track's slots lie among a frame's cells."""
        counts = (track.vocabulary.layout.slots for track in self.tracks)
        return [slice(*ends) for ends in pairwise(accumulate(counts, initial=0))]

    @cached_property
    def digest(self) -> bytes:
        """The same for two formats that allow the same rows, in any process."""
        rules = [
            (own.layout.bins, own.layout.zero, own.lookahead, own.merges, t.first_id, t.active)
            for t in self.tracks
            for own in [t.vocabulary]
        ]
        sizes = [(t.sizes, [limit[1:] for limit in t.limits]) for t in self.tracks]
        return hashlib.sha256(
            json.dumps([rules, sizes, self.vocab_size, self.ends_rows]).encode()
        ).digest()

    def longest_row(self, horizon: int) -> int:
        """Every token holds an atom, so no row is longer than one of single atoms."""
        atoms = sum((sum(track.active) + 1) * horizon - 1 for track in self.tracks)
        return atoms + len(self.tracks) - 1 + self.ends_rows

    def interleave(self, rows: list[list[int]]) -> list[int]:
        """Join one row per track: the earliest front goes next, and the lowest track on a tie."""
        ending = [] if self.row_end is None else [self.row_end]
        if self.end_id is None:
            return [self.tracks[0].first_id + token for token in rows[0]] + ending
        turns = []
        for track, row in zip(self.tracks, rows, strict=True):
            front = closed = 0
            for token in row:
                turns.append((front, track.first_id + token))
                closed |= track.vocabulary.closes[token]
                while closed & 1:
                    front, closed = front + 1, closed >> FRAME_BITS
            turns.append((front, self.end_id))
        turns.sort(key=lambda turn: turn[0])
        return [token for _, token in turns[:-1]] + ending
