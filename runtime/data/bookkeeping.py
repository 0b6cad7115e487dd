"""Where a table's rows belong: the columns that say so, by name and by value, and their order."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import ActionCodec2Error, warn
from . import clocks, fields
from .layout import Batches, Table

SAMPLE_ROWS = 300
_CLOCK = "it is a clock"
GUESSED = "it rises as steadily as a clock"
_COUNT_WORD = re.compile(r"(^|_)(seq\w*|frames?|steps?|count\w*|iter\w*|cycle|i|k|n|no|num)(_|$)")
_MOTION_WORD = re.compile(r"(^|_)(d?r?[xyz]|[jq]|joint|pos\w*|roll|pitch|yaw|angle)\d*(_|$)")


class Keys(NamedTuple):
    """The columns that give a row's episode, its place in it, or the ends of episodes."""

    episode: str | None = None
    order: str | None = None
    flags: tuple[str, ...] = ()

    def labelled(self, tables: Iterable[Table]) -> Iterator[tuple[NDArray[Any], Table]]:
        """Consecutive batches of rows, each with its rows' episodes."""
        number, before = 0, None
        for table in tables:
            if self.episode:
                yield table[self.episode].reshape(-1), table
                continue
            marks = np.zeros((2, len(next(iter(table.values())))), bool)
            for flag in self.flags:
                marks[int(bool(fields.find(fields.FIRST, [flag])))] |= table[flag].ravel() > 0
            marks = np.hstack([marks[:, :1] if before is None else before, marks])
            # Some recorders keep a flag up from the moment of success to the episode's end.
            ends, firsts = np.diff(marks.astype(np.int8))
            labels = number + np.cumsum((ends < 0) | (firsts > 0))
            number, before = labels[-1], marks[:, -1:]
            yield labels, table


class Bookkeeping(NamedTuple):
    """A table's keys, any frame rate, and why each of these columns is no part of the action."""

    keys: Keys
    fps: float | None
    reasons: dict[str, str]


