"""Named action spaces for common robots. docs/action-spaces.md gives their conventions."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..checks import one_of, show
from ..errors import ActionCodec2Error
from .component import Component
from .levels import Levels
from .linear import PRIMITIVES, Linear
from .rotation import Rotation
from .space import ActionSpace

GRIPPERS = ("binary", "multilevel", "continuous")
_JOINT_TOLERANCES = (0.004, 0.004, 0.006, 0.0075, 0.015, 0.02, 0.02)
_POSE_NAMES = ("x", "y", "z", "rx", "ry", "rz")
_SO101_NAMES = (
    "shoulder_pan",
    "shoulder_lift",
    "elbow_flex",
    "wrist_flex",
    "wrist_roll",
    "gripper",
)


def _gripper(column: int, kind: str, low: float = 0.0, high: float = 1.0) -> Component:
    if kind == "continuous":
        return Linear([column], (high - low) / 100, anchor=low)
    return Levels([column], np.linspace(low, high, 2 if kind == "binary" else 21))


def _arms(sides: tuple[str, ...], arm: str, mode: str, gripper: str | None) -> ActionSpace:
    components: list[Component] = []
    names: list[str] = []
    for side in sides:
        first = len(names)
        if arm == "eef":
            components += [
                Linear(range(first, first + 3), 0.005, mode, unit="m"),
                Rotation(range(first + 3, first + 6), 0.02, mode),
            ]
            names += [side + name for name in _POSE_NAMES]
        else:
            joints = int(arm.removeprefix("joint"))
            columns = range(first, first + joints)
            components.append(Linear(columns, _JOINT_TOLERANCES[:joints], mode, unit="rad"))
            names += [f"{side}joint_{joint + 1}" for joint in range(joints)]
        if gripper:
            components.append(_gripper(len(names), gripper))
            names.append(side + "gripper")
    return ActionSpace(components, names)


def _libero(gripper: str) -> ActionSpace:
    arm = [
        Linear(range(3), 0.005, "delta", scale=0.05, unit="m"),
        Rotation(range(3, 6), 0.02, "delta", scale=0.5, side="left"),
    ]
    return ActionSpace([*arm, _gripper(6, gripper, -1.0)], [*_POSE_NAMES, "gripper"])


def _roomy_gripper(column: int, kind: str, low: float = 0.0, high: float = 1.0) -> Component:
    """Real grippers are commanded past their nominal range, to squeeze."""
    if kind != "multilevel":
        return _gripper(column, kind, low, high)
    return Levels([column], low + (high - low) * np.arange(-3, 18) / 14)


def _libero_v2(gripper: str) -> ActionSpace:
    clipped: dict[str, Any] = {"mode": "delta", "max_action": 1.0}
    arm = [
        Linear(range(3), 0.00125, scale=0.05, unit="m", **clipped),
        Rotation(range(3, 6), 0.005, scale=0.5, side="left", selection="nearest", **clipped),
    ]
    hand = _gripper(6, gripper, -1.0)
    if gripper == "continuous":
        hand = hand.with_changes(limits=(-1, 1))
    return ActionSpace([*arm, hand], [*_POSE_NAMES, "gripper"])


def _bridge(gripper: str) -> ActionSpace:
    turn: dict[str, Any] = {"representation": "euler_xyz", "side": "left", "selection": "nearest"}
    arm = [
        Linear(range(3), 0.001, "delta", unit="m"),
        Rotation(range(3, 6), 0.01, "delta", **turn),
    ]
    names = ["x", "y", "z", "roll", "pitch", "yaw", "gripper"]
    return ActionSpace([*arm, _roomy_gripper(6, gripper)], names)


def _lekiwi(gripper: str) -> ActionSpace:
    base = [
        Linear([6, 7], 0.005, "velocity", unit="m/s"),
        Linear([8], 1.0, "velocity", unit="deg/s"),
    ]
    arm = [Linear(range(5), 0.5), _roomy_gripper(5, gripper, high=100.0)]
    names = [*(f"arm_{name}.pos" for name in _SO101_NAMES), "x.vel", "y.vel", "theta.vel"]
    return ActionSpace([*arm, *base], names)


def _droid_velocity(gripper: str) -> ActionSpace:
    """DROID adds 0.2 rad times the action to the measured joints, so actions are no increments.

    Its environment stops with an assertion if any column passes 1.
    """
    arm = Linear(range(7), 0.004, "velocity", scale=0.2, unit="rad", limits=(-0.2, 0.2))
    hand = _gripper(7, gripper)
    if gripper == "continuous":
        hand = hand.with_changes(limits=(0, 1))
    return ActionSpace([arm, hand], [*(f"joint_{joint + 1}" for joint in range(7)), "gripper"])


def _so101(gripper: str) -> ActionSpace:
    return ActionSpace([Linear(range(5), 0.5), _gripper(5, gripper, high=100.0)], _SO101_NAMES)


_TWO = ("left_", "right_")
# By name: what makes the space, and its usual gripper (None if it has none).
PRESETS: dict[str, tuple[Callable[[Any], ActionSpace], str | None]] = {
    **{
        f"{count}_{arm}_{suffix}": (partial(_arms, sides, arm, mode), "binary")
        for count, sides in (("single", ("",)), ("dual", _TWO))
        for arm in ("eef", "joint6", "joint7")
        for suffix, mode in (("abs", "absolute"), ("delta", "delta"))
    },
    "single_joint6_abs_no_gripper": (partial(_arms, ("",), "joint6", "absolute"), None),
    "libero": (_libero, "binary"),
    "libero_v2": (_libero_v2, "binary"),
    "bridge": (_bridge, "multilevel"),
    "lekiwi": (_lekiwi, "continuous"),
    "so101": (_so101, "continuous"),
    "aloha": (partial(_arms, _TWO, "joint6", "absolute"), "continuous"),
    "droid_joint": (partial(_arms, ("",), "joint7", "absolute"), "continuous"),
    "droid_joint_velocity": (_droid_velocity, "continuous"),
    "pusht": (lambda _: ActionSpace([Linear(range(2), 3.0, unit="px")], ["x", "y"]), None),
}


def _with_primitives(space: ActionSpace, primitives: str) -> ActionSpace:
    one_of("primitives", primitives, PRIMITIVES)
    parts = list(space.components)
    for index, part in enumerate(parts):
        if part.mode is not None and not part.quantum:
            own = {"max_segment", "knot_spacing"} & part.arguments().keys()
            unset = dict.fromkeys(() if part.primitives == primitives else own)
            parts[index] = part.with_changes(primitives=primitives, **unset)
    return ActionSpace(parts, space.names)


def resolve_space(
    space: Any, gripper: str | None = None, primitives: str | None = None
) -> ActionSpace:
    """An `ActionSpace` from itself, its dictionary or a preset's name.

    `primitives` replaces those of its moving components, unless they have a `quantum`.
    """
    if primitives is not None:
        return _with_primitives(resolve_space(space, gripper), primitives)
    if isinstance(space, str):
        if space not in PRESETS:
            near = difflib.get_close_matches(space.lower()[:100], PRESETS, n=3, cutoff=0)
            raise ActionCodec2Error(
                f"There is no action space {show(space)}; the nearest names are "
                f"{', '.join(near)}. print_action_spaces() lists them all."
            )
        make, usual = PRESETS[space]
        if gripper is not None and usual is None:
            raise ActionCodec2Error(f"{space!r} has no gripper; leave out gripper=.")
        return make(usual if gripper is None else one_of("gripper", gripper, GRIPPERS))
    if gripper is not None:
        raise ActionCodec2Error("gripper= applies to presets; declare yours in the action space.")
    if isinstance(space, ActionSpace):
        return space
    if isinstance(space, Mapping):
        return ActionSpace.from_dict(space)
    raise ActionCodec2Error(
        f"The action space is {show(space)}; pass an ActionSpace or a preset's name."
    )


def print_action_spaces() -> None:
    """Print each preset's name and what its columns mean."""
    for name in PRESETS:
        space = resolve_space(name)
        print(f"{name}: {space.width} columns")
        for part in space.components:
            first, last = part.columns[0], part.columns[-1]
            print(f"  {first if first == last else f'{first}-{last}':<6} {part.summary()}")
