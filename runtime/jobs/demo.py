"""The whole way on generated data: fit, save, load, encode and decode."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..codec import ActionCodec2
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.space import ActionSpace
from .synthetic import FPS, JOINTS, synthetic_episode

_HORIZON = 30
_TRAINING_EPISODES = 24
_HELD_OUT_EPISODES = 8


def run_demo(
    folder: str, tolerance: float, vocab_size: int, backend: str, progress: bool
) -> dict[str, Any]:
    """Fit, save into `folder`, load, and measure a round trip of held-out chunks."""
    rng = np.random.default_rng(0)
    training = [synthetic_episode(rng) for _ in range(_TRAINING_EPISODES)]
    held_out = [synthetic_episode(rng) for _ in range(_HELD_OUT_EPISODES)]

    joints = Linear(columns=range(JOINTS), tolerance=tolerance, mode="absolute", unit="rad")
    space = ActionSpace([joints, Levels(columns=[JOINTS], values=[0, 1])])
    fitted = ActionCodec2(space, backend=backend)
    fitted.fit(training, FPS, _HORIZON, vocab_size, progress=progress)
    fitted.save_pretrained(folder)
    codec = ActionCodec2.from_pretrained(folder, backend=backend)

    # Each window is a chunk and, in front of it, the state that the chunk starts from.
    windows = np.stack(
        [
            episode[start : start + _HORIZON + 1]
            for episode in held_out
            for start in range(0, len(episode) - _HORIZON, _HORIZON)
        ]
    )
    states, chunks = windows[:, 0], windows[:, 1:]
    rows = codec.encode(chunks, current_state=states)
    errors = np.abs(codec.decode(rows, horizon=_HORIZON, current_state=states) - chunks)
    worst_error = float(errors[..., :JOINTS].max())
    gripper_errors = int(np.count_nonzero(errors[..., JOINTS]))
    return {
        "data": "synthetic",
        "joints": JOINTS,
        "fps": FPS,
        "horizon": _HORIZON,
        "training_episodes": len(training),
        "backend": codec.backend,
        "vocab_size": codec.vocab_size,
        "chunks": len(chunks),
        "values_per_chunk": chunks[0].size,
        "tokens_per_chunk": sum(map(len, rows)) / len(rows),
        "tolerance": tolerance,
        "worst_error": worst_error,
        "gripper_errors": gripper_errors,
        "within_tolerance": worst_error <= tolerance and not gripper_errors,
    }
