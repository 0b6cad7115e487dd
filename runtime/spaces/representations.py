"""The ways in which a rotation is written in columns, to and from quaternions."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from . import so3

_TURN = 2 * np.pi
_DEGENERATE = 1e-6
_SINGULAR = 1e-9


def _unit(vectors: Floats) -> Floats:
    length = so3.norm(vectors)[..., None]
    return vectors / np.where(length < _DEGENERATE, np.nan, length)


def _write_quaternion(rotation: Floats, near: Floats) -> Floats:
    return np.where(so3.dot(rotation, near)[..., None] < 0, -rotation, rotation)


def _write_rotvec(rotation: Floats, near: Floats) -> Floats:
    vector = so3.log(rotation)
    angle = so3.norm(vector)[..., None]
    # No rotation has no axis of its own, so it borrows the neighbour's to stay on its branch.
    direction = np.where(angle < _SINGULAR, near, vector)
    axis = direction / np.maximum(so3.norm(direction)[..., None], _SINGULAR)
    turns = np.rint((so3.dot(near, axis)[..., None] - angle) / _TURN)
    written: Floats = vector + axis * (turns * _TURN)
    return written


def _read_euler(angles: Floats) -> Floats:
    about = [so3.exp(angles * axis) for axis in np.eye(3)]
    return so3.multiply(about[2], so3.multiply(about[1], about[0]))


def _write_euler(rotation: Floats, near: Floats) -> Floats:
    w, x, y, z = (rotation[..., axis] for axis in range(4))
    up, down = np.hypot(w + y, x - z), np.hypot(w - y, x + z)
    pitch = 2 * np.arctan2(up, down) - np.pi / 2
    # In gimbal lock one of these is free, and keeps the neighbour's value.
    half_sum = np.where(
        down < _SINGULAR, (near[..., 0] + near[..., 2]) / 2, np.arctan2(x + z, w - y)
    )
    half_gap = np.where(up < _SINGULAR, (near[..., 0] - near[..., 2]) / 2, np.arctan2(x - z, w + y))
    roll, yaw = half_sum + half_gap, half_sum - half_gap
    first = np.stack([roll, pitch, yaw], axis=-1)
    second = np.stack([roll + np.pi, np.pi - pitch, yaw + np.pi], axis=-1)
    first = first + _TURN * np.rint((near - first) / _TURN)
    second = second + _TURN * np.rint((near - second) / _TURN)
    closer = so3.norm(second - near) < so3.norm(first - near) - _SINGULAR
    written: Floats = np.where(closer[..., None], second, first)
    return written


def _read_6d(values: Floats) -> Floats:
    a = _unit(values[..., :3])
    b = _unit(values[..., 3:] - a * so3.dot(a, values[..., 3:])[..., None])
    c = np.cross(a, b)
    (ax, ay, az), (bx, by, bz), (cx, cy, cz) = (np.moveaxis(v, -1, 0) for v in (a, b, c))
    # Row i is the quaternion times four times its own i-th part; the largest part is best.
    rows = np.array(
        [
            [1 + ax + by + cz, bz - cy, cx - az, ay - bx],
            [bz - cy, 1 + ax - by - cz, ay + bx, cx + az],
            [cx - az, ay + bx, 1 - ax + by - cz, bz + cy],
            [ay - bx, cx + az, bz + cy, 1 - ax - by + cz],
        ]
    )
    best = np.array([rows[part, part] for part in range(4)]).argmax(axis=0)
    return _unit(np.moveaxis(np.take_along_axis(rows, best[None, None], axis=0)[0], 0, -1))


def _write_6d(rotation: Floats, near: Floats) -> Floats:
    w, x, y, z = (rotation[..., axis] for axis in range(4))
    first = [1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)]
    second = [2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)]
    return np.stack(first + second, axis=-1)


class Representation(NamedTuple):
    """`read` gives NaN for values that name no rotation; `write` keeps near its second argument."""

    identity: tuple[float, ...]
    read: Callable[[Floats], Floats]
    write: Callable[[Floats, Floats], Floats]


REPRESENTATIONS = {
    "rotvec": Representation((0, 0, 0), so3.exp, _write_rotvec),
    "euler_xyz": Representation((0, 0, 0), _read_euler, _write_euler),
    "quat_wxyz": Representation((1, 0, 0, 0), _unit, _write_quaternion),
    "quat_xyzw": Representation(
        (0, 0, 0, 1),
        lambda values: _unit(np.roll(values, 1, axis=-1)),
        lambda rotation, near: _write_quaternion(np.roll(rotation, -1, axis=-1), near),
    ),
    "rot6d": Representation((1, 0, 0, 0, 1, 0), _read_6d, _write_6d),
}
