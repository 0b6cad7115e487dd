"""The policies: an MLP reads the observation, and a causal transformer writes the chunk."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from actioncodec2.policy.rules import IGNORED
from actioncodec2.policy.sampling import Draft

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


class _NoFeatures(nn.Module):
    """Aids that add nothing to any id's own weights."""

    def embeddings(self) -> Tensor:
        return torch.zeros(0, WIDTH)

    output_weights = embeddings


class Policy(Backbone):
    """The backbone with a coder's action module. A row is cut at `max_tokens` ids."""

    def __init__(self, observations: Array, max_tokens: int, coder: Coder, recipe: Recipe) -> None:
        super().__init__(observations, max_tokens + 1)
        scales = 1.0, recipe.output_scale
        self.actions = coder.action_module(WIDTH, max_tokens, scales, recipe.decoder_state)
        if not recipe.features:
            self.actions.aids = _NoFeatures()
            for weights in (self.actions.inputs, self.actions.outputs):
                nn.init.normal_(weights, std=0.05)

    def loss(self, observations: Array, anchors: Array, rows: Rows) -> Tensor:
        """The mean over all ids, end ids included, in nats. A row over the limit is left out."""
        # In order of length, the rows of a group need little padding.
        lengths = np.array([len(row) for row in rows])
        order = np.argsort(lengths, kind="stable")[: (lengths < self.length).sum()]
        batch = self.actions.batch([rows[index] for index in order], current_state=anchors[order])
        real = batch["labels"] != IGNORED
        inputs = self.actions(batch["ids"][real], batch["states"][real])
        hidden = self.read(observations[order], real.numpy(), inputs)
        return self.actions.loss(hidden, batch["labels"][real])

    def write(
        self,
        observations: Array,
        anchors: Array,
        temperature: float,
        generator: torch.Generator | None = None,
    ) -> Iterator[list[Draft]]:
        """`ActionModule.write`, with a row for each observation and its anchor."""
        step = _Reader(self, observations).step
        return self.actions.write(
            step, len(observations), temperature, generator, current_state=anchors
        )


class _Reader:
    """A backbone part of the way through a row for each observation."""

    def __init__(self, backbone: Backbone, observations: Array) -> None:
        self._backbone, self._position, count = backbone, 0, len(observations)
        self._context = backbone.observe(observations).detach()
        self._cache = torch.empty(count, LAYERS, 2, HEADS, backbone.length, WIDTH // HEADS)

    def step(self, embedded: Tensor, kept: Tensor | None) -> Tensor:
        """The hidden states (n, WIDTH) after the next embeddings of the rows that are `kept`."""
        if kept is not None:
            cache = self._cache.new_empty(len(kept), *self._cache.shape[1:])
            cache[..., : self._position, :] = self._cache[kept, ..., : self._position, :]
            self._context, self._cache = self._context[kept], cache
        x = self._context + embedded + self._backbone.positions[self._position]
        for layer, block in enumerate(self._backbone.blocks):
            x = block.step(x, self._cache[:, layer], self._position)
        self._position += 1
        hidden: Tensor = self._backbone.norm(x)
        return hidden
