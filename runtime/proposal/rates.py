"""Columns that are speeds, as shown by the columns beside them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby

import numpy as np

from ..arrays import Floats
from ..data.fields import has
from .clues import FIRM, Clue, from_name

_BASE = re.compile(r"base|wheels?|drive|chassis|mobile")
_ARM = re.compile(r"arms?|joints?|j|q|eef?|tcp|fingers?|hands?|rot\w*|r[xyz]|roll|pitch")
# How many increments one arm has, or two that follow each other with no gripper between them.
_ARMS = (1, 2, 3, 4, 5, 6, 7, 12, 14)


def derivatives(stretches: Sequence[Floats], names: Sequence[str]) -> dict[int, Clue]:
    """The columns that say how fast others change, as dq does beside q."""
    runs = [run for run in stretches if len(run) > 2]
    if sum(map(len, runs)) < 30:
        return {}
    values = np.concatenate(runs)
    changes = np.concatenate([np.gradient(run, axis=0) for run in runs])
    products, squares = changes.T @ values, np.square(changes).sum(axis=0)
    sizes = np.sqrt(np.outer(squares, np.square(values).sum(axis=0)))
    likeness = products / np.maximum(sizes, 1e-300) * (1 - np.eye(len(names)))
    sources, columns = likeness.argmax(axis=0), np.arange(len(names))
    best, slopes = likeness[sources, columns], products[sources, columns]
    slopes = slopes / np.maximum(squares[sources], 1e-300)
    found = {}
    for column, name in enumerate(names):
        # One likeness may be chance, as on a circle. Names, or three in one pattern, are not.
        alike = (best > 0.95) & (sources - columns == sources[column] - column)
        alike &= np.abs(slopes - slopes[column]) < 0.2 * slopes[column]
        is_named = (clue := from_name(name)) is not None and clue.is_rate
        if (is_named and best[column] > 0.7) or (alike[column] and alike.sum() >= 3):
            of = names[sources[column]] or f"column {sources[column]}"
            found[column] = Clue("velocity", f"it is how fast {of} changes", FIRM)
            if 0.5 < slopes[column] < 1.5:
                found[column] = Clue("delta", f"it is how much {of} changes in a frame", FIRM)
    # An idle joint shows nothing, and goes with the others of its name.
    stems = [re.sub(r"\d+", "", name) for name in names]
    shown = {stems[column]: clue for column, clue in found.items() if stems[column]}
    return {at: shown[stem] for at, stem in enumerate(stems) if stem in shown} | found


def beside_an_arm(rates: Sequence[int], names: Sequence[str]) -> list[int]:
    """Of the columns that only their values call increments, those that no arm accounts for."""
    if base := [column for column in rates if has(_BASE, names[column])]:
        return base
    grouped = groupby(enumerate(rates), lambda pair: pair[1] - pair[0])
    runs = [[column for _, column in run] for _, run in grouped]
    arms = [run for run in runs if len(run) in _ARMS]
    longest = max(map(len, arms), default=0)
    odd = [run for run in runs if run not in arms or (longest >= 5 and 1 < len(run) < 5)]
    return [column for run in odd for column in run if not has(_ARM, names[column])]


def switch_that_stops(
    values: Floats, columns: Collection[int], levels: Mapping[int, Floats]
) -> int | None:
    """A two-valued column in one of whose positions all of these are exactly 0."""
    rests = ~values[:, list(columns)].any(axis=1)
    for column, own in levels.items():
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
