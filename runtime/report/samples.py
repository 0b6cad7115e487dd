"""One pass over a dataset, which keeps bounded samples of it and of its two parts."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator

import numpy as np

from ..arrays import Flags
from ..data.episode import Episode
from ..errors import ActionCodec2Error
from ..reservoir import Reservoir
from ..spaces.episodes import Recording
from ..spaces.space import ActionSpace
from ..windows.cutting import WindowBatch, WindowSample, usual_stride
from .holdout import Piece, split

# Values in the chunks that are measured, by backend.
MEASURED_VALUES = {"native": 2**25, "numpy": 2**20}
# Narrow windows cost more in bookkeeping than in values.
_MOST_FRAMES = 2**22


class PartSample(WindowSample):
    """A seeded sample of a part's windows, numbered as in the whole dataset.

    Attributes:
        all_windows: How many windows the part has, kept or not.
        chosen: In a thinned view, which of the kept windows it shows.
    """

    def __init__(self, space: ActionSpace, horizon: int, most_values: int, seed: int) -> None:
        room = min(most_values // space.width, _MOST_FRAMES)
        super().__init__(space, horizon, usual_stride(horizon), Reservoir(seed, room))
        self.width, self.seed, self.all_windows = space.width, seed, 0
        self.chosen: Flags | None = None

    def add_piece(self, piece: Piece) -> None:
        """Take in an episode, or its side that lies in this part."""
        episode = piece.episode
        self.all_windows += self.windows_in(len(episode.actions))
        self.add(piece.number, Recording(episode.actions, episode.states), piece.first_frame)

    def thinned(self, most_values: int) -> PartSample:
        """A view of as many windows, drawn at random, as `most_values` allows."""
        view = copy.copy(self)
        count = max(1, most_values // (self.horizon * self.width))
        view.chosen = np.random.default_rng(self.seed).permutation(self.windows) < count
        return view

    def batches(self, every: int = 1, phase: int = 0) -> Iterator[WindowBatch]:
        passed = 0
        for batch in super().batches(every, phase):
            passed, first = passed + len(batch.starts), passed
            if self.chosen is None or every != 1:
                yield batch
            elif (kept := self.chosen[first:passed]).any():
                yield WindowBatch._make(None if part is None else part[kept] for part in batch)


class DatasetSample:
    """Samples of a whole dataset, of the part that `fit` trains on, and of the rest.

    Each holds windows of about `most_values` values at most.
    """

    def __init__(self, space: ActionSpace, horizon: int, most_values: int, seed: int) -> None:
        self.whole, self.training, self.held_out = (
            PartSample(space, horizon, most_values, seed) for _ in range(3)
        )
        self.episode_names: list[str] = []

    def read(self, episodes: Iterable[Episode], stretch: int | None) -> None:
        """`stretch` is what `frames_before_stretch` gave."""
        for number, episode in enumerate(episodes):
            self.episode_names.append(episode.name)
            for piece in split(number, episode, self.whole.census.frames, stretch):
                (self.held_out if piece.is_held_out else self.training).add_piece(piece)
            self.whole.add_piece(Piece(number, 0, False, episode))
        if not self.whole.census.frames:
            raise ActionCodec2Error(
                "The dataset has no frames; give one with at least one episode."
            )
