"""Small fitted codecs, adapters and a family, each with the ids and motion that it gives."""

from __future__ import annotations

import json
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from actioncodec2 import (
    ActionCodec2,
    ActionSpace,
    CodecFamily,
    FastAdapter,
    Levels,
    Linear,
    Rotation,
    load_episodes,
)
from actioncodec2.cli import main as command
from fuzz.subjects import episode, rest

HORIZON = 10
DATA_FILES = ("config.json", "processor_config.json", "sparse_bpe.json", "primitives.safetensors")
StepLinear = partial(Linear, primitives="step")
StepRotation = partial(Rotation, primitives="step")
_TABLE = [step / 100 for step in range(-8, 9)]
SPACE = ActionSpace(
    [
        StepLinear(
            [0, 1], [0.01, 0.02], unit="m", limits=(-2, 2), max_step=0.3, max_first_step=0.5
        ),
        StepLinear([2], 0.01, "delta", scale=0.5),
        Linear([3], 0.01, "offset", primitives=_TABLE, selection="smooth"),
        StepLinear([4], 0.01, "acceleration"),
        StepLinear([5], 0.01, order=2, anchor=0),
        Levels([6], [-1, 1]),
        StepRotation([7, 8, 9], 0.02, "delta", side="left", scale=0.5, max_step=0.4),
        StepRotation([10, 11, 12, 13], 0.02, representation="quat_xyzw", order=2),
        StepRotation([14, 15, 16], 0.02, representation="euler_xyz", selection="nearest"),
        StepRotation(range(17, 23), 0.02, representation="rot6d"),
        Levels([23], [0, 0.5, 1], tolerance=0.1, anchor=0),
    ],
    names=[f"column {at}" for at in range(24)],
)
WAYPOINTS = ActionSpace(
    [
        Linear(range(7), 0.004, primitives="waypoint"),
        Linear([7, 8], 0.01, "delta", primitives="waypoint", max_segment=3, max_step=0.3),
        Levels([9], [0, 1]),
    ]
)
CONTROL = ActionSpace(
    [
        StepLinear([0, 1], 0.004, "velocity", limits=(-0.11, 0.11)),
        StepLinear([2], 0.004, "delta", scale=0.5, max_action=0.11),
        StepRotation([3, 4, 5], 0.01, "delta", scale=0.5, max_action=0.15),
    ]
)
# The generated motion spans 0.2, so these periods make it wrap.
PERIODIC = ActionSpace(
    [
        StepLinear([0], 0.002, period=0.08),
        StepLinear([1], 0.002, "delta", scale=0.5, period=0.06),
        Linear([2], 0.002, primitives="waypoint", anchor=0, period=0.08),
        StepLinear([3], 0.004, "velocity", quantum=0.01),
    ]
)
RAMPS = ActionSpace(
    [
        Linear([0, 1], 0.002, primitives="ramp", max_step=0.3),
        Linear([2], 0.002, "delta", primitives="ramp", knot_spacing=8),
        Linear([3], 0.002, "velocity", primitives="ramp", knot_spacing=4),
        Linear([4], 0.002, primitives="ramp", knot_spacing=1),
        Rotation([5, 6, 7], 0.002, primitives="ramp", knot_spacing=6),
        Levels([8], [0, 1]),
    ]
)
OBSERVED = ActionSpace(
    [
        Linear([0, 1], 0.002, primitives="ramp"),
        Rotation([2, 3, 4], 0.004, primitives="ramp"),
        Levels([5], [0, 1]),
    ]
)
SPACES = {
    "steps": SPACE,
    "waypoints": WAYPOINTS,
    "control": CONTROL,
    "ramps": RAMPS,
    "periodic": PERIODIC,
}


