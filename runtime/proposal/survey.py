"""One pass over a dataset: its counts and extremes, and a bounded sample of its motion."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from ..arrays import Floats, Reals
from ..reservoir import Reservoir
from ..spaces.episodes import Census, Recording
from .ranges import Ranges, period_of, ranges_of

MOST_LEVELS = 11
_STRETCH_FRAMES = 1000
_MOST_VALUES = 1 << 20
# So that very short episodes cannot fill memory, or the time, with their number.
_MOST_STRETCHES = 2000


def stretches_in(frames: int) -> int:
    """How many items an episode of this length offers to the sample."""
    return -(-frames // _STRETCH_FRAMES)


class Survey(Census):
    """What a proposal rests on. Only `stretches` is a sample; the rest covers every frame.

    Attributes:
        levels: By column, its distinct values, for the columns that have at most `MOST_LEVELS`.
    """

    def __init__(self, width: int, seed: int = 0, most_values: int = _MOST_VALUES) -> None:
        super().__init__(width)
        self.levels: dict[int, Floats] = {column: np.empty(0) for column in range(width)}
        self.sample: Reservoir[Floats] = Reservoir(seed, most_values, _MOST_STRETCHES)
        self._ranges: dict[object, Ranges] = {}

    @cached_property
    def stretches(self) -> list[Floats]:
        """Runs of consecutive frames, chosen uniformly by the seed."""
        return self.sample.items()

    @cached_property
    def values(self) -> Floats:
        """The frames of all the stretches, (frames, D)."""
        return np.concatenate(self.stretches)

    @property
    def is_float64(self) -> bool:
        return self.dtypes == {"float64"}

    def ranges(self, mode: str, turns: Mapping[int, float]) -> Ranges:
        """Of all the columns in this mode. `turns` has the periods of those that wrap."""
        key = mode, tuple(turns.items())
        if key not in self._ranges:
            self._ranges[key] = ranges_of(self.stretches, mode, self.is_float64, turns)
        return self._ranges[key]

    def period(self, column: int, mode: str) -> float | None:
        """One whole turn, if the column wraps."""
        return period_of([stretch[:, column] for stretch in self.stretches], mode)

    def read(self, recordings: Iterable[Recording]) -> Survey:
        """Take in these episodes, and return itself."""
        for actions, states in recordings:
            self.add(actions, states)
            if len(actions):
                self._note(actions)
        return self

    def _note(self, actions: Reals) -> None:
        for column in list(self.levels):
            values = actions[:, column]
            self._widen(column, values[np.concatenate([[True], values[1:] != values[:-1]])])

        def make(index: int) -> tuple[int, Floats]:
            stretch = actions[index * _STRETCH_FRAMES :][:_STRETCH_FRAMES]
            return stretch.size, stretch.astype(np.float64)

        self.sample.offer(stretches_in(len(actions)), make)

    def _widen(self, column: int, values: Reals) -> None:
        self.levels[column] = np.union1d(self.levels[column], values) + 0.0
        if len(self.levels[column]) > MOST_LEVELS:
            del self.levels[column]

    def piece(self, stretches_before: int) -> Survey:
        """An empty survey that reads on from that place in the data, for `absorb_piece`."""
        piece = Survey(self.width)
        piece.sample = self.sample.piece(stretches_before)
        return piece

    def absorb_piece(self, piece: Survey) -> None:
        """Take in what a piece has read."""
        self.absorb(piece)
        self.sample.absorb(piece.sample)
        self.levels = {at: seen for at, seen in self.levels.items() if at in piece.levels}
        for column in list(self.levels):
            self._widen(column, piece.levels[column])
