"""One pass over a dataset, which keeps bounded samples of it and of its two parts."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..arrays import Flags, require_finite
from ..checks import show
from ..data.episode import Episode
from ..data.holdout import Piece, split
from ..engine.definition import FitSummary
from ..errors import ActionCodec2Error
from ..fitting.evaluation import is_what_fit_saw
from ..fitting.windows import WindowBatch, WindowSample

# Narrow windows cost more in bookkeeping than in values.
_MOST_FRAMES = 2**22


class Part(WindowSample):
    """A seeded sample of a part's windows, numbered as in the whole dataset.

    Attributes:
        count: The episodes, or pieces of them, that were added.
        all_windows: How many windows they have, kept or not.
    """

    def __init__(self, width: int, horizon: int, most_values: int, seed: int) -> None:
        stride = max(1, horizon // 10)
        super().__init__(width, horizon, stride, min(most_values // width, _MOST_FRAMES), seed)
        self.width, self.horizon, self.stride, self.seed = width, horizon, stride, seed
        self.count = self.all_windows = 0
        self._first_frames: dict[int, int] = {}
        self._chosen: Flags | None = None

    def add(self, piece: Piece) -> None:
        actions, states = piece.episode.actions, piece.episode.states
        self.count += 1
        if not len(actions):
            return
        if piece.first_frame:
            self._first_frames[piece.number] = piece.first_frame
        self.all_windows += max(0, len(actions) - self.horizon) // self.stride + 1
        self.episodes = piece.number
        sum(self.read([actions], None if states is None else [states]))

    def thinned(self, most_values: int) -> Part:
        """A view of as many windows, drawn at random, as `most_values` allows."""
        view = copy.copy(self)
        count = max(1, most_values // (self.horizon * self.width))
        view._chosen = np.random.default_rng(self.seed).permutation(self.windows) < count
        return view

    def batches(self, every: int = 1, phase: int = 0) -> Iterator[WindowBatch]:
        passed = 0
        for batch in super().batches(every, phase):
            kept = np.arange(len(batch.starts))
            if self._chosen is not None and every == 1:
                kept = kept[self._chosen[passed + kept]]
            passed += len(batch.starts)
            starts = batch.starts.copy()
            for number, first in self._first_frames.items():
                starts[batch.episodes == number] += first
            if len(kept):
                states = None if batch.states is None else batch.states[kept]
                frames = batch.actions[kept], batch.history[kept]
                yield WindowBatch(batch.episodes[kept], starts[kept], *frames, states)

    def matches(self, fit: FitSummary) -> bool:
        return is_what_fit_saw(fit, self.count, self)


@dataclass(frozen=True)
class Survey:
    whole: Part
    training: Part
    held_out: Part
    episode_names: list[str]


def survey(
    episodes: Iterable[Episode],
    stretch: int | None,
    width: int,
    horizon: int,
    most_values: int,
    seed: int,
) -> Survey:
    """`stretch` is `frames_before_stretch`. A sample's windows hold about `most_values` at most."""
    whole, training, held_out = (Part(width, horizon, most_values, seed) for _ in range(3))
    names: list[str] = []
    for number, episode in enumerate(episodes):
        _check(episode, width)
        names.append(episode.name)
        for piece in split(number, episode, whole.frames, stretch):
            (held_out if piece.is_held_out else training).add(piece)
        whole.add(Piece(number, 0, False, episode))
    if not whole.frames:
        raise ActionCodec2Error("The dataset has no frames; give one with at least one episode.")
    return Survey(whole, training, held_out, names)


def _check(episode: Episode, width: int) -> None:
    actions, name = episode.actions, f"Episode {show(episode.name)}"
    if actions.shape[1] != width:
        raise ActionCodec2Error(
            f"{name} has {actions.shape[1]} columns, but the codec has {width}. "
            "Give the same --column as when it was fitted."
        )
    require_finite(name, actions, ("frame", "column"))
