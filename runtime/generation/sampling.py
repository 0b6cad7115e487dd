"""A sampling loop for policies outside transformers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from ..arrays import Floats, Integers, Reals, as_reals, as_row
from ..checks import finite_number, whole_number
from ..errors import ActionCodec2Error
from ..tokens.grammar import GrammarState
from .chunk import ChunkSpec
from .constraint import Constraint
from .ids import IdMap, read_id_map
from .penalties import Penalties

Policy = Callable[[Integers], Any]


class OpenRow(Protocol):
    """An `ActionStream`, or an executor's `Plan`."""

    spec: ChunkSpec

    @property
    def ended(self) -> bool: ...

    def push(self, token: int) -> Reals: ...

    def finish(self, *, complete: bool) -> Reals: ...


@dataclass(frozen=True)
class _Sampling:
    temperature: float
    top_k: int | None
    top_p: float | None

    def __post_init__(self) -> None:
        if finite_number("temperature", self.temperature) < 0:
            raise ActionCodec2Error(f"temperature is {self.temperature}; use 0 (greedy) or more.")
        if self.top_k is not None:
            whole_number("top_k", self.top_k, 1, 2**31)
        if self.top_p is not None and not 0 < finite_number("top_p", self.top_p) <= 1:
            raise ActionCodec2Error(f"top_p is {self.top_p}; it must be above 0 and at most 1.")

    def choose(self, random: np.random.Generator, scores: Floats) -> int:
        """An index into finite scores."""
        if self.temperature == 0:
            return int(scores.argmax())
        ranked = np.argsort(-scores, kind="stable")[: self.top_k]
        with np.errstate(over="ignore"):
            total = np.exp((scores[ranked] - scores[ranked[0]]) / self.temperature).cumsum()
        total = total[: np.searchsorted(total, total[-1] * (self.top_p or 1)) + 1]
        return int(ranked[np.searchsorted(total, random.random() * total[-1])])


def sample(
    policy: Policy,
    stream: OpenRow,
    *,
    eos_token_id: Any,
    prompt: Any = (),
    token_offset: int = 0,
    id_map: IdMap | None = None,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | np.random.Generator | None = None,
    penalties: Penalties | None = None,
) -> Iterator[Reals]:
    """Run a policy under the grammar, yielding each frame (D,) as soon as it is final.

    The policy runs only when a frame is needed. Other arguments are `logits_processor`'s.

    Args:
        policy: Takes the prompt and the row so far, int64 (n,), and returns the next id's logits.
        stream: A new stream, or an executor's new plan. It holds the row afterwards.
        temperature: 0 is greedy.
    """
    if not callable(policy):
        raise ActionCodec2Error("policy must be a callable from ids to the next id's logits.")
    if getattr(stream, "tokens", None) != [] or stream.ended:
        raise ActionCodec2Error("sample needs a new stream, from codec.stream() or replan().")
    if seed is not None and not isinstance(seed, np.random.Generator):
        seed = whole_number("seed", seed, 0, 2**64)
    ids = read_id_map(stream.spec.grammar, token_offset, id_map)
    constraint = Constraint(stream.spec, ids, eos_token_id, None, penalties)
    choose = partial(_Sampling(temperature, top_k, top_p).choose, np.random.default_rng(seed))
    return _frames(policy, stream, constraint, as_row("prompt", prompt), choose)


def _frames(
    policy: Policy,
    stream: OpenRow,
    constraint: Constraint,
    ids: list[int],
    choose: Callable[[Floats], int],
) -> Iterator[Reals]:
    state = constraint.grammar.initial()
    while constraint.may_go_on(state):
        allowed, scores = _scores(policy(np.array(ids, np.int64)), constraint, state)
        ids.append(int(allowed[choose(scores)]))
        if ids[-1] in constraint.ends:
            break
        (token,) = constraint.id_map.to_codec(ids[-1:])
        state = constraint.grammar.advance(state, token)
        yield from stream.push(token)
    yield from stream.finish(complete=True)


def _scores(output: Any, constraint: Constraint, state: GrammarState) -> tuple[Integers, Floats]:
    """The ids that may come next, and their finite scores."""
    logits = as_reals("The policy's logits", output)
    if not logits.size or not logits.ndim or np.prod(logits.shape[:-2]) != 1:
        raise ActionCodec2Error(
            f"The policy returned logits of shape {logits.shape}; return (V,), or "
            "(1, length, V) with the next id's last."
        )
    last = logits.reshape(-1, logits.shape[-1])[-1].astype(np.float64)
    constraint.check_width(len(last))
    if (spare := constraint.spare_end(len(last))) is not None and last[
        constraint.ends[0]
    ] > -np.inf:
        last[constraint.ends[0]] = np.logaddexp(last[constraint.ends[0]], last[spare])
    bias = np.empty(len(last), np.float32)
    constraint.bias(state, bias)
    allowed = np.flatnonzero((bias > -np.inf) & (last != -np.inf))
    scores = last[allowed] + bias[allowed]
    if not len(scores) or not np.isfinite(scores).all():
        raise ActionCodec2Error(
            f"After {len(state)} ids, the policy's logits for the allowed ids are NaN, +inf or "
            "all -inf. Check its inputs and its precision."
        )
    return allowed, scores
