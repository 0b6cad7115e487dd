"""A pretrained vision-language model as a policy: whether it sees, and what its time is like."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import peft
import torch
import transformers

from actioncodec2 import ActionCodec2, ActionSpace, Linear
from actioncodec2.control import Controller
from actioncodec2.policy import Policy
from actioncodec2.training import ChunkDataset

from ..command import positive_integer
from ..timing import best_seconds

MODEL, CAMERA = "HuggingFaceTB/SmolVLM-256M-Instruct", "observation.images.top"
FPS, HORIZON, JOINTS, CHUNKS = 50, 50, 6, 3
# SmolVLM makes one token of each square of this many pixels.
_TOKEN_PIXELS = 64
# In nats an id. A policy that ignores the picture stays ten times as high.
_LEARNT = 0.005


def demonstrations(pixels: int) -> tuple[ActionCodec2, list[Any]]:
    """Items with one state and one task. Only the picture's colour tells their chunks apart."""
    random, seconds = np.random.default_rng(0), np.arange(HORIZON)[:, None] / FPS
    chunks = [0.3 * np.sin(seconds * random.uniform(-3, 3, JOINTS)) for _ in range(30)]
    codec = ActionCodec2(ActionSpace([Linear(range(JOINTS), 0.02)]))
    codec.fit(chunks, FPS, HORIZON, 256, chunks, progress=False)
    colours = np.broadcast_to(255 * np.eye(3)[:, None, None], (3, pixels, pixels, 3))
    frames = [
        {"action": chunk, "observation.state": chunk[0], CAMERA: np.uint8(colour), "task": "Move."}
        for chunk, colour in zip(chunks[:CHUNKS], colours, strict=True)
    ]
    data = ChunkDataset.wrap(codec, frames, state_noise=0)
    return codec, [data[at] for at in range(CHUNKS)]


def trained(codec: ActionCodec2, items: list[Any], pixels: int, steps: int) -> Policy:
    """With LoRA, until it has learnt the items, and after saving and loading."""
    size = {"longest_edge": pixels}
    processor = transformers.AutoProcessor.from_pretrained(
        MODEL, size=size, max_image_size=size, image_seq_len=(pixels // _TOKEN_PIXELS) ** 2
    )
    policy = Policy.from_backbone(MODEL, codec, processor, dtype=torch.float32)
    policy.add_adapter(peft.LoraConfig(target_modules="all-linear"))
    optimizer = torch.optim.Adam([own for own in policy.parameters() if own.requires_grad], 1e-3)
    batch = policy.collate(items)
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        loss = policy(**batch).loss
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.4f}", flush=True)
        if loss < _LEARNT:
            break
    with tempfile.TemporaryDirectory() as folder:
        policy.save_pretrained(folder)
        return Policy.from_pretrained(folder)


def report_sight(policy: Policy, items: list[Any]) -> None:
    tolerances = policy.codec.action_space.tolerances
    for item in items:
        chunk = policy.act(item)
        errors = [np.max(np.abs(chunk - each["actions"]) / tolerances) for each in items]
        print("largest error to each chunk, in tolerances:", np.round(errors, 2), flush=True)
    drawn = policy.sample(items[0], 4, temperature=3.0)
    rows = [items[0] | {"input_ids": drawn.rows[at]} for at in np.flatnonzero(drawn.is_whole)]
    with torch.no_grad():
        gaps = policy.log_probs(rows, 3.0).numpy() - drawn.log_probs[drawn.is_whole]
    print(f"the cached loop against one pass, {len(rows)} rows: {np.abs(gaps).max():.0e} nats")


def report_times(policy: Policy, item: Any) -> None:
    """`generate` writes as many tokens, from the same prompt, with no grammar."""
    model: Any = transformers.AutoModelForImageTextToText.from_pretrained(MODEL, dtype="float32")
    length, prompt = len(item["input_ids"]), policy.collate([item])["prompt"]
    generate = partial(
        model.generate, **prompt, do_sample=True, min_new_tokens=length, max_new_tokens=length
    )
    for rows in (1, 16):
        jobs = {
            "act": partial(policy.act, item, rows),
            "generate": partial(generate, num_return_sequences=rows),
        }
        ours, theirs = best_seconds(jobs, 2).values()
        print(f"{rows} rows of {length} ids: act {ours:.1f} s, generate {theirs:.1f} s", flush=True)


def report_jitter(policy: Policy, item: Any, ticks: int) -> None:
    """How long after its time each command is ready. The model never stops generating."""
    observation = {key: item[key] for key in ("observation.state", CAMERA, "task")}
    with Controller(policy, replan_after=1, max_late_ticks=None) as controller:
        controller.step(observation)
        beside = _lateness(partial(controller.step, observation), ticks)
    for name, late in (("beside the model", beside), ("idle", _lateness(lambda: None, ticks))):
        figures = np.round(1000 * np.quantile(late, [0.5, 0.99, 1]), 2)
        print(f"a loop at {FPS} Hz, {name}: median, p99 and worst lateness {figures} ms")


def _lateness(step: Any, ticks: int) -> list[float]:
    late = []
    for due in time.perf_counter() + np.arange(1, ticks + 1) / FPS:
        time.sleep(max(due - time.perf_counter(), 0))
        step()
        late.append(time.perf_counter() - due)
    return late


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.policy.vision_model", description=__doc__
    )
    parser.add_argument("--pixels", type=int, choices=[64, 128, 256, 512], default=128)
    parser.add_argument("--steps", type=positive_integer, default=100, help="of training, at most")
    parser.add_argument("--ticks", type=positive_integer, default=1000, help="of the control loop")
    options = parser.parse_args(argv)
    torch.set_num_threads(1)
    transformers.set_seed(0)
    codec, items = demonstrations(options.pixels)
    policy = trained(codec, items, options.pixels, options.steps)
    report_sight(policy, items)
    report_times(policy, items[0])
    report_jitter(policy, items[0], options.ticks)


if __name__ == "__main__":
    main()
