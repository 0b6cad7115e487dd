"""Fit a codec on the Push-T demonstrations, train a small policy on its rows, and roll it out.

With the `policy` extra:

    python examples/pusht_policy.py pusht/pusht_cchi_v7_replay.zarr

The data is Diffusion Policy's Push-T training set. The policy is no model of transformers, so it
shows how a torch model of your own uses `ActionModule`.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gym_pusht.envs.pusht import PushTEnv
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from actioncodec2 import ActionCodec2, ActionSpace, Linear, load_episodes
from actioncodec2.policy import ActionModule
from actioncodec2.training import ChunkDataset, consensus

Array = NDArray[Any]

# An action is the point, in pixels, that the pusher is pulled towards.
SPACE = ActionSpace([Linear([0, 1], tolerance=4)])
HORIZON, VOCAB_SIZE = 10, 512
WIDTH, BATCH_SIZE, LEARNING_RATE = 96, 64, 5e-3
SAMPLES = 8
FRAMES, EXECUTED = 300, 8  # Of a rollout, and of each chunk.
GOAL = np.array([256, 256, np.pi / 4])
CORNERS = np.array([-60, 60, 60 + 30j, 15 + 30j, 15 + 120j, -15 + 120j, -15 + 30j, -60 + 30j])


def corners(poses: Array) -> Array:
    """The block's corners as complex numbers, (..., 8), at poses (..., 3)."""
    return np.asarray(CORNERS * np.exp(1j * poses[..., 2:]) + poses[..., :2] @ [[1], [1j]])


def observe(now: Array, before: Array) -> Tensor:
    """Features (B, 48) of the last two states, (B, 5) each: pusher x, y and block x, y, angle."""
    pusher, block = now[:, :2] @ [[1], [1j]], corners(now[:, 2:])
    ways, errors = block - pusher, (block - corners(GOAL))[:, [0, 1, 4]]
    points = np.hstack([ways, errors, pusher - (256 + 256j)]) / 100
    # Small distances decide the task, so they get features of their own.
    near = [np.tanh(errors.real / 20), np.tanh(errors.imag / 20), np.exp(-np.abs(ways) / 40)]
    local = (pusher - block[:, [0, 1, 4]]) / np.exp(1j * now[:, 4:]) / 100
    motion = (now - before)[:, :4] / 10
    features = [points.real, points.imag, *near, local.real, local.imag, motion]
    return torch.tensor(np.hstack(features), dtype=torch.float32)


