"""The adapter and FAST as a host trainer runs them: on chunks that it has normalised."""

from __future__ import annotations

import numpy as np

from actioncodec2 import ActionCodec2, ActionSpace, FastAdapter, Linear
from actioncodec2.policy.action_module import RowModule
from actioncodec2.policy.rules import Rules
from actioncodec2.training import DecoderState, ModelAids
from actioncodec2.training.pose import Pose

from ..protocol import Array, Chunks
from .baselines import Fast
from .coders import UNSCALED, Coder, Decoded, Rows, Scales, row_module, snapped
from .grammars import UpToTerminator
from .recipes import Recipe

SCALE = 10


class Hosted:
    """Maps each column's q01-q99 range to [-1, 1] around a tokenizer, and the state's likewise."""

    end_tokens = 1

    def __init__(self, codec: ActionCodec2, chunks: Chunks, recipe: Recipe) -> None:
        space = codec.action_space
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
            self._inner = Fast(
                plain, normalised, recipe.vocab_size, recipe.padded, scale, Pose(codec)
            )
        else:
            self._inner = _Adapter(normalised, recipe, reads_state)
        self.vocab_size = self._inner.vocab_size

    def _state(self, anchors: Array) -> Array:
        return np.asarray((anchors - self._middle) / self._half * self._is_read)

    def _normalised(self, chunks: Chunks) -> Chunks:
        return Chunks((chunks.actions - self._middle) / self._half, self._state(chunks.anchors))

    def encode(self, chunks: Chunks) -> Rows:
        return self._inner.encode(self._normalised(chunks))

    def decode(self, rows: Rows, complete: list[bool], anchors: Array) -> Decoded:
        actions, malformed = self._inner.decode(rows, complete, self._state(anchors))
        return Decoded(snapped(self._space, actions * self._half + self._middle), malformed)

    def tokens_to_first_action(self, row: list[int], anchor: Array) -> int:
        return self._inner.tokens_to_first_action(row, self._state(anchor))

    def action_module(
        self, width: int, max_tokens: int, scales: Scales = UNSCALED, decoder_state: bool = True
    ) -> RowModule:
        return self._inner.action_module(width, max_tokens, scales, decoder_state)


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

    def action_module(
        self, width: int, max_tokens: int, scales: Scales = UNSCALED, decoder_state: bool = True
    ) -> RowModule:
        codec = self._adapter.codec(self._shape[1])
        state = DecoderState(codec, self._shape[0]) if decoder_state else None
        rules = Rules(UpToTerminator(self._adapter, max_tokens), state, max_tokens)
        return row_module(rules, self.vocab_size, ModelAids(codec, width), width, scales)
