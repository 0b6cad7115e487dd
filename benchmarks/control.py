"""The time of an executor's tick, and how the cost of a streamed frame grows with the horizon."""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from actioncodec2 import ActionCodec2, ActionSpace, Levels

from .command import Column, Row, Table, positive_integer, publish
from .protocol import Array
from .timing import best_seconds

PRESETS = ("so101", "lekiwi", "aloha", "libero_v2", "dual_eef_abs")
HORIZON, REPLAN, DELAY, LONG_HORIZON = 30, 10, 5, 3000
COLUMNS = (
    Column("preset", "action space"),
    Column("backend", "backend"),
    Column("median", "`next_frame`, median µs", ".1f"),
    Column("p99", "p99 µs", ".1f"),
    Column("to_decode", "median over a chunk's `decode`", ".2f"),
    Column("growth", f"a streamed frame at {LONG_HORIZON:,} frames, over one at {HORIZON}", ".2f"),
)


def swaying(space: ActionSpace, frames: int) -> Array:
    """Every column moves by up to four tolerances a frame, (frames, D)."""
    waves = np.sin(np.arange(frames)[:, None] / 10 + np.arange(space.width))
    actions: Array = waves * space.tolerances
    for part in space.components:
        at = list(part.columns)
        if isinstance(part, Levels):
            actions[:, at] = np.where(waves[:, at] > 0, part.values[0], part.values[-1])
        else:
            actions[:, at] *= np.divide(4 if part.sums else 40, part.arguments()["scale"])
    return actions


def tick_microseconds(codec: ActionCodec2, actions: Array) -> Array:
    """Each plan comes late, so one tick in ten changes plans and four more blend."""
    executor, times = codec.executor(HORIZON, actions[0], margin=1.0), []
    for first in range(0, len(actions) - HORIZON, REPLAN):
        plan = executor.begin(actions[first])
        (row,) = codec.encode(actions[first : first + HORIZON], actions[first])
        for tick in range(REPLAN):
            if tick == DELAY * bool(first):
                for token in row:
                    plan.push(token)
                plan.finish()
            began = time.perf_counter()
            executor.next_frame()
            times.append(time.perf_counter() - began)
    return np.multiply(times, 1e6)


def stream_all(codec: ActionCodec2, rows: list[list[int]], horizon: int, states: Array) -> None:
    for row, state in zip(rows, states, strict=True):
        stream = codec.stream(horizon, state)
        for token in row:
            stream.push(token)
        stream.finish()


def measure(preset: str, backend: str, primitives: str, ticks: int) -> Row:
    codec = ActionCodec2(preset, backend, primitives=primitives)
    actions = swaying(codec.action_space, max(ticks + HORIZON, LONG_HORIZON))
    codec.fit([actions[:300]], horizon=HORIZON, vocab_size=512, progress=False)
    times = tick_microseconds(codec, actions[: ticks + HORIZON])
    jobs = {}
    for horizon in (HORIZON, LONG_HORIZON):
        chunks = actions[:LONG_HORIZON].reshape(-1, horizon, actions.shape[1])
        rows = codec.encode(chunks, chunks[:, 0], parse="merge")
        jobs[str(horizon)] = partial(stream_all, codec, rows, horizon, chunks[:, 0])
    one = codec.encode(actions[:HORIZON], actions[0])
    seconds = best_seconds(jobs, 3)
    decode = best_seconds(
        {"": lambda: [codec.decode(one, HORIZON, actions[0]) for _ in range(50)]}, 3
    )
    return {
        "preset": preset,
        "backend": backend,
        "median": float(np.median(times)),
        "p99": float(np.quantile(times, 0.99)),
        "to_decode": float(np.median(times)) / (1e6 * decode[""] / 50),
        "growth": seconds[str(LONG_HORIZON)] / seconds[str(HORIZON)],
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", nargs="+", default=PRESETS)
    parser.add_argument("--backend", nargs="+", default=["native", "numpy"])
    parser.add_argument("--primitives", choices=["ramp", "step"], default="ramp")
    parser.add_argument("--ticks", type=positive_integer, default=10_000)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args(argv, argparse.Namespace(validation=False))
    rows = [
        measure(p, backend, options.primitives, options.ticks)
        for backend in options.backend
        for p in options.preset
    ]
    publish(options, [Table("The control loop", COLUMNS, rows)], episodes="generated")


if __name__ == "__main__":
    main()
