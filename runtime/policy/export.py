"""A policy as a plain language model with added tokens, for tools that take only those."""

from __future__ import annotations

import os
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from ..errors import ActionCodec2Error
from ..generation.ids import IdMap
from .action_module import RowModule
from .assembling import Parts
from .backbone import after_head, class_with_head
from .prompts import tokenizer_of
from .saving import CODEC, CONFIG


@torch.no_grad()
def write_plain_model(parts: Parts, actions: RowModule, folder: str | os.PathLike[str]) -> None:
    """Its head scores the action ids and the end token as the policy does, and all text as 0."""
    if parts.settings.decoder_state:
        raise ActionCodec2Error(
            "The decoder's state depends on the whole row, so no table of embeddings can hold it. "
            "To export, train a policy from Policy.from_backbone(..., decoder_state=False)."
        )
    if Path(folder, CONFIG).exists():
        raise ActionCodec2Error(f"{folder} holds a model already; name a new folder.")
    processor, backbone = deepcopy(parts.processor), deepcopy(parts.backbone)
    backbone = backbone.merge_and_unload() if hasattr(backbone, "peft_config") else backbone
    for config in (backbone.config, backbone.config.get_text_config()):
        config.tie_word_embeddings = False
        if hasattr(config, "final_logit_softcapping") and not actions.scales[2:]:
            config.final_logit_softcapping = None
    model = class_with_head(backbone.config).from_config(backbone.config, dtype=backbone.dtype)
    model.base_model.load_state_dict(backbone.state_dict())
    gain, cap = after_head(model.eval())
    if cap and not actions.scales[2:]:
        raise ActionCodec2Error(
            f"A {type(model).__name__} caps its logits, so it cannot score ids as the policy does. "
            "Run the policy itself, or train one on another backbone."
        )
    tokenizer = tokenizer_of(processor)
    ids = IdMap.appended(parts.codec, tokenizer)
    rows = ids.to_model(range(ids.vocab_size))
    if len(model.get_input_embeddings().weight) <= rows[-1]:
        model.resize_token_embeddings(rows[-1] + 1, mean_resizing=False)
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    embedding.weight[rows] = (actions.embeddings()[: len(rows)] / _scale(embedding)).to(head.weight)
    if ids.end_token_id is None:
        rows.append(tokenizer.eos_token_id)
    head.weight.zero_()[rows] = (actions.output_weights() / gain).to(head.weight)
    if head.bias is not None:
        head.bias.zero_()[rows] = (actions.bias / gain).to(head.bias)
    model.generation_config.eos_token_id = rows[-1]
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    parts.codec.save_pretrained(Path(folder, CODEC))


def _scale(embedding: Any) -> float:
    """What the module multiplies its weights by, as Gemma's does."""
    longest = embedding.weight.norm(dim=1).argmax()
    return float(
        embedding(longest.view(1, 1)).double().norm() / embedding.weight[longest].double().norm()
    )
