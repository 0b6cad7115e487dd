"""What a column's values say of time: whether it counts or ticks, and at what rate."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..errors import warn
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


def steps_of(values: NDArray[Any], labels: NDArray[Any], sort: bool = False) -> Floats:
    """A column's steps (N,) within each episode, in the rows' order or in that of their values."""
    rows = np.lexsort((values, labels)) if sort else np.argsort(labels, kind="stable")
    steps = np.diff(values[rows].astype(np.float64))[labels[rows][1:] == labels[rows][:-1]]
    return np.asarray(steps[np.isfinite(steps)])


def _ticks(steps: Floats) -> Floats:
    """The steps that are one frame long, give or take jitter."""
    usual = np.median(steps) if len(steps) else 0.0
    return steps[np.abs(steps - usual) < 0.75 * usual]


def is_steady(steps: Floats) -> bool:
    """A clock may jitter, drop frames and start again, but it does not turn round."""
    ticks = _ticks(steps)
    if not len(ticks) or len(ticks) < 0.8 * len(steps):
        return False
    return bool(np.mean((steps < 0) & (steps > -2 * ticks.mean())) < 0.03)


def counts(steps: Floats) -> bool:
    """Whether most steps are the same, and the others only skip some."""
    usual = np.median(steps) if len(steps) else 0.0
    is_usual = np.abs(steps - usual) <= 0.04 * usual
    return bool(usual > 0 and is_usual.mean() >= 0.5 and np.mean(steps > 0.9 * usual) >= 0.9)


def keeps_its_pace(steps: Floats) -> bool:
    """A joint may rise for a long time too, but it speeds up and slows down."""
    if len(steps) < 19 or not is_steady(steps):
        return False
    ticks = _ticks(steps)
    paces = [quarter.mean() for quarter in np.array_split(ticks, 4)]
    noise = np.diff(ticks).std() / np.sqrt(len(ticks) / 2)
    return bool(np.ptp(paces) <= 0.01 * ticks.mean() + 5 * noise)


def turns_round(steps: Floats) -> bool:
    """Whether it often goes back by an ordinary step. A counter goes back only to start again."""
    if len(steps) < 19 or not steps.any():
        return False
    usual = np.median(np.abs(steps[steps != 0]))
    return bool(np.sum((steps < 0) & (steps > -3 * usual)) > max(4, 0.03 * np.sum(steps != 0)))


def glides(steps: Floats) -> bool:
    """Whether its pace keeps changing by more than jitter explains, as a joint's does."""
    if len(steps) < 19:
        return False
    changes = np.abs(np.diff([part.mean() for part in np.array_split(steps, 6)]))
    noise = np.diff(steps).std() / np.sqrt(len(steps) / 6)
    return bool(np.median(changes) > 0.01 * steps.mean() + 3 * noise)


def is_date(value: float, unit: float) -> bool:
    """Whether it could be a recording's time since 1970."""
    return unit <= 1 and 1e9 < value * unit < 4e9


def are_dates(values: NDArray[Any]) -> bool:
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    return any(is_date(low, unit) and is_date(high, unit) for unit in _UNITS)


def rate_of(name: str, values: NDArray[Any], steps: Floats) -> float | None:
    """Frames a second, from a steady clock whose name or size gives its unit."""
    if len(steps) < 3 or not is_steady(steps):
        return None
    ticks, words = _ticks(steps), re.findall(r"[^\W\d_]+", name.lower())
    step, size = float(ticks.mean()), float(np.nanmedian(values))
    named = [unit for unit, text in _UNITS.items() if any(re.fullmatch(text, w) for w in words)]
    since_1970 = [unit for unit in _UNITS if is_date(size, unit)]
    units = named or [unit for unit in _UNITS if unit <= 1]
    unit = next((unit for unit in units if 0.0005 <= step * unit <= 0.5001), None)
    is_guess = not named and unit not in (1, *since_1970)
    if unit is None or (is_guess and step < 2):
        return None  # A step of 1 is as likely a second or a frame as a millisecond.
    rate = 1 / (step * unit)
    if unit == 1e-3 and is_guess:
        warn(f"{name!r} is taken to be in milliseconds. If it is not, pass --fps (fps=).")
    doubt = max(0.0005, min(3 * ticks.std() / step / np.sqrt(len(ticks)), _SAME_RATE / 2))
    return float(round(rate)) if abs(rate - round(rate)) < doubt * rate else round(rate, 2)


def differ(one: float, other: float) -> bool:
    return abs(one / other - 1) > _SAME_RATE


def common_rate(rates: Mapping[Any, float | None]) -> float | None:
    """The one rate of several files or datasets, each of which may have none."""
    known = sorted(rate for rate in rates.values() if rate is not None)
    if not known:
        return None
    middle = known[len(known) // 2]
    if differ(known[0], middle) or differ(known[-1], middle):
        places = {rate: place for place, rate in rates.items() if rate is not None}
        listed = some(f"{rate:g} in {place}" for rate, place in places.items())
        warn(
            f"The frame rates differ ({listed}), so the dataset is given none. The same ids would "
            "stand for motion at different speeds: keep each rate in a folder of its own."
        )
        return None
    if unknown := [place for place, rate in rates.items() if rate is None]:
        warn(f"{some(unknown)}: no frame rate is recorded, so the others' is assumed.")
    return middle
