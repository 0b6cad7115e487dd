"""A row for each of a batch of observations, under a grammar if there is one."""

from __future__ import annotations

import numpy as np
import torch

from ..protocol import Array
from .coders import Grammar, Rows
from .model import Policy, Writer

# Dropping finished rows copies the cache, so it waits until only this share is still going.
_STILL_GOING = 0.7


@torch.inference_mode()
def generate(
    policy: Policy,
    observations: Array,
    grammar: Grammar | None,
    temperature: float,
    random: np.random.Generator,
) -> tuple[Rows, list[bool]]:
    """The rows, without end tokens, and whether the policy itself ended each. 0 is greedy."""
    count = len(observations)
    rows: Rows = [[] for _ in range(count)]
    complete = [False] * count
    states = [grammar and grammar.initial()] * count
    owners, going = np.arange(count), np.ones(count, bool)
    writer, tokens = Writer(policy, observations), torch.full((count,), policy.end)
    for _ in range(policy.length):
        logits, indices = writer.step(tokens), owners[going].tolist()
        own = logits[going]
        if grammar:
            allowed = np.empty(own.shape, bool)
            allowed[:, :-1] = [grammar.mask(states[index]) for index in indices]
            allowed[:, -1] = [grammar.is_complete(states[index]) for index in indices]
            own.masked_fill_(torch.from_numpy(~allowed), -torch.inf)
        tokens[going] = chosen = _choose(own, temperature, random)
        for index, token in zip(indices, chosen.tolist(), strict=True):
            if token == policy.end:
                complete[index] = not (grammar and grammar.is_truncated(states[index]))
            else:
                rows[index].append(token)
                states[index] = grammar and grammar.advance(states[index], token)
        going = (tokens != policy.end).numpy()
        if not going.any():
            break
        if going.mean() < _STILL_GOING:
            writer.keep(going)
            owners, tokens, going = owners[going], tokens[going], going[going]
    return rows, complete


def _choose(logits: torch.Tensor, temperature: float, random: np.random.Generator) -> torch.Tensor:
    if temperature == 0:
        return logits.argmax(1)
    # Several times faster than torch.multinomial. The draw is above 0, so no masked id meets it.
    totals = torch.softmax(logits / temperature, 1).cumsum(1)
    draws = torch.from_numpy(1 - random.random((len(logits), 1), np.float32)) * totals[:, -1:]
    return torch.searchsorted(totals, draws)[:, 0]
