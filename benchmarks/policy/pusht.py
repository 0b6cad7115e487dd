"""Push-T: a round pusher slides a T-shaped block onto a goal. Its data, and its closed loop.

A state is (pusher x, pusher y, block x, block y, block angle), in pixels and radians. An action is
the point that the pusher is pulled towards.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from actioncodec2 import load_episodes

from ..protocol import Array, Episode, tolerances
from .closed_loop import Robot
from .task import Actor, Budget, Demonstrations, Indices, positions

ARCHIVE = "pusht_cchi_v7_replay.zarr"
GOAL = np.array([256, 256, np.pi / 4])
OUTLINE = np.array(
    [(-60, 0), (60, 0), (60, 30), (15, 30), (15, 120), (-15, 120), (-15, 30), (-60, 30)], float
)
MAX_STEPS = 300


def read(data: Path) -> list[tuple[Array, Array]]:
    """Each episode's actions (T, 2) and states (T, 5), from the archive or a folder above it."""
    archive = data if data.name == ARCHIVE else next(data.rglob(ARCHIVE), None)
    if archive is None:
        raise SystemExit(f"{data} holds no {ARCHIVE}. docs/policies.md says where to get it.")
    # The state is wider than the action, so the two are read as one and then parted.
    episodes = load_episodes(archive, ["action", "state"])
    return [(episode.actions[:, :2], episode.actions[:, 2:]) for episode in episodes]


def mirrored(actions: Array, states: Array) -> tuple[Array, Array]:
    """The episode reflected in the goal's axis of symmetry, which is a diagonal of the table."""
    angle = (np.pi / 2 - states[:, 4:]) % (2 * np.pi)
    return 512 - actions[:, ::-1], np.hstack([512 - states[:, [1, 0, 3, 2]], angle])


def corners(poses: Array) -> Array:
    """The block's outline, (..., 8, 2), at poses (..., 3)."""
    points = (OUTLINE @ [1, 1j]) * np.exp(1j * poses[..., 2:])
    return np.asarray(np.stack([points.real, points.imag], -1) + poses[..., None, :2])


def observe(states: Array, before: Array) -> Array:
    """Features (B, 39) of the last two states, (B, 5) each. Small distances get their own."""
    pusher, outline = states[:, :2], corners(states[:, 2:])
    turn = np.exp(1j * states[:, 4])
    local = (pusher - states[:, 2:4]) @ [1, 1j] / turn
    error = (outline - corners(GOAL))[:, [0, 1, 4]].reshape(-1, 6)
    tips = (outline - pusher[:, None])[:, [0, 1, 4]].reshape(-1, 6)
    gaps = np.linalg.norm(outline - pusher[:, None], axis=2)
    motion = states[:, :4] - before[:, :4]
    angles = 100 * np.column_stack([turn.real, turn.imag, np.sin(states[:, 4] - before[:, 4])])
    near = 100 * np.hstack([np.tanh(error / 20), np.exp(-gaps / 40)])
    return np.column_stack(
        [states[:, :4], local.real, local.imag, tips, motion, angles, near, error]
    )


def demonstrations(recorded: Sequence[tuple[Array, Array]]) -> Demonstrations:
    """Each episode and its mirror image."""
    both = [*recorded, *(mirrored(*episode) for episode in recorded)]
    episodes = [Episode(actions, states[:, :2]) for actions, states in both]
    now = np.concatenate([states for _, states in both])
    before = np.concatenate([np.vstack([states[:1], states[:-1]]) for _, states in both])

    def observed(frames: Indices, anchors: Array) -> Array:
        shift = np.pad(anchors - now[frames, :2], ((0, 0), (0, 3)))
        return observe(now[frames] + shift, before[frames] + shift)

    return Demonstrations(episodes, positions(tolerances(episodes)), observed, fps=10)


def roll_out(actor: Actor, starts: Sequence[int]) -> tuple[Array, Array]:
    """Each start's best coverage, as a share of what counts as success, and its states.

    The states are (starts, MAX_STEPS + 1, 5). A rollout that has ended stays where it is.
    """
    # Imported here, so that the open-loop tasks need no simulator.
    from .simulator import Table, rewards

    tables = [Table(start) for start in starts]
    states = np.array([[table.state()] for table in tables]).repeat(MAX_STEPS + 1, axis=1)
    scores, has_failed, now = np.zeros(len(tables)), np.zeros(len(tables), bool), 0
    while now < MAX_STEPS and len(running := np.flatnonzero((scores < 1) & ~has_failed)):
        current = states[running, now]
        chunks = actor(observe(current, states[running, max(now - 1, 0)]), current[:, :2], running)
        has_failed[running] = np.isnan(chunks).any(axis=(1, 2))
        chunks, running = chunks[~has_failed[running]], running[~has_failed[running]]
        count = min(chunks.shape[1], MAX_STEPS - now)
        for index, chunk in zip(running, chunks[:, :count].clip(0, 512).tolist(), strict=True):
            states[index, now + 1 : now + count + 1] = [tables[index].push(*to) for to in chunk]
        states[running, now + count :] = states[running, now + count, None]
        poses = states[running, now + 1 : now + count + 1, 2:]
        scores[running] = np.maximum(scores[running], rewards(poses).max(axis=1))
        now += count
    return np.where(has_failed, 0, scores), states


class PushT:
    metric, is_closed_loop = "coverage", True

    def __init__(self, folder: Path, budget: Budget) -> None:
        self._recorded = read(folder)
        self.budget, self.data = budget, demonstrations(self._recorded)

    def robot(self, start: int) -> Robot:
        from .simulator import Pusher

        return Pusher(start)

    def score(self, actor: Actor, starts: range) -> list[float]:
        return [float(score) for score in roll_out(actor, starts)[0]]

    def yardsticks(self) -> dict[str, list[float]]:
        from .simulator import rewards

        best = [float(rewards(states[:, 2:]).max()) for _, states in self._recorded]
        return {"the demonstrations": best}
