"""Straight lines through a few points, in NumPy.

A channel's cell on a frame is zero, or else it states a point: the move in grid steps since the
channel's last point, plus one if that is not negative. The line starts at the last point, or
`max_segment` frames earlier if that is later; until then, and after the last point, it holds.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from ..arrays import Floats, Integers, Reals
from ..errors import ChunkError
from ..spaces.component import Start
from ..spaces.linear import Linear
from .lines import Lines
from .point_search import PASSES, Bounds, ChannelSearch, aligned_points, prices_for
from .primitive import KernelSpec
from .tables import Channel

# Chunks are searched in blocks of about this many segments, to bound the memory.
_SEGMENTS_AT_ONCE = 1 << 19


class Waypoints(Lines):
    """Columns that share a track choose their points together."""

    # Waypoints use their coarse digits often, so they do better with fewer atoms.
    kernel, largest_base = "waypoint", 7

    @classmethod
    def _widest_spacing(cls, room: float, cap: float) -> float:
        # A grid twice as fine gives each point two places to choose from.
        return super()._widest_spacing(room / 2, cap)

    @classmethod
    def _reach(cls, part: Linear, jump: float, cap: float, spacing: float) -> int:
        # A point's cell is one more than its move.
        return super()._reach(part, jump, cap * (part.max_segment or 1), spacing) + 1

    def __init__(self, part: Linear, channels: Mapping[int, Channel], dtype: str) -> None:
        super().__init__(part, channels, dtype)
        self.longest = part.max_segment or 1
        self._grid = np.array([table.spacing for table in self.tables])
        homes = [channels[column].track for column in part.columns]
        self.groups = [
            [at for at, home in enumerate(homes) if home == track] for track in sorted(set(homes))
        ]
        self.prices = prices_for(len({channel.track for channel in channels.values()}))
        self.bounds = [
            Bounds(table.reach[1] / table.spacing - 1, *(self.caps[:, at] / table.spacing))
            for at, table in enumerate(self.tables)
        ]

    def encode(self, actions: Reals, start: Start) -> Floats:
        target = self._target(actions, start)
        batch, horizon, _ = target.shape
        steps = np.empty_like(target)
        for group in self.groups:
            block = max(1, _SEGMENTS_AT_ONCE // (horizon * self.longest * len(group)))
            for first in range(0, batch, block):
                chunks = slice(first, first + block)
                steps[chunks, :, group] = self._cells(target[chunks], group, first)
        path = self.decode(steps, start)
        self._check_rounding(actions, path, start)
        self._check_reached(target, path)
        return steps

    def _cells(self, target: Floats, group: list[int], first_chunk: int) -> Floats:
        batch, horizon, _ = target.shape
        # The clip keeps absurd values finite until they are refused.
        positions = np.clip(target / self._grid, -1e15, 1e15)
        searches = [
            ChannelSearch(positions[..., at], self.longest, self.bounds[at]) for at in group
        ]
        cells = []
        for at, points in zip(
            group, aligned_points(searches, self.prices, batch, horizon), strict=True
        ):
            if (lost := points.reached < horizon).any():
                chunk = int(lost.argmax())
                frame = int(points.reached[chunk])
                move = target[chunk, frame, at] - (target[chunk, frame - 1, at] if frame else 0)
                reason = self._out_of_reach(at, frame, move * self.part.scale[at])
                raise ChunkError(first_chunk + chunk, frame, self.part.columns[at], reason)
            cells.append((points.moves + (points.moves >= 0)) * points.stated * self._grid[at])
        return np.stack(cells, axis=-1)

    def _out_of_reach(self, at: int, frame: int, move: float) -> str:
        reach = self.bounds[at].reach * self._grid[at]
        if self.caps[min(frame, 1), at] < reach:
            name = "max_step" if frame else "max_first_step"
            limit = f"{name} of {getattr(self.part, name)[at]:g}. Slow the motion or raise it."
        else:
            limit = (
                f"table's limit of {reach * self.part.scale[at]:g} between waypoints. Check "
                "current_state and the units, or fit the codec on such data."
            )
        return f"a move of {move:g} in one frame, with any lag, is past the {limit}"

    def final_frames(self, steps: Floats, closed: Integers) -> Integers:
        # A point that is more than a segment back decides nothing.
        first, stop = max(int(closed.min()) - self.longest, 0), int(closed.max())
        times = np.arange(first + 1, stop + 1)[:, None]
        stated = (steps[:, first:stop] != 0) & (times <= closed[:, None, None])
        last = np.where(stated, times, 0).max(axis=1, initial=0)
        settled = np.maximum(last.min(axis=1), closed + 1 - self.longest)
        return np.asarray(np.where(closed == steps.shape[1], closed, settled))

    def kernel_specs(self) -> Iterator[KernelSpec]:
        search = {"longest": self.longest, "passes": PASSES, "prices": self.prices}
        for group in self.groups:
            columns, numbers = self._kernel_spec(group)
            yield columns, numbers | search | {"bounds": [self.bounds[at] for at in group]}

    def describe(self, column: int, entry: float) -> tuple[str, float]:
        move = entry - self._grid[self.part.columns.index(column)] * (entry > 0)
        return "waypoint", float(move) * self.scale(self.part, column)

    def _line(self, steps: Floats) -> Iterator[Floats]:
        """The position at each frame, (B, columns)."""
        reached, last = np.zeros((2, len(steps), steps.shape[2]))
        for time in range(1, steps.shape[1] + 1):
            cells = np.rint(steps[:, time - 1 : time - 1 + self.longest] / self._grid)
            ahead = (cells != 0).argmax(axis=1)
            cell = np.take_along_axis(cells, ahead[:, None], axis=1)[:, 0]
            move, begins = cell - (cell > 0), np.maximum(last, time + ahead - self.longest)
            yield (reached + move * (time - begins) / (time + ahead - begins)) * self._grid
            arrived = cells[:, 0] != 0
            reached, last = reached + move * arrived, np.where(arrived, time, last)
