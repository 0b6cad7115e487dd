"""The tokenizers that are compared, behind one interface. All code chunks from their anchors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from actioncodec2 import ActionCodec2, ActionSpace, Levels
from actioncodec2.training import ModelAids

from ..protocol import Array, Chunks
from .recipes import BASELINES, Recipe
from .task import Demonstrations

Rows = list[list[int]]


class Decoded(NamedTuple):
    actions: Array
    malformed: NDArray[np.bool_]


class Grammar(Protocol):
    """The part of `codec.grammar(...)` that generating needs."""

    def initial(self) -> Any: ...
    def mask(self, state: Any) -> NDArray[np.bool_]: ...
    def advance(self, state: Any, token: int) -> Any: ...
    def is_complete(self, state: Any) -> bool: ...
    def is_truncated(self, state: Any) -> bool: ...


class Coder(Protocol):
    vocab_size: int
    end_tokens: int  # 0 if rows have one length, so that no end token has to be generated.

    def encode(self, chunks: Chunks) -> Rows: ...
    def grammar(self, max_tokens: int) -> Grammar | None: ...
    def decode(self, rows: Rows, complete: list[bool], anchors: Array) -> Decoded: ...
    def tokens_to_first_action(self, row: list[int], anchor: Array) -> int: ...

    def aids(self, width: int) -> Any:
        """`ModelAids`, or a module with the same members for this tokenizer's ids."""


def fit_codec(data: Demonstrations, horizon: int, recipe: Recipe) -> ActionCodec2:
    """With the recipe's primitives. A baseline gets steps, which set its error."""
    changes: dict[str, Any] = {"primitives": "step" if recipe.kind in BASELINES else recipe.kind}
    if recipe.kind == "waypoint":  # They cannot keep to a bound on each action.
        changes["max_action"] = None
    parts = [
        part
        if isinstance(part, Levels)
        else part.with_changes(tolerance=np.multiply(part.tolerances, recipe.coarseness), **changes)
        for part in data.space.components
    ]
    return ActionCodec2(ActionSpace(parts)).fit(
        [episode.actions for episode in data.episodes],
        fps=data.fps,
        horizon=horizon,
        vocab_size=max(recipe.vocab_size, 1024) if recipe.kind in BASELINES else recipe.vocab_size,
        states=data.states,
        threads=1,
        progress=False,
    )


def origins(space: ActionSpace, anchors: Array) -> Array:
    """What a baseline measures from, (B, 1, D): the anchor, but 0 for increments and levels."""
    is_position = [space.owner(column).mode == "absolute" for column in range(space.width)]
    return np.asarray((anchors * is_position)[:, None])


def snapped(space: ActionSpace, actions: Array) -> Array:
    """A baseline's actions (B, T, D), with each `Levels` column at its nearest level."""
    actions = actions.astype(np.float64)
    for part in space.components:
        if isinstance(part, Levels):
            actions[..., part.columns] = part.snapped(actions[..., part.columns])
    return actions


class Codec:
    end_tokens = 1

    def __init__(self, codec: ActionCodec2, horizon: int, parse: str) -> None:
        # The policy has one end token for every coder, which takes the place of the end id.
        codec = codec.with_definition(replace(codec.engine.definition, ends_rows=False))
        self.vocab_size = codec.vocab_size
        self._codec, self._horizon, self._parse = codec, horizon, parse

    def encode(self, chunks: Chunks) -> Rows:
        return self._codec.encode(chunks.actions, chunks.anchors, parse=self._parse)

    def grammar(self, max_tokens: int) -> Grammar:
        return self._codec.grammar(self._horizon, max_tokens=max_tokens)

    def decode(self, rows: Rows, complete: list[bool], anchors: Array) -> Decoded:
        """A row that is not valid raises. One that ran into the limit counts as malformed."""
        actions = self._codec.decode(rows, self._horizon, anchors, complete=complete)
        return Decoded(actions, ~np.array(complete))

    def tokens_to_first_action(self, row: list[int], anchor: Array) -> int:
        stream = self._codec.stream(self._horizon, current_state=anchor)
        return next((n for n, token in enumerate(row, 1) if len(stream.push(token))), len(row) + 1)

    def aids(self, width: int) -> ModelAids:
        return ModelAids(self._codec, width, self._horizon)
