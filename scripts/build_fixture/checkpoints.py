"""A tiny Llama that was trained with aids, whole and with LoRA, and what each then gives.

codec/   the codec
plain/   the whole model with its aids, and its tokenizer
base/    the model and the tokenizer before any training, without the codec's ids
lora/    the adapter for base/, with the aids in `modules_to_save`
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import peft
import tokenizers
import torch
import transformers

from actioncodec2 import ActionCodec2
from actioncodec2.training import ChunkCollator, ChunkDataset, attach_aids

from .codecs import HORIZON, fit_on_states, observed_episode

STEPS = 150
MAX_TOKENS = 60


def prompt(item: Mapping[str, Any]) -> str:
    """Its length differs between episodes, so that a batch has padding."""
    return "go " * int(item["episode"]) + str(item["episode"])


def write_base(folder: Path) -> None:
    words = {word: at for at, word in enumerate(["<end>", "go", *"012345"])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<end>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    special = {"eos_token_id": 0, "pad_token_id": 0, "bos_token_id": 0}
    config = transformers.AutoConfig.for_model(
        "llama", vocab_size=len(words), num_hidden_layers=1, **sizes, **special
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def train(model: Any, batch: Mapping[str, torch.Tensor]) -> None:
    optimizer = torch.optim.Adam(model.train().parameters(), 0.01)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    model.eval()


def record(model: Any, codec: ActionCodec2, collator: Any, item: Any) -> tuple[Any, Any]:
    """An item's greedy row and its motion, and the logits at each id of its prompt and that row."""
    given = collator.prompts([item])
    length = given["input_ids"].shape[1]
    processor = codec.logits_processor(
        HORIZON, length, 0, id_map=collator.id_map, max_tokens=MAX_TOKENS
    )
    output = model.generate(**given, logits_processor=[processor], max_new_tokens=MAX_TOKENS + 1)
    case = {
        "prompt": prompt(item),
        "prompt_ids": output[0, :length].tolist(),
        "generated_ids": output[0, length:].tolist(),
        "row": np.asarray(collator.id_map.to_codec(output[0, length:-1].tolist())).tolist(),
        "state": item["current_state"].tolist(),
        "actions": processor.decode(output, [item["current_state"]]).actions[0].tolist(),
    }
    return case, model(input_ids=output).logits[0].detach().numpy()


def write(folder: Path) -> None:
    torch.manual_seed(0)
    codec = fit_on_states(200)
    codec.save_pretrained(folder / "codec", code=False)
    write_base(folder / "base")
    episodes, states = zip(*(observed_episode(20, seed) for seed in (30, 31)), strict=True)
    dataset = ChunkDataset(codec, episodes, states=states, state_noise=0)
    items = [dataset[4], dataset[27]]
    expected: dict[str, Any] = {"fingerprint": codec.fingerprint, "horizon": HORIZON}
    expected["max_tokens"], logits = MAX_TOKENS, {}
    for name in ("plain", "lora"):
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder / "base")
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder / "base")
        collator = ChunkCollator(codec, tokenizer, prompt)
        attach_aids(model, codec, collator.id_map)
        if name == "lora":
            config = peft.LoraConfig(task_type="CAUSAL_LM", modules_to_save=["actioncodec2_aids"])
            model = peft.get_peft_model(model, config)
        train(model, collator(items))
        model.save_pretrained(folder / name)
        expected[name] = []
        for at, item in enumerate(items):
            case, logits[f"{name}_{at}"] = record(model, codec, collator, item)
            expected[name].append(case)
    tokenizer.save_pretrained(folder / "plain")
    (folder / "lora" / "README.md").unlink()  # PEFT's empty template.
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    np.savez_compressed(folder / "logits.npz", **logits)
