"""Generation under the grammar for a batch whose prompts have different robots and horizons."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from transformers import LogitsProcessor

from ..arrays import as_rows
from ..errors import ActionCodec2Error, about
from ..remote import importable
from .chunk import DecodedBatch
from .logits import ActionLogitsProcessor
from .per_row import check_shared, per_row


class MixedLogitsProcessor(LogitsProcessor):
    """What `CodecFamily.logits_processor` returns. Beams and samples follow their prompt."""

    def __init__(self, processors: Sequence[ActionLogitsProcessor]) -> None:
        self._processors = list(processors)

    def __reduce__(self) -> tuple[Any, ...]:
        return importable((type(self), (self._processors,)))

    @property
    def prompt_length(self) -> int:
        """As for `ActionLogitsProcessor`. Set it if the prompts change."""
        return self._processors[0].prompt_length

    @prompt_length.setter
    def prompt_length(self, length: int) -> None:
        for processor in self._processors:
            processor.prompt_length = length

    @property
    def max_new_tokens(self) -> int:
        """What `generate` needs for any row and its end token."""
        return max(processor.max_new_tokens for processor in self._processors)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        prompts, result = self._prompts_of(len(input_ids)), torch.empty_like(scores)
        given = input_ids[:, : self.prompt_length].unflatten(0, (len(self._processors), -1))
        if (given != given[:, :1]).any():  # They are no beams or samples of one prompt.
            raise self._miscounted(len(input_ids))
        for processor in set(self._processors):
            own = [at for at, prompt in enumerate(prompts) if self._processors[prompt] is processor]
            result[own] = processor(input_ids[own], scores[own])
        return result

    def decode(
        self,
        sequences: Any,
        current_states: Any = None,
        *,
        last_commands: Any = None,
        previous_first_orders: Any = None,
        **options: Any,
    ) -> list[DecodedBatch]:
        """For each prompt, what `ActionLogitsProcessor.decode` gives for its sequences.

        Args:
            current_states, last_commands, previous_first_orders: For each prompt, (D,) or None.
        """
        batch, count = as_rows(getattr(sequences, "sequences", sequences)), len(self._processors)
        prompts, decoded = self._prompts_of(len(batch)), []
        check_shared(options)
        states = per_row("current_states", current_states, count)
        lasts = per_row("last_commands", last_commands, count)
        steps = per_row("previous_first_orders", previous_first_orders, count)
        for index, processor in enumerate(self._processors):
            own = [ids for ids, prompt in zip(batch, prompts, strict=True) if prompt == index]
            with about(f"Prompt {index}"):
                before = {"last_command": lasts[index], "previous_first_order": steps[index]}
                decoded.append(processor.decode(own, states[index], **before, **options))
        return decoded

    def _prompts_of(self, sequences: int) -> list[int]:
        each, rest = divmod(sequences, len(self._processors))
        if rest or not each:
            raise self._miscounted(sequences)
        return [index // each for index in range(sequences)]

    def _miscounted(self, sequences: int) -> ActionCodec2Error:
        return ActionCodec2Error(
            f"There are {sequences} sequences, and this processor was made for "
            f"{len(self._processors)} prompts of {self.prompt_length} ids. Give robots a name for "
            "each prompt, and prompt_length the width of input_ids."
        )