def flags_among(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(
        n for n in names if fields.find(fields.FIRST, [n]) or fields.find(fields.LAST, [n])
    )


def judge(names: Sequence[str], sample: Table, batches: Batches | None = None) -> Bookkeeping:
    """`sample` has the first rows of the columns of single numbers, and of the episode's.

    With `batches`, a column whose name leaves a doubt must be a clock or a counter to the end.
    """
    episode = fields.find(fields.EPISODE, names)
    keys = Keys(episode, None, () if episode else flags_among(sample))
    reasons = {name: fields.BY_NAME for name in names if fields.is_bookkeeping(name)}
    if not sample:
        return Bookkeeping(keys, None, reasons)
    labels = next(keys.labelled([sample]))[0]
    numbers = {k: v.ravel() for k, v in sample.items() if k != episode and k not in keys.flags}
    columns = {name: np.where(np.isinf(values), np.nan, values) for name, values in numbers.items()}
    ticking = {
        name: reason
        for name, values in columns.items()
        if (reason := _why_a_clock(name, values, labels, names))
    }
    for name in _moving_later(ticking, columns, names, batches) if batches else ():
        del ticking[name]
    if not set(names) - {*reasons, *ticking}:  # Then it is the motion itself that is steady.
        ticking = {name: reason for name, reason in ticking.items() if reason != GUESSED}
    masks = (name for name in columns if fields.find(fields.MASK, [name]))
    unlike_masks = [name for name in masks if _is_continuous(columns[name])]
    reasons = {
        name: reason
        for name, reason in reasons.items()
        if not fields.is_doubtful(name) and name not in unlike_masks
    } | ticking
    times = [name for name in columns if name in reasons and fields.is_time(name)]
    times += [name for name in ticking if ticking[name] == _CLOCK and name not in times]
    kept = [name for name in columns if name in ticking or name in times]
    # A stamp's nanoseconds start again every second.
    whole = [name for name in ticking if not re.search(r"n(ano)?secs?$", fields.plain(name))]
    orders = (fields.find(role, kept) for role in (fields.FRAME, fields.ROW, fields.TIME))
    order = next(filter(None, (*orders, *whole)), None)
    rates = (
        clocks.rate_of(name, columns[name], steps)
        for name in times
        for steps in (clocks.steps_of(columns[name], labels, sort) for sort in (False, True))
    )
    return Bookkeeping(keys._replace(order=order), next(filter(None, rates), None), reasons)


def _is_continuous(values: NDArray[Any]) -> bool:
    return len(np.unique(values[values % 1 > 0])) > 10


def _moving_later(
    ticking: dict[str, str], columns: Table, names: Sequence[str], batches: Batches
) -> Iterator[str]:
    """Those that would otherwise be in the action, and that rise steadily only at first."""
    has_action = any(map(fields.is_action, names))
    doubted = [
        name
        for name, values in columns.items()
        if ticking.get(name) == GUESSED
        or (
            name in ticking
            and len(values) >= SAMPLE_ROWS
            and (fields.is_action(name) or not has_action)
            and (fields.is_doubtful(name) or not fields.is_bookkeeping(name))
            and not fields.is_surely_time(name)
            and (np.diff(values) > 0).all()
        )
    ]
    parts = list(batches(doubted)) if doubted else []
    for name in doubted:
        steps = np.diff(np.concatenate([part[name].ravel() for part in parts]).astype(np.float64))
        if (
            not clocks.keeps_its_pace(steps)
            if ticking[name] == GUESSED
            else clocks.turns_round(steps)
        ):
            yield name


def _why_a_clock(
    name: str, values: NDArray[Any], labels: NDArray[Any], names: Sequence[str]
) -> str | None:
    text, steps = fields.plain(name), clocks.steps_of(values, labels)
    is_whole = not np.nansum(values % 1)
    if fields.FRAME.fullmatch(text):
        is_still = len(steps) >= 19 and not steps.any()
        moves = clocks.turns_round(steps) and not _is_shuffled(values, labels, steps)
        is_counter = not (moves if fields.is_doubtful(name) else is_still)
        return "it counts the frames" if is_whole and is_counter else None
    if fields.ROW.fullmatch(text):
        is_counter = not len(steps) or clocks.counts(steps) or _is_shuffled(values, labels, steps)
        return "it counts the rows" if is_whole and is_counter else None
    only_rises = steps.any() and steps.min() >= 0
    if only_rises and clocks.are_dates(values) and not _names_motion(name, names):
        return _CLOCK
    if fields.is_time(name):
        is_sure = fields.is_surely_time(name)
        rises = not len(steps) or (only_rises and (is_sure or np.mean(steps > 0) > 0.5))
        is_mixed = (steps > 0).any() and _is_shuffled(values, labels, steps)
        ticks = rises or is_mixed or clocks.is_steady(steps)
        ticks = ticks and (is_sure or not clocks.glides(steps))
        if clocks.keeps_its_pace(steps) if _names_motion(name, names) else ticks:
            return _CLOCK
    if _COUNT_WORD.search(text) and is_whole and clocks.counts(steps):
        return "it counts the frames"
    if re.search(r"_(id|idx|index)$", text) and len(steps) >= 19 and (steps == 1).all():
        return "it counts the rows"
    if fields.is_bookkeeping(name) or _names_motion(name, names):
        return None
    return GUESSED if clocks.keeps_its_pace(steps) else None


def _is_shuffled(values: NDArray[Any], labels: NDArray[Any], steps: NDArray[Any]) -> bool:
    """Whether it is a counter whose rows are out of order. A sample may hold only some of them."""
    ordered = clocks.steps_of(values, labels, sort=True)
    is_scattered = len(steps) >= 50 and np.abs(steps).mean() > np.nanstd(values) / 2
    is_whole = not np.nansum(values % 1)
    return bool(ordered.all() and (clocks.counts(ordered) or (is_scattered and is_whole)))


def _names_motion(name: str, names: Sequence[str]) -> bool:
    """As `x` does, and `motor_1` beside `motor_2`. A file with no header has no such names."""
    stems = [re.sub(r"\d+", "", each) for each in names]
    stem = stems[list(names).index(name)]
    if stem != "column_" and stems.count(stem) > 1:
        return True
    is_marked = fields.is_action(name) or fields.is_state(name)
    return is_marked or bool(_MOTION_WORD.search(fields.plain(name)))


def in_order(where: str, table: Table, key: str | None) -> Table:
    """The rows sorted by the column `key`, if it counts them. Repeats are refused, gaps named."""
    if key is None or len(table[key]) < 2:
        return table
    order = table[key].reshape(-1).astype(np.float64)
    if not np.isfinite(order).all():
        raise ActionCodec2Error(f"{where} has a row with no {key!r}. Fill it in.")
    is_counter = fields.orders(key) and not fields.find(fields.TIME, [key])
    falls, rows = np.diff(order) < 0, np.argsort(order, kind="stable")
    steps = np.diff(order[rows])
    # A coarse clock may repeat itself, but then it cannot put rows in order.
    if not steps.all() and fields.orders(key) and (is_counter or falls.any()):
        raise ActionCodec2Error(
            f"{where} has {key!r} {order[rows][np.argmin(steps)]:.15g} twice. Remove the repeated "
            "rows or, if they are separate recordings, give each its own episode_index."
        )
    if falls.any() and not is_counter:
        is_even = steps.min() > 0.9 * np.median(steps)
        is_shuffled = falls.mean() > 0.2 and clocks.is_steady(steps)
        if not (fields.orders(key) and (is_even or is_shuffled)):
            warn(
                f"{where} keeps its order of rows, though {key!r} goes back after row "
                f"{falls.argmax() + 1}. If a recording starts there, add an episode_index column."
            )
            return table
        warn(f"{where} is not in the order of {key!r}; its rows have been sorted.")
    usual = steps.min() if is_counter else 1.9 * np.median(steps)
    if usual and len(gaps := np.flatnonzero(steps > usual)):
        warn(
            f"{where} lacks frames: {key!r} jumps from {order[rows[gaps[0]]]:.15g} to "
            f"{order[rows[gaps[0] + 1]]:.15g} (gaps: {len(gaps)}). Rows are read as consecutive."
        )
    return {name: values[rows] for name, values in table.items()} if falls.any() else table
