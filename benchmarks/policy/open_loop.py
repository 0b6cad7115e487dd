"""Open loop: write a held-out chunk, given the recent past and a rough idea of where it ends.

These corpora hold no images or objects, so a noisy copy of the chunk's last action stands in for
what a camera would tell a policy about its goal.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..protocol import FIRST_TEST_FRAME, TEST_STRIDE, Array, Chunks, Episode, Split, cut_chunks
from .task import Demonstrations

PAST = (1, 3)  # Frames before the chunk whose actions are observed.
GOAL_NOISE = 2.0  # Standard deviation, in tolerances.


@dataclass(frozen=True)
class Examples:
    chunks: Chunks
    observations: Array
    episodes: NDArray[np.int64]  # The episode that each chunk comes from.


def demonstrations(split: Split, horizon: int) -> Demonstrations:
    cut = _examples(split.training, split.tolerance, horizon, 0, 1, seed=0)
    return Demonstrations(split.training, split.tolerance, cut.chunks, cut.observations)


def held_out(split: Split, horizon: int, count: int) -> Examples:
    """At most `count` test chunks, evenly spread."""
    cut = _examples(split.test, split.tolerance, horizon, FIRST_TEST_FRAME, TEST_STRIDE, seed=1)
    kept = np.unique(np.linspace(0, len(cut.chunks) - 1, count).astype(int))
    chunks = Chunks(cut.chunks.actions[kept], cut.chunks.anchors[kept])
    return Examples(chunks, cut.observations[kept], cut.episodes[kept])


def without_a_policy(observations: Array, tolerance: Array, horizon: int) -> dict[str, Array]:
    """Offsets (B, horizon, D) from the anchors that need no learning, as yardsticks."""
    _, last, _, goal = (part[:, None] * tolerance for part in np.hsplit(observations, 4))
    share = np.arange(1, horizon + 1)[:, None] / horizon
    return {
        "hold the last action": last.repeat(horizon, axis=1),
        "a line to the noisy goal": last + share * (goal - last),
    }


def _examples(
    episodes: Sequence[Episode], tolerance: Array, horizon: int, first: int, stride: int, seed: int
) -> Examples:
    chunks = cut_chunks(episodes, horizon, first, stride)
    starts = [np.arange(first, len(episode.actions) - horizon + 1, stride) for episode in episodes]
    past = np.concatenate(
        [
            episode.actions[np.maximum(frames[:, None] - PAST, 0)]
            for episode, frames in zip(episodes, starts, strict=True)
        ]
    )
    noise = np.random.default_rng(seed).normal(0, GOAL_NOISE, chunks.anchors.shape) * tolerance
    anchors, last = chunks.anchors, past[:, 0]
    parts = [anchors, last - anchors, last - past[:, 1], chunks.actions[:, -1] + noise - anchors]
    owners = np.repeat(np.arange(len(episodes)), [len(frames) for frames in starts])
    return Examples(chunks, np.hstack([part / tolerance for part in parts]), owners)
