"""Columns that plainly hold one rotation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from .clues import words_of

_UNIT_WITHIN = 2e-3
_POSE = ["x", "y", "z", "roll", "pitch", "yaw"]
_RADIANS = {"rad", "rads", "radian", "radians"}


class Found(NamedTuple):
    columns: range
    representation: str
    reason: str
    # Such a rotation may as well be an increment as an orientation.
    is_near_identity: bool = False


def find_rotations(values: Floats, names: Sequence[str]) -> Iterator[Found]:
    """`values` is (frames, columns); a column with no name has ""."""
    axes = [(words_of(name) or [""])[-1].removeprefix("q") for name in names]
    first = 0
    while first < len(names):
        found = _two_axes(values, first) or _quaternion(values, axes, first) or _euler(names, first)
        if found:
            yield found
        first = found.columns.stop if found else first + 1


def _is_unit(vectors: Floats) -> bool:
    return bool(np.abs(np.linalg.norm(vectors, axis=1) - 1).max() < _UNIT_WITHIN)


def _turns(block: Floats, width: int) -> bool:
    """A constant 1 among idle columns has unit length too, so every column must move."""
    if block.shape[1] < width:
        return False
    moves = np.ptp(block, axis=0)
    return bool(moves.min() > 0 and moves.max() > 10 * _UNIT_WITHIN)


def _two_axes(values: Floats, first: int) -> Found | None:
    block = values[:, first : first + 6]
    if not (_turns(block, 6) and _is_unit(block[:, :3]) and _is_unit(block[:, 3:])):
        return None
    if np.abs((block[:, :3] * block[:, 3:]).sum(axis=1)).max() > _UNIT_WITHIN:
        return None
    is_still = bool(block[:, [0, 4]].min() > 0.9)
    return Found(range(first, first + 6), "rot6d", "two unit vectors at right angles", is_still)


def _quaternion(values: Floats, axes: Sequence[str], first: int) -> Found | None:
    block, order = values[:, first : first + 4], "".join(axes[first : first + 4])
    is_named = order in ("wxyz", "xyzw") and block.shape[1] == 4
    if not (is_named or _turns(block, 4)) or not _is_unit(block):
        return None
    # Beside a column that is nearly 0, the four that start one later may fit as well, or better.
    later = values[:, first + 1 : first + 5]
    if not is_named and _turns(later, 4) and _is_unit(later):
        own, other = (np.abs(np.linalg.norm(b, axis=1) - 1).mean() for b in (block, later))
        if other < own:
            return None
    reason = "four values of length 1"
    still = {"wxyz": np.abs(block[:, 0]).min() > 0.97, "xyzw": np.abs(block[:, 3]).min() > 0.97}
    if not is_named:
        order = "wxyz" if still["wxyz"] else "xyzw"
        reason += (
            f"; the order {order} is a guess, on which the bound on an orientation does not rest"
        )
    return Found(range(first, first + 4), f"quat_{order}", reason, bool(still[order]))


def names_euler_angles(names: Sequence[str], first: int) -> bool:
    # Without x, y and z before them, these are more likely the three joints of a wrist.
    pose = names[first - 3 : first + 3] if first >= 3 else []
    return len(pose) == 6 and all(a in words_of(n) for a, n in zip(_POSE, pose, strict=True))


def _euler(names: Sequence[str], first: int) -> Found | None:
    # Values cannot give the unit: small degrees pass for radians, and would come back turns apart.
    angles = (words_of(name) for name in names[first : first + 3])
    if not names_euler_angles(names, first) or any(map(_RADIANS.isdisjoint, angles)):
        return None
    reason = "named roll, pitch and yaw in radians after x, y and z; taken as about fixed axes"
    return Found(range(first, first + 3), "euler_xyz", reason, True)
