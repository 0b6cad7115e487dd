"""From a dataset to the chunks that a host would tokenize, and to an adapter for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Integers
from ..checks import whole_number
from ..data.episode import Episode, EpisodeSource
from ..errors import ActionCodec2Error, about
from ..limits import MAX_HORIZON
from ..reservoir import Reservoir
from .fast import FastAdapter
from .normalising import Statistics

# How many values are kept for fitting, and how many are normalised at once.
_SAMPLED_VALUES, _BATCH_VALUES = 1 << 23, 1 << 19

# FAST's scale, which is meant for a deviation of about 1.
_USUAL_SCALE = 10
# A column is idle if its deviation is under this share of the largest.
_IDLE = 1e-3


def _scale_for_raw(frames: Floats) -> float:
    """No column that moves is coded more coarsely than if it had been standardised.

    The usual scale would round increments in metres to nothing.
    """
    spreads = frames.std(axis=0)
    moving = spreads[spreads > _IDLE * spreads.max()]
    return float(f"{_USUAL_SCALE / moving.min():.2g}") if len(moving) else _USUAL_SCALE


class Batch(NamedTuple):
    """Normalised chunks (B, T, D) of one episode, and their states (B, S) if those are read."""

    episode: str
    chunks: Floats
    states: Floats | None


@dataclass(frozen=True)
class HostChunks:
    """A chunk from every frame. As in both hosts, one that passes the end repeats the last action.

    Attributes:
        states: The same episodes, read with the state's fields as their action.
        relative: The columns from which the host subtracts the same column of the state.
    """

    actions: EpisodeSource
    states: EpisodeSource | None
    statistics: Statistics
    horizon: int
    relative: Sequence[int] = ()

    def __post_init__(self) -> None:
        whole_number("The horizon", self.horizon, 1, MAX_HORIZON)
        if self.relative and self.states is None:
            raise ActionCodec2Error("Relative columns need the state; name it with --state-column.")
        width = min(source.width for source in (self.actions, self.states) if source is not None)
        for column in self.relative:
            whole_number("A relative column", column, 0, width - 1)

    def __iter__(self) -> Iterator[Batch]:
        scaled, relative = self.statistics.actions(self.actions.width), sorted(set(self.relative))
        scaled_state = None if self.states is None else self.statistics.states(self.states.width)
        size = max(1, _BATCH_VALUES // (self.horizon * self.actions.width))
        for episode, seen in self._episodes():
            frames = len(episode.actions)
            for first in range(0, frames, size):
                starts, states = np.arange(first, min(first + size, frames)), None
                places = np.minimum(starts[:, None] + np.arange(self.horizon), frames - 1)
                chunks = episode.actions[places].astype(np.float64)
                if scaled_state is not None and seen is not None:
                    chunks[:, :, relative] -= seen.actions[starts][:, None, relative]
                    states = scaled_state(seen.actions[starts])
                yield Batch(episode.name, scaled(chunks), states)

    def _episodes(self) -> Iterator[tuple[Episode, Episode | None]]:
        """Each episode's actions and its states, which are read apart and so must be matched."""
        if self.states is None:
            yield from ((episode, None) for episode in self.actions)
            return
        for episode, seen in zip_longest(self.actions, self.states):
            own, other = (each and (each.name, len(each.actions)) for each in (episode, seen))
            if own != other:
                raise ActionCodec2Error(
                    f"The actions and states differ in episode and frames: {own} and {other}. "
                    "Give --state-column a field that has a state for each action."
                )
            yield episode, seen

    def fit(self, anchored: bool, seed: int = 0, **options: Any) -> FastAdapter:
        """On a uniform sample, with the states if `anchored`. `options` are `FastAdapter.fit`'s."""
        sample: Reservoir[tuple[Floats, Any]] = Reservoir(seed, _SAMPLED_VALUES)
        for batch in self:

            def copied(at: int, batch: Batch = batch) -> tuple[int, tuple[Floats, Any]]:
                state = None if batch.states is None else batch.states[at].copy()
                return batch.chunks[at].size + 64, (batch.chunks[at].copy(), state)

            sample.offer(len(batch.chunks), copied)
        if not (items := sample.items()):
            raise ActionCodec2Error("The dataset has no frames; name one with episodes.")
        chunks = [chunk for chunk, _ in items]
        frames = np.concatenate(chunks)
        self.statistics.actions(self.actions.width).warn_if_unlike(frames)
        if self.statistics.mode == "identity" and options.get("tolerance") is None:
            options["scale"] = options.get("scale") or _scale_for_raw(frames)
        states = np.array([s for _, s in items]) if anchored and self.states is not None else None
        return FastAdapter.fit(chunks, states=states, seed=seed, **options)

    def measure(self, adapter: FastAdapter) -> tuple[Integers, float]:
        """The length of every chunk's row, and the worst error in normalised units."""
        lengths, worst = [], 0.0
        for episode, chunks, states in self:
            with about(f"Episode {episode}"):
                rows = adapter(chunks, state=states)
            lengths.append(np.array([len(row) for row in rows]))
            worst = max(worst, float(np.abs(adapter.decode(rows, state=states) - chunks).max()))
        return np.concatenate(lengths), worst
