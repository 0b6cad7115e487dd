"""A task whose goal is only in the picture, and a vision-language model that a CPU can train.

docs/tutorial.md trains and runs a policy on them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import tokenizers
import transformers
from numpy.typing import NDArray

Array = NDArray[Any]

FPS, HORIZON, PIXELS = 10, 8, 32
# In metres. The table is 1 by 1.
_TOP_SPEED, _GOAL_RADIUS = 0.1, 0.05


class Table:
    """A hand must come to rest on a red spot. It follows its commands with a lag."""

    def __init__(self, seed: int, is_blank: bool = False) -> None:
        self._hand, self._goal = np.random.default_rng(seed).uniform(0.1, 0.9, (2, 2))
        self._picture = np.zeros((PIXELS, PIXELS, 3), np.uint8)
        places = (np.indices((PIXELS, PIXELS)).T + 0.5) / PIXELS
        spot = np.exp(-np.square((places - self._goal) / 0.1).sum(axis=2))
        self._picture[..., 0] = 0 if is_blank else 255 * spot

    def observe(self) -> dict[str, Any]:
        """Where the hand is, (2,), and a picture of the spot."""
        return {"observation.state": self._hand.copy(), "observation.images.top": self._picture}

    def send(self, command: Array) -> None:
        """Run one tick, towards a position (2,)."""
        self._hand += 0.7 * (command - self._hand)

    def expert(self) -> Array:
        """The command of someone who knows the goal."""
        way = self._goal - self._hand
        return np.asarray(self._hand + way * _TOP_SPEED / max(_TOP_SPEED, np.linalg.norm(way)))

    @property
    def succeeded(self) -> bool:
        return bool(np.linalg.norm(self._goal - self._hand) < _GOAL_RADIUS)


def demonstrate(seed: int, frames: int = 12) -> list[dict[str, Any]]:
    """An episode as a `LeRobotDataset` gives it: each frame with the chunk that starts there."""
    table, seen, commands = Table(seed), [], []
    for _ in range(frames + HORIZON):
        seen.append(table.observe())
        commands.append(table.expert())
        table.send(commands[-1])
    return [seen[at] | {"action": np.array(commands[at : at + HORIZON])} for at in range(frames)]


def tiny_backbone() -> tuple[Any, Any]:
    """A PaliGemma of two narrow layers with random weights, and its processor."""
    words = tokenizers.models.WordLevel({"<pad>": 0, "<bos>": 1, "<unk>": 2}, "<unk>")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="<pad>", bos_token="<bos>"
    )
    # The pictures are mostly black. Unless that is zero, a new vision tower learns to ignore them.
    images: Any = transformers.SiglipImageProcessorPil(
        size={"height": PIXELS, "width": PIXELS}, image_mean=[0.0] * 3, image_std=[0.2] * 3
    )
    images.image_seq_length = 4
    processor = transformers.PaliGemmaProcessor(images, tokenizer)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
    text = {"model_type": "gemma", "num_hidden_layers": 2, "num_key_value_heads": 2, "head_dim": 32}
    vision = {"num_hidden_layers": 1, "image_size": PIXELS, "patch_size": PIXELS // 2}
    config = transformers.PaliGemmaConfig(
        text_config=sizes | text | {"vocab_size": len(tokenizer)},
        vision_config=sizes | vision | {"vision_use_head": False},
        image_token_index=processor.image_token_id,
        projection_dim=64,
    )
    return transformers.PaliGemmaModel(config), processor
