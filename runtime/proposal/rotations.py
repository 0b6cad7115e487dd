"""Columns that plainly hold one rotation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Flags, Floats
from ..data.fields import words_of
from ..spaces import so3

_UNIT_WITHIN = 2e-3
# In radians. A recorder may flip a rotation vector a little before half a turn.
_FLIP_WITHIN = 0.25
_POSE = ["x", "y", "z", "roll", "pitch", "yaw"]
_RADIANS = {"rad", "rads", "radian", "radians"}


class Found(NamedTuple):
    columns: range
    representation: str
    reason: str
    # Such a rotation may as well be an increment as an orientation.
    is_near_identity: bool = False
    # How far its numbers are from being a rotation's, or 0 if something else vouches for it.
    misfit: float = 0.0
    # Radians for each unit.
    scale: float = 1.0


def find_rotations(values: Floats, follows: Flags, names: Sequence[str]) -> list[Found]:
    """`values` is (frames, columns), and `follows` (frames - 1,) says which go on from the last.

    A column with no name has "".
    """
    axes = [(words_of(name) or [""])[-1].removeprefix("q") for name in names]
    candidates = [
        found
        for first in range(len(names))
        for found in (
            _two_axes(values, first),
            _quaternion(values, axes, first),
            _euler(names, first),
            _rotation_vector(values[:, first : first + 3], follows, first),
        )
        if found
    ]
    # Beside a column that is nearly 0, those that start one earlier or later may nearly fit too.
    chosen: list[Found] = []
    for found in sorted(candidates, key=lambda found: (-len(found.columns), found.misfit)):
        if not any(set(found.columns) & set(other.columns) for other in chosen):
            chosen.append(found)
    return chosen


def _misfit(vectors: Floats) -> float:
    return float(np.abs(np.linalg.norm(vectors, axis=1) - 1).max())


def _turns(block: Floats, misfit: float) -> bool:
    """A gripper of ±1 beside small increments has unit length too, so every size must change."""
    moves = np.ptp(np.abs(block), axis=0)
    is_plain = moves.max() > 10 * _UNIT_WITHIN or misfit < moves.max() ** 2 / 100
    return bool(misfit < _UNIT_WITHIN and moves.min() > 0 and is_plain)


def _two_axes(values: Floats, first: int) -> Found | None:
    if (block := values[:, first : first + 6]).shape[1] < 6:
        return None
    slant = float(np.abs((block[:, :3] * block[:, 3:]).sum(axis=1)).max())
    if not _turns(block, misfit := max(_misfit(block[:, :3]), _misfit(block[:, 3:]), slant)):
        return None
    is_still, reason = bool(block[:, [0, 4]].min() > 0.9), "two unit vectors at right angles"
    # One column early, the identity reads as another rotation that never changes.
    return Found(range(first, first + 6), "rot6d", reason, is_still, 0.0 if is_still else misfit)


def _quaternion(values: Floats, axes: Sequence[str], first: int) -> Found | None:
    if (block := values[:, first : first + 4]).shape[1] < 4:
        return None
    order, misfit = "".join(axes[first : first + 4]), _misfit(block)
    is_named = order in ("wxyz", "xyzw")
    if not (misfit < _UNIT_WITHIN if is_named else _turns(block, misfit)):
        return None
    reason = "four values of length 1"
    still = {"wxyz": np.abs(block[:, 0]).min() > 0.97, "xyzw": np.abs(block[:, 3]).min() > 0.97}
    if not is_named:
        order = "wxyz" if still["wxyz"] else "xyzw"
        reason += (
            f"; the order {order} is a guess, on which the bound on an orientation does not rest"
        )
    columns = range(first, first + 4)
    return Found(columns, f"quat_{order}", reason, bool(still[order]), 0.0 if is_named else misfit)


def _rotation_vector(block: Floats, follows: Flags, first: int) -> Found | None:
    """Near half a turn, one orientation is written as a vector or as its opposite."""
    lengths = np.linalg.norm(block, axis=1)
    scale = np.pi / 180 if lengths.max() > 100 else 1.0
    if block.shape[1] < 3 or not 2.8 < lengths.max() * scale < 1.5 * np.pi:
        return None
    vectors = block * scale
    jumps = np.linalg.norm(np.diff(vectors, axis=0), axis=1) > np.pi
    turns = so3.exp(vectors)
    angles, flips = so3.distance(turns[:-1], turns[1:]), jumps & follows
    usual = float(np.quantile(angles[follows & ~jumps], 0.99)) if (follows & ~jumps).any() else 0.0
    if flips.any():
        # An Euler angle that wraps, or an axis one column off, leaves the others as they were.
        sums, moves = vectors[:-1][flips] + vectors[1:][flips], np.diff(vectors, axis=0)[flips]
        lesser = np.arange(3) != np.abs(moves).argmax(axis=1)[:, None]
        is_negated = np.abs(sums[lesser]).sum() < np.abs(moves[lesser]).sum()
        misfit = float(angles[flips].mean())
        is_kept = np.mean(angles[flips] <= max(2 * usual, _FLIP_WITHIN)) >= 0.9
        is_shown = is_negated and is_kept and usual < 0.5
    else:  # Each episode may keep to one way. All then lie close to half a turn, and never pass it.
        misfit = float(np.ptp(lengths) * scale)
        is_near = np.pi - 0.5 < lengths.min() * scale and lengths.max() * scale < np.pi + 0.005
        is_shown = is_near and jumps.any() and bool(angles[jumps].max() < 1) and usual > 0
    reason = "a rotation vector, which flips to its opposite at half a turn"
    return (
        Found(range(first, first + 3), "rotvec", reason, False, misfit, scale) if is_shown else None
    )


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
