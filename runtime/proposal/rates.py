"""Columns that are speeds, as shown by the columns beside them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from ..arrays import Floats
from ..data.fields import has
from .clues import FIRM, Clue, from_name
from .survey import Survey

_BASE = re.compile(r"base|wheels?|drive|chassis|mobile")
_ARM = re.compile(r"arms?|joints?|j|q|eef?|tcp|fingers?|hands?|rot\w*|r[xyz]|roll|pitch")
# How many increments one arm has, or two that follow each other with no gripper between them.
_ARMS = (1, 2, 3, 4, 5, 6, 7, 12, 14)


def derivatives(stretches: Sequence[Floats], names: Sequence[str]) -> dict[int, Clue]:
    """The columns that say how fast others change, as dq does beside q."""
    runs = [run for run in stretches if len(run) > 2]
    if sum(map(len, runs)) < 30:
        return {}
    values = np.concatenate([run[1:-1] for run in runs])
    before, after = (
        np.concatenate([np.diff(run, axis=0)[part] for run in runs])
        for part in (slice(-1), slice(1, None))
    )
    # A recorder may take the step into a frame, the step out of it, or both.
    changes, columns = np.stack([before, after, (before + after) / 2]), np.arange(len(names))
    products = (changes.swapaxes(1, 2) @ values).reshape(-1, len(names))
    squares, own = np.square(changes).sum(axis=1).ravel(), np.square(values).sum(axis=0)
    likeness = products / np.maximum(np.sqrt(np.outer(squares, own)), 1e-300)
    rows = (likeness * np.tile(1 - np.eye(len(names)), (3, 1))).argmax(axis=0)
    best, offsets = likeness[rows, columns], columns - rows % len(names)
    slopes = products[rows, columns] / np.maximum(squares[rows], 1e-300)
    found, half = {}, len(names) // 2
    for column, name in enumerate(names):
        # One likeness may be chance, as on a circle. Names, or a pattern of several, are not.
        alike = (best > 0.9) & (offsets == offsets[column]) & (offsets != 0)
        alike &= np.abs(slopes - slopes[column]) < 0.2 * slopes[column]
        is_named = (clue := from_name(name)) is not None and clue.is_rate
        is_pattern = alike.sum() >= 3 or (alike.sum() == 2 == abs(offsets[column]) == half)
        if (is_named and offsets[column] and best[column] > 0.6) or (alike[column] and is_pattern):
            of = names[source := column - offsets[column]] or f"column {source}"
            found[column] = Clue("velocity", f"it is how fast {of} changes", FIRM)
            if 0.75 < slopes[column] < 1.5:
                found[column] = Clue("delta", f"it is how much {of} changes in a frame", FIRM)
    # An idle joint shows nothing, and goes with the others of its half, or of its name.
    if len(found) > half / 2 and all(offsets[column] == half for column in found):
        clue = next(iter(found.values()))._replace(reason="the columns beside it are")
        found = dict.fromkeys(range(half, 2 * half), clue) | found
    stems = [re.sub(r"[\W\d_]+", "", name.lower()) for name in names]
    shown = {
        stems[column]: clue._replace(reason="its namesakes are")
        for column, clue in found.items()
        if stems[column]
    }
    if "q" in stems:  # Controllers that log both mean a speed by it.
        shown.setdefault("dq", Clue("velocity", "it is named dq, beside q", FIRM))
    return {at: shown[stem] for at, stem in enumerate(stems) if stem in shown} | found


def beside_an_arm(rates: Sequence[int], names: Sequence[str], survey: Survey) -> list[int]:
    """Of the columns that look like increments, those that no arm accounts for."""
    if base := [column for column in rates if has(_BASE, names[column])]:
        return base
    grouped = groupby(enumerate(rates), lambda pair: pair[1] - pair[0])
    runs = [[column for _, column in run] for _, run in grouped]
    arms = [run for run in runs if len(run) in _ARMS]
    small = [run for run in runs if len(runs) > 1 and len(run) < 5 + (max(map(len, runs)) > 5)]
    odd = [run for run in runs if run not in arms]
    odd += [run for run in small if len(run) > 1 and max(map(len, arms)) >= 5]
    # Each arm has a gripper. A further switch may turn on a base at either end of an arm's columns.
    if sum(len(own) == 2 for own in survey.levels.values()) > sum(len(run) > 2 for run in runs):
        ends = [(run[:n], run[-n:]) for run in runs for n in range(min(len(run) - 3, 4), 0, -1)]
        small += [end for pair in ends for end in pair]
    odd = odd or [run for run in small if switch_that_stops(survey, run) is not None]
    return sorted({column for run in odd for column in run if not has(_ARM, names[column])})


def switch_that_stops(survey: Survey, columns: Sequence[int]) -> int | None:
    """A two-valued column in one of whose positions all of these are exactly 0."""
    values = survey.values
    rests = np.abs(values[:, columns]).max(axis=1) == 0
    for column, own in survey.levels.items():
        for is_set in (values[:, column] == level for level in own if len(own) == 2):
            is_gate = is_set.any() and rests[is_set].all() and column not in columns
            if is_gate and not is_set.all() and rests[~is_set].mean() < 0.5:
                return column
    return None


def clipping_limits(values: Floats) -> tuple[float, float] | None:
    """Those of a velocity (frames,) that its controller clips, or that is scaled to ±1."""
    top = float(np.abs(values).max())
    is_clipped = np.mean(np.abs(values) == top) > 0.01 and len(np.unique(values)) > 11
    if 0.95 < top <= 1:
        return -1.0, 1.0
    return (-top, top) if is_clipped and float(f"{top:.2g}") == round(top, 6) else None
