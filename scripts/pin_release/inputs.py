"""The data that every record is made from.

It uses no random generator and no transcendental function, since both can change with NumPy.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from actioncodec2 import (
    ActionCodec2,
    ActionSpace,
    Levels,
    Linear,
    Rotation,
    SparseLayout,
)

Floats = NDArray[np.float64]

HORIZON = 8
SPACE = ActionSpace(
    [
        Linear([0, 1], [0.01, 0.02], unit="m", limits=(-2, 2)),
        Rotation([2, 3, 4], 0.02, "delta", side="left", scale=0.5),
        Levels([5], [0, 0.5, 1]),
    ],
    names=["x", "y", "rx", "ry", "rz", "gripper"],
)
LAYOUT = SparseLayout([5, 5, 2], [2, 2, None])


def waves(frames: int, width: int, seed: int = 0) -> Floats:
    """Triangle waves from -1 to 1 in exact steps of 1/64, each column at its own speed."""
    time, column = np.ogrid[:frames, :width]
    phase = time * (3 + (5 * column + 3 * seed) % 17) + 37 * column + 91 * seed
    return np.asarray((np.abs(phase % 256 - 128) - 64) / 64, np.float64)


def motion(space: ActionSpace, frames: int, seed: int = 0) -> Floats:
    """Actions that suit the space, whatever its units."""
    unit = waves(frames, space.width, seed)
    actions = unit * space.tolerances * 16
    for part in space.components:
        if isinstance(part, Levels):
            for column in part.columns:
                places = (np.arange(frames) // 3 * 7 + column + seed) % len(part.values)
                actions[:, column] = np.array(part.values)[places]
    return actions


def episodes() -> list[Floats]:
    return [motion(SPACE, 24, seed) for seed in range(5)]


def cells(seed: int) -> list[list[int]]:
    return [[(t // 2 + seed) % 5, (t * seed) % 5, t // 5] for t in range(HORIZON)]


def fitted_codec() -> ActionCodec2:
    return ActionCodec2(SPACE).fit(episodes(), 10, HORIZON, vocab_size=200, progress=False)


def write_dataset(folder: Path) -> Path:
    folder.mkdir(parents=True)
    for index, episode in enumerate(episodes()):
        np.save(folder / f"episode_{index}.npy", episode)
    return folder
