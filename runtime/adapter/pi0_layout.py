"""A row among a language model's ids, as the pi0-FAST policies lay it out."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..arrays import Reals, as_row
from ..checks import show
from ..errors import ActionCodec2Error
from ..generation.ids import IdMap
from ..tokens.grammar import GrammarState
from .fast import FastAdapter
from .row_decoding import FramedSpec
from .row_grammar import FramedConstraint

# What a policy is known to have been trained with: this adapter, or this shape as well.
Known = Literal["nothing", "adapter", "shape"]


def state_dim_of(adapter: FastAdapter) -> int | None:
    """`AutoProcessor` runs a folder's own code, and some saved folders' code knows no states."""
    return getattr(adapter, "state_dim", None)


def state_option(adapter: FastAdapter, state: Any) -> dict[str, Any]:
    """`state=` for an adapter whose rows count from it."""
    return {} if state_dim_of(adapter) is None else {"state": state}


class TextTokenizer:
    """One face for a SentencePiece processor and a transformers tokenizer."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._is_sentencepiece = callable(getattr(tokenizer, "bos_id", None))
        if self._is_sentencepiece:
            found = tokenizer.vocab_size(), tokenizer.bos_id(), tokenizer.eos_id()
        elif hasattr(tokenizer, "bos_token_id"):
            found = tokenizer.vocab_size, tokenizer.bos_token_id, tokenizer.eos_token_id
        else:
            raise ActionCodec2Error(
                f"The text tokenizer is {show(tokenizer)}; pass a SentencePieceProcessor or a "
                "transformers tokenizer."
            )
        if any(value is None or value < 0 for value in found):
            raise ActionCodec2Error(
                "The text tokenizer lacks a BOS or EOS id; use the model's own."
            )
        self.vocab_size, self.bos, self.eos = as_row("The text tokenizer's ids", found)

    def encode(self, text: str) -> list[int]:
        options = {} if self._is_sentencepiece else {"add_special_tokens": False}
        return list(self._tokenizer.encode(text, **options))


class Framing:
    """`Action: `, the row at the reversed tail of the vocabulary, `|` and EOS.

    It works on ids alone, since ids may change on a round trip through text.
    """

    def __init__(self, adapter: FastAdapter, text: TextTokenizer, skip: int = 128) -> None:
        self._adapter = adapter
        self._ids = IdMap.reversed_tail(adapter.vocab_size, text.vocab_size, skip)
        self._opening, self._closing = text.encode("Action: "), [*text.encode("|"), text.eos]
        for token in (0, text.bos, *self._opening, *self._closing):
            if token in self._ids:
                first = self._ids.token_offset
                raise ActionCodec2Error(
                    f"The text tokenizer's id {token} pads or frames a row, but ids {first} to "
                    f"{first + adapter.vocab_size - 1} are actions. Fit with a smaller vocab_size."
                )

    def steps_for(self, row: list[int]) -> int:
        """How many ids a policy must generate to reach the end of this row."""
        return len(self._opening) + len(row)

    def guide(self, frames: int, width: int, known: Known = "nothing") -> Guide:
        """For one generation of chunks of this shape, by a policy of which so much is `known`."""
        spec = self._adapter.spec(frames, width)
        return Guide(spec, self._ids, self._opening, self._closing, known)

    def is_unfinished(self, output: Any) -> bool:
        """Whether the output stops where a row could go on, as it does at a loop's step limit."""
        ids = as_row("tokens", output)
        if ids == self._opening[: len(ids)]:
            return True
        return (
            ids[-1] in self._ids and self._ids.to_model([self._adapter.terminator_id])[0] not in ids
        )

    def wrap(self, row: list[int]) -> list[int]:
        return [*self._opening, *self._ids.to_model(row), *self._closing]

    def decode(self, outputs: list[Any], frames: int, width: int, state: Any) -> Reals:
        """The chunks (B, frames, width) in a policy's outputs or whole sequences. A bad one raises.

        `state` is the host's normalised one, (B, S) or (S,), if the adapter's rows count from it.
        """
        rows, anchored = list(map(self._unwrap, outputs)), state_option(self._adapter, state)
        return self._adapter.decode(rows, time_horizon=frames, action_dim=width, **anchored)

    def _unwrap(self, tokens: Any) -> list[int]:
        """The action ids after `Action: `. Any other id ends them, and so cuts an unended row."""
        ids, length = as_row("tokens", tokens), len(self._opening)
        for start in range(length, len(ids)):
            if ids[start] in self._ids and ids[start - length : start] == self._opening:
                others = (at for at in range(start, len(ids)) if ids[at] not in self._ids)
                return self._ids.to_codec(ids[start : next(others, len(ids))])
        raise ActionCodec2Error(
            f"The policy's output {show(ids)} has no 'Action: ' followed by an action id. Check "
            "that it was trained with this tokenizer; stop the robot or generate again."
        )


