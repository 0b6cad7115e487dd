"""`fit`'s survey and sample, taken shard by shard on an engine.

Both keep what has the smallest random keys, and a key depends only on the seed and on a place in
the dataset. Once the episodes' lengths are known, each shard can therefore be read by itself, and
the pieces add up to just what one reading from start to end gives.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..cli.proposal import survey as surveying
from ..data.episode import EpisodeSource, Shard
from ..data.holdout import _ONE_IN
from ..fitting.windows import Scan, WindowSample
from .proposal.survey import Survey
from .runners import Engine
from .training import _apart


def _lengths(shard: Shard) -> list[int]:
    return [len(episode.actions) for episode in shard]


def _trains(number: int) -> bool:
    return number % _ONE_IN != _ONE_IN - 1


def _surveyed(item: tuple[Shard, int, int, float]) -> Survey:
    shard, seed, keys_before, cutoff = item
    random: Any = np.random.Generator(np.random.PCG64(seed).advance(keys_before))
    piece = Survey(shard, random)
    # Only what can still be chosen is sent back.
    piece._kept = [entry for entry in piece._kept if -entry[0] < cutoff]
    piece.stretches, piece._states = [], None
    return piece


def _absorb(whole: Survey, piece: Survey) -> None:
    whole.low, whole.high = np.fmin(whole.low, piece.low), np.fmax(whole.high, piece.high)
    whole.is_float64 &= piece.is_float64
    shared = (column for column in whole.levels if column in piece.levels)
    levels = {column: np.union1d(whole.levels[column], piece.levels[column]) for column in shared}
    whole.levels = {at: seen for at, seen in levels.items() if len(seen) <= surveying.MOST_LEVELS}
    whole._cutoff = min(whole._cutoff, piece._cutoff)
    for negated, first, stretch in piece._kept:
        heapq.heappush(whole._kept, (negated, whole.frames + first, stretch))
        whole._room -= stretch.size
    while whole._kept and (
        -whole._kept[0][0] >= whole._cutoff
        or len(whole._kept) > (1 if whole._room < 0 else surveying._MOST_STRETCHES)
    ):
        negated, _, dropped = heapq.heappop(whole._kept)
        whole._cutoff, whole._room = min(whole._cutoff, -negated), whole._room + dropped.size
    whole.episodes, whole.frames = whole.episodes + piece.episodes, whole.frames + piece.frames


def _sampled(item: tuple[Shard, int, bool, WindowSample]) -> WindowSample:
    shard, first, has_states, piece = item
    episodes = (episode for number, episode in enumerate(shard, first) if _trains(number))
    sum(piece.read(*_apart(episodes, has_states)))
    return piece


class ShardScan(Scan):
    """The training part of a dataset whose every fifth episode is held out."""

    def __init__(self, source: EpisodeSource, engine: Engine, lengths: list[list[int]]) -> None:
        self._engine, self._has_states = engine, source.has_states
        self._shards = [pair for pair in zip(source.shards, lengths, strict=True) if pair[1]]

    @classmethod
    def of(cls, source: EpisodeSource, engine: Engine) -> ShardScan | None:
        """None if a stretch of time is held out: so few episodes are not worth sharing out."""
        lengths = list(engine.map(_lengths, source.shards))
        return cls(source, engine, lengths) if sum(map(len, lengths)) >= _ONE_IN else None

    def survey(self, seed: int) -> Survey:
        found: list[Survey] = []

        def items() -> Iterator[tuple[Shard, int, int, float]]:
            keys = 0
            for shard, lengths in self._shards:
                yield shard, seed, keys, found[0]._cutoff if found else 1.0
                keys += sum(-(-frames // surveying._STRETCH_FRAMES) for frames in lengths)

        for piece in self._engine.map(_surveyed, items()):
            if found:
                _absorb(found[0], piece)
            else:
                found.append(piece)
        whole = found[0]
        whole.stretches = [stretch for _, _, stretch in sorted(whole._kept, key=lambda e: e[1])]
        return whole

    def fill(self, sample: WindowSample) -> Iterator[int]:
        sample.has_states = self._has_states

        def items() -> Iterator[tuple[Shard, int, bool, WindowSample]]:
            first = episodes = runs = 0
            for shard, lengths in self._shards:
                own = [frames for number, frames in enumerate(lengths, first) if _trains(number)]
                if own:
                    yield shard, first, self._has_states, sample.piece(episodes, runs)
                first, episodes = first + len(lengths), episodes + len(own)
                runs += sum(map(sample.runs_in, own))

        for piece in self._engine.map(_sampled, items()):
            sample.absorb(piece)
            yield piece.frames
