"""Train and score one tokenizer on one task. Whatever the output folder holds is not done again."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from ..command import Row
from ..protocol import Array
from .coders import CODERS, Coder
from .generating import generate
from .model import Policy
from .tasks import Task
from .training import new_policy, train

# Streaming a row costs more than generating it, so the wait is measured on a sample.
STREAMED_EVERY = 10


class CountingActor:
    """A policy and its tokenizer as an actor, which keeps count of what it generates."""

    def __init__(
        self, policy: Policy, coder: Coder, decoding: str, temperature: float, seed: int
    ) -> None:
        self._policy, self._coder, self._decoding = policy, coder, decoding
        self._temperature, self._random = temperature, np.random.default_rng(seed)
        self._grammar = coder.grammar(policy.length - 1)
        self.lengths: list[int] = []
        self.waits: list[int] = []
        self.malformed = 0

    def __call__(self, observations: Array, anchors: Array) -> Array:
        coder = self._coder
        rows, complete = generate(
            self._policy, observations, self._grammar, self._temperature, self._random
        )
        actions, malformed = coder.decode(rows, complete, anchors, self._decoding)
        sample = slice(-len(self.lengths) % STREAMED_EVERY, None, STREAMED_EVERY)
        self.waits += map(coder.tokens_to_first_action, rows[sample], anchors[sample])
        self.lengths += [len(row) + coder.end_tokens for row in rows]
        self.malformed += int(malformed.sum())
        return actions


def run(
    task: Task, names: tuple[str, str], seeds: Sequence[int], temperature: float, output: Path
) -> None:
    """`names` are the task's and the tokenizer's. Writes a JSON file for each seed and decoding."""
    data, budget = task.data, task.budget
    coder = CODERS[names[1]](data)
    rows = coder.encode(data.chunks)
    for seed in seeds:
        stem = "_".join([*names, str(seed)])
        policy = new_policy(data.observations, rows, coder.vocab_size, seed)
        # Weights are of use only with the very rows and budget that they were trained on.
        identity = repr((budget, hash(tuple(map(tuple, rows)))))
        checkpoint = output / f"{stem}.pt"
        if not checkpoint.exists():
            losses = train(policy, data.observations, rows, budget.steps, budget.batch_size, seed)
            state = {"weights": policy.state_dict(), "losses": losses, "identity": identity}
            torch.save(state, checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)
        saved = torch.load(checkpoint)
        if saved["identity"] != identity:
            raise SystemExit(f"{checkpoint} has other rows or another budget. Use a new --output.")
        policy.load_state_dict(saved["weights"])
        tenth = max(1, budget.steps // 10)
        for decoding in coder.decodings:
            path = output / f"{stem}_{decoding}_{temperature:g}.json"
            if path.exists():
                continue
            actor = CountingActor(policy, coder, decoding, temperature, seed)
            scores = task.score(actor, seed)
            result: Row = {
                **asdict(budget),
                "task": names[0],
                "tokenizer": names[1],
                "decoding": decoding,
                "seed": seed,
                "temperature": temperature,
                "vocab_size": coder.vocab_size,
                "first_loss": np.mean(saved["losses"][:tenth]),
                "last_loss": np.mean(saved["losses"][-tenth:]),
                "rows": len(actor.lengths),
                "tokens": np.mean(actor.lengths),
                "first_action": np.mean(actor.waits),
                "malformed": actor.malformed,
                "scores": scores,
            }
            path.with_suffix(".part").write_text(json.dumps(result) + "\n", encoding="utf-8")
            path.with_suffix(".part").replace(path)
            print(f"{path.stem}: {np.mean(scores):.3f}", flush=True)


def write_yardsticks(task: Task, name: str, output: Path) -> None:
    text = json.dumps(task.yardsticks()) + "\n"
    (output / f"{name}.yardsticks").write_text(text, encoding="utf-8")