class Guide:
    """Keeps the output of a host's own decoding loop within the grammar, with no framework.

    A grammar makes a valid row of anything, even the output of a policy that was trained with
    another tokenizer or shape. So it forces only what is `known`. Of an unknown adapter, the policy
    must write `Action: ` by itself and may write `|` too soon, which mostly gives it away. Of an
    unknown shape, it must write the row's opening, if there is one.
    """

    def __init__(
        self, spec: FramedSpec, ids: IdMap, opening: list[int], closing: list[int], known: Known
    ) -> None:
        self._constraint = FramedConstraint(spec, ids, closing, None, None)
        self._lead, self._closing = [*opening, *ids.to_model(spec.opening)], closing
        self._forced = {"nothing": [], "adapter": opening, "shape": self._lead}[known]
        self._may_end_early = known == "nothing"
        self.eos = closing[-1]
        self.last_ids = {*ids.to_model([spec.terminator]), *closing[:1], self.eos}
        self._initial = spec.grammar.initial()
        for token in spec.opening:
            self._initial = spec.grammar.advance(self._initial, token)
        # The last call's states, by output; the next call's outputs add one id to them.
        self._states: dict[tuple[int, ...], GrammarState | None] = {}

    def has_ended(self, output: list[int]) -> bool:
        """Whether no later id can add to the row."""
        return not self.last_ids.isdisjoint(output)

    def bias(self, outputs: list[list[int]], width: int) -> NDArray[np.float32]:
        """What to add to the logits (B, width) that follow these outputs: 0, or -inf to ban."""
        self._constraint.check_width(width)
        bias, known = np.zeros((len(outputs), width), np.float32), self._states
        states = {output: self._state_of(output, known) for output in map(tuple, outputs)}
        for own, output in zip(bias, outputs, strict=True):
            if (due := self._due_after(output)) is not None:
                own[:], own[due] = -np.inf, 0
            elif (state := states[tuple(output)]) is not None:
                self._constraint.bias(state, own)
                own[self._closing[0]] = 0 if self._may_end_early else -np.inf
            elif len(output) < len(self._lead) and not self._may_end_early:
                # The policy states the shape, but nothing else can stand here.
                own[:], own[self._constraint.action_ids] = -np.inf, 0
                own[list(self.last_ids)] = -np.inf
        self._states = states
        return bias

    def _due_after(self, output: list[int]) -> int | None:
        """The one id that can follow, before the row or after it. EOS is repeated for ever."""
        end = next((at for at, token in enumerate(output) if token in self.last_ids), None)
        if end is None:
            return self._forced[len(output)] if len(output) < len(self._forced) else None
        written = len(output) - end - (output[end] not in self._closing)
        return self._closing[min(written, len(self._closing) - 1)]

    def _state_of(
        self, output: tuple[int, ...], known: dict[tuple[int, ...], GrammarState | None]
    ) -> GrammarState | None:
        """None before the opening, and for an output that has left the grammar."""
        size = len(self._lead)
        if list(output[:size]) != self._lead:
            return None
        if len(output) > size and output[:-1] in known:
            return self._constraint.after(known[output[:-1]], output[-1])
        state: GrammarState | None = self._initial
        for model_id in output[size:]:
            state = self._constraint.after(state, model_id)
        return state
