"""The ids that unfitted presets and `FastAdapter()` give for fixed motion, and their decoding.

The motion uses no random generator and no transcendental function, as both can change with NumPy.
"""

from __future__ import annotations

import io
import json
import re
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actioncodec2 import (
    ActionCodec2,
    ActionCodec2Warning,
    ActionSpace,
    FastAdapter,
    Levels,
    print_action_spaces,
)

Floats = NDArray[np.float64]
Record = dict[str, Any]

HORIZON = 8


def waves(frames: int, width: int, seed: int = 0) -> Floats:
    """Triangle waves from -1 to 1 in exact steps of 1/64, each column at its own speed."""
    time, column = np.ogrid[:frames, :width]
    phase = time * (3 + (5 * column + 3 * seed) % 17) + 37 * column + 91 * seed
    return np.asarray((np.abs(phase % 256 - 128) - 64) / 64, np.float64)


def motion(space: ActionSpace, frames: int, seed: int = 0) -> Floats:
    """Actions that suit the space, whatever its units."""
    unit = waves(frames, space.width, seed)
    actions = unit * space.tolerances * 16
    for part in space.components:
        if isinstance(part, Levels):
            for column in part.columns:
                places = (np.arange(frames) // 3 * 7 + column + seed) % len(part.values)
                actions[:, column] = np.array(part.values)[places]
    return actions


def _rounded(values: Any, places: int = 9) -> Any:
    return np.asarray(values, np.float64).round(places).tolist()


def describe_codec(codec: ActionCodec2, fps: float | None = None) -> Record:
    actions = motion(codec.action_space, HORIZON + 1)
    state, chunk = actions[0], actions[1:]
    rows = {p: codec.encode(chunk, state, fps=fps, parse=p)[0] for p in ("shortest", "merge")}
    back = codec.decode(list(rows.values()), HORIZON, state, fps=fps, dtype="float64")
    np.testing.assert_array_equal(back[0], back[1], "The two parses must decode alike.")
    return {
        "fingerprint": codec.fingerprint,
        "vocab_size": codec.vocab_size,
        "action_space_names": list(codec.action_space.names or ()),
        "rows": rows,
        "decoded": _rounded(back[0]),
    }


def describe_adapter(adapter: FastAdapter, frames: int, width: int) -> Record:
    (row,) = adapter(waves(frames, width))
    return {
        "fingerprint": adapter.fingerprint,
        "vocab_size": adapter.vocab_size,
        "row": row,
        "decoded": _rounded(adapter.decode([row])[0], 7),
    }


def preset(arguments: Record, backend: str) -> ActionCodec2:
    options = {name: value for name, value in arguments.items() if name != "fps"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ActionCodec2Warning)
        return ActionCodec2(backend=backend, **options)


def record_presets() -> Record:
    with redirect_stdout(io.StringIO()) as listing:
        print_action_spaces()
    cases: list[Record] = []
    for name in re.findall(r"^(\w+):", listing.getvalue(), re.MULTILINE):
        cases += [{"action_space": name}, {"action_space": name, "primitives": "ramp"}]
        if (ActionCodec2(name).action_space.names or [""])[-1].endswith("gripper"):
            grippers = ("binary", "multilevel", "continuous")
            cases += [{"action_space": name, "gripper": gripper} for gripper in grippers]
    resampled = {"action_space": "single_eef_abs", "codec_fps": 15, "fps": 20}
    cases += [resampled, resampled | {"primitives": "ramp"}]
    return {
        "-".join(map(str, case.values())): {"arguments": case}
        | describe_codec(preset(case, "auto"), case.get("fps"))
        for case in cases
    }


def record_adapters() -> Record:
    shapes = [(70, 1), (8, 2), (8, 7), (8, 8), (8, 14), (4, 19), (4, 32), (2, 33)]
    return {
        f"{frames}x{width}": {"shape": [frames, width]}
        | describe_adapter(FastAdapter(), frames, width)
        for frames, width in shapes
    }


def write(folder: Path) -> None:
    """JSON with a line for each case, which is short and can still be searched."""
    folder.mkdir(parents=True)
    for name, record in ("presets", record_presets()), ("adapters", record_adapters()):
        lines = [f' "{key}": {json.dumps(record[key], separators=(",", ":"))}' for key in record]
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
