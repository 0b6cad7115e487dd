"""The grammar in a model's own ids, with no framework: where a row is, and what may follow."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import ActionCodec2Error
from ..remote import importable
from ..tokens.grammar import GrammarState
from .chunk import ChunkSpec
from .ids import IdMap
from .penalties import penalties_for, read_penalties


class Span(NamedTuple):
    """Where a row lies in a sequence, and whether an end token follows it."""

    first: int
    stop: int
    ended: bool


class Constraint:
    def __init__(
        self, spec: ChunkSpec, id_map: IdMap, eos_token_id: Any, start_marker: Any, penalties: Any
    ) -> None:
        self.spec, self.id_map, self.grammar = spec, id_map, spec.grammar
        self.ends = id_map.outside("eos_token_id", eos_token_id)
        self.marker = [] if start_marker is None else id_map.outside("start_marker", start_marker)
        self.penalties = read_penalties(penalties)
        self.action_ids = slice(id_map.action_ids.start, id_map.action_ids.stop)
        self._own_end = (
            None if id_map.end_token_id is None else id_map.to_model([id_map.end_token_id])[0]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        given = self.spec, self.id_map, self.ends, self.marker or None, self.penalties
        return importable((type(self), given))

    def check_width(self, width: int) -> None:
        needed = max(self.action_ids.stop - 1, *self.ends, *self.marker) + 1
        if width < needed:
            raise ActionCodec2Error(
                f"The model has {width} logits, but the action, end and marker ids need {needed}. "
                "Resize its embeddings, or check token_offset."
            )

    def spare_end(self, width: int) -> int | None:
        """The model's id for the codec's end, if it has a logit and is not an end token itself.

        It is never generated, but a policy may have learnt it, so its chance goes to `ends[0]`.
        """
        end = self._own_end
        return None if end is None or end >= width or end in self.ends else end

    def may_go_on(self, state: GrammarState) -> bool:
        """Whether any id but an end is allowed."""
        return bool(self.grammar.mask(state)[: self.id_map.end_token_id].any())

    def locate(self, ids: list[int], prompt_length: int, seen: int = 0) -> Span | None:
        """None while the start marker has not come. A marker that ends the prompt counts.

        The row is known not to end within the first `seen` ids.
        """
        size = len(self.marker)
        for first in range(prompt_length, len(ids) + 1):
            if first >= size and ids[first - size : first] == self.marker:
                rest = range(max(first, seen), len(ids))
                stop = next((at for at in rest if ids[at] in self.ends), None)
                return Span(first, len(ids) if stop is None else stop, stop is not None)
            if first < len(ids) and ids[first] in self.ends:
                break
        return None

    def after(self, state: GrammarState | None, model_id: int) -> GrammarState | None:
        """None once the row has left the grammar."""
        if state is None or model_id not in self.id_map:
            return None
        token = self.id_map.flipped(model_id - self.id_map.token_offset)
        return self.grammar.advance(state, token) if self.grammar.mask(state)[token] else None

    def way_out(self, state: GrammarState | None) -> int:
        """An id that brings the row nearer its end, and closes no frame."""
        if state is None or self.grammar.is_complete(state):
            return self.ends[0]
        closing = state.place.mask(True)
        return self.id_map.to_model([int(closing.argmax())])[0]

    def bias(self, state: GrammarState | None, out: NDArray[np.float32]) -> None:
        """Write what to add to the logits: -inf for a banned id. A lost row can only end."""
        out[:] = -np.inf
        if state is None or self.grammar.is_complete(state):
            out[self.ends] = 0
        if state is not None:
            own = out[self.action_ids][:: -1 if self.id_map.reverse else 1]
            own[self.grammar.mask(state)[: len(own)]] = 0
            if self.penalties is not None:
                lost = penalties_for(self.penalties, state.tokens, len(own))
                own -= np.clip(lost, -1e30, 1e30).astype(np.float32)
