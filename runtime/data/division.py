"""Putting a recording's rows in order, and cutting them where another recording starts."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Flags, Floats
from ..errors import ActionCodec2Error, warn
from . import clocks, fields

Table = dict[str, NDArray[Any]]
"""Rows, by field."""
RISES, FALLS, CHANGES = 1, -1, 0
# In frames. A clock that jitters goes back by less, and one that drops frames skips fewer.
_RESTART, _PAUSE = 3, 30


class Division(NamedTuple):
    """The column that orders the rows, and those that start an episode where they rise or fall.

    `is_divided` says that the file's own structure, or a column of episodes, has parted them.
    """

    order: str | None = None
    is_divided: bool = True
    marks: Mapping[str, int] = {}

    def pieces(self, where: str, table: Table) -> list[Table]:
        """`table` must hold the order and the marks."""
        frames = len(next(iter(table.values())))
        if frames < 2:
            return [table]
        starts = np.zeros(frames - 1, bool)
        if self.order:
            table = self._sorted(where, self.order, table)
        for name, edge in self.marks.items():
            starts |= _edges(table[name], edge)
        if self.order:
            starts |= self._breaks(where, self.order, table[self.order].ravel(), starts)
        if not starts.any():
            return [table]
        bounds = pairwise([0, *(np.flatnonzero(starts) + 1), frames])
        return [{key: values[a:b] for key, values in table.items()} for a, b in bounds]

    def _sorted(self, where: str, key: str, table: Table) -> Table:
        order = table[key].ravel().astype(np.float64)
        if len(lost := np.flatnonzero(~np.isfinite(order))):
            raise ActionCodec2Error(f"{where} has no {key!r} in row {lost[0]}. Fill it in.")
        rows, steps = np.argsort(order, kind="stable"), np.diff(order)
        ordered, is_counter = np.diff(order[rows]), fields.is_a(key, fields.FRAME, fields.ROW)
        is_shuffled = np.mean(steps < 0) > 0.2
        if ordered.all():
            is_even = np.ptp(ordered) < 0.2 * ordered.min()
            should_sort = (steps < 0).any() and (is_counter or is_shuffled or is_even)
            return {name: values[rows] for name, values in table.items()} if should_sort else table
        # A coarse clock may repeat itself, and so does a counter that starts again.
        stutters = ((steps <= 0) & (steps > -_RESTART * np.median(steps))).any()
        if is_shuffled or (is_counter and (self.is_divided or stutters or not steps.all())):
            raise ActionCodec2Error(
                f"{where} has {key!r} {order[rows][np.argmin(ordered)]:.15g} twice. Remove the "
                "repeated rows or, if they are separate recordings, give each an episode_index."
            )
        return table

    def _breaks(self, where: str, key: str, order: NDArray[Any], starts: Flags) -> Flags:
        """Where the order starts again or pauses. Lesser gaps are named."""
        steps = np.diff(order.astype(np.float64))
        usual = np.median(steps[steps > 0]) if (steps > 0).any() else np.inf
        breaks = (steps <= -_RESTART * usual) | ((steps > _PAUSE * usual) & (not self.is_divided))
        if len(gaps := np.flatnonzero((steps > 1.9 * usual) & ~breaks & ~starts)):
            warn(
                f"{where} lacks frames: {key!r} jumps from {order[gaps[0]]:.15g} to "
                f"{order[gaps[0] + 1]:.15g} (gaps: {len(gaps)}). Rows are read as consecutive."
            )
        return np.asarray(breaks)


def _edges(values: NDArray[Any], edge: int) -> Flags:
    steps = np.diff(values.ravel().astype(np.float64))
    return np.asarray(steps * edge > 0 if edge else np.abs(steps) > 0)


def order_among(sample: Table, labels: NDArray[Any]) -> str | None:
    """The counter or, failing that, the clock that orders a table with these first rows."""
    for role in fields.FRAME, fields.ROW, fields.TIME, fields.DOUBTFUL:
        for name, values in sample.items():
            # The fraction of a second starts again all the time.
            if fields.is_a(name, role) and not fields.plain(name).endswith(("nosec", "nsecs")):
                steps = clocks.steps_of(values, labels)
                is_sure = fields.is_bookkeeping(name) and 2 * np.sum(steps > 0) >= len(steps)
                is_named = role is not fields.DOUBTFUL or fields.plain(name).startswith("t")
                if is_sure or (is_named and clocks.is_clock(name, values, labels)):
                    return name
    return None


def marks_among(sample: Table, labels: NDArray[Any]) -> dict[str, int]:
    """The columns that say where episodes start: by name, by their pulses or as motion leaps."""
    if len(labels) < 2:
        return {}
    steps = [np.abs(np.diff(v, axis=0)) for k, v in sample.items() if not fields.is_bookkeeping(k)]
    inside, marks = labels[1:] == labels[:-1], {}
    moves = np.hstack([np.zeros((len(inside), 0)), *steps])
    for name, values in sample.items():
        # Some recorders keep a flag up from the moment of success to the episode's end.
        if fields.is_a(name, fields.FIRST, fields.LAST) and np.isin(values, (0, 1)).all():
            marks[name] = RISES if fields.is_a(name, fields.FIRST) else FALLS
        elif values.shape[1] == 1 and not fields.has(fields.MOTION, name):
            own = np.abs(np.diff(values, axis=0))
            others = moves[:, ((moves > 0).mean(axis=0) > 0.25) & (moves != own).any(axis=0)]
            if (edge := _marking_edge(name, values.ravel(), labels, others)) is not None:
                marks[name] = edge
    return marks


def _marking_edge(name: str, values: Floats, labels: NDArray[Any], moves: Floats) -> int | None:
    inside = labels[1:] == labels[:-1]
    at = {edge: _edges(values, edge) & inside for edge in (RISES, FALLS, CHANGES)}
    if fields.is_a(name, fields.SERIES) and 0 < at[CHANGES].sum() < inside.sum() / 5:
        return CHANGES
    # A nameless gripper may open between episodes too, but it is not a single pulse.
    kinds, counts = np.unique(values, return_counts=True)
    is_pulse = len(kinds) == 2 and counts.min() <= 2 + max(at[RISES].sum(), at[FALLS].sum())
    tried = [RISES, FALLS] * bool(is_pulse) + [FALLS] * clocks.is_clock(name, values, labels)
    found = [edge for edge in (*tried, CHANGES) if _leaps(moves, at[edge], inside)]
    # Increments never leap, but pulses far apart may also lie on each file's first or last frame.
    pulses, into = values == kinds[counts.argmin()], RISES if counts.argmin() else FALLS
    if is_pulse and np.diff(np.flatnonzero(pulses)).min(initial=_PAUSE) >= _PAUSE / 2:
        ends = {into: np.append(True, ~inside), -into: np.append(~inside, True)}
        found += [edge for edge in ends if pulses[ends[edge]].all() and at[edge].any()]
    return next(iter(found), None)


def _leaps(moves: NDArray[Any], at: Flags, inside: Flags) -> bool:
    if not 0 < at.sum() < inside.sum() / 5 or not moves.size:
        return False
    longest = np.quantile(moves[inside & ~at], 0.995, axis=0)
    return bool((moves[at] > 2 * longest).any(axis=1).mean() >= 0.8)