def expectations(codec: ActionCodec2, lag: Any = 0) -> dict[str, Any]:
    """What two chunks give from a state that is `lag`, (D,), away from rest."""
    space = codec.action_space
    actions = np.stack([episode(space, HORIZON, seed) for seed in (10, 11)]).round(4)
    state = rest(space) + lag
    rows = {parse: codec.encode(actions, state, parse=parse) for parse in ("shortest", "merge")}
    cut = [row[: len(row) // 2] for row in rows["shortest"]]
    decoded = codec.decode(rows["shortest"], HORIZON, state, dtype="float64")
    held = codec.decode(cut, HORIZON, state, complete=False, dtype="float64")
    return {
        "fingerprint": codec.fingerprint,
        "vocab_size": codec.vocab_size,
        "state": state.tolist(),
        "actions": actions.tolist(),
        "rows": rows,
        "decoded": decoded.round(12).tolist(),
        "cut_rows": cut,
        "cut_decoded": held.round(12).tolist(),
    }


def write_codec(folder: Path, space: ActionSpace) -> None:
    episodes = [episode(space, 64, seed).astype(np.float32) for seed in range(4)]
    codec = ActionCodec2(space, "numpy")
    codec.fit(episodes, fps=10, horizon=HORIZON, vocab_size=512, progress=False)
    codec.save_pretrained(folder, code=False)
    (folder / "expected.json").write_text(json.dumps(expectations(codec)) + "\n")


def observed_episode(frames: int, seed: int) -> tuple[Any, Any]:
    """Actions (T, 6) of `OBSERVED`, and the states of a robot that is two frames behind them."""
    actions = episode(OBSERVED, frames, seed).round(4)
    return actions, actions[np.maximum(np.arange(frames) - 2, 0)]


def fit_on_states(vocab_size: int) -> ActionCodec2:
    episodes, states = zip(*(observed_episode(64, seed) for seed in range(4)), strict=True)
    codec = ActionCodec2(OBSERVED, "numpy")
    return codec.fit(episodes, 10, HORIZON, vocab_size, states, progress=False)


def write_states(folder: Path) -> None:
    """Ramps that start from observed states, and a dataset with its token files and their motion.

    The dataset's chunks overlap, and its episodes end part of the way through one.
    """
    codec, data, tokens = fit_on_states(256), folder / "data", folder / "tokens"
    codec.save_pretrained(folder, code=False)
    expected = expectations(codec, np.array([0.013, -0.021, 0.02, 0, -0.01, 0]))
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    data.mkdir()
    header = ",".join(f"{kind}_{at}" for kind in ("action", "state") for at in range(6))
    for seed, frames in (20, 23), (21, 16):
        table = np.hstack(observed_episode(frames, seed))
        np.savetxt(data / f"{seed}.csv", table, "%.4f", ",", header=header, comments="")
    options = ["--column", "action_*", "--state-column", "state_*", "--stride", "7"]
    command(["encode", str(folder), str(data), "--out", str(tokens), *options])
    with tempfile.TemporaryDirectory() as back:
        command(["decode", str(folder), str(tokens), "--out", back])
        np.save(folder / "decoded.npy", np.vstack([each.actions for each in load_episodes(back)]))


def write_adapters(folder: Path, primitives: str) -> None:
    """A fitted one and one for any width, with shapes that take both kinds of opening.

    With ramps, the fitted one has one shape, and counts from a state.
    """

    def chunk(frames: int, width: int, seed: int = 0) -> Any:
        return (episode(ActionSpace([Linear(range(width), 1)]), frames, seed) * 5 + 0.3).round(3)

    def state_of(actions: Any) -> Any:
        return (2 * actions[0, ::-2] - 1).round(2).tolist()

    training = [chunk(HORIZON, 9, seed) for seed in range(1, 40)]
    options: dict[str, Any] = {"backend": "numpy", "primitives": primitives}
    training = [each + seed / 40 * (primitives == "ramp") for seed, each in enumerate(training)]
    states = [state_of(each) for each in training] if primitives == "ramp" else None
    fitted = FastAdapter.fit(training, vocab_size=256, states=states, progress=False, **options)
    for name, adapter, shapes in [
        ("fitted", fitted, [(HORIZON, 9)] if states else [(HORIZON, 9), (3, 9)]),
        ("any_width", FastAdapter(**options), [(HORIZON, 7), (4, 19), (2, 33), (70, 1)]),
    ]:
        (folder / name).mkdir(parents=True)
        with tempfile.TemporaryDirectory() as whole:  # An adapter is always saved with its code.
            adapter.save_pretrained(whole)
            for file in DATA_FILES:
                shutil.copy(Path(whole, file), folder / name)
        cases = []
        for frames, width in shapes:
            actions = chunk(frames, width)
            state = {"state": state_of(actions)} if adapter.state_dim else {}
            (row,) = adapter(actions, **state)
            (decoded,) = adapter.decode([row], time_horizon=frames, **state).astype(float).round(6)
            case = {"actions": actions.tolist(), "row": row, "decoded": decoded.tolist()}
            cases.append(case | state)
        expected = {"fingerprint": adapter.fingerprint, "cases": cases}
        (folder / name / "expected.json").write_text(json.dumps(expected) + "\n")


def write_family(folder: Path) -> None:
    """A robot with one track, and one with two that joins it later."""

    def robot(*components: Any) -> dict[str, Any]:
        space = ActionSpace(components)
        episodes = [episode(space, 64, seed).astype(np.float32) for seed in range(4)]
        return {"action_space": space, "episodes": episodes, "fps": 10, "horizon": HORIZON}

    arm = robot(Linear([0, 1], 0.002), Levels([2], [0, 1]))
    family = CodecFamily.fit({"arm": arm}, 640, primitives="ramp", backend="numpy", progress=False)
    family.join("hand", progress=False, **robot(Linear(range(9), 0.004, "delta")))
    family.save_pretrained(folder, code=False)
    robots = {name: expectations(codec) for name, codec in family.items()}
    expected = {"fingerprint": family.fingerprint, "robots": robots}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
