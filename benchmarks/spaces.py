"""Each corpus's action space. The benchmark's own seven hold absolute positions alone."""

from __future__ import annotations

from collections.abc import Iterable

from actioncodec2 import ActionCodec2, ActionSpace, Linear, Rotation
from actioncodec2.spaces.component import Component

from .protocol import Split

END_EFFECTOR_CORPORA = ("robosuite_delta", "bimanual_delta", "droid_pose", "franka_pose")
_ANGLE = 0.01


def space_of(split: Split) -> ActionSpace:
    """Positions have the protocol's tolerances, and robosuite's increments those of `libero_v2`."""

    def positions(columns: Iterable[int]) -> Linear:
        return Linear(own := list(columns), split.tolerance[own])

    parts: list[Component] = [positions(range(len(split.tolerance)))]
    *arm, gripper = ActionCodec2("libero_v2", "numpy").action_space.components
    if split.name == "robosuite_delta":
        parts = [*arm, gripper]
    elif split.name == "bimanual_delta":
        other = (part.with_changes(columns=[at + 12 for at in part.columns]) for part in arm)
        parts = [*arm, *other, positions([*range(6, 12), *range(18, 24)])]
    elif split.name == "droid_pose":
        parts = [positions([0, 1, 2, 6]), Rotation([3, 4, 5], _ANGLE, representation="euler_xyz")]
    elif split.name == "franka_pose":
        parts = [positions(range(3)), Rotation(range(3, 7), _ANGLE, representation="quat_wxyz")]
    return ActionSpace(parts)
