"""Teacher forcing, with one recipe for every tokenizer."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch

from ..protocol import Array
from .model import Policy

LEARNING_RATE = 5e-3
WEIGHT_DECAY = 0.05
WARM_UP = 0.05
# How far past the longest training row a policy may write before it is cut off.
SPARE_TOKENS = 8


def new_policy(
    observations: Array, rows: Sequence[list[int]], vocab_size: int, seed: int
) -> Policy:
    torch.manual_seed(seed)
    length = max(map(len, rows)) + SPARE_TOKENS + 1
    counts = torch.tensor([token for row in rows for token in (*row, vocab_size)]).bincount()
    return Policy(torch.as_tensor(observations, dtype=torch.float32), counts, length)


def train(
    policy: Policy,
    observations: Array,
    rows: Sequence[list[int]],
    steps: int,
    batch_size: int,
    seed: int,
) -> list[float]:
    """Each step's loss, in nats a row. The seed alone decides which chunks a step sees."""
    inputs = torch.as_tensor(observations, dtype=torch.float32)
    lengths = np.array([len(row) + 1 for row in rows])
    padded = np.full((len(rows), lengths.max()), -1)
    for line, row in zip(padded, rows, strict=True):
        line[: len(row) + 1] = [*row, policy.end]
    optimizer = torch.optim.AdamW(
        policy.parameters(), betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True
    )
    random = np.random.default_rng(seed)
    passes = math.ceil(steps * batch_size / len(rows))
    order = np.concatenate([random.permutation(len(rows)) for _ in range(passes)])
    losses = []
    for step, picked in enumerate(order[: steps * batch_size].reshape(steps, batch_size)):
        share = (step + 0.5) / steps
        rate = LEARNING_RATE * min(share / WARM_UP, (1 - share) / (1 - WARM_UP))
        optimizer.param_groups[0]["lr"] = rate
        targets = torch.from_numpy(padded[picked, : lengths[picked].max()])
        token_losses = policy(inputs[picked], targets)
        optimizer.zero_grad()
        token_losses.mean().backward()
        optimizer.step()
        losses.append(token_losses.sum().item() / batch_size)
    return losses
