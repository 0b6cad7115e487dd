# ActionCodec2 entry file: saving a codec beside it may replace it.
"""The `AutoConfig` entry point."""

from __future__ import annotations

from typing import Any

from transformers import PretrainedConfig


class ActionCodec2Config(PretrainedConfig):
    """Marks a folder as an ActionCodec2 model.

    It has no settings. The codec is described in `processor_config.json`, because a codec that is
    saved beside a policy must leave `config.json` to that policy.
    """

    model_type = "actioncodec2"

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoConfig") -> None:
        """Do nothing: the codec saves its own code, so transformers need not copy this file."""


class ActionCodec2PolicyConfig(ActionCodec2Config):
    """Marks a folder as a policy, which reads its own settings."""

    model_type = "actioncodec2_policy"
