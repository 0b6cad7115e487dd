"""What stands on each side of the model in openpi's data pipeline.

Workers unpickle these, so this module must not import openpi's configs, which call `with_adapter`.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

from ...adapter.pi0_layout import TextTokenizer
from ...errors import ActionCodec2Error
from .model import AdaptedConfig
from .prompts import Prompts, Tokenized
from .tokenizer import OpenPiTokenizer, paligemma_tokenizer


def read_actions(data: dict[str, Any]) -> dict[str, Any]:
    """It runs before `Unnormalize`, so the state is the one that the policy was shown."""
    return {**data, "actions": data["actions"].actions(data["state"])}


class Writer:
    """Opens the adapter only for actions, so that serving needs nothing but the checkpoint."""

    def __init__(self, model: AdaptedConfig) -> None:
        self._model = model
        self._prompts = Prompts(model.max_token_len, TextTokenizer(paligemma_tokenizer()))

    @cached_property
    def _tokenizer(self) -> OpenPiTokenizer:
        return self._model.tokenizer()

    def __getstate__(self) -> dict[str, Any]:
        """A worker gets the very adapter that the model will carry, even if it is refitted now."""
        return {"_tokenizer": self._tokenizer, **vars(self)}

    def tokenize(self, prompt: str, state: Any, actions: Any) -> Tokenized:
        if actions is None:
            return self._prompts.padded(self._prompts.prefix(prompt, state))
        if len(actions) != (horizon := self._model.action_horizon):
            raise ActionCodec2Error(
                f"A chunk has {len(actions)} frames, but the model's action_horizon is {horizon}. "
                "Remove the transform that changes their number."
            )
        return self._tokenizer.tokenize(prompt, state, actions)
