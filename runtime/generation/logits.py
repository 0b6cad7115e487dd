"""Generation under the grammar in transformers. Only this module needs torch."""

from __future__ import annotations

from itertools import dropwhile
from typing import Any

import numpy as np
import torch
from transformers import LogitsProcessor

from ..arrays import as_rows
from ..checks import whole_number
from ..errors import ActionCodec2Error, warn
from ..remote import importable
from ..tokens.grammar import GrammarState
from .chunk import DecodedBatch
from .constraint import Constraint, Span
from .history import History
from .ids import MAX_MODEL_ID


class ActionLogitsProcessor(LogitsProcessor):
    """Lets a model emit only valid rows, and reads them back. Make one with the codec.

    Each sequence's place in the grammar follows from its own ids, so beams may be reordered,
    drafts rolled back and the processor used again. Set `prompt_length` if the prompt changes.
    """

    def __init__(self, constraint: Constraint, prompt_length: int) -> None:
        self.constraint = constraint
        self.prompt_length = prompt_length
        # The last call's states, by row; the next call's rows mostly add one id to them.
        self._states: dict[tuple[int, ...], GrammarState | None] = {}
        self._history = History()

    def __reduce__(self) -> tuple[Any, ...]:
        given = self.constraint, self._prompt_length
        return importable((type(self), given, {"_history": self._history}))

    @property
    def prompt_length(self) -> int:
        """The ids that `generate` starts from, left padding included; 0 with `inputs_embeds`."""
        return self._prompt_length

    @prompt_length.setter
    def prompt_length(self, length: int) -> None:
        self._prompt_length = whole_number("prompt_length", length, 0, MAX_MODEL_ID)

    @property
    def max_new_tokens(self) -> int:
        """What `generate` needs for any row and its end token; add room for text before it."""
        return self.constraint.spec.longest_row + 1

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        constraint, sequences = self.constraint, self._sequences(input_ids.tolist())
        constraint.check_width(scores.shape[-1])
        bias = np.zeros(scores.shape, np.float32)
        known, states, places = self._states, {}, {}
        for index, ids in enumerate(sequences):
            span = constraint.locate(ids, self._prompt_length)
            self._history.note_call(ids, self._prompt_length, span)
            if span is None:
                continue
            state = None
            if not span.ended:
                row = tuple(ids[span.first :])
                state = states[row] = self._state_of(row, known)
            constraint.bias(state, bias[index])
            places[index] = state
        self._states = states
        if (spare := constraint.spare_end(scores.shape[-1])) is not None:
            rows, end = list(places), constraint.ends[0]
            scores, own = scores.clone(), scores[rows, end]
            scores[rows, end] = own.logaddexp(scores[rows, spare]).where(own > -torch.inf, own)
        return self._applied(torch.from_numpy(bias).to(scores.device), scores, sequences, places)

    def _state_of(
        self, row: tuple[int, ...], known: dict[tuple[int, ...], GrammarState | None]
    ) -> GrammarState | None:
        if row and row[:-1] in known:
            return self.constraint.after(known[row[:-1]], row[-1])
        state: GrammarState | None = self.constraint.grammar.initial()
        for model_id in row:
            state = self.constraint.after(state, model_id)
        return state

    def _applied(
        self,
        bias: torch.Tensor,
        scores: torch.Tensor,
        sequences: list[list[int]],
        places: dict[int, GrammarState | None],
    ) -> torch.Tensor:
        allowed, limits = bias > -torch.inf, torch.finfo(scores.dtype)
        # NaN fails this comparison too.
        kept = allowed & (scores > -torch.inf)
        # Half precision must not round a penalised score to -inf.
        result = (scores + bias).clamp(limits.min, limits.max).masked_fill(~kept, -torch.inf)
        constraint = self.constraint
        ends, actions = constraint.ends, constraint.action_ids
        robbed = (allowed[:, actions].any(dim=1) & ~kept[:, actions].any(dim=1)).tolist()
        for index, stuck in enumerate((~kept.any(dim=1)).tolist()):
            forced = ends
            if stuck:
                in_row = index in places
                forced = [constraint.way_out(places[index])] if in_row else constraint.marker[:1]
                result[index, forced[0]] = 0.0
            if robbed[index] and index in places:
                self._note_override(sequences[index], forced)
        return result.to(scores.dtype)

    def _note_override(self, ids: list[int], forced: list[int]) -> None:
        for model_id in forced:
            self._history.note_override([*ids, model_id])
        warn(
            "Every action id that the grammar allows had a score of -inf or NaN, so the row counts "
            "as cut there. Check forced_eos_token_id, no_repeat_ngram_size and the model's dtype."
        )

    def decode(
        self,
        sequences: Any,
        current_state: Any = None,
        *,
        last_command: Any = None,
        previous_first_order: Any = None,
        dtype: Any = None,
        errors: str = "raise",
    ) -> DecodedBatch:
        """Decode what `generate` returned, prompts included.

        A row is truncated unless the policy chose its end token. With `errors="return"`, a row
        that is not valid, or has no start marker, is NaN and has a reason.
        """
        spec = self.constraint.spec
        batch = self._sequences(as_rows(getattr(sequences, "sequences", sequences)))
        rows: list[list[int]] = [[]] * len(batch)
        complete, faults = np.zeros(len(batch), bool), {}
        for index, ids in enumerate(batch):
            try:
                rows[index], complete[index] = self._read(ids)
            except ActionCodec2Error as error:
                faults[index] = f"Row {index} is not valid: {error}"
        start = spec.start(current_state, previous_first_order, len(batch), last_command)
        return spec.decode_each(rows, complete, start, spec.dtype(dtype), errors, faults)

    def _read(self, ids: list[int]) -> tuple[list[int], bool]:
        self._history.check_prompt(ids, self._prompt_length)
        span = self.own_span(ids)[0]
        if span is None:
            raise ActionCodec2Error(f"it has no start marker {self.constraint.marker}.")
        if span.ended and len(set(ids[span.stop + 1 :])) > 1:
            raise ActionCodec2Error(
                "more than padding follows its end token. Check prompt_length, and that generate "
                "stops on eos_token_id."
            )
        own = ids[span.first : span.stop]
        if not own and span.first and ids[span.first - 1] in self.constraint.id_map:
            raise ActionCodec2Error(
                f"it is empty, and action ids come just before it. Check prompt_length, which is "
                f"{self._prompt_length}; if the prompt does end in actions, pass a start_marker."
            )
        if own and not span.ended and own[-1] not in self.constraint.id_map:
            # A stopping criterion cut the row, and the rest is padding.
            own = list(dropwhile(own[-1].__eq__, reversed(own)))[::-1]
        row = self.constraint.id_map.to_codec(own)
        if self.constraint.spec.max_tokens is None or not span.ended:
            return row, span.ended
        state = self._state_of(tuple(own), {})
        return row, state is not None and not self.constraint.grammar.is_truncated(state)

    def own_span(self, ids: list[int], seen: int = 0) -> tuple[Span | None, bool]:
        """The part of the row that the policy chose, and whether an override cut it.

        The row is known to be neither ended nor cut within the first `seen` ids.
        """
        if (span := self.constraint.locate(ids, self._prompt_length, seen)) is None:
            return None, False
        places = range(max(span.first, seen), span.stop + span.ended)
        cut = self._history.first_override(ids, places)
        return (span, False) if cut is None else (Span(span.first, cut, False), True)

    def _sequences(self, batch: list[list[int]]) -> list[list[int]]:
        if (length := min(map(len, batch))) < self._prompt_length:
            raise ActionCodec2Error(
                f"A sequence has {length} ids, and prompt_length is {self._prompt_length}. Set it "
                "to the width of input_ids, or to 0 with inputs_embeds."
            )
        return batch
