"""A transformers model as a map from embeddings to hidden states, through its public calls."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.functional import pad

from ..errors import ActionCodec2Error

# These models mark with a 1 the tokens that attend causally. The others' marks mean an image.
_MARKS_ITS_SUFFIX = ("paligemma",)


def class_with_head(config: Any) -> Any:
    """The Auto class that loads a model of this kind as it is published."""
    if config.is_encoder_decoder:
        raise ActionCodec2Error(
            f"A {config.model_type} model has an encoder and a decoder. A policy needs a causal "
            "language model, with or without vision."
        )
    sees = hasattr(config, "vision_config")
    return transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM


def load_model(source: str, **options: Any) -> Any:
    """With its head, and in float32 unless `dtype` is given, since half precision trains badly."""
    config = transformers.AutoConfig.from_pretrained(source, **hub_options(options))
    return class_with_head(config).from_pretrained(source, **{"dtype": torch.float32} | options)


def load_processor(source: str, config: Any, **options: Any) -> Any:
    """The processor of a model with this `config`, which for a text model is its tokenizer.

    So it is for a folder with nothing else, as version 0.1 saved with a vision-language model.
    """
    folder = Path(source, options.get("subfolder") or "")
    has_no_processor = folder.is_dir() and not any(folder.glob("*processor_config.json"))
    sees = hasattr(config, "vision_config") and not has_no_processor
    kind: Any = transformers.AutoProcessor if sees else transformers.AutoTokenizer
    return kind.from_pretrained(source, **hub_options(options))


def hub_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that say where files come from."""
    names = ("revision", "subfolder", "token", "cache_dir", "local_files_only", "force_download")
    return {name: options[name] for name in (*names, "trust_remote_code") if name in options}


def unwrapped(backbone: Any) -> Any:
    """The model inside PEFT's wrapper, with any adapter still at work."""
    return backbone.get_base_model() if hasattr(type(backbone), "get_base_model") else backbone


@torch.no_grad()
def usual_sizes(backbone: Any) -> tuple[float, float]:
    """The root mean square of its word embeddings, and of the hidden states that they give."""
    table = backbone.get_input_embeddings()
    ids = torch.linspace(0, len(table.weight) - 1, 32).long()[None].to(table.weight.device)
    words = table(ids)
    hidden = backbone(inputs_embeds=words, use_cache=False).last_hidden_state
    return tuple(
        float(each[0].float().square().mean(1).sqrt().median()) for each in (words, hidden)
    )  # type: ignore[return-value]


@torch.no_grad()
def after_head(model: Any) -> tuple[float, list[float]]:
    """What a model multiplies its head's scores by, as Cohere's does, and any cap, as Gemma 2's.

    It is measured, since each kind names these in its own way, and some ignore their config's.
    """
    head, small, large = model.get_output_embeddings(), 2.0**-10, 2.0**14
    probe = torch.tensor([small, large], device=head.weight.device)[:, None]
    with head.register_forward_hook(lambda _, __, scores: probe.expand_as(scores).clone()):
        ids = torch.zeros(1, 2, dtype=torch.int64, device=model.device)
        low, high = model(input_ids=ids, use_cache=False).logits[0, :, 0].tolist()
    return low / small, [high] if high / large < 0.5 * low / small else []


class Reading:
    """One batch of prompts, and the embeddings that follow them.

    Its first `read` takes in the prompts too. Later calls go on from a cache.
    """

    def __init__(self, backbone: Any, prompt: Mapping[str, Tensor], use_cache: bool) -> None:
        self._model, self._use_cache = unwrapped(backbone), use_cache
        weight = self._model.get_input_embeddings().weight
        self._prompt = {
            name: value.to(weight) if value.is_floating_point() else value.to(weight.device)
            for name, value in prompt.items()
        }
        self._mask = self._prompt["attention_mask"]
        self._positions = self._prompt_positions()
        self._next = self._positions.amax(-1, keepdim=True) + 1
        if self._next.ndim == 3:  # Text goes on from the farthest of the three axes.
            self._next = self._next.amax(0, keepdim=True).expand(3, -1, -1)
        self._cache: dict[str, Any] = {}

    def read(self, embedded: Tensor) -> Tensor:
        """The hidden states (B, n, width) at `embedded` (B, n, width).

        The first call's start one place sooner, with that of the prompt's last token.
        """
        count = embedded.shape[1]
        positions = self._next + torch.arange(count, device=self._next.device)
        self._mask, self._next = pad(self._mask, (0, count), value=1), self._next + count
        inputs = {"inputs_embeds": embedded.to(self._model.get_input_embeddings().weight)}
        inputs["position_ids"] = positions
        if is_first := not self._cache:
            inputs = self._after_prompt(inputs)
        inputs["attention_mask"] = self._mask
        output = self._model(**inputs, **self._cache, use_cache=self._use_cache)
        if self._use_cache:  # transformers has had both names for it.
            self._cache = {k: v for k, v in output.items() if k in ("cache", "past_key_values")}
            if not self._cache:
                raise ActionCodec2Error(
                    f"A {type(self._model).__name__} keeps no cache to write with."
                )
        hidden: Tensor = output.last_hidden_state[:, -count - is_first :]
        return hidden

    def take(self, rows: Tensor) -> None:
        """Go on with these rows (n,), which may repeat."""
        rows = rows.to(self._mask.device)
        self._mask, self._next = self._mask[rows], self._next[..., rows, :]
        for cache in self._cache.values():
            cache.reorder_cache(rows)

    def _prompt_positions(self) -> Tensor:
        prompt = self._prompt
        if not hasattr(self._model, "get_rope_index") or "image_grid_thw" not in prompt:
            return (self._mask.cumsum(1) - 1).clamp(min=0)
        names = inspect.signature(self._model.get_rope_index).parameters
        positions: Tensor = self._model.get_rope_index(
            **{k: prompt[k] for k in prompt if k in names}
        )[0]
        return positions

    def _after_prompt(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The model finds where images go by their placeholder's embedding."""
        joined, count = dict(self._prompt), inputs["inputs_embeds"].shape[1]
        words = self._model.get_input_embeddings()(joined.pop("input_ids"))
        joined["inputs_embeds"] = torch.cat([words, inputs["inputs_embeds"]], 1)
        joined["position_ids"] = torch.cat([self._positions, inputs["position_ids"]], -1)
        mark = int(self._model.config.model_type in _MARKS_ITS_SUFFIX)
        for name in joined:
            if name.endswith("token_type_ids"):
                joined[name] = pad(joined[name], (0, count), value=mark)
        return joined
