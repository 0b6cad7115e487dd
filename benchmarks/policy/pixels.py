"""The tutorial's policy in closed loop, with its camera and with the picture blanked."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Sequence

import numpy as np
import torch
import transformers

from actioncodec2 import ActionCodec2, ActionSpace, Linear
from actioncodec2.policy import Policy
from actioncodec2.training import ChunkDataset
from examples.pixel_world import FPS, HORIZON, Table, demonstrate, tiny_backbone

from ..command import positive_integer
from .runs import FIRST_START

_EPISODES, _PLANS = 1000, 4


def trained(seed: int, steps: int) -> Policy:
    transformers.set_seed(seed)
    episodes = [demonstrate(start) for start in range(_EPISODES)]
    actions = [[frame["action"][0] for frame in episode] for episode in episodes]
    states = [[frame["observation.state"] for frame in episode] for episode in episodes]
    codec = ActionCodec2(ActionSpace([Linear([0, 1], tolerance=0.01)]))
    codec.fit(actions, FPS, HORIZON, 256, states, progress=False)
    model, processor = tiny_backbone()
    policy = Policy.from_backbone(model, codec, processor)
    data = ChunkDataset.wrap(codec, [frame for episode in episodes for frame in episode])
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=steps,
            per_device_train_batch_size=32,
            learning_rate=2e-3,
            seed=seed,
            save_strategy="no",
            disable_tqdm=True,
        )
        transformers.Trainer(policy, arguments, policy.collate, data).train()
    return policy


def success(policy: Policy, tables: list[Table]) -> float:
    """The share of the hands that are on their spot at the end."""
    executors = [
        policy.codec.executor(HORIZON, own.observe()["observation.state"]) for own in tables
    ]
    for _ in range(_PLANS):
        seen = [table.observe() for table in tables]
        for table, executor, own, chunk in zip(
            tables, executors, seen, policy.act(seen), strict=True
        ):
            executor.begin(own["observation.state"]).play(chunk)
            for _ in range(HORIZON):
                table.send(executor.next_frame())
    return float(np.mean([table.succeeded for table in tables]))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.policy.pixels", description=__doc__)
    parser.add_argument("--seeds", type=positive_integer, default=3, metavar="COUNT")
    parser.add_argument("--steps", type=positive_integer, default=1000, help="of training")
    parser.add_argument("--starts", type=positive_integer, default=200, help="for each seed")
    parser.add_argument("--tuning", action="store_true", help="use other starts than the reported")
    options = parser.parse_args(argv)
    torch.set_num_threads(1)
    for seed in range(options.seeds):
        began = time.process_time()
        policy = trained(seed, options.steps)
        seconds = time.process_time() - began
        first = (_EPISODES if options.tuning else FIRST_START) + seed * options.starts
        starts = range(first, first + options.starts)
        seeing, blank = (success(policy, [Table(at, b) for at in starts]) for b in (False, True))
        print(f"seed {seed}: {seeing:.3f} seeing, {blank:.3f} blanked, {seconds:.0f} s of training")


if __name__ == "__main__":
    main()
