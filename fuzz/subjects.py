"""Small codecs, fitted on generated motion, that between them use every option."""

from __future__ import annotations

from functools import cache

import numpy as np

from actioncodec2 import ActionCodec2, ActionSpace, Levels, Linear, Rotation
from actioncodec2.arrays import Floats
from actioncodec2.spaces.representations import REPRESENTATIONS

_TABLE = [step / 100 for step in range(-12, 13)]
SPACES = (
    ActionSpace([Linear([0, 1], 0.01)]),
    ActionSpace(
        [
            Linear([0], 0.01, "delta", scale=0.5, max_step=0.3, max_first_step=0.5),
            Rotation([1, 2, 3], 0.02, "delta", side="left", max_step=0.4),
            Levels([4], [-1, 1]),
        ]
    ),
    ActionSpace(
        [
            Linear([0], 0.01, order=2, limits=(-3, 3), max_step=0.5, unit="m"),
            Linear([1], 0.01, "offset", primitives=_TABLE, selection="smooth"),
            Linear([2], 0.01, "acceleration"),
            Rotation([3, 4, 5, 6], 0.02, representation="quat_wxyz", order=2, max_step=0.8),
            Levels([7], [0, 0.5, 1], tolerance=0.1, anchor=0),
            Rotation([8, 9, 10], 0.02, representation="euler_xyz", selection="nearest"),
            Rotation(range(11, 17), 0.02, representation="rot6d", primitives=_TABLE),
        ]
    ),
    ActionSpace(
        [
            Linear([0], 0.01, primitives="waypoint", limits=(-3, 3), max_step=0.5),
            Linear([1], 0.01, "delta", primitives="waypoint", max_segment=3),
            Levels([2], [0, 1]),
        ]
    ),
    ActionSpace(
        [
            Linear([0], 0.01, "velocity", limits=(-0.2, 0.2)),
            Linear([1], 0.01, "delta", max_action=0.2),
            Rotation([2, 3, 4], 0.02, "delta", max_action=0.2),
            Linear([5], 0.01, primitives="ramp", knot_spacing=3, limits=(-3, 3), max_step=0.5),
            Rotation([6, 7, 8], 0.02, "delta", primitives="ramp", knot_spacing=4, max_step=0.4),
        ]
    ),
)


def rest(space: ActionSpace) -> Floats:
    """A valid state, (D,)."""
    state = np.zeros(space.width)
    for part in space.components:
        if isinstance(part, Rotation):
            state[list(part.columns)] = REPRESENTATIONS[part.representation].identity
        elif isinstance(part, Levels):
            state[list(part.columns)] = part.values[0]
    return state


def episode(space: ActionSpace, frames: int, seed: int) -> Floats:
    """Slow waves with pauses, (frames, D)."""
    random = np.random.default_rng(seed)
    clock = (np.arange(frames) % 16 < 11).cumsum()[:, None]
    waves = np.sin(clock * random.uniform(0.1, 0.3, space.width))
    actions: Floats = rest(space) + 0.1 * waves
    for part in space.components:
        at = list(part.columns)
        if isinstance(part, Levels):
            index = ((waves[:, at] + 1) / 2 * len(part.values)).astype(int)
            actions[:, at] = np.take(part.values, index, mode="clip")
        elif isinstance(part, Linear | Rotation) and part.mode == "acceleration":
            actions[:, at] *= 0.05
    return actions


@cache
def fitted(index: int, backend: str) -> ActionCodec2:
    space = SPACES[index]
    episodes = [episode(space, 48, seed).astype(np.float32) for seed in range(3)]
    size = 120 + 24 * space.width
    space = space.with_default_primitives("step")
    return ActionCodec2(space, backend).fit(episodes, horizon=12, vocab_size=size, progress=False)
