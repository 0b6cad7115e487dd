"""The policies: an MLP reads the observation, and a causal transformer writes the chunk."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, pad, scaled_dot_product_attention

from ..protocol import Array
from .coders import Coder, Rows
from .recipes import Recipe

WIDTH = 64
HEADS = 2
LAYERS = 2
ENCODER_WIDTH = 256
# Regression writes its chunk in this many runs of frames, each at one place of the transformer.
PARTS = 5

# Some rows' real tokens as places in a (batch, length) grid, and that grid's batch and length.
Group = tuple[Tensor, int, int]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor, groups: list[Group]) -> Tensor:
        """`x` holds only real tokens. Only attention sees padding, and only within a group."""
        parts, results = self.project(x).split([len(slots) for slots, _, _ in groups]), []
        for part, (slots, batch, length) in zip(parts, groups, strict=True):
            grid = x.new_zeros(batch * length, 3 * WIDTH).index_copy_(0, slots, part)
            query, key, value = grid.view(batch, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
            seen = scaled_dot_product_attention(query, key, value, is_causal=True)
            results.append(seen.transpose(1, 2).reshape(-1, WIDTH).index_select(0, slots))
        return self._finish(x, torch.cat(results))

    def step(self, x: Tensor, cache: Tensor, position: int) -> Tensor:
        """One token a row. `cache` is (B, 2, HEADS, length, head width): keys, then values."""
        projected = self.project(x).view(len(x), 3, HEADS, -1)
        cache[:, :, :, position] = projected[:, 1:]
        key, value = cache[:, :, :, : position + 1].unbind(1)
        seen = scaled_dot_product_attention(projected[:, 0, :, None], key, value)
        return self._finish(x, seen.reshape(-1, WIDTH))

    def _finish(self, x: Tensor, seen: Tensor) -> Tensor:
        x = x + self.merge(seen)
        mixed: Tensor = x + self.mlp(x)
        return mixed


class Backbone(nn.Module):
    """What all policies share.

    Args:
        observations: Some of the training set's, (N, features), which set the inputs' scale.
        length: The most places in a sequence.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, observations: Array, length: int) -> None:
        super().__init__()
        self.length, seen = length, torch.as_tensor(observations, dtype=torch.float32)
        self.register_buffer("mean", seen.mean(0))
        spread = seen.std(0)
        self.register_buffer("spread", spread.clamp(min=0.1 * float(spread[spread > 0].median())))
        self.encoder = nn.Sequential(
            nn.Linear(seen.shape[1], ENCODER_WIDTH),
            nn.ReLU(),
            nn.Linear(ENCODER_WIDTH, ENCODER_WIDTH),
            nn.ReLU(),
            nn.Linear(ENCODER_WIDTH, WIDTH),
        )
        self.positions = nn.Parameter(0.05 * torch.randn(length, WIDTH))
        self.blocks = [Block() for _ in range(LAYERS)]
        self.layers = nn.ModuleList(self.blocks)
        self.norm = nn.LayerNorm(WIDTH)

    def observe(self, observations: Array) -> Tensor:
        """The context, (B, WIDTH), that is added at every place."""
        seen = torch.as_tensor(observations, dtype=torch.float32)
        context: Tensor = self.encoder((seen - self.mean) / self.spread)
        return context

    def read(self, observations: Array, real: NDArray[np.bool_], inputs: Any = 0) -> Tensor:
        """The outputs (N, WIDTH) at the N `real` places, (B, length), given their `inputs`."""
        rows, places = map(torch.from_numpy, real.nonzero())
        context = self.observe(observations).index_select(0, rows)
        x = context + self.positions.index_select(0, places) + inputs
        groups = []
        for some in np.array_split(real, min(len(real), 4) if real.shape[1] > 30 else 1):
            grid = some[:, : some.sum(axis=1).max()]
            groups.append((torch.from_numpy(np.flatnonzero(grid)), *grid.shape))
        for block in self.blocks:
            x = block(x, groups)
        outputs: Tensor = self.norm(x)
        return outputs


