"""Fine-tune a small language model to move a simulated arm to a goal, with `Trainer` and the kit.

With the `model` and `simulators` extras:

    python examples/language_model_policy.py

The task is Meta-World's reach. Its scripted expert gives the demonstrations.
"""

from __future__ import annotations

import argparse
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import metaworld
import numpy as np
import torch
import transformers
from metaworld.policies import ENV_POLICY_MAP
from numpy.typing import NDArray

from actioncodec2 import ActionCodec2, ActionSpace, Executor, Levels, Linear
from actioncodec2.training import ChunkCollator, ChunkDataset, attach_aids, consensus

Array = NDArray[Any]

# An action is an increment of the hand, in centimetres, and a command for the gripper.
SPACE = ActionSpace([Linear(range(3), 0.25, "delta", max_action=1), Levels([3], [0, 1])])
HORIZON, VOCAB_SIZE, MAX_TOKENS = 16, 256, 32
TEMPERATURE = 0.7
TASK, FRAMES, ARMS_AT_ONCE = "reach-v3", 120, 10
DEMONSTRATED = range(5000, 5050)
STARTS = 100_000  # The first start of the rollouts, which no demonstration has.


@cache
def fifty_starts(seed: int) -> Any:
    make: Any = metaworld.MT1
    return make(TASK, seed=seed)


class Arm:
    """Meta-World's simulated arm."""

    def __init__(self) -> None:
        self.env = fifty_starts(DEMONSTRATED[0] // 50).train_classes[TASK]()

    def reset(self, start: int) -> None:
        self.env.set_task(fifty_starts(start // 50).train_tasks[start % 50])
        self.readings, _ = self.env.reset()
        self.state, self.succeeded = np.zeros(4), False

    def way_to_goal(self) -> Array:
        """In metres, (3,)."""
        return np.asarray(self.readings[36:39] - self.readings[:3])

    def step(self, action: Array) -> None:
        self.readings, _, _, _, info = self.env.step(action)
        self.state[3], self.succeeded = action[3], self.succeeded or bool(info["success"])


def demonstrate(arm: Arm, start: int) -> tuple[Array, Array]:
    """The expert's actions (T, 4) and its ways to the goal (T, 3), until 8 frames at the goal."""
    experts: Any = ENV_POLICY_MAP
    expert, left = experts[TASK](), 8
    frames: list[tuple[Array, Array]] = []
    arm.reset(start)
    while left and len(frames) < FRAMES:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Constant.s. may be too high")
            action = expert.get_action(arm.readings.copy()).clip(-1, 1)
        frames.append((action, arm.way_to_goal()))
        arm.step(action)
        left -= arm.succeeded
    actions, ways = map(np.array, zip(*frames, strict=True))
    return actions, ways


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


def roll_out(codec: ActionCodec2, plan: Callable[[list[Arm]], Array], arms: list[Arm]) -> None:
    """Run until each arm reaches its goal or time is up. An executor bounds each one's commands."""
    executors: dict[Arm, Executor] = {arm: codec.executor(HORIZON, arm.state) for arm in arms}
    for frame in range(0, FRAMES, HORIZON):
        if not (arms := [arm for arm in arms if not arm.succeeded]):
            break
        for arm, chunk in zip(arms, plan(arms), strict=True):
            executors[arm].begin(current_state=arm.state).play(chunk)
            for _ in range(min(HORIZON, FRAMES - frame)):
                arm.step(executors[arm].next_frame())


def run(options: argparse.Namespace) -> list[bool]:
    """Train, and return whether the arm reaches its goal from each start."""
    # 1. Fit a codec on the expert's demonstrations.
    arms = [Arm() for _ in range(min(options.starts, ARMS_AT_ONCE))]
    episodes, ways = zip(*(demonstrate(arms[0], start) for start in DEMONSTRATED), strict=True)
    codec = ActionCodec2(SPACE).fit(episodes, horizon=HORIZON, vocab_size=VOCAB_SIZE)

    def prompt(item: Mapping[str, Any]) -> str:
        return describe(item["way"] if "way" in item else ways[item["episode"]][item["frame"]])

    # 2. Train, with a dataset, a collator and the model's aids.
    transformers.set_seed(0)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(options.model).float()
    collator = ChunkCollator(codec, tokenizer, prompt)
    attach_aids(model, codec, collator.id_map)
    fine_tune(model, ChunkDataset(codec, episodes), collator, options)

    # 3. Roll out several arms at once. Each runs the consensus of its sampled rows.
    def plan(arms: list[Arm]) -> Array:
        prompts = collator.prompts([{"way": arm.way_to_goal()} for arm in arms])
        length, end = prompts["input_ids"].shape[1], tokenizer.eos_token_id
        processor = codec.logits_processor(
            HORIZON, length, end, id_map=collator.id_map, max_tokens=MAX_TOKENS
        )
        output = sample(model, prompts, processor, end, options.samples)
        states = np.array([arm.state for arm in arms])
        plans = processor.decode(output, states.repeat(options.samples, axis=0)).actions
        return consensus(codec, plans.reshape(len(arms), options.samples, HORIZON, -1), states)

    successes = []
    for first in range(0, options.starts, ARMS_AT_ONCE):
        some = arms[: options.starts - first]
        for start, arm in enumerate(some, STARTS + first):
            arm.reset(start)
        roll_out(codec, plan, some)
        successes += [arm.succeeded for arm in some]
    return successes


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
    successes = run(read_options(argv))
    print(f"The arm reached {sum(successes)} of {len(successes)} goals.")


if __name__ == "__main__":
    main()
