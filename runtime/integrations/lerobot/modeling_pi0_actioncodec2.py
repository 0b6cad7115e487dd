"""LeRobot's pi0_fast policy, decoding through a `FastAdapter`."""

from __future__ import annotations

from typing import Any

import torch
from lerobot.policies.pi0_fast.modeling_pi0_fast import PI0FastPolicy

from ..framing import Framing, TextTokenizer
from .configuration_pi0_actioncodec2 import PI0ActionCodec2Config
from .step import load_adapter


class PI0ActionCodec2Policy(PI0FastPolicy):  # type: ignore[misc]
    """The network and its weights are pi0_fast's. Only what the action ids mean differs."""

    config_class = PI0ActionCodec2Config
    name = "pi0_actioncodec2"

    def __init__(self, config: PI0ActionCodec2Config, **options: Any) -> None:
        # First, so that a wrong adapter is refused before billions of weights are made.
        adapter = load_adapter(
            config.action_tokenizer_name, config.action_tokenizer_fingerprint, config.on_cut
        )
        config.action_tokenizer_fingerprint = adapter.fingerprint
        super().__init__(config, **options)
        self.action_tokenizer = adapter
        text = TextTokenizer(self._paligemma_tokenizer)
        self._framing = Framing(adapter, text, config.fast_skip_tokens)

    def detokenize_actions(
        self, tokens: torch.Tensor, action_horizon: int, action_dim: int
    ) -> torch.Tensor:
        """The first `action_horizon` frames of each generated row. A bad row raises."""
        rows = [self._framing.unwrap(ids) for ids in torch.atleast_2d(tokens).tolist()]
        # The caller passes n_action_steps, but the rows were made from whole chunks.
        chunks = self.action_tokenizer.decode(
            rows, time_horizon=self.config.chunk_size, action_dim=action_dim
        )
        actions = torch.from_numpy(chunks[:, :action_horizon]).to(tokens.device)
        return actions[0] if tokens.dim() == 1 else actions