class Regression(Backbone):
    """Predicts the offsets of a chunk's `frames`. `unit`, (D,), is each column's scale."""

    unit: Tensor

    def __init__(self, observations: Array, frames: int, unit: Array) -> None:
        super().__init__(observations, PARTS)
        self._frames, self._width = frames, len(unit)
        self.register_buffer("unit", torch.as_tensor(unit, dtype=torch.float32))
        self.head = nn.Linear(WIDTH, math.ceil(self._frames / PARTS) * self._width)

    def forward(self, observations: Array) -> Tensor:
        outputs = self.head(self.read(observations, np.ones((len(observations), PARTS), bool)))
        offsets: Tensor = outputs.view(len(observations), -1, self._width)[:, : self._frames]
        return offsets * self.unit

    def loss(self, observations: Array, offsets: Array) -> Tensor:
        """The mean absolute error, in each column's own scale."""
        wanted = torch.as_tensor(offsets, dtype=torch.float32)
        loss: Tensor = ((self(observations) - wanted) / self.unit).abs().mean()
        return loss


class Policy(Backbone):
    """Writes at most `length` ids. The id `end`, after the coder's, starts and ends a row."""

    def __init__(self, observations: Array, length: int, coder: Coder, recipe: Recipe) -> None:
        super().__init__(observations, length)
        self.end, self._features = coder.vocab_size, recipe.features
        # Beside the aids' tables, each id's own weights start at zero.
        spread = 0.0 if recipe.features else 0.05
        self.inputs = nn.Parameter(spread * torch.randn(self.end + 1, WIDTH))
        self.outputs = nn.Parameter(spread * torch.randn(self.end + 1, WIDTH))
        self.bias = nn.Parameter(torch.zeros(self.end + 1))
        self.aids = coder.aids(WIDTH)
        self.decoder_state = self.aids.decoder_state if recipe.decoder_state else None

    def tables(self) -> tuple[Tensor, Tensor]:
        """The embeddings and the output weights, each (end + 1, WIDTH)."""
        if not self._features:
            return self.inputs, self.outputs
        inputs = self.inputs + pad(self.aids.embeddings(), (0, 0, 0, 1))
        return inputs, self.outputs + pad(self.aids.output_weights(), (0, 0, 0, 1))

    def loss(self, observations: Array, rows: Rows) -> Tensor:
        """The mean over all ids, end tokens included, in nats."""
        # In order of length, the rows of a group need little padding.
        order = np.argsort([len(row) for row in rows], kind="stable")
        targets = np.full((len(rows), min(len(rows[order[-1]]) + 1, self.length)), -1)
        for line, index in zip(targets, order, strict=True):
            line[: len(rows[index]) + 1] = [*rows[index], self.end][: len(line)]
        real, before = targets >= 0, np.pad(targets[:, :-1], ((0, 0), (1, 0)), constant_values=-1)
        before[before == self.end] = -1
        embeddings, weights = self.tables()
        inputs = embeddings.index_select(0, torch.from_numpy(before[real] % (self.end + 1)))
        if self.decoder_state is not None:
            inputs = inputs + self.aids(self.decoder_state(before)[real])
        logits = linear(self.read(observations[order], real, inputs), weights, self.bias)
        return cross_entropy(logits, torch.from_numpy(targets[real]))


class Writer:
    """A policy part of the way through a row for each observation."""

    def __init__(self, policy: Policy, observations: Array) -> None:
        self._policy, self._position, count = policy, 0, len(observations)
        self._context, self._tables = policy.observe(observations), policy.tables()
        self._cache = torch.empty(count, LAYERS, 2, HEADS, policy.length, WIDTH // HEADS)
        self._places = policy.decoder_state and policy.decoder_state.start(count)

    def step(self, before: Tensor) -> Tensor:
        """The next logits, (B, end + 1), given each row's id `before`, (B,)."""
        policy, (embeddings, weights) = self._policy, self._tables
        x = self._context + embeddings[before] + policy.positions[self._position]
        if policy.decoder_state is not None:
            ids = before.masked_fill(before == policy.end, -1).numpy()
            x = x + policy.aids(policy.decoder_state.step(self._places, ids))
        for layer, block in enumerate(policy.blocks):
            x = block.step(x, self._cache[:, layer], self._position)
        self._position += 1
        return linear(policy.norm(x), weights, policy.bias)

    def keep(self, rows: NDArray[np.bool_]) -> None:
        """Drop all other rows."""
        kept = torch.from_numpy(rows)
        cache = self._cache.new_empty(int(rows.sum()), *self._cache.shape[1:])
        cache[..., : self._position, :] = self._cache[kept, ..., : self._position, :]
        self._context, self._cache = self._context[kept], cache
        self._places = None if self._places is None else self._places[rows]
