"""Windows: the overlapping chunks that a recorded episode is cut into."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Reals
from ..reservoir import Reservoir
from ..spaces.episodes import Census, Recording
from ..spaces.space import ActionSpace
from .accelerations import steps_before
from .envelope import EnvelopeTally

# Neighbouring windows share most frames, so they are kept or dropped in runs of this many.
_RUN = 16
_HISTORY = 2
_BATCH_VALUES = 1 << 19


def usual_stride(horizon: int) -> int:
    """The frames from one window's start to the next."""
    return max(1, horizon // 10)


class Run(NamedTuple):
    """Some windows of one episode, all of `length` frames.

    Attributes:
        actions: From two frames before the first window to the end of the last.
        states: At each window's first frame.
        steps: What `steps_before` gives there.
    """

    episode: int
    starts: Integers
    length: int
    actions: Reals
    states: Reals | None
    steps: Floats | None

    @classmethod
    def of(
        cls, number: int, recording: Recording, steps: Floats | None, starts: Integers, length: int
    ) -> Run:
        """It holds copies, so that the episode can be freed."""
        actions, states = recording
        frames = np.maximum(np.arange(starts[0] - _HISTORY, starts[-1] + length), 0)
        return cls(
            number,
            starts.copy(),
            length,
            actions.take(frames, axis=0),
            None if states is None else states[starts],
            None if steps is None else steps[starts],
        )


class WindowBatch(NamedTuple):
    """Windows of one length, each with the two actions before it and, if known, its state."""

    episodes: Integers
    starts: Integers
    actions: Reals
    history: Reals
    states: Reals | None
    steps: Floats | None


def batches_of(runs: Iterable[Run]) -> Iterator[WindowBatch]:
    """Of bounded size. Runs that come in order of length make the fewest."""
    for length, alike in groupby(runs, key=lambda run: run.length):
        own = list(alike)
        step = max(1, _BATCH_VALUES // (_RUN * length * own[0].actions.shape[1]))
        for first in range(0, len(own), step):
            yield _batch(own[first : first + step], length)


def _batch(runs: list[Run], length: int) -> WindowBatch:
    frames = np.concatenate([run.actions for run in runs])
    bases = np.cumsum([0, *(len(run.actions) for run in runs[:-1])])
    firsts = np.concatenate(
        [base + run.starts - run.starts[0] for base, run in zip(bases, runs, strict=True)]
    )[:, None]
    states = [run.states for run in runs if run.states is not None]
    steps = [run.steps for run in runs if run.steps is not None]
    return WindowBatch(
        np.repeat([run.episode for run in runs], [len(run.starts) for run in runs]),
        np.concatenate([run.starts for run in runs]),
        frames.take(firsts + _HISTORY + np.arange(length), axis=0),
        frames.take(firsts + np.arange(_HISTORY), axis=0),
        np.concatenate(states) if states else None,
        np.concatenate(steps) if steps else None,
    )


class WindowSample:
    """A seeded sample of windows, and a census of all the data. `runs` sets its room, in frames."""

    def __init__(self, space: ActionSpace, horizon: int, stride: int, runs: Reservoir[Run]) -> None:
        self.space, self.horizon, self.stride, self.runs = space, horizon, stride, runs
        self.census, self.envelope = Census(space.width), EnvelopeTally(space)

    @property
    def top_speed(self) -> Floats:
        """Each column's longest move, (D,). Glitches count, since they too must be coded."""
        return self.envelope.raw.speed

    def add(self, number: int, recording: Recording, first_frame: int = 0) -> None:
        """Take in an episode from that frame on. One under the horizon is a single window."""
        self.census.add(*recording)
        self.envelope.add(recording)
        frames, steps = len(recording.actions), steps_before(self.space, recording)
        starts = np.arange(self.windows_in(frames)) * self.stride

        def make(index: int) -> tuple[int, Run]:
            own = starts[index * _RUN : (index + 1) * _RUN]
            run = Run.of(number, recording, steps, own, min(self.horizon, frames))
            placed = run._replace(starts=own + first_frame)
            # The trainer pads each window; the run's own frames are about a quarter as dear.
            return len(own) * (run.length + 8) + len(run.actions) // 4 + 8, placed

        self.runs.offer(self.runs_in(frames), make)

    def windows_in(self, frames: int) -> int:
        """How many windows an episode of this length has."""
        return max(0, frames - self.horizon) // self.stride + 1 if frames else 0

    def runs_in(self, frames: int) -> int:
        """How many items it offers to the reservoir."""
        return -(-self.windows_in(frames) // _RUN)

    def piece(self, runs_before: int) -> WindowSample:
        """An empty sample that reads on from that place in the corpus, for `absorb`."""
        runs = self.runs.piece(runs_before)
        return WindowSample(self.space, self.horizon, self.stride, runs)

    def absorb(self, piece: WindowSample) -> None:
        """Take in what a piece has read."""
        self.census.absorb(piece.census)
        self.envelope.absorb(piece.envelope)
        self.runs.absorb(piece.runs)

    @property
    def windows(self) -> int:
        """How many are kept."""
        return sum(len(run.starts) for run in self.runs.items())

    def kept_frames(self) -> Iterator[Floats]:
        """The actions of the windows that are kept, in blocks (frames, D)."""
        runs = [run.actions for run in self.runs.items()]
        for first in range(0, len(runs), 256):
            yield np.concatenate(runs[first : first + 256]).astype(np.float64)

    def batches(self, every: int = 1, phase: int = 0) -> Iterator[WindowBatch]:
        """All the windows, or those of every so many runs."""
        return batches_of(sorted(self.runs.items(), key=lambda run: run.length)[phase::every])
