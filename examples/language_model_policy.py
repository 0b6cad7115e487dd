"""Fine-tune a small language model to move a simulated arm to a goal, with `Policy` and `Trainer`.

With the `model` and `simulators` extras:

    python examples/language_model_policy.py

The task is Meta-World's reach. Its scripted expert gives the demonstrations.
"""

from __future__ import annotations

import argparse
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import metaworld
import numpy as np
import torch
import transformers
from metaworld.policies import ENV_POLICY_MAP
from numpy.typing import NDArray

from actioncodec2 import ActionCodec2, ActionSpace, Executor, Levels, Linear
from actioncodec2.policy import Policy
from actioncodec2.training import ChunkDataset

Array = NDArray[Any]

# An action is an increment of the hand, in centimetres, and a command for the gripper.
SPACE = ActionSpace([Linear(range(3), 0.25, "delta", max_action=1), Levels([3], [0, 1])])
HORIZON, VOCAB_SIZE = 16, 256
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


def demonstrations() -> tuple[ActionCodec2, Any]:
    """A codec that is fitted on the expert's episodes, and their frames as a `ChunkDataset`."""
    arm, frames = Arm(), []
    episodes, ways = zip(*(demonstrate(arm, start) for start in DEMONSTRATED), strict=True)
    codec = ActionCodec2(SPACE).fit(episodes, horizon=HORIZON, vocab_size=VOCAB_SIZE)
    for actions, own in zip(episodes, ways, strict=True):
        for frame, way in enumerate(own):
            ahead = frame + np.arange(HORIZON)
            chunk = {
                "action": actions.take(ahead, 0, mode="clip"),
                "action_is_pad": ahead >= len(own),
            }
            frames.append(chunk | observation(way))
    return codec, ChunkDataset.wrap(codec, frames, state_key=None)


def observation(way: Array) -> dict[str, Any]:
    return {"task": "Reach", "observation.state": way}


def fine_tune(policy: Policy, dataset: Any, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=options.steps,
            per_device_train_batch_size=16,
            learning_rate=options.learning_rate,
            warmup_steps=options.steps // 20,
            seed=options.seed,
            bf16=options.bf16,
            use_cpu=not torch.cuda.is_available(),
            logging_steps=max(options.steps // 10, 1),
            save_strategy="no",
            disable_tqdm=True,
        )
        transformers.Trainer(policy, arguments, policy.collate, dataset).train()


def roll_out(codec: ActionCodec2, act: Callable[[list[Any]], Array], starts: range) -> list[bool]:
    """Whether the arm reaches its goal from each start. `act` plans for several arms at once."""
    arms, successes = [Arm() for _ in starts[:ARMS_AT_ONCE]], []
    for first in range(0, len(starts), ARMS_AT_ONCE):
        executors: dict[Arm, Executor] = {}
        for arm, start in zip(arms, starts[first:], strict=False):
            arm.reset(start)
            executors[arm] = codec.executor(HORIZON, arm.state, max_clamped_ticks=None)
        for frame in range(0, FRAMES, HORIZON):
            if not (going := [arm for arm in executors if not arm.succeeded]):
                break
            chunks = act([observation(arm.way_to_goal()) for arm in going])
            for arm, chunk in zip(going, chunks, strict=True):
                executors[arm].begin(current_state=arm.state).play(chunk)
                for _ in range(min(HORIZON, FRAMES - frame)):
                    arm.step(executors[arm].next_frame())
        successes += [arm.succeeded for arm in executors]
    return successes


def run(options: argparse.Namespace) -> list[bool]:
    """Train, and return whether the arm reaches its goal from each start."""
    codec, dataset = demonstrations()
    transformers.set_seed(options.seed)
    policy = Policy.from_backbone(options.model, codec)
    fine_tune(policy, dataset, options)
    starts = range(STARTS, STARTS + options.starts)
    return roll_out(codec, lambda seen: policy.act(seen, options.samples), starts)


def read_options(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Fine-tune a language model to move an arm.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--steps", type=int, default=120, help="of fine-tuning")
    parser.add_argument("--learning-rate", type=float, default=5e-4)
    parser.add_argument("--seed", type=int, default=0)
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
