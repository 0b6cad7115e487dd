"""Whether a column counts or ticks, and the frame rate that it gives."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..errors import warn
from . import fields
from .text import some

_UNITS = {
    1e-9: r"ns|nsecs?|nanos(ec(ond)?s?)?",
    1e-6: "[u\u00b5\u03bc]s(ecs?)?|micros(ec(ond)?s?)?",
    1e-3: r"ms|msecs?|millis(ec(ond)?s?)?",
    1.0: r"s|secs?|seconds",
    60.0: r"min|h",
}
# Rates that are nearer than this share are one rate, measured twice.
_SAME_RATE = 0.03
# A shorter rise proves nothing of a column whose name gives no hint.
_FEWEST_STEPS = 19


def steps_of(values: NDArray[Any], labels: NDArray[Any]) -> Floats:
    """A column's steps (N,) within each episode, after sorting if its rows are shuffled."""
    for rows in np.argsort(labels, kind="stable"), np.lexsort((values, labels)):
        steps = np.diff(values[rows].astype(np.float64))[labels[rows][1:] == labels[rows][:-1]]
        steps = steps[np.isfinite(steps)]
        if not len(steps) or np.mean(steps < 0) < 0.2 or np.abs(steps).mean() < np.std(values) / 4:
            break
    return np.asarray(steps)


def _ticks(steps: Floats) -> Floats:
    """The steps that are one frame long, give or take jitter; none unless most are."""
    usual = np.median(steps) if len(steps) else 0.0
    ticks = steps[np.abs(steps - usual) < 0.75 * usual]
    return ticks if len(ticks) >= 0.8 * len(steps) else ticks[:0]


def is_clock(name: str, values: NDArray[Any], labels: NDArray[Any]) -> bool:
    """Whether it rises at one pace. A joint may rise for long too, but its speed changes."""
    steps, is_hinted = steps_of(values, labels), fields.is_a(name, fields.DOUBTFUL)
    if len(steps) < _FEWEST_STEPS:
        return is_hinted and bool((steps > 0).all())
    usual = np.median(steps)
    # A clock may jitter, pause and start again, but it does not turn round.
    if usual <= 0 or np.mean((steps < 0) & (steps > -3 * usual)) > 0.03:
        return False
    if _date_unit(values):
        return True
    ticks = steps[(steps >= 0) & (steps < 10 * usual)] if is_hinted else _ticks(steps)
    if len(ticks) < 8:
        return False
    paces = [quarter.mean() for quarter in np.array_split(ticks, 4)]
    noise = np.diff(ticks).std() / np.sqrt(len(ticks) / 2)
    return bool(np.ptp(paces) <= 0.01 * usual + 5 * noise)


def _date_unit(values: NDArray[Any]) -> float | None:
    """The unit in which they could be a recording's times since 1970."""
    size = float(np.nanmedian(values))
    return next((unit for unit in _UNITS if unit <= 1 and 1e9 < size * unit < 4e9), None)


def rate_of(name: str, values: NDArray[Any], labels: NDArray[Any]) -> float | None:
    """Frames a second, if this is a steady clock whose name or size gives its unit."""
    if len(ticks := _ticks(steps_of(values, labels))) < 3:
        return None
    words, dated = re.findall(r"[^\W\d_]+", name.lower()), _date_unit(values)
    if not (dated or fields.is_a(name, fields.TIME) or is_clock(name, values, labels)):
        return None
    named = [unit for unit, text in _UNITS.items() if any(re.fullmatch(text, w) for w in words)]
    if not (named or dated or "t" in words or fields.is_a(name, fields.TIME)):
        return None
    # Steps of a few dozen are as likely a simulator's ticks as milliseconds.
    step, units = float(ticks.mean()), named or [dated or 1.0, 1e-6, 1e-9]
    if not (unit := next((unit for unit in units if 0.0005 <= step * unit <= 0.5001), None)):
        return None
    rate = 1 / (step * unit)
    doubt = max(0.0005, min(3 * ticks.std() / step / np.sqrt(len(ticks)), _SAME_RATE / 2))
    return float(round(rate)) if abs(rate - round(rate)) < doubt * rate else round(rate, 2)


def common_rate(rates: Mapping[Any, float | None]) -> float | None:
    """The one rate of several files or datasets, if most give it and none gives another."""
    known = sorted(rate for rate in rates.values() if rate is not None)
    if 2 * len(known) <= len(rates):
        return None
    middle = known[len(known) // 2]
    if max(known[-1] - middle, middle - known[0]) <= _SAME_RATE * middle:
        return middle
    places = {rate: place for place, rate in rates.items() if rate is not None}
    listed = some(f"{rate:g} in {place}" for rate, place in places.items())
    warn(
        f"The frame rates differ ({listed}), so the dataset is given none. The same ids would "
        "stand for motion at different speeds: keep each rate in a folder of its own."
    )
    return None
