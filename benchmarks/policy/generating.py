"""A row for each of a batch of observations, under a grammar if there is one."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from ..protocol import Array
from .model import Policy


class Grammar(Protocol):
    """The part of `codec.grammar(...)` that generating needs."""

    def initial(self) -> Any: ...
    def mask(self, state: Any) -> NDArray[np.bool_]: ...
    def advance(self, state: Any, token: int) -> Any: ...
    def is_complete(self, state: Any) -> bool: ...
    def is_truncated(self, state: Any) -> bool: ...


@torch.inference_mode()
def generate(
    policy: Policy,
    observations: Array,
    grammar: Grammar | None,
    temperature: float,
    random: np.random.Generator,
) -> tuple[list[list[int]], list[bool]]:
    """The rows, without end tokens, and whether the policy itself ended each. 0 is greedy."""
    count = len(observations)
    rows: list[list[int]] = [[] for _ in range(count)]
    complete = [False] * count
    states = [grammar and grammar.initial()] * count
    running = np.arange(count)
    context = policy.observe(torch.as_tensor(observations, dtype=torch.float32))
    cache, tokens = policy.new_cache(count), torch.full((count,), policy.end)
    for position in range(policy.length):
        logits = policy.step(context, tokens, cache, position)
        if grammar:
            allowed = np.empty(logits.shape, bool)
            for line, index in zip(allowed, running, strict=True):
                line[:-1] = grammar.mask(states[index])
                line[-1] = grammar.is_complete(states[index])
            logits.masked_fill_(torch.from_numpy(~allowed), -torch.inf)
        tokens = _choose(logits, temperature, random)
        for index, token in zip(running, tokens.tolist(), strict=True):
            if token == policy.end:
                complete[index] = not (grammar and grammar.is_truncated(states[index]))
            else:
                rows[index].append(token)
                states[index] = grammar and grammar.advance(states[index], token)
        going = tokens != policy.end
        if not going.any():
            break
        if not going.all():
            running = running[going.numpy()]
            context, tokens, cache = context[going], tokens[going], cache[going]
    return rows, complete


def _choose(logits: torch.Tensor, temperature: float, random: np.random.Generator) -> torch.Tensor:
    if temperature == 0:
        return logits.argmax(1)
    # Several times faster than torch.multinomial. The draw is above 0, so no masked id meets it.
    totals = torch.softmax(logits / temperature, 1).cumsum(1)
    draws = torch.from_numpy(1 - random.random((len(logits), 1), np.float32)) * totals[:, -1:]
    return torch.searchsorted(totals, draws)[:, 0]
