"""One recipe's data, tokenizer and policy, and one way of training for all of them."""

from __future__ import annotations

import math

import numpy as np
import torch

from actioncodec2.training import ChunkDataset

from ..protocol import Array, Chunks, tolerances
from .baselines import Bins, Fast
from .coders import Codec, Coder, Rows, fit_codec, origins
from .hosted import Hosted
from .model import Policy, Regression
from .recipes import HOSTED, Recipe
from .task import Budget, Demonstrations, Indices

WEIGHT_DECAY = 0.05
WARM_UP = 0.05
# A policy is cut off at this multiple of the longest row among the sampled training chunks.
SPARE_LENGTH = 1.5
# About how many chunks a baseline's tokenizer is fitted on, and the policy's scales are set from.
SAMPLED = 10_000


class Setup:
    """Every recipe gets its chunks, and their noisy anchors, from a `ChunkDataset`.

    Attributes:
        codec: The recipe's own or, for a baseline, one of steps with the same tolerances.
        coder: What the policy writes; None for regression.
        max_tokens: The length at which a generated row is cut.
    """

    def __init__(self, data: Demonstrations, budget: Budget, recipe: Recipe) -> None:
        self.data, self.budget, self.recipe = data, budget, recipe
        self.codec = fit_codec(data, budget.horizon, recipe)
        self._percent = tolerances(data.episodes)
        dataset = self.dataset(0)
        frames = np.arange(0, len(dataset), len(dataset) // SAMPLED + 1)
        self._observations, self._chunks, _ = self.read(dataset, frames)
        self.coder: Coder | None = None
        if recipe.kind == "fast":
            self.coder = Fast(self.codec, self._chunks, recipe.vocab_size, recipe.padded)
        elif recipe.kind in HOSTED:
            self.coder = Hosted(self.codec, self._chunks, recipe)
        elif recipe.kind == "bins":
            self.coder = Bins(self.codec, self._chunks)
        elif recipe.kind != "regression":
            self.coder = Codec(self.codec, budget.horizon, recipe.parse)
        self.rows = [] if self.coder is None else self.coder.encode(self._chunks)
        self.max_tokens = math.ceil(SPARE_LENGTH * max(map(len, self.rows), default=0)) + 8

    def dataset(self, seed: int) -> ChunkDataset:
        """A chunk from every frame, with the recipe's noise."""
        return ChunkDataset(
            self.codec,
            [episode.actions for episode in self.data.episodes],
            states=self.data.states,
            state_noise=self.recipe.state_noise
            * self._percent
            / self.codec.action_space.tolerances,
            parse=self.recipe.parse,
            seed=seed,
        )

    def new_policy(self, seed: int) -> Policy | Regression:
        torch.manual_seed(seed)
        if self.coder is None:
            return Regression(self._observations, self.budget.horizon, 10 * self._percent)
        return Policy(self._observations, self.max_tokens, self.coder, self.recipe)

    def train(self, policy: Policy | Regression, seed: int) -> list[float]:
        """Each step's loss. The seed alone decides which chunks a step sees."""
        dataset, steps, batch_size = self.dataset(seed), self.budget.steps, self.budget.batch_size
        optimizer = torch.optim.AdamW(
            policy.parameters(), betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True
        )
        random = np.random.default_rng(seed)
        passes = math.ceil(steps * batch_size / len(dataset))
        order = np.concatenate([random.permutation(len(dataset)) for _ in range(passes)])
        losses = []
        for step, frames in enumerate(order[: steps * batch_size].reshape(steps, batch_size)):
            share = (step + 0.5) / steps
            rate = self.recipe.learning_rate * min(share / WARM_UP, (1 - share) / (1 - WARM_UP))
            optimizer.param_groups[0]["lr"] = rate
            observations, chunks, rows = self.read(dataset, frames)
            if isinstance(policy, Regression):
                loss = policy.loss(observations, self._offsets(chunks))
            else:
                is_baseline = isinstance(self.coder, (Fast, Bins, Hosted))
                own = self.coder.encode(chunks) if self.coder and is_baseline else rows
                loss = policy.loss(observations, chunks.anchors, own)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    def _offsets(self, chunks: Chunks) -> Array:
        return chunks.actions - origins(self.data.space, chunks.anchors)

    def read(self, dataset: ChunkDataset, frames: Indices) -> tuple[Array, Chunks, Rows]:
        """The observations at these frames, their chunks, and the codec's rows for those."""
        items = dataset.__getitems__(frames.tolist())
        actions, anchors = (
            np.array([i[key] for i in items]) for key in ("actions", "current_state")
        )
        rows = [item["input_ids"] for item in items]
        return self.data.observe(frames, anchors), Chunks(actions, anchors), rows
