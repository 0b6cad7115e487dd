"""Reading a row token by token, in plain Python. Every rule of a valid row is here."""

from __future__ import annotations

from ..checks import show
from ..errors import ActionCodec2Error, RowError
from .merges import FRAME_BITS, lowest_bit
from .tracks import RowFormat, SpeedLimit, Track

Moves = dict[tuple[int, int, int], float]
ENDED = 1 << 30


class Cursor:
    """The place reached in a row.

    Attributes:
        fronts: By track, its first frame that is not closed; ENDED once it has ended.
        taken: By track, the slots from its front on that no token may touch any more.
        unstated: By track, the absolute slots that frame 0 still lacks.
        moves: By track, the step so far at each (frame, speed limit, channel).
        turn: The track that the next token belongs to.
        final: How many frames can no longer change.
    """

    __slots__ = ("final", "format", "fronts", "horizon", "moves", "taken", "turn", "unstated")

    def __init__(self, row_format: RowFormat, horizon: int) -> None:
        count = len(row_format.tracks)
        self.format, self.horizon = row_format, horizon
        self.fronts, self.taken = [0] * count, [0] * count
        self.unstated = [track.absolute for track in row_format.tracks]
        self.moves: list[Moves] = [{}] * count
        self.turn = self.final = 0

    def copy(self) -> Cursor:
        other = Cursor.__new__(Cursor)
        other.format, other.horizon = self.format, self.horizon
        other.fronts, other.taken = self.fronts[:], self.taken[:]
        other.unstated, other.moves = self.unstated[:], self.moves[:]
        other.turn, other.final = self.turn, self.final
        return other

    @property
    def open_tracks(self) -> int:
        return len(self.fronts) - self.fronts.count(ENDED)

    @property
    def has_ended(self) -> bool:
        """No token closes the last frame, so only the row's end makes it final."""
        return self.final == self.horizon

    @property
    def owed(self) -> int:
        """How many single atoms and track ends would make the row whole."""
        return self.open_tracks - 1 + sum(slots.bit_count() for slots in self.unstated)

    def advance(self, token_id: int) -> None:
        """Take one id, or raise and stay in place."""
        turn, fronts = self.turn, self.fronts
        if self.has_ended:
            raise ActionCodec2Error(
                f"id {show(token_id)} follows the row's end (drop padding, or pass attention_mask)"
            )
        if token_id == self.format.row_end:
            self.check_whole()
            self.final = self.horizon
            return
        if token_id == self.format.end_id:
            self._check_end()
            fronts[turn] = ENDED
            # `final` waits for the next token: an end that a length limit forced says nothing
            # about the frames that it cut off.
            self.turn = fronts.index(min(fronts))
            return
        track, front, taken = self.format.tracks[turn], fronts[turn], self.taken[turn]
        vocabulary, token = track.vocabulary, token_id - track.first_id
        if not 0 <= token < vocabulary.size or not track.usable[token]:
            raise self._unusable(token_id)
        window, closes = vocabulary.windows[token], vocabulary.closes[token]
        if front + vocabulary.extents[token] > self.horizon:
            raise ActionCodec2Error(
                f"id {token_id} at frame {front} reaches past the horizon of {self.horizon} frames"
            )
        if window & taken:
            frame = front + lowest_bit(window & taken) // FRAME_BITS
            raise ActionCodec2Error(f"id {token_id} touches frame {frame} where it is already set")
        unstated = self.unstated[turn] and self.unstated[turn] & ~window
        if unstated and closes & 1:
            raise ActionCodec2Error(f"id {token_id} closes frame 0 before every level is stated")
        if track.limits:
            moves, broken = moves_after(track, self.moves[turn], front, token)
            if broken:
                raise ActionCodec2Error(
                    f"id {token_id} moves {broken.name} faster than max_step or max_action allows"
                )
            self.moves[turn] = moves
        taken |= window
        if closes:
            taken, end_of_frame = taken | closes, track.end_of_frame
            while taken & end_of_frame:
                front, taken = front + 1, taken >> FRAME_BITS
            fronts[turn] = front
            if len(fronts) > 1:
                self.turn = fronts.index(min(fronts))
        self.taken[turn], self.unstated[turn], self.final = taken, unstated, fronts[self.turn]

    def check_whole(self) -> None:
        if self.open_tracks > 1:
            raise ActionCodec2Error(f"it stops with {self.open_tracks} tracks still open")
        if any(self.unstated):
            raise ActionCodec2Error("it stops before every level is stated for frame 0")

    def _check_end(self) -> None:
        if self.open_tracks == 1:
            raise ActionCodec2Error(f"id {self.format.end_id} ends a track, but only one is open")
        if self.unstated[self.turn]:
            raise ActionCodec2Error(
                f"id {self.format.end_id} ends track {self.turn} before its levels are stated"
            )

    def _unusable(self, token_id: int) -> ActionCodec2Error:
        if 0 <= token_id < self.format.vocab_size:
            return ActionCodec2Error(
                f"id {token_id} touches a slot or cell that is inactive in track {self.turn}"
            )
        return ActionCodec2Error(
            f"id {show(token_id)} is outside the vocabulary, 0 to {self.format.vocab_size - 1} "
            "(drop padding, end and text ids, or pass attention_mask)"
        )


def moves_after(
    track: Track, before: Moves, front: int, token: int
) -> tuple[Moves, SpeedLimit | None]:
    """The steps once `token` is placed at `front`, and the limit that it breaks, if any."""
    moves = {place: size for place, size in before.items() if place[0] >= front}
    for offset, index, channel, size in track.steps[token]:
        frame, limit = front + offset, track.limits[index]
        moves[frame, index, channel] = moves.get((frame, index, channel), 0.0) + size
        squared = 0.0
        for axis in range(len(limit.channels)):
            step = moves.get((frame, index, axis), 0.0)
            squared += step * step
        bound = limit.later if frame else limit.first
        if squared > bound * bound:
            return moves, limit
    return moves, None


def read_row(
    row_format: RowFormat, row: list[int], horizon: int, complete: bool, index: int
) -> tuple[list[int], int]:
    """The track, root and id of each token in one flat list, and the number of final frames."""
    cursor = Cursor(row_format, horizon)
    placed: list[int] = []
    for position, token_id in enumerate(row):
        placed += cursor.turn, cursor.fronts[cursor.turn], token_id
        try:
            cursor.advance(token_id)
        except ActionCodec2Error as error:
            raise RowError(index, position, str(error)) from None
    if not complete:
        return placed, cursor.final
    try:
        cursor.check_whole()
    except ActionCodec2Error as error:
        raise RowError(index, None, str(error)) from None
    return placed, horizon
