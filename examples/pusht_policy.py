"""Fit a codec on the Push-T demonstrations, train a small policy on its rows, and roll it out.

From the repository's root, with the `policy` extra:

    python -m examples.pusht_policy pusht/pusht_cchi_v7_replay.zarr

docs/policies.md says where to get the data. The policy is the benchmark's own transformer, and
benchmarks/policy/model.py shows how it uses the kit's `ModelAids`.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.policy import pusht
from benchmarks.policy.acting import PolicyActor
from benchmarks.policy.picture import save_strip
from benchmarks.policy.recipes import read_recipe
from benchmarks.policy.tasks import BUDGETS
from benchmarks.policy.training import Setup
from benchmarks.protocol import Array


def main(argv: Sequence[str] | None = None) -> Array:
    parser = argparse.ArgumentParser(description="Train and roll out a small Push-T policy.")
    parser.add_argument("data", type=Path, help=f"{pusht.ARCHIVE}, or a folder above it")
    parser.add_argument("--steps", type=int, default=2000, help="of training")
    parser.add_argument("--starts", type=int, default=50, help="of the simulator")
    parser.add_argument("--picture", type=Path, default=Path("pusht_rollout.png"))
    options = parser.parse_args(argv)
    if min(options.steps, options.starts) < 1:
        parser.error("--steps and --starts must be at least 1")
    data = pusht.demonstrations(pusht.read(options.data))
    budget = replace(BUDGETS["pusht"], steps=options.steps)

    # 1. Fit. An action is a point on the table, and will come back within 4 pixels on each axis.
    setup = Setup(data, budget, read_recipe("pusht", "ramp"))
    tokens = sum(map(len, setup.rows)) / len(setup.rows)
    print(f"{tokens:.1f} tokens for {2 * budget.horizon} numbers")

    # 2. Train on a ChunkDataset, which encodes each chunk afresh from a noisy position.
    policy = setup.new_policy(seed=0)
    losses = setup.train(policy, seed=0)
    print(f"loss a token: {losses[0]:.1f} at first, {losses[-1]:.1f} at last")

    # 3. Roll out. The consensus of several sampled rows goes through an executor.
    actor = PolicyActor(setup, policy, is_closed_loop=True, seed=0)
    scores, states = pusht.roll_out(actor, range(options.starts))
    save_strip(states[scores.argmax()], options.picture)
    print(f"coverage {scores.mean():.2f}; the best rollout is in {options.picture}")
    return scores


if __name__ == "__main__":
    main()
