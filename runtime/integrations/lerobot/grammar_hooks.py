"""Hooks that put pi0_fast's own decoding loops under the grammar, and end them with the rows."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from ...adapter.pi0_layout import Guide
from ...errors import ActionCodec2Error


class _EndedError(Exception):
    """The only way out of a loop that would run all its steps."""


def generate(loop: Callable[[], Tensor], language_model: Any, guide: Guide) -> list[list[int]]:
    """The outputs of `loop`, which must score with the model's head and embed each id it picks."""
    outputs: list[list[int]] = []

    def ban(module: nn.Module, inputs: Any, logits: Tensor) -> Tensor:
        outputs.extend([] for _ in range(len(logits) - len(outputs)))
        bias = torch.from_numpy(guide.bias(outputs, logits.shape[-1]))
        kept = logits + bias.to(logits)[:, None]
        # With NaN, the loop would pick an id at will, and the grammar would make motion of it.
        if not kept.amax(dim=-1).isfinite().all():
            raise ActionCodec2Error(
                f"After {len(outputs[0])} ids, the policy's logits are NaN or infinite. Stop the "
                "robot, and check the observation, the weights and their dtype."
            )
        return kept

    def note(module: nn.Module, inputs: tuple[Tensor]) -> None:
        if outputs:  # Before the first logits, it is the prompt that is embedded.
            for output, token in zip(outputs, inputs[0][:, -1].tolist(), strict=True):
                output.append(token)
            if all(map(guide.has_ended, outputs)):
                raise _EndedError

    head, embedding = language_model.get_output_embeddings(), language_model.get_input_embeddings()
    with head.register_forward_hook(ban), embedding.register_forward_pre_hook(note):
        with suppress(_EndedError):
            return list(loop().tolist())
        return outputs
