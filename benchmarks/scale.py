"""Fit and encode 5 and 50 million generated frames through the command: peak memory and time.

python -m benchmarks.scale

It writes 1.2 GB into a temporary folder.
"""

from __future__ import annotations

import argparse
import io
import json
import sys
import tempfile
import time
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path

import numpy as np

from actioncodec2 import cli
from actioncodec2.kernels import load_native

from .command import Column, Row, Table, machine, positive_integer
from .generated import FPS, TOLERANCE, episodes, in_subprocess, peak_bytes

_WIDTH, _EPISODE_FRAMES, _SHARD_EPISODES = 6, 1000, 250
_COLUMNS = [
    Column("step", "step"),
    Column("frames", "frames", ","),
    Column("peak_mb", "peak MB", ".0f"),
    Column("cpu", "CPU s", ".1f"),
    Column("wall", "wall s", ".1f"),
    Column("cpu_ratio", "CPU per frame, to the smaller", ".2f"),
    Column("wall_ratio", "wall per frame, to the smaller", ".2f"),
]


def write_dataset(folder: Path, frames: int) -> None:
    folder.mkdir()
    stream, index = episodes(frames, _WIDTH, _EPISODE_FRAMES), 0
    while shard := list(islice(stream, _SHARD_EPISODES)):
        np.savez(folder / f"shard_{index}.npz", *shard)
        index += 1


def spend(*words: str) -> Row:
    """Run the command, and say what it cost. The CPU time includes Python's start."""
    output, began = io.StringIO(), time.perf_counter()
    with redirect_stdout(output):
        status = cli.main([*words, "--json", "--no-progress"])
    if status:
        sys.exit(status)
    return {
        "frames": json.loads(output.getvalue())["frames"],
        "peak_mb": peak_bytes() / 1e6,
        "cpu": time.process_time(),
        "wall": time.perf_counter() - began,
    }


def measure(frames: int, scratch: Path | None) -> list[Row]:
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        data, codec, tokens = (str(Path(name, part).resolve()) for part in ("in", "codec", "out"))
        write_dataset(Path(data), frames)
        space = [f"--fps={FPS}", "--mode=absolute", f"--tolerance={TOLERANCE}"]
        commands = ["fit", data, "--out", codec, *space], ["encode", codec, data, "--out", tokens]
        rows: list[Row] = [
            {"step": words[0]} | in_subprocess("benchmarks.scale", "spend", *words)
            for words in commands
        ]
    if any(row["frames"] != frames for row in rows):
        sys.exit(f"Of {frames:,} frames, the command saw only part: {rows}")
    both = {key: sum(row[key] for row in rows) for key in ("cpu", "wall")}
    peak = max(row["peak_mb"] for row in rows)
    return [*rows, {"step": "both", "frames": frames, "peak_mb": peak, **both}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = [5_000_000, 50_000_000]
    add = parser.add_argument
    add("--frames", type=positive_integer, nargs=2, default=sizes, metavar=("FEW", "MANY"))
    add("--scratch", type=Path, metavar="FOLDER", help="where the temporary folder goes")
    add("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    load_native("native")  # So that the compiler's time is in neither run.
    few, many = (measure(frames, options.scratch) for frames in options.frames)
    for small, large in zip(few, many, strict=True):
        for clock in ("cpu", "wall"):
            per_frame = [row[clock] / row["frames"] for row in (small, large)]
            large[f"{clock}_ratio"] = per_frame[1] / per_frame[0]
    title = f"{_WIDTH} columns, chunks of {FPS} frames, one thread"
    print(machine(), Table(title, _COLUMNS, few + many).markdown(), sep="\n\n")
    if options.json:
        document = {"machine": machine(), "rows": few + many}
        options.json.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
