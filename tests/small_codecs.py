"""Small fitted codecs that between them have every kind of component."""

from functools import cache

import numpy as np

from actioncodec2 import ActionCodec2, ActionSpace, Levels, Linear, Rotation
from tests.motion import episodes_of

SPACES = {
    "joints": [Linear(range(3), 0.02)],
    "gripper": [Linear([0, 1], 0.02), Levels([2], [0, 1]), Linear([3], 0.02, anchor=0)],
    "tracks": [Linear(range(9), 0.05), Levels([9, 10], [-1, 0, 1])],
    "deltas": [Linear([0], 0.02, "delta", scale=2), Rotation([1, 2, 3], 0.05, "delta")],
    "limited": [
        Linear([0, 1], 0.02, "delta", max_step=0.3, max_first_step=0.5),
        Rotation([2, 3, 4], 0.05, "delta", max_step=0.6),
    ],
    "second order": [Linear([0], 0.02, order=2), Linear([1], 0.02, "acceleration")],
    "waypoints": [
        Linear([0, 1], 0.02, primitives="waypoint", max_segment=3),
        Linear([2], 0.02, "delta", primitives="waypoint", max_segment=4, max_step=0.2),
        Levels([3], [0, 1]),
    ],
    "ramps": [
        Linear([0], 0.02, primitives="ramp", knot_spacing=4, max_step=0.3),
        Linear([1], 0.02, "velocity", primitives="ramp", knot_spacing=3),
        Rotation([2, 3, 4], 0.05, "delta", primitives="ramp", knot_spacing=2),
        Levels([5], [0, 1]),
    ],
    "resampled": [Linear([0, 1], 0.02), Levels([2], [0, 1])],
    "resampled turns": [
        Rotation([0, 1, 2], 0.05),
        Rotation([3, 4, 5], 0.05, "acceleration"),
        Linear([6], 0.02, "acceleration"),
        Linear([7], 0.02, "velocity"),
    ],
    "base": [Linear([0], 0.02), Linear([1, 2], 0.02, "velocity", limits=(-3, 3))],
    "clipped": [
        Linear([0], 0.02, "delta", max_action=0.3),
        Rotation([1, 2, 3], 0.05, "delta", max_action=0.3),
    ],
}
FPS = 30


def recordings(space):
    episodes = episodes_of(space.width, count=3, frames=50)
    for episode in episodes:
        for part in space.components:
            values = episode[:, part.columns]
            if isinstance(part, Levels):
                values = np.where(values > np.median(values), 1, 0)
            else:
                for _ in range({"delta": 1, "acceleration": 2}.get(part.mode, 0)):
                    values = np.diff(values, axis=0, prepend=values[:1])
            episode[:, part.columns] = values
    return episodes


@cache
def small_codec(name, backend="auto", vocab_size=160):
    space = ActionSpace(SPACES[name]).with_default_primitives("step")
    codec = ActionCodec2(space, backend, codec_fps=20 if name.startswith("resampled") else None)
    return codec.fit(recordings(space), FPS, 10, vocab_size, progress=False)


def chunk_of(codec, horizon=10, first=5):
    """A chunk of the fitted data, and a state to start it from."""
    episode = recordings(codec.action_space)[0]
    return episode[first : first + horizon], episode[first - 1].astype(np.float64)
