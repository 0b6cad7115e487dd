"""Choosing waypoints, in NumPy. Saved codecs depend on every number and tie in this file.

Positions are in grid steps, and the line must stay within one step of them. Time 0 is the start,
at position 0, and time t is frame t - 1. A point lies on the grid just below (side 0) or above
(side 1) its position. Dynamic programming finds the cheapest points: each has a price, and the
squared error is added to it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..arrays import Flags, Floats, Integers

UNIT = 256  # The cost of a squared error of one grid step.
NEVER = 1 << 40
PASSES = 2
_SIDES = np.arange(2.0)


def prices_for(tracks: int) -> Integers:
    """A point's price, by how many other channels of its track have one at that time.

    Points that share a frame share tokens. In a wide robot most frames are shared anyway, so one
    more point buys more accuracy than it costs in tokens, and all prices are lower.
    """
    shared, lonely = 12 * UNIT // tracks**2, 4 * UNIT + 8 * UNIT // tracks**2
    return np.array([shared + lonely * 2**others // 5**others for others in range(5)])


class Bounds(NamedTuple):
    """In grid steps: the largest move of a segment, and of frame 0 and of each later frame."""

    reach: float
    first_speed: float
    later_speed: float


class Points(NamedTuple):
    """Where there are points, (B, T); their moves; and the first frame out of reach, or T."""

    stated: Flags
    moves: Floats
    reached: Integers


class ChannelSearch:
    """The cost of every segment of one channel, which does not depend on the prices."""

    def __init__(self, positions: Floats, longest: int, bounds: Bounds) -> None:
        target = np.pad(positions, ((0, 0), (1, 0)))
        self._grid = np.floor(target)[..., None] + _SIDES
        self._longest = longest
        self._holds = ((target[..., None] - self._grid) ** 2 * UNIT).astype(np.int64)
        # By (chunk, end time, end side, length - 1, start side).
        self._segments = np.full((*self._grid.shape, longest, 2), NEVER)
        low, high = np.full((2, *self._grid.shape), [[[[-np.inf]]], [[[np.inf]]]])
        squares, moments, weight = np.zeros(self._grid.shape), np.zeros(self._grid.shape), 0.0
        for back in range(min(longest, positions.shape[1])):
            # Take in the frame `back` before each end, then try the start just before that.
            ends = np.s_[:, back + 1 :]
            gap = target[:, 1 : target.shape[1] - back, None] - self._grid[ends]
            if back:
                low[ends] = np.maximum(low[ends], (gap - 1) * (1 / back))
                high[ends] = np.minimum(high[ends], (gap + 1) * (1 / back))
            squares[ends] += gap * gap
            moments[ends] += back * gap
            weight += back * back
            rise = self._grid[:, : -back - 1, None, :] - self._grid[ends][..., None]
            slope = rise * (1 / (back + 1))
            speeds = np.full((rise.shape[1], 1, 1), bounds.later_speed)
            speeds[0] = min(bounds.first_speed, bounds.later_speed) if back else bounds.first_speed
            fits = (slope >= low[ends][..., None]) & (slope <= high[ends][..., None])
            fits &= (np.abs(slope) <= speeds) & (np.abs(rise) <= bounds.reach)
            error = squares[ends][..., None] + slope * (
                slope * weight - 2 * moments[ends][..., None]
            )
            # Far from zero, rounding can throw this sum out of its range.
            cost = np.where(fits, np.clip(error, 0, back + 1) * UNIT, NEVER).astype(np.int64)
            self._segments[:, back + 1 :, :, back] = cost

    def cheapest(self, prices: Integers) -> Points:
        """`prices` is (B, T). Ties go to holding, then the shorter segment, then the lower side."""
        batch, times, _ = self._grid.shape
        rows, longest = np.arange(batch)[:, None], self._longest
        # The cost of having a point here, and of being here at all: by a point or by holding.
        at_point, resting = np.full((2, batch, longest + times, 2), NEVER)
        at_point[:, longest, 0] = resting[:, longest, 0] = 0
        choices, held = np.zeros((batch, times, 2), np.int64), np.zeros((batch, times, 2), bool)
        for time in range(1, times):
            starts = at_point[:, time : time + longest][:, ::-1].copy()
            # The longest segment may start while the channel holds, with no point of its own.
            starts[:, -1] = resting[:, time]
            totals = (self._segments[:, time] + starts[:, None]).reshape(batch, 2, -1)
            choices[:, time] = totals.argmin(axis=2)
            point = np.minimum(totals.min(axis=2) + prices[:, time - 1, None], NEVER)
            side = self._grid[:, time] - self._grid[:, time - 1, :1]
            before = resting[rows, longest + time - 1, (side == 1).astype(int)]
            hold = np.where((side == 0) | (side == 1), before + self._holds[:, time], NEVER)
            held[:, time] = hold <= point
            at_point[:, longest + time], resting[:, longest + time] = point, np.minimum(hold, point)
        reachable = resting[:, longest:].min(axis=2) < NEVER
        reached = times - 1 - reachable[:, ::-1].argmax(axis=1)
        return self._traced(resting[:, -1].argmin(axis=1), choices, held, reached)

    def _traced(self, side: Integers, choices: Integers, held: Flags, reached: Integers) -> Points:
        batch, times, _ = self._grid.shape
        stated, moves = np.zeros((batch, times), bool), np.zeros((batch, times))
        time, may_hold = np.where(reached == times - 1, reached, 0), np.ones(batch, bool)
        while len(rows := np.flatnonzero(time)):
            here = rows, time[rows], side[rows]
            holding = may_hold[rows] & held[here]
            length = np.where(holding, 1, choices[here] // 2 + 1)
            kept = self._grid[here] - self._grid[rows, time[rows] - 1, 0]
            side[rows] = np.where(holding, kept, choices[here] % 2)
            stated[here[:2]] = ~holding
            time[rows] -= length
            moves[here[:2]] = self._grid[here] - self._grid[rows, time[rows], side[rows]]
            may_hold[rows] = holding | (length == self._longest)
        return Points(stated[:, 1:], moves[:, 1:], reached)


def aligned_points(
    channels: list[ChannelSearch], prices: Integers, batch: int, horizon: int
) -> list[Points]:
    """Each channel in turn picks its points, at the prices that the others' points set."""
    crowd = np.zeros((batch, horizon), np.int64)
    # Most rows have points on their first and last frames, so tokens are ready for them.
    crowd[:, [0, -1]] = len(prices)
    found: dict[int, Points] = {}
    for _ in range(PASSES):
        for index, channel in enumerate(channels):
            crowd -= found[index].stated if index in found else 0
            found[index] = channel.cheapest(prices[np.minimum(crowd, len(prices) - 1)])
            crowd += found[index].stated
    return list(found.values())
