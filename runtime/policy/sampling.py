"""Writing rows id by id under the grammar, with the logits left on the model's device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import Integers
from ..checks import finite_number
from ..errors import ActionCodec2Error
from ..training.decoder_state import NO_ROW
from .rules import RowRules, anchors_of

TEMPERATURE = 0.7
# Dropping finished rows copies the model's cache, so it waits until only this share is going.
_STILL_GOING = 0.7

Step = Callable[[Tensor, Tensor | None], Tensor]


@dataclass
class Draft:
    """A row that is being written. `ids` has the codec's end id once it is whole."""

    ids: list[int] = field(default_factory=list)
    log_prob: float = 0.0
    is_over: bool = False
    is_whole: bool = False


def temperature_for(samples: int) -> float:
    """A consensus cancels the noise of sampling. Nothing cancels a lone row's, so it is greedy."""
    return 0.0 if samples == 1 else TEMPERATURE


def log_chances(logits: Tensor, allowed: Tensor, temperature: float) -> Tensor:
    """The distribution (..., ids) that is sampled. A greedy row is scored at temperature 1."""
    if finite_number("temperature", temperature) < 0:
        raise ActionCodec2Error(f"temperature is {temperature}; use 0 (greedy) or more.")
    banned = ~allowed.to(logits.device)
    return (logits / (temperature or 1)).masked_fill(banned, -torch.inf).log_softmax(-1)


class _DecoderStates:
    """Those of some rows, each by its own robot's rules."""

    def __init__(self, rules: RowRules, robots: Sequence[str], current_state: Any) -> None:
        self._rules, self._names = rules, np.array(robots, object)
        self._places = {}
        for name in set(robots) if rules.state_size else ():
            own, state = self._names == name, rules.robots[name].decoder_state
            places = state.start(int(own.sum()), anchors_of(current_state, own))
            # With a line for every row, though it uses only its own.
            self._places[name] = places[own.cumsum() - 1]

    def after(self, rows: Integers, ids: Integers) -> Tensor:
        states = np.zeros((len(rows), self._rules.state_size), np.float32)
        for name, places in self._places.items():
            own = self._names[rows] == name
            moved = places[rows[own]]
            state = self._rules.robots[name].decoder_state.step(moved, ids[own])
            places[rows[own]], states[own] = moved, self._rules.widened(name, state)
        return torch.from_numpy(states)


@torch.no_grad()
def write_rows(
    module: Any,
    step: Step,
    robots: Sequence[str],
    temperature: float,
    generator: Any,
    current_state: Any,
) -> Iterator[list[Draft]]:
    """`RowModule.write`, with its `module`."""
    rules: RowRules = module.rules
    table, weights = module.embeddings(), module.output_weights()
    drafts, grammars = [Draft() for _ in robots], [rules.robots[name].grammar for name in robots]
    states = [each.initial() for each in grammars]
    decoder_states = _DecoderStates(rules, robots, current_state)
    # The rows that the model still holds, their last ids, and which of them are not over.
    rows, ids = np.arange(len(robots)), np.full(len(robots), NO_ROW)
    going, kept = np.ones(len(robots), bool), None
    while going.any():
        embedded = module(torch.from_numpy(ids), decoder_states.after(rows, ids), table)
        hidden, live = step(embedded, kept), rows[going].tolist()
        allowed = np.empty((len(live), rules.end + 1), bool)
        for out, row in zip(allowed, live, strict=True):
            rules.allow(grammars[row], states[row], out)
        logits = module.logits(hidden[torch.from_numpy(going)], weights)
        chances = log_chances(logits, torch.from_numpy(allowed), temperature)
        chosen, log_probs = _choose(chances, temperature, generator)
        for row, token, log_prob in zip(live, chosen, log_probs, strict=True):
            draft, grammar = drafts[row], grammars[row]
            draft.log_prob += log_prob
            draft.is_over = token == rules.end
            draft.is_whole = draft.is_over and not grammar.is_truncated(states[row])
            if not draft.is_over or (draft.is_whole and grammar.end_token_id is not None):
                draft.ids.append(token)
                states[row] = grammar.advance(states[row], token)
        ids[going] = chosen
        going, kept = going & (ids != rules.end), None
        ids[~going] = NO_ROW
        yield drafts
        if going.mean() < _STILL_GOING:
            kept = torch.from_numpy(np.flatnonzero(going))
            rows, ids, going = rows[going], ids[going], going[going]


def _choose(chances: Tensor, temperature: float, generator: Any) -> tuple[list[int], list[float]]:
    if temperature == 0:
        chosen = chances.argmax(1, keepdim=True)
    else:
        # Several times faster than multinomial. The draw is above 0, so no banned id meets it.
        totals = chances.exp().cumsum(1)
        device = totals.device if generator is None else generator.device
        draws = 1 - torch.rand(len(totals), 1, generator=generator, device=device).to(totals.device)
        chosen = torch.searchsorted(totals, draws * totals[:, -1:]).clamp(max=totals.shape[1] - 1)
    log_probs = chances.gather(1, chosen)[:, 0].tolist()
    if not np.isfinite(log_probs).all():
        raise ActionCodec2Error(
            "The policy's scores are NaN or infinite. Check its inputs, its precision, and whether "
            "training diverged."
        )
    return chosen[:, 0].tolist(), log_probs
