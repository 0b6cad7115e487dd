"""The baseline for masks: a vectorised NumPy scan of all tokens, with no cache.

What depends only on the vocabulary or only on the state is prepared off its clock.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actioncodec2.tokens.cursor import Cursor, moves_after
from actioncodec2.tokens.merges import FRAME_BITS
from actioncodec2.tokens.tracks import RowFormat, Track


class Place(NamedTuple):
    """All that a mask depends on, so equal places are the same state."""

    track: int
    later: bool
    room: int
    taken: bytes
    unstated: int
    may_end_track: bool
    may_end_row: bool
    # For each speed limit and frame with a step so far: (limit, offset, the step by channel).
    steps: tuple[tuple[int, int, tuple[float, ...]], ...]


def place_of(cursor: Cursor) -> Place:
    turn = cursor.turn
    track, front, moves = cursor.format.tracks[turn], cursor.fronts[turn], cursor.moves[turn]
    steps = []
    for frame, limit in sorted({key[:2] for key in moves if key[0] >= front}):
        channels = range(len(track.limits[limit].channels))
        step = tuple(moves.get((frame, limit, channel), 0.0) for channel in channels)
        steps.append((limit, frame - front, step))
    return Place(
        turn,
        front > 0,
        min(cursor.horizon - front, track.vocabulary.lookahead + 1),
        _packed(cursor.taken[turn], track),
        cursor.unstated[turn],
        cursor.open_tracks > 1 and not cursor.unstated[turn],
        not cursor.owed,
        tuple(steps),
    )


class Scan:
    def __init__(self, row_format: RowFormat) -> None:
        self._size, self._end_id = row_format.vocab_size, row_format.end_id
        self._row_end = row_format.row_end
        self._tracks = [_TrackScan(track) for track in row_format.tracks]

    def mask(self, place: Place) -> NDArray[np.bool_]:
        mask, track = np.zeros(self._size, bool), self._tracks[place.track]
        mask[track.ids] = track.allowed(place)
        if place.may_end_track:
            mask[self._end_id] = True
        if place.may_end_row:
            mask[self._row_end] = True
        return mask


class _TrackScan:
    """Tokens lie along the last axis of every table, which is the fast way round for NumPy."""

    def __init__(self, track: Track) -> None:
        vocabulary, self._limits = track.vocabulary, track.limits
        self.ids = slice(track.first_id, track.first_id + vocabulary.size)
        windows = b"".join(_packed(window, track) for window in vocabulary.windows)
        self._windows = np.frombuffer(windows, "<u4").reshape(vocabulary.size, -1).T.copy()
        self._extents = np.array(vocabulary.extents, np.int16)
        self._leaves_open = np.array([not closed & 1 for closed in vocabulary.closes])
        self._usable = [
            np.array(track.usable)
            & [not moves_after(track, {}, front, token)[1] for token in range(vocabulary.size)]
            for front in (0, 1)
        ]
        self._steps = [
            np.zeros((vocabulary.lookahead, len(limit.channels), vocabulary.size))
            for limit in track.limits
        ]
        for token, atoms in enumerate(track.steps):
            for offset, limit, channel, size in atoms:
                self._steps[limit][offset, channel, token] += size

    def allowed(self, place: Place) -> NDArray[np.bool_]:
        clashes = (self._windows & np.frombuffer(place.taken, "<u4")[:, None]).any(axis=0)
        allowed: NDArray[np.bool_] = self._usable[place.later] & (self._extents <= place.room)
        allowed &= ~clashes
        if place.unstated:
            allowed &= self._leaves_open | (self._windows[0] & place.unstated == place.unstated)
        for index, offset, step in place.steps:
            limit = self._limits[index]
            bound = limit.later if place.later or offset else limit.first
            moved = self._steps[index][offset] + np.array(step)[:, None]
            allowed &= np.square(moved).sum(axis=0) <= bound * bound
        return allowed


def _packed(window: int, track: Track) -> bytes:
    return window.to_bytes(FRAME_BITS // 8 * track.vocabulary.lookahead, "little")
