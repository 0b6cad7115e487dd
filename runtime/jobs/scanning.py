"""`fit`'s survey and sample, taken shard by shard by a runner.

Both keep what has the smallest random keys, and a key depends only on the seed and on a place in
the dataset. Once the episodes' lengths are known, each shard can therefore be read by itself, and
the pieces add up to just what one reading from start to end gives.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..data.episode import EpisodeSource, Shard
from ..progress import progress_bar
from ..proposal.survey import Survey, stretches_in
from ..report.holdout import ONE_IN, is_held_out
from ..spaces.episodes import Recording
from ..windows.cutting import WindowSample
from .runners import Runner


def _lengths(shard: Shard) -> list[int]:
    return [len(episode.actions) for episode in shard]


def _surveyed(item: tuple[Shard, Survey]) -> Survey:
    shard, piece = item
    return piece.read(Recording(episode.actions, episode.states) for episode in shard)


def _sampled(item: tuple[Shard, int, WindowSample]) -> WindowSample:
    shard, first, piece = item
    for number, episode in enumerate(shard, first):
        if not is_held_out(number):
            piece.add(number - number // ONE_IN, Recording(episode.actions, episode.states))
    return piece


class ShardScan:
    """Reads a dataset whose every fifth episode is held out."""

    def __init__(self, source: EpisodeSource, runner: Runner, lengths: list[list[int]]) -> None:
        self._runner, self._width = runner, source.width
        self._shards = [pair for pair in zip(source.shards, lengths, strict=True) if pair[1]]

    @classmethod
    def of(cls, source: EpisodeSource, runner: Runner) -> ShardScan | None:
        """None without workers, or for so few episodes that a stretch of time is held out."""
        if not runner.is_parallel:
            return None
        lengths = list(runner.map(_lengths, source.shards))
        return cls(source, runner, lengths) if sum(map(len, lengths)) >= ONE_IN else None

    def survey(self, seed: int) -> Survey:
        """Of the whole dataset."""
        whole = Survey(self._width, seed)

        def items() -> Iterator[tuple[Shard, Survey]]:
            before = 0
            for shard, lengths in self._shards:
                yield shard, whole.piece(before)
                before += sum(map(stretches_in, lengths))

        for piece in self._runner.map(_surveyed, items()):
            whole.absorb_piece(piece)
        return whole

    def filled(self, sample: WindowSample, progress: bool) -> WindowSample:
        """An empty sample, after it has taken in the training part."""

        def items() -> Iterator[tuple[Shard, int, WindowSample]]:
            first = runs = 0
            for shard, lengths in self._shards:
                yield shard, first, sample.piece(runs)
                own = (frames for at, frames in enumerate(lengths, first) if not is_held_out(at))
                runs += sum(map(sample.runs_in, own))
                first += len(lengths)

        pieces = self._runner.map(_sampled, items())
        for piece in progress_bar(progress, "Reading", pieces, total=len(self._shards)):
            sample.absorb(piece)
        return sample
