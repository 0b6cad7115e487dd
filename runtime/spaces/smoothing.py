"""Taking the staircase out of decoded trajectories."""

from __future__ import annotations

import numpy as np

from ..arrays import Floats

# The weight of the squared second difference, chosen on a split of the training episodes.
STRENGTH = 1.0
# In tolerances. Rounding both the plain and the smoothed value may take the tables' margin too.
FARTHEST = 0.49


def penalised(values: Floats) -> Floats:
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
