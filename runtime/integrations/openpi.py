"""The class for openpi's `Pi0FASTConfig(fast_model_tokenizer=...)`. It needs no JAX."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ..arrays import Flags, Integers, Reals, as_reals, require_finite
from ..checks import check_fingerprint, show, whole_number
from ..errors import ActionCodec2Error
from .fast import FastAdapter
from .framing import Framing, TextTokenizer

_STATE_BIN_EDGES = np.linspace(-1, 1, 256, endpoint=False)


class OpenPiTokenizer:
    """Builds pi0-FAST's training sequences, and reads actions from its output.

    Args:
        max_len: The length of every sequence. One that is longer raises; none is cut.
        text_tokenizer: The model's own, from SentencePiece or transformers.
        adapter: A `FastAdapter`, or the folder or Hub repository of a saved one.
        fingerprint: Refuse an adapter with any other.
    """

    def __init__(
        self,
        max_len: int,
        *,
        text_tokenizer: Any,
        adapter: FastAdapter | str | os.PathLike[str],
        fingerprint: str | None = None,
    ) -> None:
        self._max_len = whole_number("max_len", max_len, 1, 2**24)
        if isinstance(adapter, str | os.PathLike):
            adapter = FastAdapter.from_pretrained(adapter)
        # Not isinstance: an adapter loaded as remote code has a class of its own.
        if not hasattr(adapter, "terminator_id"):
            raise ActionCodec2Error(f"adapter is {show(adapter)}; pass a FastAdapter or its path.")
        check_fingerprint(adapter, fingerprint)
        self._adapter, self._text = adapter, TextTokenizer(text_tokenizer)
        self._framing = Framing(adapter, self._text)

    def tokenize(
        self, prompt: str, state: Any, actions: Any = None
    ) -> tuple[Integers, Flags, Integers, Flags]:
        """(tokens, token_mask, ar_mask, loss_mask), each of `max_len`, for one (H, D) chunk."""
        prefix = self._prefix(prompt, state)
        target = [] if actions is None else self._target(actions)
        length = len(prefix) + len(target)
        if length > self._max_len:
            raise ActionCodec2Error(
                f"The prompt and state take {len(prefix)} ids and the actions {len(target)}, but "
                f"max_token_len is {self._max_len}. Nothing is cut: raise it to at least {length}, "
                "or use a wider tolerance."
            )
        tokens = np.zeros(self._max_len, np.int64)
        tokens[:length] = prefix + target
        positions = np.arange(self._max_len)
        is_target = (len(prefix) <= positions) & (positions < length)
        return tokens, positions < length, is_target.astype(np.int64), is_target

    def extract_actions(self, tokens: Any, action_horizon: int, action_dim: int) -> Reals:
        """The (H, D) chunk in the model's output, or in a whole sequence. A bad one raises."""
        row = self._framing.unwrap(tokens)
        chunks = self._adapter.decode([row], time_horizon=action_horizon, action_dim=action_dim)
        return chunks.reshape(chunks.shape[1:])

    def _prefix(self, prompt: str, state: Any) -> list[int]:
        if not isinstance(prompt, str):
            raise ActionCodec2Error(f"prompt is {show(prompt)}; it must be a str.")
        values = as_reals("state", state)
        if values.ndim != 1:
            raise ActionCodec2Error(f"state has shape {values.shape}; pass one vector.")
        require_finite("state", values, ("column",))
        bins = " ".join(str(edges - 1) for edges in np.digitize(values, _STATE_BIN_EDGES).tolist())
        task = prompt.lower().strip().replace("_", " ")
        return [self._text.bos, *self._text.encode(f"Task: {task}, State: {bins};\n")]

    def _target(self, actions: Any) -> list[int]:
        chunk = as_reals("actions", actions)
        if chunk.ndim != 2:
            raise ActionCodec2Error(f"actions has shape {chunk.shape}; pass (frames, columns).")
        return self._framing.wrap(self._adapter(chunk)[0])
