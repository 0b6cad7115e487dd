"""The language model example with FAST in place of the codec, and with the same options.

FAST gets the same policy, observations, chunks, vocabulary size, training and sampling, and its own
version of the action module. Its rows of the wrong length are padded or cut.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import transformers

from actioncodec2 import ActionCodec2
from actioncodec2.policy import Policy
from actioncodec2.training import consensus
from examples import language_model_policy as example

from ..protocol import Array, Chunks
from .baselines import Fast
from .training import SPARE_LENGTH


class WithFast:
    """A policy that writes FAST's rows. `codec` gives the action space, and sets FAST's error."""

    def __init__(self, policy: Policy, codec: ActionCodec2, dataset: Any) -> None:
        items = [dataset[at] for at in range(len(dataset))]
        actions = np.array([item["actions"] for item in items])
        chunks = Chunks(actions, np.zeros_like(actions[:, 0]))
        steps = ActionCodec2(codec.action_space, primitives="step")
        steps.fit(actions, horizon=example.HORIZON, vocab_size=1024, progress=False)
        self._fast, self._codec = Fast(steps, chunks, example.VOCAB_SIZE, True), codec
        rows = self._fast.encode(chunks)
        self.items = [item | {"input_ids": row} for item, row in zip(items, rows, strict=True)]
        limit, width = (
            math.ceil(SPARE_LENGTH * max(map(len, rows))) + 8,
            policy.actions.inputs.shape[1],
        )
        policy.take_actions(self._fast.action_module(width, limit, policy.actions.scales))
        self._policy, self.malformed = policy, list[bool]()

    def act(self, observations: list[Any], samples: int) -> Array:
        """As `Policy.act`."""
        *_, drafts = self._policy.write(self._policy.collate.observed(observations), samples)
        anchors = np.zeros((len(drafts), self._codec.action_space.width))
        plans, malformed = self._fast.decode([draft.ids for draft in drafts], [], anchors)
        self.malformed += malformed.tolist()
        return consensus(self._codec, plans.reshape(-1, samples, *plans.shape[1:]))


def main(argv: Sequence[str] | None = None) -> None:
    options = example.read_options(argv)
    codec, dataset = example.demonstrations()
    transformers.set_seed(options.seed)
    policy = Policy.from_backbone(options.model, codec)
    fast = WithFast(policy, codec, dataset)
    example.fine_tune(policy, fast.items, options)
    starts = range(example.STARTS, example.STARTS + options.starts)
    reached = example.roll_out(codec, lambda seen: fast.act(seen, options.samples), starts)
    print(f"With FAST, the arm reached {sum(reached)} of {len(reached)} goals.")
    print(f"{sum(fast.malformed)} of {len(fast.malformed)} rows were malformed.")


if __name__ == "__main__":
    main()
