"""Where a row has got to after each id, as numbers that a policy can read."""

from __future__ import annotations

from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from ..arrays import Integers, as_array
from ..checks import require_one_robot, whole_number
from ..codec import ActionCodec2
from ..engine.definition import is_absolute
from ..engine.features import CLOSES, ENDS_TRACK
from ..errors import ActionCodec2Error
from ..generation.chunk import ChunkSpec
from ..remote import importable
from .pose import Pose

NO_ROW = -1
_ENDED = 1 << 30
_WAVES = np.pi * np.arange(1, 7, dtype=np.float32)
# In tolerances. Up to here a position is given about as it is, and beyond it is compressed.
_LINEAR_RANGE = 64


class DecoderState:
    """Adds up a row's ids, so that a policy need not learn to. It needs only NumPy.

    A state is a vector of `size` numbers. It says which frame and track the next id belongs to,
    and how far the ids so far have moved each column. For a `Levels` column it gives the last
    level, and for a second-order one the sum of the changes. For ramps it gives the latest knot,
    and whether a knot's cell is next. Rows are not checked.

    Args:
        horizon, fps: The frames in a chunk and their rate, as `decode` takes them.
        pose: Whether a state also says where the robot then is, within the range that was fitted.
            It needs the `current_state` that each row counts from, (D,) or (B, D).
    """

    def __init__(
        self, codec: ActionCodec2, horizon: int, *, fps: float | None = None, pose: bool = False
    ) -> None:
        require_one_robot(codec, "The decoder's state")
        definition, features = codec.engine.definition, codec.token_features()
        width, self._vocab_size = definition.space.width, codec.vocab_size
        self._row_end = codec.end_token_id
        self._frames = ChunkSpec(codec.engine, horizon, fps).codec_frames
        self._owned = np.zeros((len(definition.tracks), width), np.float32)
        for owned, track in zip(self._owned, definition.tracks, strict=True):
            owned[list(track.columns)] = 1
        # One more id, which NO_ROW indexes, does nothing.
        features = np.pad(features, ((0, 1), (0, 0), (0, 0)))
        motion, touched = features[..., :width], features[..., width : 2 * width] > 0
        levels = np.array([is_absolute(definition.space, column) for column in range(width)])
        last = touched.shape[1] - 1 - touched[:, ::-1].argmax(axis=1)
        last_level = np.take_along_axis(motion, last[:, None], axis=1)[:, 0]
        # By track and id, a position becomes `kept * position + added`.
        self._added = self._owned[:, None] * np.where(levels, last_level, motion.sum(axis=1))
        self._kept = 1 - self._owned[:, None] * (levels & touched.any(axis=1))
        self._closes = features[..., CLOSES].astype(np.int64) @ (1 << np.arange(motion.shape[1]))
        self._ends = features[:, 0, ENDS_TRACK] > 0
        # By front, offset and column, 1 where a cell is a correction, which moves no later frame.
        passing = np.zeros((self._frames + motion.shape[1], width), np.float32)
        for each in definition.quantizer.primitives:
            passing[: self._frames, each.part.channels] = ~each.lasting(self._frames)[:, None]
        self._passing = passing[np.arange(self._frames + 1)[:, None] + np.arange(motion.shape[1])]
        self._motion = motion if passing.any() else None
        self._pose = Pose(codec) if pose else None
        # A place is each track's front, its closed frames from there on as bits, and the positions.
        # Any origins of the pose follow, and no id changes those.
        self._changing = 2 * len(definition.tracks) + width
        self._placed = len(self._pose.columns) if self._pose else 0

    @property
    def size(self) -> int:
        """How many numbers a state has."""
        tracks, width = self._owned.shape
        time = 2 + (self._motion is not None) + len(_WAVES)
        return int(time + 2 * tracks + 3 * width + self._placed)

    def __call__(self, ids: Any, current_state: Any = None) -> NDArray[np.float32]:
        """The state after each of the codec's `ids`, (B, L), as (B, L, size).

        Put -1 wherever there is no action id. A row starts afresh after it, and after the end id.
        """
        checked = self._checked(ids, 2)
        place = self.start(len(checked), current_state)
        places = np.empty((*checked.shape, place.shape[1]))
        for position, column in enumerate(checked.T):
            self._move(place[:, : self._changing], column)
            places[:, position] = place
        return self._described(places)

    def start(self, batch: int, current_state: Any = None) -> NDArray[np.float64]:
        """The places of `batch` empty rows, for `step`. Index it to drop or reorder rows."""
        empty = np.zeros((whole_number("batch", batch, 0, 2**31), self._changing))
        return np.hstack([empty, self._pose.origins(current_state, batch)]) if self._pose else empty

    def step(self, places: NDArray[np.float64], ids: Any) -> NDArray[np.float32]:
        """Add one id, (B,), to each of the `places`, in place. Returns the states, (B, size)."""
        checked = self._checked(ids, 1)
        if getattr(places, "shape", None) != (len(checked), self._changing + self._placed):
            raise ActionCodec2Error(
                f"places must come from start({len(checked)}), one for each id."
            )
        self._move(places[:, : self._changing], checked)
        return self._described(places)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return importable(tuple(super().__reduce_ex__(protocol)))

    def _checked(self, ids: Any, axes: int) -> Integers:
        array = as_array("ids", ids)
        if array.ndim != axes or (array.size and array.dtype.kind not in "iu"):
            raise ActionCodec2Error(
                f"ids has shape {array.shape} and type {array.dtype}; it must hold integers, of "
                f"shape {'(batch, length)' if axes == 2 else '(batch,)'}."
            )
        if (outside := (array < NO_ROW) | (array >= self._vocab_size)).any():
            raise ActionCodec2Error(
                f"ids holds {array[outside][0]}; the codec's run from 0 to {self._vocab_size - 1}. "
                "Put -1 in place of text, padding and the model's end token."
            )
        return array.astype(np.int64, copy=False)

    def _move(self, places: NDArray[np.float64], ids: Integers) -> None:
        tracks, rows = len(self._owned), np.arange(len(ids))
        places[(places[:, :tracks] >= _ENDED).all(axis=1)] = 0  # The last id ended its row.
        turn = places[:, :tracks].argmin(axis=1)
        added = self._added[turn, ids]
        if self._motion is not None:
            passing = self._passing[np.minimum(places[rows, turn], self._frames).astype(np.int64)]
            added -= np.einsum("bfd,bfd->bd", self._motion[ids], passing) * self._owned[turn]
        closed = places[rows, tracks + turn].astype(np.int64) | self._closes[ids]
        # The front passes the closed frames up to the first open one, which is the lowest 0 bit.
        passed = np.frexp(~closed & (closed + 1))[1] - 1
        places[rows, turn] += passed + _ENDED * self._ends[ids]
        places[rows, tracks + turn] = closed >> passed
        positions = places[:, 2 * tracks :]
        positions *= self._kept[turn, ids]
        positions += added
        places[ids == self._row_end, :tracks] = _ENDED
        places[ids == NO_ROW] = 0

    def _described(self, places: NDArray[np.float64]) -> NDArray[np.float32]:
        tracks = len(self._owned)
        fronts, moves = places[..., :tracks], places[..., 2 * tracks : self._changing]
        positions = moves.astype(np.float32)
        turn = fronts.argmin(axis=-1)
        share = np.minimum(fronts.min(axis=-1, keepdims=True) / self._frames, 1).astype(np.float32)
        moved, owned = 4 * np.arcsinh(positions / _LINEAR_RANGE), self._owned[turn]
        time = [2 * share - 1, share == 0, np.cos(share * _WAVES)]
        if self._motion is not None:
            front = np.minimum(fronts.min(axis=-1), self._frames).astype(np.int64)
            time.append(self._passing[:, 0].any(axis=1)[front, None])
        track = [np.eye(tracks, dtype=np.float32)[turn], fronts >= _ENDED]
        position = [moved, 2 * moved * owned, np.tanh(positions * owned / 4)]
        if self._pose:
            position.append(self._pose(places[..., self._changing :], moves))
        return np.concatenate([*time, *track, *position], axis=-1, dtype=np.float32)
