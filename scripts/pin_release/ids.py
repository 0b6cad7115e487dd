"""The ids that a codec or an adapter gives for fixed motion, and what they decode to."""

from __future__ import annotations

import io
import re
import warnings
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from actioncodec2 import (
    ActionCodec2,
    ActionCodec2Warning,
    FastAdapter,
    print_action_spaces,
)

from . import Record
from .inputs import HORIZON, motion, waves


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


def describe_preset(arguments: Record, backend: str) -> Record:
    options = {name: value for name, value in arguments.items() if name != "fps"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ActionCodec2Warning)
        return describe_codec(ActionCodec2(backend=backend, **options), arguments.get("fps"))


def pin_presets() -> Record:
    with redirect_stdout(io.StringIO()) as listing:
        print_action_spaces()
    cases: list[Record] = []
    for name in re.findall(r"^(\w+):", listing.getvalue(), re.MULTILINE):
        cases.append({"action_space": name})
        if (ActionCodec2(name).action_space.names or [""])[-1].endswith("gripper"):
            grippers = ("binary", "multilevel", "continuous")
            cases += [{"action_space": name, "gripper": gripper} for gripper in grippers]
    cases.append({"action_space": "single_eef_abs", "codec_fps": 15, "fps": 20})
    return {
        "-".join(map(str, case.values())): {"arguments": case} | describe_preset(case, "auto")
        for case in cases
    }


def pin_adapters() -> Record:
    shapes = [(70, 1), (8, 2), (8, 7), (8, 8), (8, 14), (4, 19), (4, 32), (2, 33)]
    return {
        f"{frames}x{width}": {"shape": [frames, width]}
        | describe_adapter(FastAdapter(), frames, width)
        for frames, width in shapes
    }
