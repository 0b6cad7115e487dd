"""Fine-tune a small language model to move a simulated arm to a goal, with `Trainer` and the kit.

From the repository's root, with the `model`, `policy` and `simulators` extras:

    python -m examples.language_model_policy

The task is Meta-World's reach. Its scripted expert gives the demonstrations.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from actioncodec2 import ActionCodec2, Executor
from actioncodec2.training import ChunkCollator, ChunkDataset, attach_aids, consensus
from benchmarks.policy.task import Indices, Task
from benchmarks.policy.tasks import load_task
from benchmarks.protocol import Array

HORIZON, VOCAB_SIZE, MAX_TOKENS = 16, 256, 32
TEMPERATURE = 0.7
STARTS = 100_000  # The first of the simulator's seeds. The demonstrations have others.


def describe(observation: Array) -> str:
    """The prompt: the way from the hand to the goal, in centimetres."""
    return "Reach" + "".join(f" {round(100 * part):+03}" for part in observation[:3]) + ":"


def fine_tune(model: Any, dataset: Any, collator: Any, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=options.steps,
            per_device_train_batch_size=16,
            learning_rate=options.learning_rate,
            warmup_steps=options.steps // 20,
            remove_unused_columns=False,  # The prompt reads fields that the model does not.
            bf16=options.bf16,
            use_cpu=not torch.cuda.is_available(),
            logging_steps=max(options.steps // 10, 1),
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        transformers.Trainer(model, arguments, collator, dataset).train()
    model.eval()


def sample(model: Any, prompts: Any, processor: Any, end: int, count: int) -> torch.Tensor:
    """Each prompt with `count` continuations, one after another."""
    output: torch.Tensor = model.generate(
        **{name: tensor.to(model.device) for name, tensor in prompts.items()},
        logits_processor=[processor],
        max_new_tokens=MAX_TOKENS + 1,
        pad_token_id=end,
        do_sample=True,
        temperature=TEMPERATURE,
        top_k=0,
        num_return_sequences=count,
    )
    return output


def run(task: Task, options: argparse.Namespace) -> list[float]:
    """Train, and return 1 for each start from which the arm reaches its goal."""
    # 1. Fit a codec. An action is an increment of the hand, and a command for the gripper.
    episodes = [episode.actions for episode in task.data.episodes]
    codec = ActionCodec2(task.data.space, primitives="ramp")
    codec.fit(episodes, horizon=HORIZON, vocab_size=VOCAB_SIZE, progress=False)
    firsts = np.cumsum([0, *map(len, episodes)])

    def prompt(item: Mapping[str, Any]) -> str:
        if "observation" in item:
            return describe(item["observation"])
        frame = firsts[[item["episode"]]] + item["frame"]
        return describe(task.data.observe(frame, item["current_state"][None])[0])

    # 2. Train, with a dataset, a collator and the model's aids.
    transformers.set_seed(0)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(options.model).float()
    collator = ChunkCollator(codec, tokenizer, prompt)
    attach_aids(model, codec, collator.id_map)
    fine_tune(model, ChunkDataset(codec, episodes), collator, options)

    # 3. Roll out several arms at once. Each has an executor, which bounds its commands.
    executors: dict[int, Executor] = {}
    end = tokenizer.eos_token_id

    def act(observations: Array, states: Array, arms: Indices) -> Array:
        prompts = collator.prompts([{"observation": seen} for seen in observations])
        length = prompts["input_ids"].shape[1]
        processor = codec.logits_processor(
            HORIZON, length, end, id_map=collator.id_map, max_tokens=MAX_TOKENS
        )
        output = sample(model, prompts, processor, end, options.samples)
        plans = processor.decode(output, states.repeat(options.samples, axis=0)).actions
        chunks = consensus(codec, plans.reshape(len(arms), options.samples, HORIZON, -1), states)
        commands = []
        for arm, state, chunk in zip(arms.tolist(), states, chunks, strict=True):
            if arm not in executors:
                executors[arm] = codec.executor(HORIZON, state)
            executors[arm].begin(current_state=state).play(chunk)
            commands.append([executors[arm].next_frame() for _ in range(HORIZON)])
        return np.array(commands)

    return task.score(act, range(STARTS, STARTS + options.starts))


def read_options(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Fine-tune a language model to move an arm.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--steps", type=int, default=300, help="of fine-tuning")
    parser.add_argument("--learning-rate", type=float, default=5e-4)
    parser.add_argument("--starts", type=int, default=50, help="of the simulator")
    parser.add_argument("--samples", type=int, default=8, help="rows for each plan")
    parser.add_argument("--bf16", action="store_true", help="faster, where the hardware has it")
    options = parser.parse_args(argv)
    if min(options.steps, options.starts, options.samples) < 1:
        parser.error("--steps, --starts and --samples must be at least 1")
    return options


def main(argv: Sequence[str] | None = None) -> None:
    options = read_options(argv)
    scores = run(load_task("reach"), options)
    print(f"The arm reached {sum(scores):.0f} of {len(scores)} goals.")


if __name__ == "__main__":
    main()
