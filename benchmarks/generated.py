"""Generated motion in any amount, and what a process spends, for memory.py and scale.py."""

from __future__ import annotations

import json
import resource
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FPS = 30
# Of motion that spans about 2, so half a percent of its range.
TOLERANCE = 0.01


def episodes(
    frames: int, width: int, length: int = 1000, noise: float = 0.0
) -> Iterator[NDArray[np.float32]]:
    """Joints that ease from one random pose to the next every 1 to 3 s, and rest 3 times in 10."""
    random = np.random.default_rng(0)
    for first in range(0, frames, length):
        time = np.arange(min(length, frames - first))
        knots = np.append(0, random.integers(FPS, 3 * FPS, length // FPS + 1).cumsum())
        poses = random.uniform(-1, 1, (len(knots), width))
        for at in range(1, len(poses)):
            poses[at] = np.where(random.random(width) < 0.3, poses[at - 1], poses[at])
        move, share = np.divmod(np.interp(time, knots, np.arange(len(knots))), 1)
        start, end = poses[move.astype(int)], poses[move.astype(int) + 1]
        path = start + (end - start) * (share**2 * (3 - 2 * share))[:, None]
        if noise:
            path += random.normal(0, noise, path.shape)
        yield path.astype(np.float32)


def peak_bytes() -> int:
    """The most that this process has held in memory."""
    # On Linux, getrusage would also count what the parent held when it started this process.
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def in_subprocess(module: str, function: str, *arguments: Any) -> dict[str, Any]:
    """What a function returns in a fresh Python, whose peak memory is then its own."""
    code = (
        f"import json, sys; from {module} import {function} as run; "
        "print(json.dumps(run(*json.loads(sys.argv[1]))))"
    )
    words, root = [sys.executable, "-c", code, json.dumps(arguments)], Path(__file__).parent.parent
    output = subprocess.run(words, cwd=root, stdout=subprocess.PIPE, text=True, check=True).stdout
    result: dict[str, Any] = json.loads(output.splitlines()[-1])
    return result
