"""The adapter in openpi's pi0-FAST. Only the calls that need openpi or JAX import them."""

from __future__ import annotations

import os
from typing import Any

from .tokenizer import OpenPiTokenizer, from_openpi

__all__ = ["OpenPiTokenizer", "with_adapter"]


def with_adapter(
    config: Any, adapter: str | os.PathLike[str], *, max_decoding_steps: int | None = None
) -> Any:
    """A copy of a pi0-FAST `TrainConfig` that uses an adapter in place of FAST.

    Its checkpoints carry the adapter. They are served with that one, and under its grammar.

    Args:
        adapter: The folder or Hub repository of a saved `FastAdapter`. Only training reads it.
        max_decoding_steps: The most ids that are generated for a chunk. By default it is 256 or
            the model's `max_token_len`, whichever is more, so any row that was taught fits.
    """
    from_openpi("openpi.training.config")
    from .train_config import adapted

    return adapted(config, adapter, max_decoding_steps)
