"""Which columns of a table say where a row belongs, judged by their names and their values."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import clocks, fields
from .layout import Table

SAMPLE_ROWS = 300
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


def judge(names: Sequence[str], sample: Table) -> Bookkeeping:
    """`sample` has the first rows of the columns of single numbers, and of the episode's."""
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
    if not set(names) - {*reasons, *ticking}:  # Then it is the motion itself that is steady.
        ticking = {name: reason for name, reason in ticking.items() if reason != GUESSED}
    reasons = {k: v for k, v in reasons.items() if not fields.is_doubtful(k)} | ticking
    kept = [name for name in columns if name in reasons]
    # A stamp's nanoseconds start again every second.
    whole = [name for name in ticking if not re.search(r"n(ano)?secs?$", fields.plain(name))]
    orders = (fields.find(role, kept) for role in (fields.FRAME, fields.ROW, fields.TIME))
    order = next(filter(None, (*orders, *whole)), None)
    rates = (
        clocks.rate_of(name, columns[name], steps)
        for name in kept
        if fields.is_time(name)
        for steps in (clocks.steps_of(columns[name], labels, sort) for sort in (False, True))
    )
    return Bookkeeping(keys._replace(order=order), next(filter(None, rates), None), reasons)


def _why_a_clock(
    name: str, values: NDArray[Any], labels: NDArray[Any], names: Sequence[str]
) -> str | None:
    text, steps = fields.plain(name), clocks.steps_of(values, labels)
    is_whole = not np.nansum(values % 1)
    if fields.FRAME.fullmatch(text):
        return "it counts the frames" if is_whole else None
    if fields.ROW.fullmatch(text):
        is_counter = not len(steps) or clocks.counts(steps) or _is_shuffled(values, labels, steps)
        return "it counts the rows" if is_whole and is_counter else None
    if fields.is_time(name) and (fields.orders(name) or not _names_motion(name, names)):
        rises = not len(steps) or (steps.min() >= 0 and np.mean(steps > 0) > 0.5)
        if rises or clocks.is_steady(steps) or _is_shuffled(values, labels, steps):
            return "it is a clock"
    if _COUNT_WORD.search(text) and is_whole and clocks.counts(steps):
        return "it counts the frames"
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
