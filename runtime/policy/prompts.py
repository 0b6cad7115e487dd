"""Observations as a backbone's own inputs, through its processor and chat template."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..errors import ActionCodec2Error
from .observations import Observation

# Some chat templates write the date, and a policy must not get a new prompt every morning.
_FIXED_DATE = "{% macro strftime_now(form) %}01 Jan 2025{% endmacro %}"


def tokenizer_of(processor: Any) -> Any:
    """A text model's processor is its tokenizer."""
    return getattr(processor, "tokenizer", processor)


class Prompter:
    """Makes a batch of prompts, padded on the left so that every row starts at one place.

    Args:
        is_verbatim: Whether a task is the whole prompt, with no template.
    """

    def __init__(self, processor: Any, is_verbatim: bool) -> None:
        self._processor, self._is_verbatim, tokenizer = (
            processor,
            is_verbatim,
            tokenizer_of(processor),
        )
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
        added = tokenizer.added_tokens_decoder.values()
        marks = [own.content for own in added if own.special or own.content.startswith("<")]
        self._marks = re.compile(f"(?=(?:{'|'.join(map(re.escape, marks)) or '(?!)'}))(.)")

    def text(self, task: str, cameras: int) -> str:
        """A prompt before it is tokenized."""
        if self._is_verbatim:
            return task
        # A space inside a special token makes it plain text, for the tokenizer and the processor.
        task, processor = self._marks.sub(r"\1 ", task), self._processor
        if not processor.chat_template:
            # Some tokenizers give an empty text no ids at all.
            return getattr(processor, "image_token", "") * cameras + (task or "Act.")
        content: Any = [*[{"type": "image"}] * cameras, {"type": "text", "text": task}]
        turn = {"role": "user", "content": content if self._can_see else task}
        options: dict[str, Any] = {"add_generation_prompt": True, "tokenize": False}
        if "strftime_now" in processor.chat_template:
            options["chat_template"] = _FIXED_DATE + processor.chat_template
        return str(processor.apply_chat_template([turn], **options))

    def __call__(self, observations: Sequence[Observation]) -> dict[str, Tensor]:
        images = [own.images for own in observations]
        if any(images) and not self._can_see:
            raise ActionCodec2Error(
                "The observation has an image, and this backbone cannot see. Use a vision-language "
                "model, or leave the cameras out."
            )
        texts = [self.text(own.task, len(own.images)) for own in observations]
        options: dict[str, Any] = {"images": images} if any(images) else {}
        if self._processor.chat_template and not self._is_verbatim:
            options["add_special_tokens"] = False  # The template has written them.
        # Version 0.1 gave a prompt to the tokenizer alone, and some processors insist on an image.
        is_plain = self._is_verbatim and not any(images)
        batch = (tokenizer_of(self._processor) if is_plain else self._processor)(
            text=texts, padding=True, padding_side="left", return_tensors="pt", **options
        )
        unwanted = ("labels",) if self._can_see and not is_plain else ("token_type_ids",)
        return {name: value for name, value in batch.items() if name not in unwanted}

    @property
    def _can_see(self) -> bool:
        return hasattr(self._processor, "image_processor")
