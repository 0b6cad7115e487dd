"""A row among a language model's ids, as the pi0-FAST policies lay it out."""

from __future__ import annotations

from typing import Any

from ..arrays import as_row
from ..checks import show
from ..errors import ActionCodec2Error
from ..generation.ids import IdMap
from .fast import FastAdapter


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
        self._ids = IdMap.reversed_tail(adapter.vocab_size, text.vocab_size, skip)
        self._opening, self._closing = text.encode("Action: "), [*text.encode("|"), text.eos]
        for token in (0, text.bos, *self._opening, *self._closing):
            if token in self._ids:
                first = self._ids.token_offset
                raise ActionCodec2Error(
                    f"The text tokenizer's id {token} pads or frames a row, but ids {first} to "
                    f"{first + adapter.vocab_size - 1} are actions. Fit with a smaller vocab_size."
                )

    def wrap(self, row: list[int]) -> list[int]:
        return [*self._opening, *self._ids.to_model(row), *self._closing]

    def unwrap(self, tokens: Any) -> list[int]:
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
