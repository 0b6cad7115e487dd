"""What `fit` holds at its peak: by default on a million frames, and under a given `max_memory`.

python -m benchmarks.memory

Each fit runs in its own process.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from actioncodec2 import ActionCodec2, ActionSpace, Linear
from actioncodec2.kernels import load_native

from .command import Column, Row, Table, machine, positive_integer
from .generated import FPS, TOLERANCE, episodes, in_subprocess, peak_bytes

_DEFAULT_MIB = 256
# Columns, noise in tolerances, ids and max_memory in MiB. The first has every default. Noise leaves
# few cells at rest and makes many kinds of pair, so it is what the limit must allow for.
_CASES = [
    (6, 0, 2048, _DEFAULT_MIB),
    (6, 10, 2048, _DEFAULT_MIB),
    (1, 10, 2048, 128),
    (14, 10, 2048, _DEFAULT_MIB),
    (6, 10, 4096, _DEFAULT_MIB),
    (6, 10, 2048, 64),
]
_COLUMNS = [
    Column("columns", "columns"),
    Column("noise", "noise, in tolerances"),
    Column("vocab_size", "ids"),
    Column("max_memory_mib", "max_memory, MiB"),
    Column("windows", "windows", ","),
    Column("added_mib", "added by fit, MiB", ".0f"),
    Column("share", "of max_memory", ".2f"),
    Column("per_window_frame", "added bytes per window frame", ".0f"),
    Column("per_frame", "whole process, bytes per corpus frame", ".0f"),
]


def fit(frames: int, width: int, noise: int, vocab_size: int, mib: int) -> Row:
    codec = ActionCodec2(
        ActionSpace([Linear(range(width), TOLERANCE)]), "native", primitives="step"
    )
    before = peak_bytes()
    corpus = episodes(frames, width, noise=noise * TOLERANCE)
    codec.fit(corpus, FPS, vocab_size=vocab_size, max_memory=mib * 2**20, progress=False)
    peak, summary = peak_bytes(), codec.fit_summary
    assert summary is not None
    return {
        "columns": width,
        "noise": noise,
        "vocab_size": vocab_size,
        "max_memory_mib": mib,
        "windows": summary.windows,
        "added_mib": (peak - before) / 2**20,
        "share": (peak - before) / 2**20 / mib,
        "per_window_frame": (peak - before) / (summary.windows * summary.horizon),
        "per_frame": peak / frames,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=positive_integer, default=1_000_000)
    parser.add_argument("--default-only", action="store_true", help="run only the first case")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    load_native("native")
    cases = _CASES[:1] if options.default_only else _CASES
    rows = [in_subprocess("benchmarks.memory", "fit", options.frames, *case) for case in cases]
    table = Table(f"fit on {options.frames:,} frames", _COLUMNS, rows)
    print(machine(), table.markdown(), sep="\n\n")
    if options.json:
        document = {"machine": machine(), "rows": rows}
        options.json.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
