"""The aids on pi0_fast, whose own code embeds and scores the ids, with no other way in."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from ...generation.ids import IdMap
from ...training.aids import ModelAids


def hook_aids(model: Any, aids: ModelAids, id_map: IdMap) -> None:
    """Add the aids to the embeddings and logits of the action ids, which lie in reverse."""
    hooks = _Hooks(aids, id_map.token_offset, id_map.vocab_size)
    model.get_input_embeddings().register_forward_hook(hooks.embed)
    model.get_output_embeddings().register_forward_hook(hooks.score)


class _Hooks:
    """An object and no closure, so that a copy of the policy gets its own."""

    def __init__(self, aids: ModelAids, first: int, count: int) -> None:
        self._aids, self._first, self._count = aids, first, count

    def embed(self, module: nn.Module, arguments: tuple[Tensor], embedded: Tensor) -> Tensor:
        places = arguments[0].to(self._aids.features.device) - self._first
        is_action = (places >= 0) & (places < self._count)
        added = self._aids.embeddings().flip(0)[places * is_action] * is_action[..., None]
        return embedded + added.to(embedded)

    def score(self, module: nn.Module, arguments: tuple[Tensor], logits: Tensor) -> Tensor:
        weights = self._aids.output_weights().flip(0)
        added = arguments[0].to(weights) @ weights.T
        logits[..., self._first : self._first + self._count] += added.to(logits)
        return logits
