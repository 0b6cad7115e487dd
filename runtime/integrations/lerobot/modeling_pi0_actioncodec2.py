"""LeRobot's pi0_fast policy, decoding through a `FastAdapter`."""

from __future__ import annotations

from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.policies.pi0_fast.modeling_pi0_fast import PI0FastPolicy
from lerobot.utils.constants import (
    ACTION,
    OBS_LANGUAGE_ATTENTION_MASK,
    OBS_LANGUAGE_TOKENS,
    OBS_STATE,
)

from ...adapter.pi0_layout import Framing, Known, TextTokenizer
from ...arrays import Reals
from ...codec import ActionCodec2
from ...control.controller import PlanTerms
from ...errors import ActionCodec2Error, warn
from ...generation.ids import IdMap
from ...policy.sampling import TEMPERATURE
from ...spaces.linear import Linear
from ...spaces.space import ActionSpace
from ...storage.hub import DOWNLOAD_OPTIONS
from ...training.aids import ModelAids
from .aid_hooks import hook_aids
from .attempts import WARM_UP, Attempts, Batch, is_blank, warm_up
from .checkpoint import Checkpoint
from .configuration_pi0_actioncodec2 import PI0ActionCodec2Config
from .grammar_hooks import generate
from .loading import adapter_for, naming_a_blank_tokenizer
from .relay import Relay, ask_for_whole_left_overs, left_overs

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
        config.fps = getattr(options.get("dataset_meta"), "fps", config.fps)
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
        self._attempts = Attempts()
        # Weights that are known to have learnt this adapter's rows are kept to the grammar from
        # the first id. Any others must give themselves away.
        trained = _checkpoint and _checkpoint.read("config.json")
        is_paired = trained and trained.get("action_tokenizer_fingerprint")
        self._known: Known = "adapter" if is_paired else "nothing"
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

    def reset(self) -> None:
        super().reset()
        self._relays: list[Relay] = []

    def supports_rtc(self) -> bool:
        return True

    def init_rtc_processor(self) -> None:
        """pi0_fast's own processor guides a flow, and has no part in generating ids."""
        self.rtc_processor = None
        ask_for_whole_left_overs(self.config)

    @cached_property
    def _terms(self) -> PlanTerms:
        """An adapter knows neither what its columns mean nor their speeds, so each is a value."""
        space = ActionSpace([Linear(range(self._action_dim), self.action_tokenizer.tolerance)])
        return PlanTerms(ActionCodec2(space), self.config.chunk_size, self.config.fps, None)

    @torch.no_grad()
    def predict_action_chunk(
        self,
        batch: Batch,
        inference_delay: int | None = None,
        prev_chunk_left_over: torch.Tensor | None = None,
        **_: Any,
    ) -> torch.Tensor:
        """Normalised actions (B, chunk_size, D), which take over from any that are left over."""
        self.eval()
        prompts, attempt = batch[OBS_LANGUAGE_TOKENS], partial(self._generate, batch)
        size, width = len(prompts), self._action_dim
        if self._is_warm_up(batch):
            shape = size, self.config.chunk_size, width
            return warm_up(partial(attempt, slice(None), False), shape).to(prompts.device)
        olds = left_overs(prev_chunk_left_over, size, width)
        if inference_delay is None and olds[0] is None:
            return torch.from_numpy(self._attempts.chunks(attempt, size)).to(prompts.device)
        if len(self._relays) != size:
            self._relays = [Relay(self._terms, None) for _ in range(size)]
        for relay, old in zip(self._relays, olds, strict=True):
            # With no bounds, where the first chunk starts from makes no difference.
            relay.begin({OBS_STATE: np.zeros(width)}, old, 0)
        pairs = zip(self._relays, self._attempts.chunks(attempt, size), strict=True)
        chunks = np.array([relay.finish(chunk, inference_delay) for relay, chunk in pairs])
        return torch.from_numpy(chunks).to(prompts.device)

    def _is_warm_up(self, batch: Batch) -> bool:
        """By now the state is normalised, and the task is part of a prompt."""
        is_named = batch.get("task", [""])[0].startswith(f"Task: {WARM_UP}, ")
        return is_named and is_blank(batch, self.config.image_features)

    def _generate(self, batch: Batch, part: slice, is_retry: bool) -> Reals:
        """Generation stops at the last row's terminator."""
        config, model = self.config, self.model
        keys = *config.image_features, OBS_LANGUAGE_TOKENS, OBS_LANGUAGE_ATTENTION_MASK, OBS_STATE
        batch = {key: batch[key][part] for key in keys if key in batch}
        loop = partial(
            model.sample_actions_fast_kv_cache
            if config.use_kv_cache
            else model.sample_actions_fast,
            *self._preprocess_images(batch),
            batch[OBS_LANGUAGE_TOKENS],
            batch[OBS_LANGUAGE_ATTENTION_MASK],
            max_decoding_steps=config.max_decoding_steps,
            temperature=max(config.temperature, TEMPERATURE * is_retry),
        )
        shape = config.chunk_size, self._action_dim
        guide = self._framing.guide(*shape, self._known)
        tokens = torch.tensor(generate(loop, self._language_model, guide))
        return self.detokenize_actions(tokens, *shape, batch.get(OBS_STATE)).numpy()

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
