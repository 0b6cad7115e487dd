"""Frames that leap away from their neighbours and straight back, as a dropped reading does."""

from __future__ import annotations

import numpy as np

from ..arrays import Flags, Floats

# A glitch is this many times longer than any move that lasts.
LEAP = 4


def _median_of_five(values: Floats) -> Floats:
    """Along the frames. Comparing whole arrays is several times faster than `np.median`."""
    padded = np.concatenate([values[2:0:-1], values, values[-2:-4:-1]])
    a, b, c, d = padded[:-4], padded[1:-3], padded[3:-1], padded[4:]
    one = np.maximum(np.minimum(a, b), np.minimum(c, d))
    other = np.minimum(np.maximum(a, b), np.maximum(c, d))
    return np.asarray(np.clip(values, np.minimum(one, other), np.maximum(one, other)))


def leaps(values: Floats, tolerances: Floats) -> Flags:
    """Which of an episode's values (T, D) belong to such a leap, of one frame or two."""
    if len(values) < 5:
        return np.zeros(values.shape, bool)
    lasting = _median_of_five(values)
    longest = np.abs(np.diff(lasting, axis=0)).max(axis=0)
    return np.asarray(np.abs(values - lasting) > LEAP * (longest + tolerances))
