"""The language model example with FAST in place of the codec, and with the same options.

FAST gets the same model, prompts, chunks, vocabulary size, training and sampling, and its own
version of the aids. Its rows of the wrong length are padded or cut.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from actioncodec2 import IdMap
from actioncodec2.training import consensus
from actioncodec2.training.lm_hooks import Hooks
from examples import language_model_policy as example

from ..protocol import Array
from .recipes import Recipe
from .task import Indices, Task
from .tasks import load_task
from .training import Setup


def run(task: Task, options: argparse.Namespace) -> tuple[list[float], list[bool]]:
    """The score of each start, and whether each generated row was malformed."""
    setup = Setup(task.data, task.budget, Recipe("fast", example.VOCAB_SIZE))
    coder, dataset = setup.coder, setup.dataset(0)
    assert coder is not None
    transformers.set_seed(0)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(options.model).float()
    ids, end = IdMap(coder.vocab_size, len(tokenizer)), tokenizer.eos_token_id
    model.resize_token_embeddings(ids.token_offset + ids.vocab_size)
    model.aids = coder.aids(model.config.hidden_size)
    for parameter in model.aids.outputs[-1].parameters():
        torch.nn.init.zeros_(parameter)
    Hooks(model, model.aids, ids)

    def prompts(observations: Array) -> list[list[int]]:
        return [tokenizer.encode(example.describe(seen)) for seen in observations]

    def collate(frames: list[int]) -> dict[str, Any]:
        observations, chunks, _ = setup.read(dataset, np.array(frames))
        rows = coder.encode(chunks)
        return ids.build_labels(prompts(observations), rows, eos_token_id=end, return_tensors="pt")

    example.fine_tune(model, range(len(dataset)), collate, options)
    malformed: list[bool] = []
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"

    def only_actions(_: Any, scores: torch.Tensor) -> torch.Tensor:
        text = torch.arange(scores.shape[1], device=scores.device)
        return scores.masked_fill((text < ids.token_offset) & (text != end), -torch.inf)

    def act(observations: Array, anchors: Array, _: Indices) -> Array:
        given = tokenizer.pad({"input_ids": prompts(observations)}, return_tensors="pt")
        output = example.sample(model, given, only_actions, end, options.samples)
        rows = [ids.to_codec([id_ for id_ in line if id_ in ids]) for line in output.tolist()]
        decoded = coder.decode(rows, [True] * len(rows), anchors.repeat(options.samples, axis=0))
        malformed.extend(decoded.malformed.tolist())
        plans = decoded.actions.reshape(len(anchors), options.samples, example.HORIZON, -1)
        return consensus(setup.codec, plans, anchors)

    return task.score(act, range(example.STARTS, example.STARTS + options.starts)), malformed


def main(argv: Sequence[str] | None = None) -> None:
    options = example.read_options(argv)
    scores, malformed = run(load_task("reach"), options)
    print(f"With FAST, the arm reached {sum(scores):.0f} of {len(scores)} goals.")
    print(f"{sum(malformed)} of {len(malformed)} rows were malformed.")


if __name__ == "__main__":
    main()
