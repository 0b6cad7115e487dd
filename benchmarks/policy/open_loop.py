"""Open loop: write a held-out chunk, given the recent past and a rough idea of where it ends.

These corpora hold no images or objects, so a noisy copy of the chunk's last action stands in for
what a camera would tell a policy about its goal.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..protocol import FIRST_TEST_FRAME, TEST_STRIDE, Array, Episode, Split
from .task import Actor, Budget, Demonstrations, Indices, positions

PAST = (1, 3)  # Frames before the chunk whose actions are observed.
GOAL_NOISE = 2.0  # Standard deviation, in tolerances.


class Clues:
    """What a policy is told at each frame of some episodes."""

    def __init__(
        self, episodes: Sequence[Episode], tolerance: Array, horizon: int, seed: int
    ) -> None:
        offsets = [*np.negative(PAST), horizon - 1]
        self._tolerance = tolerance
        self._known = np.concatenate(
            [e.actions.take(np.c_[: len(e.actions)] + offsets, 0, mode="clip") for e in episodes]
        ).astype(np.float64)
        random = np.random.default_rng(seed)
        self._known[:, -1] += random.normal(0, GOAL_NOISE, self._known[:, -1].shape) * tolerance

    def observe(self, frames: Indices, anchors: Array) -> Array:
        last, earlier, goal = self._known[frames].swapaxes(0, 1)
        parts = [anchors, last - anchors, last - earlier, goal - anchors]
        return np.hstack([part / self._tolerance for part in parts])


class OpenLoop:
    metric, is_closed_loop = "RMSE in tolerances", False

    def __init__(self, split: Split, budget: Budget) -> None:
        horizon, self._tolerance, self.budget = budget.horizon, split.tolerance, budget
        clues = Clues(split.training, split.tolerance, horizon, seed=0)
        self.data = Demonstrations(
            split.training, positions(split.tolerance), clues.observe, split.fps
        )
        starts = [
            (number, frame)
            for number, episode in enumerate(split.test)
            for frame in range(FIRST_TEST_FRAME, len(episode.actions) - horizon + 1, TEST_STRIDE)
        ]
        kept = np.array(starts)[
            np.unique(np.linspace(0, len(starts) - 1, budget.trials).astype(int))
        ]
        self._episodes, frames = kept.T
        self._chunks = np.array([split.test[n].actions[at : at + horizon] for n, at in kept])
        self._anchors = np.array([split.test[n].anchor(at) for n, at in kept])
        frames = frames + np.cumsum([0, *(len(e.actions) for e in split.test)])[self._episodes]
        clues = Clues(split.test, split.tolerance, horizon, seed=1)
        self._observations = clues.observe(frames, self._anchors)

    def score(self, actor: Actor, starts: range) -> list[float]:
        """For each held-out episode. Every seed has the same chunks, whatever the `starts`."""
        return self._errors(actor(self._observations, self._anchors, np.arange(len(self._anchors))))

    def yardsticks(self) -> dict[str, list[float]]:
        parts = np.hsplit(self._observations, 4)
        anchor, last, _, goal = (part[:, None] * self._tolerance for part in parts)
        share = np.linspace(0, 1, self.budget.horizon + 1)[1:, None]
        return {
            "hold the last action": self._errors(anchor + last),
            "a line to the noisy goal": self._errors(anchor + last + share * (goal - last)),
        }

    def _errors(self, actions: Array) -> list[float]:
        squares = np.square((actions - self._chunks) / self._tolerance)
        return [
            float(np.sqrt(squares[self._episodes == n].mean())) for n in np.unique(self._episodes)
        ]
