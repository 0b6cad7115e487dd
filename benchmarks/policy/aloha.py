"""ALOHA's cube transfer: one arm picks up a cube and hands it to the other.

The corpus does not say where the cube lay. So each demonstration is replayed with the cube near the
point where its right gripper closes, and the first replay that succeeds gives the observations.
"""

from __future__ import annotations

from itertools import product
from pathlib import Path

import numpy as np

from ..protocol import Array, Episode, corpus_folder, read_episodes
from .aloha_simulator import CUBE_LOW, Workcell, cube_for
from .closed_loop import roll_out
from .task import Actor, Budget, Demonstrations, Indices, positions

CORPUS = "aloha_cube.npz"
FRAMES = 400
JOINTS = 14
# Radians for a joint, and a share of its travel for a gripper.
TOLERANCE = np.tile([0.02] * 6 + [0.1], 2)

_RIGHT_GRIPPER, _OPEN, _CLOSED = 13, 0.5, 0.35
# Where the cube is looked for, in metres from that point, nearest first.
_SHIFTS = sorted(product(np.linspace(-0.02, 0.02, 9), repeat=2), key=lambda shift: np.hypot(*shift))


def replayed(recorded: Episode) -> Array:
    """The states (T, 21) of the first replay that succeeds, or else of the nearest one."""
    grip = recorded.actions[:, _RIGHT_GRIPPER]
    closing = int(np.argmax(np.maximum.accumulate(grip > _OPEN) & (grip < _CLOSED)))
    x, y, _ = Workcell(CUBE_LOW).between_right_fingers(recorded.anchor(closing))
    for shift_x, shift_y in [*_SHIFTS, _SHIFTS[0]]:
        cell, states = Workcell(np.array([x + shift_x, y + shift_y, CUBE_LOW[2]])), []
        for action in recorded.actions:
            states.append(cell.sense()[0])
            cell.step(action)
        if cell.succeeded:
            break
    return np.array(states)


class Aloha:
    """`folder` holds the corpus. The replays are kept in `cache`, a folder, for later runs."""

    metric, is_closed_loop = "success", True

    def __init__(self, folder: Path, budget: Budget, cache: Path) -> None:
        path, kept = corpus_folder(folder) / CORPUS, cache / "aloha_replays.npy"
        if not path.is_file():
            raise SystemExit(f"There is no {path}. docs/policies.md says where to get it.")
        recorded = read_episodes(path)
        if not kept.exists():
            with kept.with_suffix(".part").open("wb") as file:
                np.save(file, np.concatenate([replayed(episode) for episode in recorded]))
            kept.with_suffix(".part").replace(kept)
        self._states = np.load(kept)
        each = np.split(self._states, np.cumsum([len(e.actions) for e in recorded])[:-1])
        self._cubes = [states[0, JOINTS : JOINTS + 3] for states in each]
        pairs = zip(recorded, each, strict=True)
        episodes = [Episode(episode.actions, states[:, :JOINTS]) for episode, states in pairs]
        self.budget, self.data = (
            budget,
            Demonstrations(episodes, positions(TOLERANCE), self._observe, fps=50),
        )

    def _observe(self, frames: Indices, anchors: Array) -> Array:
        return np.hstack([anchors, self._states[frames, JOINTS:]])

    def robot(self, start: int) -> Workcell:
        return Workcell(cube_for(start))

    def score(self, actor: Actor, starts: range) -> list[float]:
        return roll_out(actor, [self.robot(start) for start in starts], FRAMES)

    def replay(self, actor: Actor) -> list[float]:
        """The scores from the demonstrations' own starts."""
        return roll_out(actor, [Workcell(cube) for cube in self._cubes], FRAMES)

    def yardsticks(self) -> dict[str, list[float]]:
        actions = np.array([episode.actions for episode in self.data.episodes])
        return {"the demonstrations": self.replay(lambda _, __, rollouts: actions[rollouts])}
