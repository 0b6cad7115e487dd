"""The tokenizers that are compared, behind one interface. All code chunks from their anchors."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from actioncodec2 import ActionCodec2, ActionSpace, Levels
from actioncodec2.policy.action_module import ActionModule, RowModule
from actioncodec2.policy.rules import ONLY_ROBOT, RowRules, Rules

from ..protocol import Array, Chunks
from .recipes import BASELINES, Recipe
from .task import Demonstrations

Rows = list[list[int]]
# What a module's embeddings and its head are multiplied by.
Scales = tuple[float, ...]
UNSCALED = (1.0, 1.0)


class Decoded(NamedTuple):
    actions: Array
    malformed: NDArray[np.bool_]


class Coder(Protocol):
    vocab_size: int
    end_tokens: int  # 0 if rows hold their own end id, or have one length and so need none.

    def encode(self, chunks: Chunks) -> Rows: ...
    def decode(self, rows: Rows, complete: list[bool], anchors: Array) -> Decoded: ...
    def tokens_to_first_action(self, row: list[int], anchor: Array) -> int: ...

    def action_module(
        self, width: int, max_tokens: int, scales: Scales = UNSCALED, decoder_state: bool = True
    ) -> RowModule:
        """The embeddings, head and sampling loop for these ids. Rows are cut at `max_tokens`."""


def row_module(rules: Rules, end: int, aids: Any, width: int, scales: Scales) -> RowModule:
    """A baseline's module. Its `end` id follows its own ids."""
    return RowModule(RowRules({ONLY_ROBOT: rules}, end), aids, width, scales)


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
    ids = max(recipe.vocab_size, 1024) if recipe.kind in BASELINES else recipe.vocab_size
    return ActionCodec2(ActionSpace(parts)).fit(
        [episode.actions for episode in data.episodes],
        fps=data.fps,
        horizon=horizon,
        vocab_size=ids or None,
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
    end_tokens = 0

    def __init__(self, codec: ActionCodec2, horizon: int, parse: str) -> None:
        self.vocab_size = codec.vocab_size
        self._codec, self._horizon, self._parse = codec, horizon, parse

    def encode(self, chunks: Chunks) -> Rows:
        return self._codec.encode(chunks.actions, chunks.anchors, parse=self._parse)

    def decode(self, rows: Rows, complete: list[bool], anchors: Array) -> Decoded:
        """A row that is not valid raises. One that was cut holds, and counts as malformed."""
        actions = self._codec.decode(
            rows, self._horizon, anchors, complete=complete, last_command=anchors
        )
        return Decoded(actions, ~np.array(complete))

    def tokens_to_first_action(self, row: list[int], anchor: Array) -> int:
        stream = self._codec.stream(self._horizon, current_state=anchor)
        return next((n for n, token in enumerate(row, 1) if len(stream.push(token))), len(row) + 1)

    def action_module(
        self, width: int, max_tokens: int, scales: Scales = UNSCALED, decoder_state: bool = True
    ) -> RowModule:
        module = ActionModule(
            self._codec, width, self._horizon, max_tokens=max_tokens, decoder_state=decoder_state
        )
        module.scales = scales
        return module
