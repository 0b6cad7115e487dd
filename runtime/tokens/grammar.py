"""The grammar of whole rows: a shared, unchanging object and a small state per sequence."""

from __future__ import annotations

from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Flags, as_id
from ..checks import show, whole_number
from ..errors import ActionCodec2Error
from ..limits import MAX_HORIZON
from ..remote import importable
from .backends import NumpyRows, Place, backends_disagree
from .cursor import read_row
from .vocabulary import SparseVocabulary

_NO_BUDGET = 1 << 62


class GrammarState:
    """A prefix of a row. States never change: keep one to fork from it or to roll back to it."""

    __slots__ = ("forced", "grammar", "ids", "length", "place")

    def __init__(self, grammar: Grammar, place: Place, ids: Any, length: int, forced: bool) -> None:
        self.grammar, self.place, self.length, self.forced = grammar, place, length, forced
        # Nested (earlier, id) pairs, so that forks share their prefix.
        self.ids = ids

    def __len__(self) -> int:
        return self.length

    def __bool__(self) -> bool:
        return True

    def __deepcopy__(self, memo: dict[int, Any]) -> GrammarState:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return importable((_state_after, (self.grammar, self.tokens)))

    @property
    def tokens(self) -> list[int]:
        """The ids of this prefix."""
        tokens, link = [], self.ids
        while link is not None:
            link, token = link
            tokens.append(token)
        return tokens[::-1]


class Grammar:
    """Which ids may follow a prefix. A row that keeps to it always decodes, and can always end.

    With `max_tokens`, the last ids are kept for what a whole row still needs. A row that gets that
    far counts as truncated, since nobody can know whether it had more to say, and gets no end id.

    Attributes:
        end_token_id: The id that is allowed where the row is complete, and after which none is.
            It is None for a codec whose rows have no end id.
    """

    def __init__(self, rows: NumpyRows, horizon: int, max_tokens: int | None = None) -> None:
        self._rows = rows
        self._horizon = whole_number("horizon", horizon, 1, MAX_HORIZON)
        self.vocab_size, self.end_token_id = rows.format.vocab_size, rows.format.row_end
        place = rows.start(self._horizon)
        self._budget = _NO_BUDGET
        if max_tokens is not None:
            self._budget = whole_number("max_tokens", max_tokens, 0, _NO_BUDGET)
            if self._budget < place.owed:
                raise ActionCodec2Error(
                    f"max_tokens is {max_tokens}, but stating every level and ending every track "
                    f"can take {place.owed}; raise it."
                )
            if self._budget >= rows.format.longest_row(self._horizon):
                self._budget = _NO_BUDGET
        self._initial = GrammarState(self, place, None, 0, place.owed >= self._budget)

    @cached_property
    def key(self) -> tuple[Any, ...]:
        """Grammars with the same key allow the same rows, and may read each other's states."""
        return self._rows.format.digest, self._horizon, self._budget

    def __reduce__(self) -> tuple[Any, ...]:
        return importable((_restored, (type(self), self._rows, self._horizon, self._budget)))

    def initial(self) -> GrammarState:
        """The state of an empty row."""
        return self._initial

    def mask(self, state: GrammarState) -> Flags:
        """A new array (vocab_size,), True for each id that may come next."""
        allowed: Flags = self._place(state).mask(state.forced)
        return allowed

    def fill_bitmask(self, state: GrammarState, out: NDArray[np.int32]) -> None:
        """Pack the mask into `out`, int32 (at least ceil(vocab_size / 32),), lowest bit first."""
        if not self._place(state).mask(state.forced, out):
            raise ActionCodec2Error(
                "out must be a writable, contiguous int32 NumPy array of at least "
                f"{-(-self.vocab_size // 32)} words (for a torch tensor, pass tensor.numpy())."
            )

    def advance(self, state: GrammarState, token: int) -> GrammarState:
        """The state after one more id. An id that the mask forbids raises."""
        token = as_id("The token", token)
        place = self._rows.after(self._place(state), token)
        if place is None:
            read_row(self._rows.format, [*state.tokens, token], self._horizon, False, 0)
            backends_disagree("an id")
        if state.forced and not self.mask(state)[token]:
            raise ActionCodec2Error(
                f"id {token} is not allowed at position {len(state)}: the rest of "
                f"max_tokens={self._budget} is needed to end the row."
            )
        length = state.length + 1
        forced = state.forced or (
            token != self.end_token_id and length + place.owed >= self._budget
        )
        return GrammarState(self, place, (state.ids, token), length, forced)

    def is_complete(self, state: GrammarState) -> bool:
        """Whether the row may end here."""
        return not self._place(state).owed

    def is_truncated(self, state: GrammarState) -> bool:
        """Whether `max_tokens` forced the row's end. Decode such a row with `complete=False`."""
        self._place(state)
        return state.forced

    def front(self, state: GrammarState) -> int:
        """How many frames are closed in every track."""
        return self._place(state).final

    def _place(self, state: GrammarState) -> Place:
        if type(state) is GrammarState and state.grammar is self:
            return state.place
        if type(state) is GrammarState and state.grammar.key == self.key:
            if type(state.place.cursor) is type(self._initial.place.cursor):
                return state.place
            return _state_after(self, state.tokens).place  # It came from the other backend.
        raise ActionCodec2Error(f"{show(state)} is not a state of this grammar; use initial().")


class SparseGrammar(Grammar):
    """The grammar of one vocabulary's rows; `active` has a flag per slot."""

    def __init__(
        self, vocabulary: SparseVocabulary, horizon: int, active: Any = None, backend: str = "auto"
    ) -> None:
        super().__init__(vocabulary.row_coder(active, backend), horizon)


def _restored(kind: type[Grammar], rows: NumpyRows, horizon: int, budget: int) -> Grammar:
    grammar = object.__new__(kind)
    Grammar.__init__(grammar, rows, horizon, budget)
    return grammar


def _state_after(grammar: Grammar, tokens: list[int]) -> GrammarState:
    return reduce(grammar.advance, tokens, grammar.initial())
