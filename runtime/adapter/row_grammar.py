"""An adapter's whole row, opening and terminator included, for the codec's own generation code.

Streams, logits processors and `sample` know rows only through a `ChunkSpec` and its grammar.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Flags, Floats, Integers, Reals, as_id, as_row
from ..checks import show
from ..engine.decoders import Decoder
from ..errors import ActionCodec2Error
from ..generation.chunk import ChunkSpec, DecodedBatch
from ..generation.constraint import Constraint
from ..remote import importable
from ..spaces.component import Start
from ..tokens.backends import NumpyRows
from ..tokens.grammar import Grammar, GrammarState
from .anchoring import Anchoring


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


@dataclass(frozen=True)
class FramedSpec(ChunkSpec):
    """A row is whole if it has its terminator, and `current_state` is the host's own state.

    Attributes:
        terminator: It may not be the id after the engine's last, since an adapter for any width
            keeps the id that ends a track even where one track is enough.
    """

    opening: tuple[int, ...] = ()
    terminator: int = 0
    anchoring: Anchoring | None = None
    on_cut: str = "raise"

    def __reduce__(self) -> tuple[Any, ...]:
        framing = self.opening, self.terminator, self.anchoring, self.on_cut
        return importable((_restored, (self._plain, *framing)))

    @cached_property
    def _plain(self) -> ChunkSpec:
        return ChunkSpec(self.engine, self.horizon)

    @cached_property
    def grammar(self) -> FramedGrammar:
        return FramedGrammar(self.engine.rows, self.horizon, self.opening, self.terminator)

    @property
    def longest_row(self) -> int:
        return len(self.opening) + self._plain.longest_row + 1

    @property
    def needs_observed_state(self) -> bool:
        return self.anchoring is not None

    def start(self, state: Any, velocity: Any, batch: int, last: Any = None) -> Start:
        anchors = None if self.anchoring is None else self.anchoring.anchors(state, batch)
        return self._plain.start(anchors, None, batch, last)

    def decoder(self, start: Start, actions: Floats) -> Decoder:
        return _FramedDecoder(self, self._plain.decoder(start, actions), start, actions)

    def final_frames(self, row: list[int], start: Start, dtype: str) -> Reals:
        if self.terminator in row:
            return self.decode([row], None, start, dtype)[0].reshape(self.horizon, -1)
        return self._plain.final_frames(row[len(self.opening) :], start, dtype)

    def decode(
        self, rows: list[Any], complete: Flags | None, start: Start, dtype: str
    ) -> tuple[Reals, Integers]:
        batch = self.decode_each(rows, complete, start, dtype, "raise")
        if complete is not None and (complete & batch.truncated).any():
            raise ActionCodec2Error(
                f"The row has no terminator (id {self.terminator}), so it is not whole. Push the "
                "rest of it, or abort()."
            )
        return batch.actions, batch.frames

    def decode_each(
        self,
        rows: list[Any],
        complete: Flags | None,
        start: Start,
        dtype: str,
        errors: str,
        faults: Mapping[int, str] | None = None,
    ) -> DecodedBatch:
        found, bodies, whole = dict(faults or {}), [], np.zeros(len(rows), bool)
        for index, given in enumerate(rows):
            row = as_row(f"Row {index}", given)
            whole[index] = self.terminator in row
            row = row[: row.index(self.terminator)] if whole[index] else row
            bodies.append(row[len(self.opening) :])
            own = start.select(slice(index, index + 1))
            if index not in found and (fault := self._fault(row, whole[index], own, dtype)):
                found[index] = f"Row {index} {fault}"
        return self._plain.decode_each(bodies, whole, start, dtype, errors, found)

    def _fault(self, row: list[int], is_whole: bool, start: Start, dtype: str) -> str | None:
        size, cut = len(self.opening), f"has no terminator (id {self.terminator}), so it was cut"
        if tuple(row[:size]) != (self.opening if is_whole else self.opening[: len(row)]):
            return f"opens with {show(row[:size])}, not {list(self.opening)}. Check the shape."
        if is_whole:
            return None
        if self.on_cut == "raise":
            return (
                f"{cut} after {len(row)} ids. Allow longer rows and generate again; or, if the "
                'actions are positions, set on_cut="hold".'
            )
        try:
            can_hold = start.last is not None or len(self.final_frames(row, start, dtype)) > 0
        except ActionCodec2Error as error:
            return f"is not valid: {error}"
        return None if can_hold else f"{cut} before its first frame. Pass last_command to hold."


def _restored(plain: ChunkSpec, *framing: Any) -> FramedSpec:
    return FramedSpec(plain.engine, plain.horizon, None, None, *framing)


class _FramedDecoder:
    """Passes over the opening, and releases the last frames at the terminator."""

    def __init__(self, spec: FramedSpec, inner: Decoder, start: Start, actions: Floats) -> None:
        self._spec, self._inner, self._start, self._actions = spec, inner, start, actions
        self._row: list[int] = []

    def push(self, token: int) -> int:
        self._row.append(token)
        if token == self._spec.terminator:
            self._actions[0] = self._spec.final_frames(self._row, self._start, "float64")
            return self._spec.horizon
        return self._inner.push(token) if len(self._row) > len(self._spec.opening) else 0


class FramedConstraint(Constraint):
    def way_out(self, state: GrammarState | None) -> int:
        """The model's end id. The row then has no terminator, so whoever reads it sees the cut."""
        return self.ends[0]
