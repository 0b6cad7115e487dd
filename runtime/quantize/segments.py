"""The segments of a ramp, in NumPy. Saved codecs depend on every number and tie in this file.

Frame 0 is a knot, then every `spacing`-th frame, and the last. A segment is the frames after one
knot, up to and including the next. Its first cell is the move between the two knots. Each later
cell is a correction: it moves the middle of a line, which makes two lines, the longest first.

Arrays are (..., frames, axes) in steps of the grid, where a rotation has three axes and a line one.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from ..arrays import Flags, Floats, Integers
from ..spaces.so3 import dot

# The cost of a squared error of one tolerance.
UNIT = 256
NEVER = 1 << 40


def prices_for(spacing: int, weight: float) -> list[int]:
    """What a knot that moves costs, and each binary digit after its first; then a correction's.

    `weight` is the cost of a squared step of the grid. A knot costs more than zigzagging between
    two grid points could save in error, so that a joint at rest stays at rest.
    """
    return [int(spacing * weight / 6) + 1, UNIT // 4, 2 * UNIT, UNIT // 2]


def segments(horizon: int, spacing: int) -> list[slice]:
    """The frames of each. The first is frame 0 alone, which starts from the anchor."""
    return [
        slice(0, 1),
        *(slice(at, min(at + spacing, horizon)) for at in range(1, horizon, spacing)),
    ]


def knot_cells(horizon: int, spacing: int) -> Flags:
    """For each frame, whether its cell is a knot's move and not a correction."""
    return np.isin(np.arange(horizon), [frames.start for frames in segments(horizon, spacing)])


def whole_segments(closed: Integers, horizon: int, spacing: int) -> Integers:
    """How many of the `closed` frames lie in segments that are closed to their end."""
    return np.where(closed == horizon, horizon, np.maximum(closed - (closed - 1) % spacing, 0))


def around(frame: int, horizon: int, spacing: int) -> slice:
    """The segment that holds this frame."""
    return next(frames for frames in segments(horizon, spacing) if frame < frames.stop)


@cache
def halvings(length: int) -> list[tuple[int, int, int]]:
    """For each correction in turn, the times of its line's start, middle and end."""
    lines, found = [(0, length)], []
    for low, high in lines:
        if high - low > 1:
            found.append((low, middle := (low + high) // 2, high))
            lines += [(low, middle), (middle, high)]
    return found


def drawn(before: Floats, cells: Floats) -> Floats:
    """The position at each frame of a segment that starts from `before`, (..., axes)."""
    length = cells.shape[-2]
    bend = np.zeros((*cells.shape[:-2], length + 1, cells.shape[-1]))
    for cell, (low, middle, high) in enumerate(halvings(length), 1):
        start, end, share = bend[..., low, :], bend[..., high, :], (middle - low) / (high - low)
        bend[..., middle, :] = start + (end - start) * share + cells[..., cell, :]
    shares = np.arange(1, length + 1)[:, None] / length
    return np.asarray(before[..., None, :] + cells[..., :1, :] * shares + bend[..., 1:, :])


def bent(
    before: Floats, after: Floats, target: Floats, radius: Floats, weight: float, prices: list[int]
) -> tuple[Floats, Integers]:
    """The cells that keep a segment between two knots near `target`, and what they cost.

    `radius` (..., frames) is how near, and `weight` the cost of a squared step of the grid.
    """
    length = target.shape[-2]
    shape = np.broadcast_shapes(before.shape, after.shape, target[..., 0, :].shape)
    cells = np.zeros((*shape[:-1], length, shape[-1]))
    path = np.zeros((*shape[:-1], length + 1, shape[-1]))
    cells[..., 0, :], path[..., 0, :], path[..., length, :] = after - before, before, after
    # The lines that are drawn because the one that they halve has missed.
    is_drawn: dict[tuple[int, int], Flags] = {(0, length): np.ones(shape[:-1], bool)}
    for cell, (low, middle, high) in enumerate(halvings(length), 1):
        shares = np.arange(1, high - low)[:, None] / (high - low)
        line = (
            path[..., low, None, :] + (path[..., high, None, :] - path[..., low, None, :]) * shares
        )
        gap = target[..., low : high - 1, :] - line
        misses = is_drawn[low, high] & (dot(gap, gap) > radius[..., low : high - 1] ** 2).any(
            axis=-1
        )
        np.copyto(path[..., low + 1 : high, :], line, where=is_drawn[low, high][..., None, None])
        cells[..., cell, :] = np.rint(gap[..., middle - low - 1, :]) * misses[..., None]
        path[..., middle, :] += cells[..., cell, :]
        is_drawn[low, middle] = is_drawn[middle, high] = misses
    gap = target - path[..., 1:, :]
    squares = dot(gap, gap)
    # Far from zero, rounding can throw an error out of its range.
    cost = np.minimum(squares * weight, 4 * UNIT).astype(np.int64).sum(axis=-1)
    cost += _price(cells[..., :1, :], *prices[:2]) + _price(cells[..., 1:, :], *prices[2:])
    return cells, np.where(squares[..., -1] > radius[..., -1] ** 2, NEVER, cost)


def _price(cells: Floats, base: int, digit: int) -> Integers:
    prices: Integers = ((base + digit * (np.frexp(cells)[1] - 1)) * (cells != 0)).sum(axis=(-2, -1))
    return prices
