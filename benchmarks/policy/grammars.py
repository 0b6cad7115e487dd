"""What a baseline may write, in the form that the shipped sampling loop reads."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from actioncodec2 import FastAdapter


class Counted:
    """Any ids, and at least `least` of them. A row that reaches `most` was cut, if it had a choice.

    A state is the number of ids so far.
    """

    end_token_id = None

    def __init__(self, vocab_size: int, least: int, most: int) -> None:
        self._least, self._most = least, most
        self._all, self._none = np.ones(vocab_size, bool), np.zeros(vocab_size, bool)

    def initial(self) -> int:
        return 0

    def mask(self, state: int) -> NDArray[np.bool_]:
        return self._all if state < self._most else self._none

    def advance(self, state: int, token: int) -> int:
        return state + 1

    def is_complete(self, state: int) -> bool:
        return state >= self._least

    def is_truncated(self, state: int) -> bool:
        return self._least < self._most <= state


class UpToTerminator:
    """An adapter's rows, cut at `most` ids. The policy's end id stands for the terminator."""

    end_token_id = None

    def __init__(self, adapter: FastAdapter, most: int) -> None:
        self._grammar, self._most = adapter.grammar(), most
        self.initial, self.advance = self._grammar.initial, self._grammar.advance

    def mask(self, state: Any) -> NDArray[np.bool_]:
        allowed = self._grammar.mask(state)[:-1]
        return np.zeros_like(allowed) if self.is_truncated(state) else allowed

    def is_complete(self, state: Any) -> bool:
        return self.is_truncated(state) or bool(self._grammar.mask(state)[-1])

    def is_truncated(self, state: Any) -> bool:
        return len(state) >= self._most
