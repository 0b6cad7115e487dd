"""Training windows: overlapping chunks, sampled uniformly while the episodes stream past."""

from __future__ import annotations

import heapq
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import groupby, repeat, zip_longest
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Reals
from ..errors import ActionCodec2Error
from ..spaces.episodes import checked_episodes

# Neighbouring windows share most frames, so they are kept or dropped in runs of this many.
_RUN = 16
HISTORY = 2
_BATCH_VALUES = 1 << 19


class _Run(NamedTuple):
    episode: int
    starts: Integers
    length: int
    # From HISTORY frames before the first window to the end of the last.
    actions: Reals
    states: Reals | None


class WindowBatch(NamedTuple):
    """Windows of one length, each with the two actions before it and, if known, its state."""

    episodes: Integers
    starts: Integers
    actions: Reals
    history: Reals
    states: Reals | None


class Scan(ABC):
    """Episodes that fill a sample themselves, in pieces, as `read` would have from start to end."""

    @abstractmethod
    def fill(self, sample: WindowSample) -> Iterator[int]:
        """Yield the number of frames in each piece."""


class WindowSample:
    """A seeded sample of at most `most_frames` window frames, and the ranges of all the data.

    The corpus's n-th run has the seed's n-th random number as its key, and the runs with the
    smallest keys stay. So the sample does not depend on who reads which episodes, or when.
    """

    def __init__(self, width: int, horizon: int, stride: int, most_frames: int, seed: int) -> None:
        self._width, self._horizon, self._stride = width, horizon, stride
        self._most_frames, self._seed = most_frames, seed
        self._room, self._random = most_frames, np.random.default_rng(seed)
        # A heap of (negated key, order, run): the runs with the smallest keys stay.
        self._kept: list[tuple[float, int, _Run]] = []
        self._cutoff, self._seen = 1.0, 0
        self.episodes = self.frames = 0
        self.is_float64 = self.has_states = False
        self.low, self.high = np.full((2, 2, width), [[[np.inf]], [[-np.inf]]])
        """Row 0 is the actions' range, and row 1 the states'."""

    def read(self, episodes: Any, states: Any) -> Iterator[int]:
        """Take in the corpus, yielding each episode's number of frames."""
        self.has_states = states is not None
        if isinstance(episodes, Scan):
            yield from episodes.fill(self)
            return
        actions = checked_episodes(episodes, self._width)
        pairs: Iterator[tuple[Reals | None, Reals | None]] = zip(actions, repeat(None))
        if self.has_states:
            pairs = zip_longest(actions, checked_episodes(states, self._width, "states of episode"))
        for episode, state in pairs:
            if episode is None or (
                self.has_states and (state is None or len(state) != len(episode))
            ):
                raise ActionCodec2Error(
                    f"states and episodes differ at episode {self.episodes}; states needs one "
                    "array for each episode, with a row for each frame."
                )
            if len(episode):
                self._add(episode, state)
            self.episodes += 1
            self.frames += len(episode)
            yield len(episode)

    def _add(self, actions: Reals, states: Reals | None) -> None:
        self.is_float64 |= actions.dtype == np.float64
        for row, values in enumerate([actions] if states is None else [actions, states]):
            self.low[row] = np.minimum(self.low[row], values.min(axis=0))
            self.high[row] = np.maximum(self.high[row], values.max(axis=0))
        length = min(self._horizon, len(actions))
        starts = np.arange(0, len(actions) - length + 1, self._stride)
        keys = self._random.random(-(-len(starts) // _RUN))
        for index in np.flatnonzero(keys < self._cutoff).tolist():
            if keys[index] >= self._cutoff:
                continue
            own = starts[index * _RUN : (index + 1) * _RUN].copy()
            frames = np.maximum(np.arange(own[0] - HISTORY, own[-1] + length), 0)
            state = None if states is None else states[own]
            run = _Run(self.episodes, own, length, actions[frames], state)
            self._keep((-keys[index], self._seen + index, run))
        self._seen += len(keys)

    def _keep(self, entry: tuple[float, int, _Run]) -> None:
        heapq.heappush(self._kept, entry)
        self._room -= self._cost(entry[2])
        while self._room < 0 and len(self._kept) > 1:
            self._drop_largest()

    def _drop_largest(self) -> None:
        negated, _, dropped = heapq.heappop(self._kept)
        self._cutoff, self._room = -negated, self._room + self._cost(dropped)

    def runs_in(self, frames: int) -> int:
        """How many keys an episode of this length takes."""
        return max(0, frames - self._horizon) // self._stride // _RUN + 1 if frames else 0

    def piece(self, episodes_before: int, runs_before: int) -> WindowSample:
        """An empty sample that reads on from that place in the corpus, for `absorb`."""
        piece = WindowSample(
            self._width, self._horizon, self._stride, self._most_frames, self._seed
        )
        piece._random = np.random.Generator(np.random.PCG64(self._seed).advance(runs_before))
        piece.episodes, piece._seen, piece._cutoff = episodes_before, runs_before, self._cutoff
        return piece

    def absorb(self, piece: WindowSample) -> None:
        """Take in what a piece has read."""
        self.episodes, self.frames = max(self.episodes, piece.episodes), self.frames + piece.frames
        self.is_float64 |= piece.is_float64
        self.low, self.high = np.minimum(self.low, piece.low), np.maximum(self.high, piece.high)
        # What the piece had no room for would not fit here either, nor would any larger key.
        while self._kept and -self._kept[0][0] >= piece._cutoff:
            self._drop_largest()
        self._cutoff = min(self._cutoff, piece._cutoff)
        for entry in piece._kept:
            if -entry[0] < self._cutoff:
                self._keep(entry)

    @staticmethod
    def _cost(run: _Run) -> int:
        # The trainer pads each window; the run's own frames are about a quarter as dear.
        return len(run.starts) * (run.length + 8) + len(run.actions) // 4 + 8

    @property
    def windows(self) -> int:
        return sum(len(run.starts) for _, _, run in self._kept)

    def kept_frames(self) -> Iterator[Floats]:
        runs = [run.actions for _, _, run in self._kept]
        for first in range(0, len(runs), 256):
            yield np.concatenate(runs[first : first + 256]).astype(np.float64)

    def batches(self, every: int = 1, phase: int = 0) -> Iterator[WindowBatch]:
        """All the windows, or those of every so many runs."""
        ordered = sorted(self._kept, key=lambda entry: (entry[2].length, entry[1]))[phase::every]
        for length, entries in groupby(ordered, key=lambda entry: entry[2].length):
            runs = [run for _, _, run in entries]
            step = max(1, _BATCH_VALUES // (_RUN * length * self._width))
            for first in range(0, len(runs), step):
                yield _batch(runs[first : first + step], length)


def _batch(runs: list[_Run], length: int) -> WindowBatch:
    frames = np.concatenate([run.actions for run in runs])
    bases = np.cumsum([0, *(len(run.actions) for run in runs[:-1])])
    firsts = np.concatenate(
        [base + run.starts - run.starts[0] for base, run in zip(bases, runs, strict=True)]
    )[:, None]
    states = [run.states for run in runs if run.states is not None]
    return WindowBatch(
        np.repeat([run.episode for run in runs], [len(run.starts) for run in runs]),
        np.concatenate([run.starts for run in runs]),
        frames.take(firsts + HISTORY + np.arange(length), axis=0),
        frames.take(firsts + np.arange(HISTORY), axis=0),
        np.concatenate(states) if states else None,
    )
