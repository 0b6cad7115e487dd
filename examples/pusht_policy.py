"""Fit a codec on the Push-T demonstrations, train a small policy on its rows, and roll it out.

From the repository's root, with the `policy` extra:

    python -m examples.pusht_policy pusht/pusht_cchi_v7_replay.zarr

docs/policies.md says where to get the data.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from actioncodec2 import ActionCodec2, ActionSpace, Linear
from benchmarks.policy import pusht
from benchmarks.policy.generating import generate
from benchmarks.policy.picture import save_strip
from benchmarks.policy.training import new_policy, train
from benchmarks.protocol import Array

HORIZON = 10


def main(argv: Sequence[str] | None = None) -> Array:
    parser = argparse.ArgumentParser(description="Train and roll out a small Push-T policy.")
    parser.add_argument("data", type=Path, help=f"{pusht.ARCHIVE}, or a folder above it")
    parser.add_argument("--steps", type=int, default=2000, help="of training")
    parser.add_argument("--starts", type=int, default=50, help="of the simulator")
    parser.add_argument("--picture", type=Path, default=Path("pusht_rollout.png"))
    options = parser.parse_args(argv)
    if min(options.steps, options.starts) < 1:
        parser.error("--steps and --starts must be at least 1")
    data = pusht.demonstrations(pusht.read(options.data), HORIZON)

    # 1. Fit. An action is a point on the table, and will come back within 4 pixels on each axis.
    space = ActionSpace([Linear(columns=[0, 1], tolerance=4.0, mode="absolute")])
    codec = ActionCodec2(space).fit(
        [episode.actions for episode in data.episodes],
        states=[episode.states for episode in data.episodes],
        horizon=HORIZON,
    )
    rows = codec.encode(data.chunks.actions, current_state=data.chunks.anchors)
    print(f"{np.mean([len(row) for row in rows]):.1f} tokens for {2 * HORIZON} numbers")

    # 2. Train. Any model that predicts the next id will do.
    policy = new_policy(data.observations, rows, codec.vocab_size, seed=0)
    losses = train(policy, data.observations, rows, options.steps, batch_size=64, seed=0)
    print(f"loss a row: {losses[0]:.1f} at first, {losses[-1]:.1f} at last")

    # 3. Roll out. Under the grammar, whatever the policy writes is a valid row.
    grammar = codec.grammar(HORIZON, max_tokens=policy.length - 1)
    random = np.random.default_rng(0)

    def act(observations: Array, position: Array) -> Array:
        written, complete = generate(policy, observations, grammar, 0.5, random)
        return codec.decode(written, HORIZON, current_state=position, complete=complete)

    scores, states = pusht.roll_out(act, range(options.starts))
    save_strip(states[scores.argmax()], options.picture)
    print(f"coverage {scores.mean():.2f}; the best rollout is in {options.picture}")
    return scores


if __name__ == "__main__":
    main()
