"""The prompt and the masks of a pi0-FAST sequence, which need no adapter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...adapter.pi0_layout import TextTokenizer
from ...arrays import Flags, Integers, as_reals, require_finite
from ...checks import show, whole_number
from ...errors import ActionCodec2Error

# tokens, token_mask, ar_mask and loss_mask.
Tokenized = tuple[Integers, Flags, Integers, Flags]
_STATE_BIN_EDGES = np.linspace(-1, 1, 256, endpoint=False)


class Prompts:
    """Makes sequences of `max_len` ids. One that is longer raises; none is cut."""

    def __init__(self, max_len: int, text: TextTokenizer) -> None:
        self._max_len, self._text = whole_number("max_len", max_len, 1, 2**24), text

    def prefix(self, prompt: str, state: Any) -> list[int]:
        if not isinstance(prompt, str):
            raise ActionCodec2Error(f"prompt is {show(prompt)}; it must be a str.")
        values = as_reals("state", state)
        if values.ndim != 1:
            raise ActionCodec2Error(f"state has shape {values.shape}; pass one vector.")
        require_finite("state", values, ("column",))
        bins = " ".join(str(edges - 1) for edges in np.digitize(values, _STATE_BIN_EDGES).tolist())
        task = prompt.lower().strip().replace("_", " ")
        return [self._text.bos, *self._text.encode(f"Task: {task}, State: {bins};\n")]

    def padded(self, prefix: Sequence[int], target: Sequence[int] = ()) -> Tokenized:
        length = len(prefix) + len(target)
        if length > self._max_len:
            raise ActionCodec2Error(
                f"The prompt and state take {len(prefix)} ids and the actions {len(target)}, but "
                f"max_token_len is {self._max_len}. Nothing is cut: raise it to at least {length}, "
                "or use a wider tolerance."
            )
        tokens = np.zeros(self._max_len, np.int64)
        tokens[:length] = [*prefix, *target]
        positions = np.arange(self._max_len)
        is_target = (len(prefix) <= positions) & (positions < length)
        return tokens, positions < length, is_target.astype(np.int64), is_target
