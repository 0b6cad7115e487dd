"""Which ids may come next in an adapter's whole row, opening and terminator included."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Flags, as_id
from ..errors import ActionCodec2Error
from ..generation.constraint import Constraint
from ..remote import importable
from ..tokens.backends import NumpyRows
from ..tokens.grammar import Grammar, GrammarState


class FramedGrammar(Grammar):
    """Allows the opening, then a row of the codec, then the terminator, and then nothing.

    It has no `max_tokens`: a terminator that was forced would pass a cut row off as a whole one.
    """

    def __init__(
        self, rows: NumpyRows, horizon: int, opening: tuple[int, ...], terminator: int
    ) -> None:
        super().__init__(rows, horizon)
        self.opening, self._terminator = opening, terminator
        self.vocab_size = terminator + 1

    @cached_property
    def key(self) -> tuple[Any, ...]:
        return self._rows.format.digest, self._horizon, self.opening, self._terminator

    def __reduce__(self) -> tuple[Any, ...]:
        return importable((type(self), (self._rows, self._horizon, self.opening, self._terminator)))

    def mask(self, state: GrammarState) -> Flags:
        place, allowed = self._place(state), np.zeros(self.vocab_size, bool)
        if len(state) < len(self.opening):
            allowed[self.opening[len(state)]] = True
        elif not self.is_complete(state):
            allowed[: self._rows.format.vocab_size] = place.mask(False)
            allowed[self._terminator] = not place.owed
        return allowed

    def fill_bitmask(self, state: GrammarState, out: NDArray[np.int32]) -> None:
        words = -(-self.vocab_size // 32)
        is_words = isinstance(out, np.ndarray) and out.dtype == np.int32 and out.ndim == 1
        if not is_words or len(out) < words or not out.flags.writeable:
            raise ActionCodec2Error(
                f"out must be a writable int32 NumPy array of at least {words} words (for a torch "
                "tensor, pass tensor.numpy())."
            )
        bits = np.pad(self.mask(state), (0, 32 * len(out) - self.vocab_size))
        out[:] = np.packbits(bits, bitorder="little").view("<i4")

    def advance(self, state: GrammarState, token: int) -> GrammarState:
        token, place, at = as_id("The token", token), self._place(state), len(state)
        if at < len(self.opening):
            after = place if token == self.opening[at] else None
            reason = f"a row of this shape opens with {list(self.opening)}"
        elif self.is_complete(state):
            after, reason = None, "the row has ended"
        elif token == self._terminator:
            after, reason = None if place.owed else place, "the row has not reached every column"
        else:
            after = self._rows.after(place, token)
            reason = f"it cannot come next in a row of {self._horizon} frames"
        if after is None:
            raise ActionCodec2Error(
                f"id {token} is not allowed at position {at}: {reason}. Check the shape, and "
                "generate under the grammar."
            )
        return GrammarState(self, after, (state.ids, token), at + 1, False)

    def is_complete(self, state: GrammarState) -> bool:
        """Whether the terminator has come."""
        self._place(state)
        return state.ids is not None and state.ids[1] == self._terminator

    def front(self, state: GrammarState) -> int:
        return self._horizon if self.is_complete(state) else super().front(state)


class FramedConstraint(Constraint):
    def way_out(self, state: GrammarState | None) -> int:
        """The model's end id. The row then has no terminator, so whoever reads it sees the cut."""
        return self.ends[0]
