"""Fit, save, load, encode and decode on synthetic trajectories."""

from __future__ import annotations

import argparse
import tempfile
from typing import Any

import numpy as np

from ..codec import ActionCodec2
from ..pipeline.synthetic import FPS, JOINTS, synthetic_episode
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.space import ActionSpace
from .common import add_backend_argument, say, shows_progress

_HORIZON = 30
_TRAINING_EPISODES = 24
_HELD_OUT_EPISODES = 8

_REPORT = """\
Data              synthetic: {joints} joints and a gripper at {fps} Hz (generated, not a real robot)
Fitted            {vocab_size} ids on {training_episodes} episodes, with the {backend} backend
Saved and loaded  {where}
Encoded           {chunks} held-out chunks of {horizon} frames ({values_per_chunk} values each)
Tokens per chunk  {tokens_per_chunk:.1f}
Worst error       {worst_error:.6f} rad (tolerance {tolerance:g}), {gripper_errors} gripper errors
"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("demo", help="try it on generated data", description=__doc__)
    add = parser.add_argument
    add("--tolerance", type=float, default=0.01, help="in radians (default: %(default)s)")
    add("--vocab-size", type=int, default=1024, help="ids to fit (default: %(default)s)")
    add_backend_argument(add)
    add("--out", "--output", dest="output", metavar="DIR", help="keep the fitted codec here")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="actioncodec2-demo-") as scratch:
        figures = _measure(arguments, arguments.output or scratch)
    where = arguments.output or "through a temporary folder"
    say(arguments, _REPORT.format(**figures, where=where).rstrip())
    if not figures["within_tolerance"]:
        figures["error"] = "A decoded value broke the bound. This is a bug; please report it."
    return figures


def _measure(arguments: argparse.Namespace, folder: str) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    training = [synthetic_episode(rng) for _ in range(_TRAINING_EPISODES)]
    held_out = [synthetic_episode(rng) for _ in range(_HELD_OUT_EPISODES)]

    joints = Linear(
        columns=range(JOINTS), tolerance=arguments.tolerance, mode="absolute", unit="rad"
    )
    space = ActionSpace([joints, Levels(columns=[JOINTS], values=[0, 1])])
    fitted = ActionCodec2(space, backend=arguments.backend)
    fitted.fit(
        training,
        fps=FPS,
        horizon=_HORIZON,
        vocab_size=arguments.vocab_size,
        progress=shows_progress(arguments),
    )
    fitted.save_pretrained(folder)
    codec = ActionCodec2.from_pretrained(folder, backend=arguments.backend)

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
        "tolerance": arguments.tolerance,
        "worst_error": worst_error,
        "gripper_errors": gripper_errors,
        "within_tolerance": worst_error <= arguments.tolerance and not gripper_errors,
    }
