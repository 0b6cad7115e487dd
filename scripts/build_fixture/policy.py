"""A tiny policy that sees, saved with no code, and the scores, rows and motion that it gives."""

from __future__ import annotations

import json
import shutil
import string
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers

from actioncodec2.policy import Policy
from actioncodec2.training import ChunkDataset

from .codecs import fit_on_states, observed_episode

STEPS = 150
# At a high temperature, every id's score counts.
TEMPERATURE = 5.0
_TEMPLATE = (
    "{% for part in messages[0].content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}:"
)


def observation(case: dict[str, Any]) -> dict[str, Any]:
    """That of one of the cases in `expected.json`."""
    picture = np.full((16, 16, 3), case["colour"], np.uint8)
    seen = {"observation.images.top": picture, "observation.state": np.float32(case["state"])}
    return seen | {"task": case["task"]}


def _backbone() -> tuple[Any, Any]:
    letters = {piece: at for at, piece in enumerate(["<pad>", *string.ascii_lowercase, " ", ":"])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(letters, "<pad>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex("."), "isolated")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>")
    tokenizer.add_tokens(["<global-img>"], special_tokens=True)
    size: Any = {"longest_edge": 16}
    images = transformers.Idefics3ImageProcessorPil(
        size=size, max_image_size=size, do_image_splitting=False
    )
    processor = transformers.Idefics3Processor(images, tokenizer, 1, _TEMPLATE)
    sizes = {"hidden_size": 16, "intermediate_size": 16}
    sizes |= {"num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.Idefics3Config(
        text_config=sizes | {"model_type": "llama", "vocab_size": len(tokenizer)},
        vision_config=sizes | {"image_size": 16, "patch_size": 8},
        image_token_id=processor.image_token_id,
    )
    return transformers.Idefics3Model(config), processor


def write(folder: Path) -> None:
    torch.manual_seed(0)
    codec, (model, processor) = fit_on_states(200), _backbone()
    policy = Policy.from_backbone(model, codec, processor)
    actions, states = observed_episode(20, 30)
    dataset = ChunkDataset(codec, [actions], states=[states], state_noise=0)
    cases: list[dict[str, Any]] = [
        {"task": "go", "colour": [255, 0, 0], "state": states[4].tolist()},
        {"task": "go on", "colour": [0, 90, 200], "state": states[9].tolist()},
    ]
    items = [dataset[at] | observation(case) for at, case in zip((4, 9), cases, strict=True)]
    optimizer, batch = torch.optim.Adam(policy.parameters(), 0.005), policy.collate(items)
    for _ in range(STEPS):
        optimizer.zero_grad()
        policy(**batch).loss.backward()
        optimizer.step()
    policy.save_pretrained(folder)
    shutil.rmtree(folder / "codec")
    codec.save_pretrained(folder / "codec", code=False)
    for code in folder.glob("*.py"):
        code.unlink()
    for case in cases:
        drawn = policy.sample(seen := observation(case), 1, temperature=0)
        case |= {"row": drawn.rows[0], "actions": drawn.actions[0].tolist()}
        case["log_prob"] = policy.log_probs([seen | {"input_ids": case["row"]}], TEMPERATURE).item()
    (folder / "expected.json").write_text(json.dumps(cases) + "\n")
