"""Which ids may come next, in NumPy: the cursor's rules, applied to all tokens at once."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Flags
from .cursor import Cursor, moves_after
from .merges import FRAME_BITS
from .tracks import RowFormat, Track

_CACHED_MASKS = 512


def _words(windows: list[int], frames: int) -> NDArray[np.uint32]:
    data = b"".join(window.to_bytes(FRAME_BITS // 8 * frames, "little") for window in windows)
    return np.frombuffer(data, "<u4").reshape(len(windows), frames)


class _TrackMasks:
    def __init__(self, track: Track) -> None:
        self._track, vocabulary = track, track.vocabulary
        self._windows = np.ascontiguousarray(_words(vocabulary.windows, vocabulary.lookahead).T)
        self._extents = np.array(vocabulary.extents)
        self._closes_first = np.array([closed & 1 for closed in vocabulary.closes], bool)
        self._closes_any = np.array([closed != 0 for closed in vocabulary.closes])
        self._usable = np.array(track.usable)
        self.allowed = lru_cache(_CACHED_MASKS)(self._allowed)

    def _allowed(
        self,
        front: int,
        room: int,
        taken: int,
        unstated: int,
        moves: tuple[tuple[tuple[int, int, int], float], ...],
        closing: bool,
    ) -> Flags:
        words = _words([taken], len(self._windows)).T
        allowed: Flags = self._usable & (self._extents <= room) & ~(self._windows & words).any(0)
        stated = self._windows[0] & np.uint32(unstated)
        allowed &= ~self._closes_first | (stated == unstated)
        if closing:
            allowed &= (stated != 0) & ~self._closes_any
        if self._track.limits:
            before = dict(moves)
            for token in np.flatnonzero(allowed).tolist():
                allowed[token] = not moves_after(self._track, before, front, token)[1]
        return allowed


class Masks:
    def __init__(self, row_format: RowFormat) -> None:
        self._format = row_format
        self._tracks = [_TrackMasks(track) for track in row_format.tracks]

    def call(self, cursor: Cursor, closing: bool, *buffer: Any) -> Flags | bool:
        """What `Place.mask` does."""
        if not buffer:
            return self.allowed(cursor, closing)
        (out,) = buffer
        is_vector = isinstance(out, np.ndarray) and out.dtype == np.int32 and out.ndim == 1
        if not (is_vector and out.flags.carray and 32 * len(out) >= self._format.vocab_size):
            return False
        packed = np.packbits(self.allowed(cursor, closing), bitorder="little")
        out[:] = np.pad(packed, (0, out.nbytes - len(packed))).view("<i4")
        return True

    def allowed(self, cursor: Cursor, closing: bool) -> Flags:
        """With `closing`, only the ids that bring the row nearer its end and close no frame."""
        if cursor.has_ended:
            return np.zeros(self._format.vocab_size, bool)
        turn = cursor.turn
        track, front = self._format.tracks[turn], cursor.fronts[turn]
        # Only frame 0 is special, so later fronts count as 1 and share their cached masks.
        near = min(front, 1)
        moves = tuple(
            ((frame - front + near, limit, channel), size)
            for (frame, limit, channel), size in cursor.moves[turn].items()
            if frame >= front
        )
        room = min(cursor.horizon - front, track.vocabulary.lookahead + 1)
        mask = np.zeros(self._format.vocab_size, bool)
        mask[track.first_id : track.first_id + track.vocabulary.size] = self._tracks[turn].allowed(
            near, room, cursor.taken[turn], cursor.unstated[turn], moves, closing
        )
        if self._format.end_id is not None:
            mask[self._format.end_id] = cursor.open_tracks > 1 and not cursor.unstated[turn]
        if self._format.row_end is not None:
            mask[self._format.row_end] = not closing and not cursor.owed
        return mask