class Policy(nn.Module):
    """A GRU that turns the action module's embeddings into hidden states."""

    def __init__(self, codec: ActionCodec2) -> None:
        super().__init__()
        self.actions = ActionModule(codec, WIDTH)
        self.encoder = nn.Sequential(
            nn.Linear(48, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, WIDTH)
        )
        self.gru = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.mix = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))

    def forward(self, inputs: Tensor, memory: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The hidden states for `inputs`, both (B, length, WIDTH), and the memory after them."""
        outputs, after = self.gru(inputs, memory)
        return self.mix(inputs + outputs), after


def train(policy: Policy, dataset: ChunkDataset, states: list[Array], steps: int) -> list[float]:
    """Each step's loss. `states` are each episode's, (T, 5)."""
    optimizer = torch.optim.AdamW(policy.parameters(), weight_decay=0.05)
    random, losses = np.random.default_rng(0), []
    for step in range(steps):
        share = (step + 0.5) / steps
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(20 * share, 1 - share)
        items = [dataset[at] for at in random.integers(len(dataset), size=BATCH_SIZE).tolist()]
        seen = np.array(
            [states[item["episode"]][[item["frame"], max(item["frame"] - 1, 0)]] for item in items]
        )
        # The policy must see the pusher where the row starts from, which has noise.
        pushers = np.array([item["current_state"] for item in items])
        seen[:, :, :2] += (pushers - seen[:, 0, :2])[:, None]
        context = policy.encoder(observe(seen[:, 0], seen[:, 1]))[:, None]
        batch = policy.actions.batch([item["input_ids"] for item in items], current_state=pushers)
        hidden, _ = policy(context + policy.actions(batch["ids"], batch["states"]))
        loss = policy.actions.loss(hidden, batch["labels"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@torch.inference_mode()
def plan(policy: Policy, codec: ActionCodec2, now: Array, before: Array) -> Array:
    """The consensus, (T, 2), of several rows that are sampled under the codec's grammar."""
    context, memory = (
        policy.encoder(observe(now[None], before[None])),
        torch.zeros(1, SAMPLES, WIDTH),
    )

    def step(embedded: Tensor, kept: Tensor | None) -> Any:
        nonlocal memory
        memory = memory if kept is None else memory[:, kept]
        hidden, memory = policy((context + embedded)[:, None], memory)
        return hidden[:, 0]

    *_, drafts = policy.actions.write(step, SAMPLES, current_state=now[:2])
    return consensus(
        codec, codec.decode([draft.ids for draft in drafts], HORIZON, now[:2]), now[:2]
    )


def roll_out(policy: Policy, codec: ActionCodec2, start: int) -> tuple[float, list[Array]]:
    """The best coverage of the goal, where 1 is success, and the commands that led to it."""
    env = PushTEnv()
    now = before = env.reset(seed=start)[0]
    # A policy that leans on the bounds only scores badly here. On a real robot, keep the limit.
    executor = codec.executor(HORIZON, now[:2], max_clamped_ticks=None)
    commands, rewards = [], []
    for frame in range(FRAMES):
        if frame % EXECUTED == 0:
            executor.begin(current_state=now[:2]).play(plan(policy, codec, now, before))
        commands.append(executor.next_frame())
        before, (now, reward, succeeded, *_) = now, env.step(commands[-1])
        rewards.append(reward)
        if succeeded:
            break
    return max(rewards), commands[: np.argmax(rewards) + 1]


def save_stills(start: int, commands: list[Array], path: Path) -> None:
    """Play a rollout again, and save five stills of it side by side."""
    env = PushTEnv(render_mode="rgb_array", visualization_width=170, visualization_height=170)
    env.reset(seed=start)
    stills = [env.render()]
    for part in np.array_split(np.array(commands), 4):
        for command in part:
            env.step(command)
        stills.append(env.render())
    Image.fromarray(np.hstack(stills)).save(path)


def main(argv: Sequence[str] | None = None) -> Array:
    parser = argparse.ArgumentParser(description="Train and roll out a small Push-T policy.")
    parser.add_argument("data", type=Path, help="pusht_cchi_v7_replay.zarr")
    parser.add_argument("--steps", type=int, default=2000, help="of training")
    parser.add_argument("--starts", type=int, default=50, help="of the simulator")
    parser.add_argument("--picture", type=Path, default=Path("pusht_rollout.png"))
    options = parser.parse_args(argv)
    if min(options.steps, options.starts) < 1:
        parser.error("--steps and --starts must be at least 1")
    # The state is wider than the action, so the two are read as one and then parted.
    recorded = [episode.actions for episode in load_episodes(options.data, ["action", "state"])]
    # The goal is symmetric about a diagonal of the table, so each episode's mirror image is valid.
    mirror = np.array([512] * 6 + [np.pi / 2])
    recorded += [mirror - both[:, [1, 0, 3, 2, 5, 4, 6]] for both in recorded]
    episodes, states = [both[:, :2] for both in recorded], [both[:, 2:] for both in recorded]
    pushers = [each[:, :2] for each in states]

    # 1. Fit. Each action will come back within 4 pixels on each axis.
    codec = ActionCodec2(SPACE).fit(episodes, 10, HORIZON, VOCAB_SIZE, states=pushers)

    # 2. Train on a ChunkDataset, which encodes each chunk afresh from a noisy position.
    torch.manual_seed(0)
    policy = Policy(codec)
    losses = train(policy, ChunkDataset(codec, episodes, states=pushers), states, options.steps)
    print(f"loss a token: {losses[0]:.1f} at first, {losses[-1]:.1f} at last")

    # 3. Roll out. Each plan goes through an executor, which bounds its commands.
    rollouts = [roll_out(policy, codec, start) for start in range(options.starts)]
    scores = np.array([score for score, _ in rollouts])
    best = int(scores.argmax())
    save_stills(best, rollouts[best][1], options.picture)
    print(f"coverage {scores.mean():.2f}; the best rollout is in {options.picture}")
    return scores


if __name__ == "__main__":
    main()
