"""The policy: an MLP reads the observation, and a causal transformer writes the row."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

WIDTH = 64
HEADS = 2
LAYERS = 2
ENCODER_WIDTH = 256
# A flat softmax over 2,048 ids would take half of a step. This one is exact too: it picks a band
# of ids by frequency, and then an id within the band.
BANDS = (192, 640, 1280)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor, slots: Tensor, batch: int, length: int) -> Tensor:
        """`x` holds only real tokens, and `slots` their places in a (batch, length) grid.

        Only attention sees the padding, so a batch costs what its rows are long.
        """
        grid = x.new_zeros(batch * length, 3 * WIDTH).index_copy(0, slots, self.project(x))
        query, key, value = grid.view(batch, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        seen = scaled_dot_product_attention(query, key, value, is_causal=True)
        return self._finish(x, seen.transpose(1, 2).reshape(-1, WIDTH).index_select(0, slots))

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


class Policy(nn.Module):
    """Writes ids below `vocab_size`. The id `vocab_size`, `end`, both starts and ends a row.

    Args:
        observations: The training set's, (N, features), which set the inputs' scale.
        counts: How often each id occurs in the training rows, (vocab_size + 1,).
        length: The most ids that it can write, counting the end token.
    """

    mean: Tensor
    spread: Tensor
    ranks: Tensor

    def __init__(self, observations: Tensor, counts: Tensor, length: int) -> None:
        super().__init__()
        self.end, self.length = len(counts) - 1, length
        self.register_buffer("ranks", counts.argsort(descending=True, stable=True).argsort())
        self.register_buffer("mean", observations.mean(0))
        spread = observations.std(0)
        self.register_buffer("spread", spread.clamp(min=0.1 * float(spread.median())))
        self.encoder = nn.Sequential(
            nn.Linear(observations.shape[1], ENCODER_WIDTH),
            nn.ReLU(),
            nn.Linear(ENCODER_WIDTH, ENCODER_WIDTH),
            nn.ReLU(),
            nn.Linear(ENCODER_WIDTH, WIDTH),
        )
        self.tokens = nn.Embedding(len(counts), WIDTH)
        self.positions = nn.Embedding(length, WIDTH)
        for table in (self.tokens, self.positions):
            nn.init.normal_(table.weight, std=0.05)
        self.blocks = [Block() for _ in range(LAYERS)]
        self.layers = nn.ModuleList(self.blocks)
        self.norm = nn.LayerNorm(WIDTH)
        bands = [band for band in BANDS if band < self.end] or [self.end]
        self.head = nn.AdaptiveLogSoftmaxWithLoss(WIDTH, len(counts), bands, 1.0, head_bias=True)

    def observe(self, observations: Tensor) -> Tensor:
        """The context, (B, WIDTH), that is added to every token of a row."""
        context: Tensor = self.encoder((observations - self.mean) / self.spread)
        return context

    def forward(self, observations: Tensor, targets: Tensor) -> Tensor:
        """The loss of each of `targets` (B, length) in turn, leaving out the padding of -1."""
        batch, length = targets.shape
        slots = (targets >= 0).flatten().nonzero()[:, 0]
        before = nn.functional.pad(targets[:, :-1], (1, 0), value=self.end).flatten()[slots]
        context = self.observe(observations).index_select(0, slots // length)
        x = context + self.tokens(before) + self.positions(slots % length)
        for block in self.blocks:
            x = block(x, slots, batch, length)
        likelihoods: Tensor = self.head(self.norm(x), self.ranks[targets.flatten()[slots]]).output
        return -likelihoods

    def new_cache(self, batch: int) -> Tensor:
        return torch.empty(batch, LAYERS, 2, HEADS, self.length, WIDTH // HEADS)

    def step(self, context: Tensor, before: Tensor, cache: Tensor, position: int) -> Tensor:
        """Logits (B, vocab_size + 1) for the id at `position`, given the id `before` it."""
        x = context + self.tokens(before) + self.positions.weight[position]
        for layer, block in enumerate(self.blocks):
            x = block.step(x, cache[:, layer], position)
        return self.head.log_prob(self.norm(x)).index_select(1, self.ranks)
