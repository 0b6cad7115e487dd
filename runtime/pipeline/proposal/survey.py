"""One pass over a dataset: its counts and extremes, and a bounded sample of its motion."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from ...arrays import Floats, Reals
from ...checks import whole_number
from ...limits import MAX_COLUMNS
from ...spaces.episodes import checked_episodes

MOST_LEVELS = 11
_STRETCH_FRAMES = 1000
_MOST_VALUES = 1 << 20
# So that very short episodes cannot fill memory, or the time, with their number.
_MOST_STRETCHES = 2000


class Survey:
    """What a proposal rests on. Only `stretches` is a sample; the rest covers every frame.

    Attributes:
        levels: By column, its distinct values, for the columns that have at most `MOST_LEVELS`.
        low, high: Row 0 is the actions' range, and row 1 the states'.
        stretches: Runs of consecutive frames, chosen uniformly by `seed`.
    """

    def __init__(
        self, episodes: Iterable[Any], seed: int = 0, most_values: int = _MOST_VALUES
    ) -> None:
        self.episodes = self.frames = self.width = 0
        self.is_float64 = True
        self.levels: dict[int, Floats] = {}
        self._random, self._room = np.random.default_rng(seed), most_values
        # A heap of (negated key, first frame, stretch): those with the smallest keys stay.
        self._kept: list[tuple[float, int, Floats]] = []
        self._cutoff = 1.0
        for actions in checked_episodes(map(self._note_states, episodes), None):
            if len(actions):
                self._note(actions)
            self.episodes += 1
            self.frames += len(actions)
        self.stretches = [stretch for _, _, stretch in sorted(self._kept, key=lambda e: e[1])]

    @cached_property
    def values(self) -> Floats:
        return np.concatenate(self.stretches)

    def _note_states(self, episode: Any) -> Any:
        self._states = getattr(episode, "states", None)
        return episode

    def _note(self, actions: Reals) -> None:
        if not self.width:
            self.width = whole_number("The number of columns", actions.shape[1], 1, MAX_COLUMNS)
            self.low, self.high = np.full((2, 2, self.width), [[[np.inf]], [[-np.inf]]])
            self.levels = {column: np.empty(0) for column in range(self.width)}
        self.is_float64 &= actions.dtype == np.float64
        for row, values in enumerate((actions, self._states)):
            if values is not None and values.shape == actions.shape:
                self.low[row] = np.fmin(self.low[row], values.min(axis=0))
                self.high[row] = np.fmax(self.high[row], values.max(axis=0))
        for column, seen in list(self.levels.items()):
            values = actions[:, column]
            changes = values[np.concatenate([[True], values[1:] != values[:-1]])]
            self.levels[column] = np.union1d(seen, changes) + 0.0
            if len(self.levels[column]) > MOST_LEVELS:
                del self.levels[column]
        self._sample(actions)

    def _sample(self, actions: Reals) -> None:
        for index, key in enumerate(self._random.random(-(-len(actions) // _STRETCH_FRAMES))):
            if key >= self._cutoff:
                continue
            first = index * _STRETCH_FRAMES
            stretch = actions[first : first + _STRETCH_FRAMES].astype(np.float64)
            heapq.heappush(self._kept, (-key, self.frames + first, stretch))
            self._room -= stretch.size
            while len(self._kept) > (1 if self._room < 0 else _MOST_STRETCHES):
                negated, _, dropped = heapq.heappop(self._kept)
                self._cutoff, self._room = -negated, self._room + dropped.size
