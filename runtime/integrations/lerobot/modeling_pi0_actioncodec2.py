"""LeRobot's pi0_fast policy, decoding through a `FastAdapter`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import torch
from lerobot.policies.pi0_fast.modeling_pi0_fast import PI0FastPolicy
from lerobot.utils.constants import (
    ACTION,
    OBS_LANGUAGE_ATTENTION_MASK,
    OBS_LANGUAGE_TOKENS,
    OBS_STATE,
)

from ...adapter.pi0_layout import Framing, TextTokenizer
from ...errors import ActionCodec2Error, warn
from ...generation.ids import IdMap
from ...storage.hub import DOWNLOAD_OPTIONS
from ...training.aids import ModelAids
from .aid_hooks import hook_aids
from .configuration_pi0_actioncodec2 import PI0ActionCodec2Config
from .grammar_hooks import generate
from .loading import Checkpoint, adapter_for, naming_a_blank_tokenizer

_AIDS = "actioncodec2_aids"


class PI0ActionCodec2Policy(PI0FastPolicy):  # type: ignore[misc]
    """pi0_fast's network, with other action ids, which it generates under their grammar."""

    config_class = PI0ActionCodec2Config
    name = "pi0_actioncodec2"

    def __init__(
        self,
        config: PI0ActionCodec2Config,
        *,
        _checkpoint: Checkpoint | None = None,
        **options: Any,
    ) -> None:
        # First, so that bad settings are refused before billions of weights are made.
        adapter = adapter_for(config, _checkpoint)
        adapter.on_cut = config.on_cut
        config.action_tokenizer_fingerprint = adapter.fingerprint
        if config.max_decoding_steps < config.max_action_tokens:
            warn(
                f"max_decoding_steps is {config.max_decoding_steps} and max_action_tokens is "
                f"{config.max_action_tokens}, so the policy may learn rows that it cannot finish. "
                "Raise max_decoding_steps to match."
            )
        if action := (config.output_features or {}).get(ACTION):
            adapter.spec(config.chunk_size, action.shape[0])
        with naming_a_blank_tokenizer(config):
            super().__init__(config, **options)
        self.action_tokenizer = adapter
        text = TextTokenizer(self._paligemma_tokenizer)
        self._framing = Framing(adapter, text, config.fast_skip_tokens)
        self._weights_fault: str | None = "model.safetensors is missing or unreadable"
        if config.token_features:
            self._add_aids(text.vocab_size)

    @property
    def _language_model(self) -> Any:
        return self.model.paligemma_with_expert.paligemma

    @property
    def _action_dim(self) -> int:
        return int(self.config.output_features[ACTION].shape[0])

    def _add_aids(self, text_size: int) -> None:
        """They add nothing until they are trained, so pretrained weights behave as before."""
        codec = self.action_tokenizer.codec(self._action_dim)
        weight = self._language_model.get_input_embeddings().weight
        aids = ModelAids(codec, weight.shape[1]).to(weight.device)
        for parameter in (*aids.inputs[-1].parameters(), *aids.outputs[-1].parameters()):
            torch.nn.init.zeros_(parameter)
        self.model.add_module(_AIDS, aids)
        ids = IdMap.reversed_tail(codec.vocab_size, text_size, self.config.fast_skip_tokens)
        hook_aids(self._language_model, aids, ids)

    @classmethod
    def from_pretrained(
        cls, pretrained_name_or_path: str | Path, **options: Any
    ) -> PI0ActionCodec2Policy:
        """As pi0_fast's, but it raises for another adapter, and for weights that do not load."""
        downloading = {name: options[name] for name in DOWNLOAD_OPTIONS if name in options}
        checkpoint = Checkpoint(str(pretrained_name_or_path), downloading)
        if options.get("config") is None:
            kind = checkpoint.read("config.json").get("type")
            if kind != cls.name:
                raise ActionCodec2Error(
                    f"{checkpoint.source} holds a {kind} policy. To fine-tune it, pass a "
                    "PI0ActionCodec2Config as config."
                )
        policy: PI0ActionCodec2Policy = super().from_pretrained(
            pretrained_name_or_path, _checkpoint=checkpoint, **options
        )
        # pi0_fast only prints such a fault, and returns weights that are partly or wholly random.
        if policy._weights_fault is not None:
            raise ActionCodec2Error(
                f"The weights in {checkpoint.source} did not load: {policy._weights_fault:.600}. "
                "Name a whole pi0_fast or pi0_actioncodec2 checkpoint of this paligemma_variant."
            )
        return policy

    def load_state_dict(self, *arguments: Any, **options: Any) -> Any:
        state_dict, *rest = arguments or [options.pop("state_dict")]
        if not any(_AIDS in name for name in state_dict):  # Fine-tuning may add the aids.
            new = {name: value for name, value in self.state_dict().items() if _AIDS in name}
            state_dict = {**state_dict, **new}
        try:
            result = super().load_state_dict(state_dict, *rest, **options)
        except RuntimeError as error:
            self._weights_fault = str(error)
            raise
        self._weights_fault = None
        return result

    @torch.no_grad()
    def predict_action_chunk(self, batch: dict[str, torch.Tensor], **_: Any) -> torch.Tensor:
        """Normalised actions (B, chunk_size, D). Generation stops at the last row's terminator."""
        self.eval()
        config, model, prompts = self.config, self.model, batch[OBS_LANGUAGE_TOKENS]
        loop = partial(
            model.sample_actions_fast_kv_cache
            if config.use_kv_cache
            else model.sample_actions_fast,
            *self._preprocess_images(batch),
            prompts,
            batch[OBS_LANGUAGE_ATTENTION_MASK],
            max_decoding_steps=config.max_decoding_steps,
            temperature=config.temperature,
        )
        shape = config.chunk_size, self._action_dim
        guide = self._framing.guide(*shape)
        tokens = torch.tensor(generate(loop, self._language_model, guide), device=prompts.device)
        return self.detokenize_actions(tokens, *shape, batch.get(OBS_STATE))

    def detokenize_actions(
        self, tokens: torch.Tensor, action_horizon: int, action_dim: int, state: Any = None
    ) -> torch.Tensor:
        """All `chunk_size` frames of each generated row. A bad row raises.

        pi0_fast passes `n_action_steps` as the horizon. But the rows were made from whole chunks,
        LeRobot's server requires whole chunks, and `select_action` takes its own slice.
        `state` is the normalised one, (B, S), for an adapter whose rows count from it.
        """
        self.action_tokenizer.on_cut = self.config.on_cut
        outputs = torch.atleast_2d(tokens).tolist()
        chunks = self._framing.decode(outputs, self.config.chunk_size, action_dim, state)
        actions = torch.from_numpy(chunks).to(tokens.device)
        return actions[0] if tokens.dim() == 1 else actions
