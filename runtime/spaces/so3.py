"""Rotations as unit quaternions (..., 4), scalar first. so3.hpp has the same arithmetic."""

from __future__ import annotations

import numpy as np

from ..arrays import Floats

IDENTITY = np.array([1.0, 0.0, 0.0, 0.0])
_TINY = 1e-12
# A half turn has two logarithms. This bias keeps rounding from choosing between them.
_HALF_TURN_BIAS = 1e-9


def dot(a: Floats, b: Floats) -> Floats:
    total: Floats = a[..., 0] * b[..., 0]
    for axis in range(1, a.shape[-1]):
        total = total + a[..., axis] * b[..., axis]
    return total


def norm(vectors: Floats) -> Floats:
    return np.sqrt(dot(vectors, vectors))


def multiply(a: Floats, b: Floats) -> Floats:
    aw, ax, ay, az = (a[..., axis] for axis in range(4))
    bw, bx, by, bz = (b[..., axis] for axis in range(4))
    # Grouped so that a rotation times its inverse has a vector part of exactly zero.
    return np.stack(
        [
            aw * bw - ax * bx - ay * by - az * bz,
            (aw * bx + ax * bw) + (ay * bz - az * by),
            (aw * by + ay * bw) + (az * bx - ax * bz),
            (aw * bz + az * bw) + (ax * by - ay * bx),
        ],
        axis=-1,
    )


def compose(base: Floats, step: Floats, side: str) -> Floats:
    return multiply(step, base) if side == "left" else multiply(base, step)


def between(base: Floats, target: Floats, side: str) -> Floats:
    """The step for which `compose(base, step, side)` is `target`."""
    return compose(base * [1.0, -1.0, -1.0, -1.0], target, side)


def exp(vectors: Floats) -> Floats:
    angle = norm(vectors)[..., None]
    factor = np.where(angle < _TINY, 0.5, np.sin(angle / 2) / np.maximum(angle, _TINY))
    return np.concatenate([np.cos(angle / 2), vectors * factor], axis=-1)


def log(quaternions: Floats) -> Floats:
    """The shortest rotation vector."""
    near = np.where(quaternions[..., :1] < -_HALF_TURN_BIAS, -quaternions, quaternions)
    sine = norm(near[..., 1:])[..., None]
    angle = 2 * np.arctan2(sine, near[..., :1])
    return near[..., 1:] * np.where(sine < _TINY, 2.0, angle / np.maximum(sine, _TINY))


def distance(a: Floats, b: Floats) -> Floats:
    """The geodesic angle in radians."""
    return norm(log(between(a, b, "right")))


def shortened(vectors: Floats, longest: float) -> Floats:
    length = norm(vectors)[..., None]
    if np.isinf(longest):
        return vectors
    return np.where(length > longest, vectors * (longest / np.maximum(length, _TINY)), vectors)


def accumulate(start: Floats, steps: Floats, side: str) -> Floats:
    """The running composition of `steps` (B, T, 4) onto `start` (B, 4)."""
    path = np.empty_like(steps)
    for frame in range(steps.shape[1]):
        start = path[:, frame] = compose(start, steps[:, frame], side)
    return path


def differences(start: Floats, path: Floats, side: str) -> Floats:
    """The inverse of `accumulate`."""
    first = np.broadcast_to(start[..., None, :], (len(path), 1, 4))
    return between(np.concatenate([first, path[:, :-1]], axis=1), path, side)
