"""LeRobot's pi0_fast policy, decoding through a `FastAdapter`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from lerobot.policies.pi0_fast.modeling_pi0_fast import PI0FastPolicy

from ...errors import ActionCodec2Error, warn
from ...storage.hub import DOWNLOAD_OPTIONS
from ..framing import Framing, TextTokenizer
from .configuration_pi0_actioncodec2 import PI0ActionCodec2Config
from .loading import Checkpoint, adapter_for, naming_a_blank_tokenizer


class PI0ActionCodec2Policy(PI0FastPolicy):  # type: ignore[misc]
    """The network and its weights are pi0_fast's. Only what the action ids mean differs."""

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
        with naming_a_blank_tokenizer(config):
            super().__init__(config, **options)
        self.action_tokenizer = adapter
        text = TextTokenizer(self._paligemma_tokenizer)
        self._framing = Framing(adapter, text, config.fast_skip_tokens)
        self._weights_fault: str | None = "model.safetensors is missing or unreadable"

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
        try:
            result = super().load_state_dict(*arguments, **options)
        except RuntimeError as error:
            self._weights_fault = str(error)
            raise
        self._weights_fault = None
        return result

    def detokenize_actions(
        self, tokens: torch.Tensor, action_horizon: int, action_dim: int
    ) -> torch.Tensor:
        """All `chunk_size` frames of each generated row. A bad row raises.

        pi0_fast passes `n_action_steps` as the horizon. But the rows were made from whole chunks,
        LeRobot's server requires whole chunks, and `select_action` takes its own slice.
        """
        rows = [self._framing.unwrap(ids) for ids in torch.atleast_2d(tokens).tolist()]
        self.action_tokenizer.on_cut = self.config.on_cut
        chunks = self.action_tokenizer.decode(
            rows, time_horizon=self.config.chunk_size, action_dim=action_dim
        )
        actions = torch.from_numpy(chunks).to(tokens.device)
        return actions[0] if tokens.dim() == 1 else actions
