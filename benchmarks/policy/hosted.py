"""The adapter and FAST as a host trainer runs them: on chunks that it has normalised."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from actioncodec2 import ActionCodec2, ActionSpace, FastAdapter, Linear
from actioncodec2.training import ModelAids

from ..protocol import Array, Chunks
from .baselines import Fast
from .coders import Coder, Decoded, Rows, snapped
from .recipes import Recipe

SCALE = 10


class Hosted:
    """Maps each column's q01-q99 range to [-1, 1] around a tokenizer, and the state's likewise."""

    end_tokens = 1

    def __init__(self, space: ActionSpace, chunks: Chunks, recipe: Recipe) -> None:
        low, high = np.quantile(chunks.actions, [0.01, 0.99], axis=(0, 1))
        self._space, self._middle = space, (low + high) / 2
        self._half = np.maximum(high - low, 10 * space.tolerances) / 2
        reads_state = recipe.kind == "adapter_state"
        # An increment's anchor is the last action in training, which is no part of a robot's state.
        self._is_read = [reads_state and not space.owner(at).sums for at in range(space.width)]
        self._inner: Coder
        normalised = self._normalised(chunks)
        if recipe.kind == "hosted_fast":
            plain = ActionCodec2(ActionSpace([Linear(range(space.width), 1.0)]))
            scale = SCALE / recipe.coarseness
            self._inner = Fast(plain, normalised, recipe.vocab_size, recipe.padded, scale)
        else:
            self._inner = _Adapter(normalised, recipe, reads_state)
        self.vocab_size = self._inner.vocab_size

    def _state(self, anchors: Array) -> Array:
        return np.asarray((anchors - self._middle) / self._half * self._is_read)

    def _normalised(self, chunks: Chunks) -> Chunks:
        return Chunks((chunks.actions - self._middle) / self._half, self._state(chunks.anchors))

    def encode(self, chunks: Chunks) -> Rows:
        return self._inner.encode(self._normalised(chunks))

    def grammar(self, max_tokens: int) -> Any:
        return self._inner.grammar(max_tokens)

    def decode(self, rows: Rows, complete: list[bool], anchors: Array) -> Decoded:
        actions, malformed = self._inner.decode(rows, complete, self._state(anchors))
        return Decoded(snapped(self._space, actions * self._half + self._middle), malformed)

    def tokens_to_first_action(self, row: list[int], anchor: Array) -> int:
        return self._inner.tokens_to_first_action(row, self._state(anchor))

    def aids(self, width: int) -> Any:
        return self._inner.aids(width)


class _Adapter:
    """The policy's end id follows the coder's ids, so it is the terminator, where a host stops."""

    end_tokens = 1

    def __init__(self, chunks: Chunks, recipe: Recipe, reads_state: bool) -> None:
        self._adapter = FastAdapter.fit(
            chunks.actions,
            SCALE / recipe.coarseness,
            recipe.vocab_size,
            primitives="ramp",
            states=chunks.anchors if reads_state else None,
            progress=False,
        )
        self._adapter.on_cut = "hold"
        self._shape, self.vocab_size = chunks.actions.shape[1:], self._adapter.terminator_id

    def encode(self, chunks: Chunks) -> Rows:
        return [row[:-1] for row in self._adapter(chunks.actions, state=chunks.anchors)]

    def grammar(self, max_tokens: int) -> _UpToTerminator:
        return _UpToTerminator(self._adapter)

    def decode(self, rows: Rows, complete: list[bool], anchors: Array) -> Decoded:
        """A cut row holds its last final frame or, with none, the middle of the range."""
        spec, end = self._adapter.spec(), [self.vocab_size]
        start = spec.start(anchors, None, len(rows), np.zeros_like(anchors))
        ended = [row + end * whole for row, whole in zip(rows, complete, strict=True)]
        batch = spec.decode_each(ended, None, start, "float32", "raise")
        return Decoded(batch.actions, batch.truncated)

    def tokens_to_first_action(self, row: list[int], anchor: Array) -> int:
        stream = self._adapter.stream(state=anchor)
        return next((n for n, token in enumerate(row, 1) if len(stream.push(token))), len(row) + 1)

    def aids(self, width: int) -> ModelAids:
        return ModelAids(self._adapter.codec(self._shape[1]), width, self._shape[0])


class _UpToTerminator:
    def __init__(self, adapter: FastAdapter) -> None:
        self._grammar = grammar = adapter.grammar()
        self.initial, self.advance = grammar.initial, grammar.advance
        self.is_truncated = grammar.is_truncated

    def mask(self, state: Any) -> NDArray[np.bool_]:
        return self._grammar.mask(state)[:-1]

    def is_complete(self, state: Any) -> bool:
        return bool(self._grammar.mask(state)[-1])
