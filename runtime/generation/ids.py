"""Where a codec's ids lie among a model's."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..arrays import Integers, as_id, as_row, as_rows
from ..checks import show, whole_number
from ..engine.padding import as_tensors
from ..errors import ActionCodec2Error
from ..storage.serialization import fingerprint_of, vocabulary_fingerprint

MAX_MODEL_ID = 2**31 - 1
_IGNORED_LABEL = -100
_VOCABULARY = "actioncodec2_vocabulary"
_FIRST_TOKEN = re.compile(r"<action:([0-9a-f]{8}):0>")


@dataclass(frozen=True, init=False)
class IdMap:
    """The model's ids from `token_offset` to `token_offset + vocab_size - 1` are the codec's.

    With `reverse`, the codec's id 0 is the last of them.

    Attributes:
        vocab_size: The codec's. Pass the codec or adapter itself, so that the map knows how a whole
            row ends. A map that is made from a number cannot tell a cut row.
        end_token_id: The codec's, for which `build_labels` writes the model's end token.
        terminator_id: An adapter's, which `build_labels` keeps before the model's end token.
    """

    vocab_size: int
    token_offset: int
    reverse: bool
    end_token_id: int | None = field(compare=False, repr=False)
    terminator_id: int | None = field(compare=False, repr=False)

    def __init__(
        self,
        vocab_size: Any,
        token_offset: int = 0,
        reverse: bool = False,
        end_token_id: int | None = None,
        terminator_id: int | None = None,
    ) -> None:
        size = getattr(vocab_size, "vocab_size", vocab_size)
        vars(self).update(
            vocab_size=whole_number("vocab_size", size, 1, MAX_MODEL_ID),
            token_offset=whole_number("token_offset", token_offset, 0, MAX_MODEL_ID),
            reverse=reverse,
            end_token_id=getattr(vocab_size, "end_token_id", end_token_id),
            terminator_id=getattr(vocab_size, "terminator_id", terminator_id),
        )

    @classmethod
    def reversed_tail(cls, vocab_size: Any, model_vocab_size: int, skip: int = 128) -> IdMap:
        """openpi's layout: model id = `model_vocab_size` - 1 - `skip` - codec id."""
        size = cls(vocab_size).vocab_size + whole_number("skip", skip, 0, MAX_MODEL_ID)
        total = whole_number("model_vocab_size", model_vocab_size, size, MAX_MODEL_ID)
        return cls(vocab_size, total - size, True)

    @classmethod
    def appended(cls, codec: Any, tokenizer: Any) -> IdMap:
        """Add the codec's tokens to a transformers tokenizer, or find those added before.

        The tokenizer remembers their vocabulary, so one that was made for another is refused.
        Codecs that share a vocabulary, as a family's members do, share the tokens.
        """
        # The end id changes no other, so a preset's tokens keep the names that they had without it.
        mark = fingerprint_of(replace(codec.engine.definition, ends_rows=False))[:8]
        is_family = isinstance(codec, Mapping)
        mark = codec.fingerprint[:8] if is_family else mark
        notes = getattr(tokenizer, "init_kwargs", {})
        vocabulary = vocabulary_fingerprint(codec.engine.definition)
        for name in tokenizer.get_added_vocab():
            if (found := _FIRST_TOKEN.fullmatch(name)) and notes.get(_VOCABULARY) == vocabulary:
                mark = found[1]
            elif found and found[1] != mark:
                raise ActionCodec2Error(
                    f"This tokenizer holds the tokens of codec {found[1]}, and this codec is "
                    f"{mark}. Load the codec that the policy was trained with."
                )
        # transformers saves these with the tokenizer, and gives them back when it is loaded.
        notes[_VOCABULARY] = vocabulary
        names = [f"<action:{mark}:{index}>" for index in range(codec.vocab_size)]
        tokenizer.add_tokens(names, special_tokens=True)
        ids = tokenizer.convert_tokens_to_ids(names)
        if ids != list(range(ids[0], ids[0] + len(names))):
            raise ActionCodec2Error(
                "The tokenizer did not give the action tokens consecutive ids; start from one "
                "that has none of them."
            )
        return cls(codec, ids[0])

    @property
    def action_ids(self) -> range:
        """The model's ids that it generates within a row: all but the one for the codec's end."""
        count = self.vocab_size - (self.end_token_id is not None)
        first = self.token_offset + (self.vocab_size - count) * self.reverse
        return range(first, first + count)

    def __contains__(self, model_id: int) -> bool:
        return model_id in self.action_ids

    def to_model(self, row: Any) -> list[int]:
        """One row of the codec's ids, as the model's."""
        ids = as_row("The row", row)
        self._require_within(ids, 0, "codec")
        return [self.token_offset + self.flipped(token) for token in ids]

    def to_codec(self, row: Any) -> list[int]:
        """One row of the model's ids, as the codec's. Text, padding and end ids are refused."""
        ids = as_row("The row", row)
        self._require_within(ids, self.token_offset, "model")
        return [self.flipped(token - self.token_offset) for token in ids]

    def build_labels(
        self,
        prompts: Any,
        rows: Any,
        *,
        eos_token_id: int,
        pad_token_id: int | None = None,
        max_length: int | None = None,
        return_tensors: str | None = None,
    ) -> dict[str, Any]:
        """A right-padded batch of `prompt + row + end`, with a loss on the row and its end.

        The model's end token takes the place of the codec's, if this map knows that.

        Args:
            prompts: The model's ids before each row, with any start marker.
            rows: What `encode` returned.
            max_length: A longer sequence raises; none is cut.
        """
        before, after = as_rows(prompts), as_rows(rows)
        if len(before) != len(after):
            raise ActionCodec2Error(f"There are {len(before)} prompts for {len(after)} rows.")
        (end,) = self.outside("eos_token_id", [eos_token_id])
        pad = end if pad_token_id is None else as_id("pad_token_id", pad_token_id)
        targets = [[*self.to_model(self._unended(*each)), end] for each in enumerate(after)]
        lengths = [len(a) + len(b) for a, b in zip(before, targets, strict=True)]
        if max_length is not None and max(lengths) > as_id("max_length", max_length):
            raise ActionCodec2Error(
                f"Sequence {int(np.argmax(lengths))} has {max(lengths)} ids, and max_length is "
                f"{max_length}. Rows are never cut: raise it, or encode with max_tokens=."
            )
        ids = np.full((len(lengths), max(lengths)), pad, np.int64)
        labels = np.full_like(ids, _IGNORED_LABEL)
        for index, (prompt, target) in enumerate(zip(before, targets, strict=True)):
            ids[index, : lengths[index]] = prompt + target
            labels[index, len(prompt) : lengths[index]] = target
        mask: Integers = (np.arange(ids.shape[1]) < np.array(lengths)[:, None]).astype(np.int64)
        batch = {"input_ids": ids, "attention_mask": mask, "labels": labels}
        return as_tensors(batch, return_tensors)

    def _unended(self, index: int, row: list[int]) -> list[int]:
        if self.terminator_id is not None and row[-1:] != [self.terminator_id]:
            raise ActionCodec2Error(
                f"Row {index} lacks the terminator (id {self.terminator_id}), so a policy would "
                "learn to stop early. Do not truncate or pad rows."
            )
        if self.end_token_id is None:
            return row
        if row[-1:] != [self.end_token_id]:
            raise ActionCodec2Error(
                f"Row {index} lacks the end id {self.end_token_id}, so a policy would learn to "
                "stop early. Do not truncate rows. If version 0.1 encoded it, append that id."
            )
        return row[:-1]

    def flipped(self, index: int) -> int:
        """A codec id's place among the action ids, or the inverse."""
        return self.vocab_size - 1 - index if self.reverse else index

    def _require_within(self, ids: list[int], first: int, owner: str) -> None:
        for position, token in enumerate(ids):
            if not first <= token < first + self.vocab_size:
                raise ActionCodec2Error(
                    f"id {show(token)} at position {position} is not an action id; the {owner}'s "
                    f"run from {first} to {first + self.vocab_size - 1}."
                )

    def outside(self, name: str, value: Any) -> list[int]:
        """One id or several, none of which may mean motion."""
        single = np.isscalar(value) or value is None or getattr(value, "ndim", None) == 0
        ids = [as_id(name, value)] if single else as_row(name, value)
        if not ids or any(token in self or token < 0 for token in ids):
            raise ActionCodec2Error(
                f"{name} is {show(value)}; it must name ids of the model outside the action ids, "
                f"{self.token_offset} to {self.token_offset + self.vocab_size - 1}. Check "
                "token_offset."
            )
        return ids


def read_id_map(codec: Any, token_offset: int, id_map: IdMap | None) -> IdMap:
    """The map for the ids of a codec, a family, an adapter or a grammar."""
    vocab_size = codec.vocab_size
    if id_map is None:
        return IdMap(codec, token_offset)
    if token_offset:
        raise ActionCodec2Error("Pass token_offset or id_map, not both.")
    # Remote code has classes of its own, so a map is known by its fields.
    if getattr(id_map, "vocab_size", None) != vocab_size or not hasattr(id_map, "reverse"):
        raise ActionCodec2Error(f"id_map is {show(id_map)}; it must map {vocab_size} ids.")
    return IdMap(codec, id_map.token_offset, id_map.reverse)
