"""Fine-tune a small language model on action rows, and stream its motion to a control loop.

A few steps teach the model very little, so expect aimless motion. What this shows is that its
rows are valid all the same, and that frames reach the loop as soon as they are final.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from actioncodec2 import ActionCodec2, ActionSpace, IdMap, Linear

FPS, HORIZON, JOINTS = 20, 10, 3
INSTRUCTION = "Wave the arm.\n"


def waving(random: np.random.Generator) -> Any:
    """Five seconds of joint angles, (frames, JOINTS), in radians."""
    seconds = np.arange(5 * FPS)[:, None] / FPS
    return 0.3 * np.sin(random.uniform(1, 2, JOINTS) * seconds + random.uniform(0, 6, JOINTS))


def follow(state: Any, command: Any) -> Any:
    """The robot's state after one tick. It lags behind its commands, as real ones do."""
    return state + (command - state) / 2


def fine_tune(model: Any, batches: Sequence[dict[str, Any]]) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    model.train()
    for step, batch in enumerate(batches, 1):
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.2f}")
    model.eval()


def control_loop(model: Any, prompt: list[int], processor: Any, state: Any, chunks: int) -> Any:
    """Run `chunks` chunks one after another, and return the commands sent, (ticks, JOINTS)."""
    streamer, sent = processor.streamer(current_state=state, last_command=state), []
    for chunk in range(1, chunks + 1):
        ids = torch.tensor([prompt])
        streamer.start(model.generate, ids, attention_mask=torch.ones_like(ids), do_sample=True)
        # When a frame is late, this returns a command that holds still.
        while (command := streamer.next_frame()) is not None:
            sent.append(command)  # A real loop sends it to the robot here.
            state = follow(state, command)
            time.sleep(1 / FPS)
        print(
            f"chunk {chunk}: {streamer.executed_steps} frames, {streamer.late_ticks} late ticks, "
            f"{'truncated' if streamer.truncated else 'whole'}, ends at {sent[-1].round(2)}"
        )
        streamer = streamer.replan(current_state=state)
    return np.array(sent)


def main(argv: Sequence[str] | None = None) -> Any:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=20, help="of fine-tuning")
    parser.add_argument("--chunks", type=int, default=3, help="to generate and run")
    options = parser.parse_args(argv)
    random = np.random.default_rng(0)
    torch.manual_seed(0)

    episodes = [waving(random) for _ in range(40)]
    # What the robot observes before each command. Rows start from it, in training as in the loop.
    states = [np.array([*accumulate(each[:-1], follow, initial=each[0])]) for each in episodes]
    codec = ActionCodec2(ActionSpace([Linear(range(JOINTS), tolerance=0.01)]))
    codec.fit(episodes, fps=FPS, horizon=HORIZON, vocab_size=256, states=states, progress=False)

    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    model: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    ids = IdMap.appended(codec, tokenizer)
    model.resize_token_embeddings(len(tokenizer))
    # A real policy's prompt would also hold what the robot sees.
    prompt, end = tokenizer.encode(INSTRUCTION), tokenizer.eos_token_id

    batches = []
    for _ in range(options.steps):
        starts = random.integers([len(episodes), 4 * FPS], size=(4, 2))
        chunks = [episodes[index][at : at + HORIZON] for index, at in starts]
        rows = codec.encode(chunks, current_state=[states[index][at] for index, at in starts])
        prompts = [prompt] * len(rows)
        batches.append(ids.build_labels(prompts, rows, eos_token_id=end, return_tensors="pt"))
    fine_tune(model, batches)

    processor = codec.logits_processor(HORIZON, len(prompt), end, id_map=ids, max_tokens=24)
    commands = control_loop(model, prompt, processor, np.zeros(JOINTS), options.chunks)
    print("The grammar made these rows valid. A few steps do not teach the model to wave.")
    return commands


if __name__ == "__main__":
    main()
