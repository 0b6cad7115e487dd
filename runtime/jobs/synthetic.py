"""Generated arm trajectories, so that the demo needs no download."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

FPS = 30
JOINTS = 6


def synthetic_episode(rng: np.random.Generator, moves: int = 8) -> NDArray[np.float64]:
    """Minimum-jerk reaches between random poses, each followed by a pause.

    Returns:
        (T, 7): six joint angles in radians, and a gripper (0 or 1) that may switch in a pause.
    """
    pose, gripper = rng.uniform(-1, 1, JOINTS), 0.0
    parts = []
    for _ in range(moves):
        goal = pose + rng.normal(0, 0.3, JOINTS) * (rng.random(JOINTS) < 0.7)
        time = np.linspace(0, 1, int(rng.integers(FPS, 2 * FPS)))[:, None]
        reach = pose + (goal - pose) * (10 * time**3 - 15 * time**4 + 6 * time**5)
        parts.append(np.column_stack([reach, np.full(len(reach), gripper)]))
        pose, gripper = goal, float(rng.integers(2))
        parts.append(np.tile([*pose, gripper], (int(rng.integers(3, FPS // 2)), 1)))
    episode = np.concatenate(parts)
    episode[:, :JOINTS] += rng.normal(0, 0.0005, (len(episode), JOINTS))
    return episode
