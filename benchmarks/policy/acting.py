"""From a policy, or from recorded chunks, to the commands that a robot gets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from actioncodec2 import Executor
from actioncodec2.training import consensus

from ..protocol import Array, Chunks
from .coders import origins, snapped
from .generating import generate
from .model import Policy, Regression
from .task import Indices
from .training import Setup

# Streaming a row costs more than generating it, so the wait is measured on a sample.
STREAMED_EVERY = 50


class Driver:
    """Runs every policy's chunks through the codec's executor, one for each rollout."""

    def __init__(self, setup: Setup) -> None:
        self._codec, self._executors = setup.codec, dict[int, Executor]()
        self.executed = setup.recipe.executed or setup.budget.horizon

    def __call__(self, chunks: Array, anchors: Array, rollouts: Indices) -> Array:
        """The commands (B, executed, D) for chunks (B, T, D) that start from the anchors."""
        commands = []
        for chunk, anchor, rollout in zip(chunks, anchors, rollouts.tolist(), strict=True):
            if rollout not in self._executors:
                self._executors[rollout] = self._codec.executor(len(chunk), current_state=anchor)
            executor = self._executors[rollout]
            executor.begin(current_state=anchor).play(chunk)
            commands.append([executor.next_frame() for _ in range(self.executed)])
        return np.array(commands)


class PolicyActor:
    """A policy as an actor, which keeps count of what it generates."""

    def __init__(
        self, setup: Setup, policy: Policy | Regression, is_closed_loop: bool, seed: int
    ) -> None:
        self._setup, self._policy, self._random = setup, policy, np.random.default_rng(seed)
        self._drive = Driver(setup) if is_closed_loop else None
        self.lengths: list[int] = []
        self.waits: list[int] = []
        self.malformed = 0

    def __call__(self, observations: Array, anchors: Array, rollouts: Indices) -> Array:
        space = self._setup.data.space
        if isinstance(self._policy, Regression):
            with torch.inference_mode():
                offsets = self._policy(observations).numpy()
            chunks = snapped(space, origins(space, anchors) + offsets)
        else:
            chunks = self._written(self._policy, observations, anchors)
        return chunks if self._drive is None else self._drive(chunks, anchors, rollouts)

    def _written(self, policy: Policy, observations: Array, anchors: Array) -> Array:
        coder, recipe = self._setup.coder, self._setup.recipe
        assert coder is not None
        seen, starts = (each.repeat(recipe.samples, axis=0) for each in (observations, anchors))
        grammar = coder.grammar(policy.length - 1)
        rows, complete = generate(policy, seen, grammar, recipe.temperature, self._random)
        actions, malformed = coder.decode(rows, complete, starts)
        some = slice(-len(self.lengths) % STREAMED_EVERY, None, STREAMED_EVERY)
        self.waits += map(coder.tokens_to_first_action, rows[some], starts[some])
        self.lengths += [len(row) + coder.end_tokens for row in rows]
        self.malformed += int(malformed.sum())
        samples = actions.reshape(len(anchors), recipe.samples, *actions.shape[1:])
        return consensus(self._setup.codec, samples, anchors)


class ReplayActor:
    """Plays recorded episodes (T, D), one a rollout, through a recipe's tokenizer.

    Each chunk is coded from the state that the robot has really reached.
    """

    def __init__(self, setup: Setup, episodes: Sequence[Array]) -> None:
        self._setup, self._episodes, self._drive = setup, episodes, Driver(setup)
        self._done: Any = np.zeros(len(episodes), int)

    def __call__(self, observations: Array, anchors: Array, rollouts: Indices) -> Array:
        coder, frames = self._setup.coder, np.arange(self._setup.budget.horizon)
        chunks = np.array(
            [self._episodes[at].take(self._done[at] + frames, 0, mode="clip") for at in rollouts]
        )
        if coder is not None:
            rows = coder.encode(Chunks(chunks, anchors))
            chunks = coder.decode(rows, [True] * len(rows), anchors).actions
        self._done[rollouts] += self._drive.executed
        return self._drive(chunks, anchors, rollouts)
