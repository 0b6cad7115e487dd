"""Generation under the grammar for a batch whose prompts have different robots and horizons."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from transformers import LogitsProcessor

from ..arrays import as_rows
from ..checks import listed
from ..errors import ActionCodec2Error, about
from ..remote import importable
from .chunk import DecodedBatch
from .logits import ActionLogitsProcessor


class MixedLogitsProcessor(LogitsProcessor):
    """What `CodecFamily.logits_processor` returns. Beams and samples follow their prompt."""

    def __init__(self, processors: Sequence[ActionLogitsProcessor]) -> None:
        self._processors = list(processors)

    def __reduce__(self) -> tuple[Any, ...]:
        return importable((type(self), (self._processors,)))

    @property
    def max_new_tokens(self) -> int:
        """What `generate` needs for any row and its end token."""
        return max(processor.max_new_tokens for processor in self._processors)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        prompts, result = self._prompts_of(len(input_ids)), torch.empty_like(scores)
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
        **options: Any,
    ) -> list[DecodedBatch]:
        """For each prompt, what `ActionLogitsProcessor.decode` gives for its sequences.

        Args:
            current_states, last_commands: For each prompt, (D,) or None.
        """
        batch, count = as_rows(getattr(sequences, "sequences", sequences)), len(self._processors)
        prompts, decoded = self._prompts_of(len(batch)), []
        states, lasts = (
            [None] * count if given is None else listed(name, given, count)
            for name, given in (
                ("current_states", current_states),
                ("last_commands", last_commands),
            )
        )
        if len(states) != count or len(lasts) != count:
            raise ActionCodec2Error(f"current_states and last_commands need {count} items each.")
        for index, processor in enumerate(self._processors):
            own = [ids for ids, prompt in zip(batch, prompts, strict=True) if prompt == index]
            with about(f"Prompt {index}"):
                decoded.append(
                    processor.decode(own, states[index], last_command=lasts[index], **options)
                )
        return decoded

    def _prompts_of(self, sequences: int) -> list[int]:
        each, rest = divmod(sequences, len(self._processors))
        if rest or not each:
            raise ActionCodec2Error(
                f"There are {sequences} sequences, and this processor was made for "
                f"{len(self._processors)} prompts. Give robots a name for each prompt."
            )
        return [index // each for index in range(sequences)]
