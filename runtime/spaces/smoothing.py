"""Taking the staircase out of decoded trajectories."""

from __future__ import annotations

import numpy as np

from ..arrays import Floats
from . import so3
from .component import Component, Start
from .linear import Linear
from .rotation import Rotation

# The weight of the squared second difference, chosen on a split of the training episodes.
STRENGTH = 1.0
# In tolerances. Rounding both the plain and the smoothed value may take the tables' margin too.
_FARTHEST = 0.49


def _penalised(values: Floats) -> Floats:
    """Minimise |x - values|^2 + STRENGTH * |second difference of x|^2 along axis 1.

    The system has five diagonals, so its Cholesky factors take time linear in the horizon.
    """
    horizon = values.shape[1]
    if horizon < 3:
        return values
    inner = np.full(horizon - 2, STRENGTH, np.float64)
    main = 1 + np.convolve(inner, [1, 4, 1])
    near = np.append(np.convolve(inner, [-2, -2]), 0.0)
    far = np.append(inner, [0.0, 0.0])
    solved = np.moveaxis(values, 1, 0).copy()
    for frame in range(horizon):
        for gap, band in ((1, near), (2, far)):
            if frame + gap < horizon:
                factor = band[frame] / main[frame]
                main[frame + gap] -= factor * band[frame]
                solved[frame + gap] -= factor * solved[frame]
                if gap == 1:
                    near[frame + 1] -= factor * far[frame]
    for frame in reversed(range(horizon)):
        for gap, band in ((1, near), (2, far)):
            if frame + gap < horizon:
                solved[frame] -= band[frame] * solved[frame + gap]
        solved[frame] /= main[frame]
    return np.moveaxis(solved, 0, 1)


def _smoothed_line(part: Linear, path: Floats, start: Start, margins: Floats) -> Floats:
    farthest = np.maximum(_FARTHEST * np.divide(part.tolerance, part.scale) - margins, 0)
    low, high = part._bounds(start, len(path))
    # Centred on its first frame, a column that rests stays exactly where it is.
    centred = path - path[:, :1]
    shift = np.clip(_penalised(centred) - centred, -farthest, farthest)
    return np.clip(path + shift, low[:, None], high[:, None])


def _smoothed_rotation(part: Rotation, path: Floats, margin: float) -> Floats:
    # Summed steps are flat coordinates for the short stretch that the penalty looks at.
    flat = so3.log(so3.differences(path[:, 0], path, "right")).cumsum(axis=1)
    shift = so3.shortened(_penalised(flat) - flat, max(_FARTHEST * part.tolerance - margin, 1e-300))
    return so3.compose(path, so3.exp(shift), "right")


def smoothed(part: Component, path: Floats, start: Start, margins: Floats) -> Floats:
    """No value moves by more than half a tolerance, or past a position or speed limit."""
    if isinstance(part, Linear):
        smooth = _smoothed_line(part, path, start, margins)
    elif isinstance(part, Rotation):
        smooth = _smoothed_rotation(part, path, margins[0])
    else:
        return path
    if part.max_step is None:
        return smooth

    def speeds(trajectory: Floats) -> Floats:
        steps = part._increments(trajectory)
        return np.abs(steps) if isinstance(part, Linear) else so3.norm(steps)[..., None]

    # Speed is convex in the blend, so one share per chunk keeps every frame under its limit.
    plain, rough = speeds(path), speeds(smooth)
    limit = np.broadcast_to(part.max_step, plain.shape).copy()
    limit[:, 0] = part.max_first_step
    limit = np.maximum(limit * (1 - 2**-7), plain)
    room = np.divide(limit - plain, rough - plain, out=np.ones_like(plain), where=rough > limit)
    share = room.min(axis=1, keepdims=True)
    if isinstance(part, Linear):
        blended: Floats = path + (smooth - path) * share
        return blended
    return so3.compose(path, so3.exp(so3.log(so3.between(path, smooth, "right")) * share), "right")
