"""Small charts as inline SVG. They hold numbers and fixed words only, never a user's text."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats

BLUE, ORANGE, INK, GREY = "#1666c5", "#d9730d", "#1c2330", "#667085"
_MOTION_FRAMES = 100
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 14, 18, 38


def _ticks(low: float, high: float, most: int, whole: bool) -> list[float]:
    rough = max((high - low) / most, float(whole))
    decade = 10.0 ** math.floor(math.log10(rough))
    step = next(size * decade for size in (1, 2, 5, 10) if size * decade >= rough)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _span(values: ArrayLike) -> tuple[float, float]:
    low, high = float(np.min(values)), float(np.max(values))
    least = max(abs(low) * 1e-6, 1e-30) if high > low else max(abs(low) / 2, 0.5)
    return (low, high) if high - low > least else (low - least, high + least)


class Chart:
    """Axes that span `xs` and `ys`. The x axis has whole numbers, or the given `x_labels`."""

    def __init__(
        self,
        xs: ArrayLike,
        ys: ArrayLike,
        x_title: str,
        size: tuple[int, int] = (480, 240),
        x_labels: Mapping[float, str] | None = None,
    ) -> None:
        self._xs, self._ys, self.size = _span(xs), _span(ys), size
        self._marks: list[str] = []
        width, height = size
        for tick in _ticks(*self._ys, height // 32, False):
            self.line(self._xs, [tick, tick], "#e4e7ec", 1)
            self._text(_LEFT - 6, self._y(tick) + 4, f"{tick:.7g}", "end")
        whole = {tick: f"{tick:,.0f}" for tick in _ticks(*self._xs, width // 50, True)}
        for tick, text in (x_labels or whole).items():
            self._text(self._x(tick), height - _BOTTOM + 16, text)
        self._text((_LEFT + width - _RIGHT) / 2, height - 5, x_title)

    def _x(self, value: float) -> float:
        low, high = self._xs
        return _LEFT + (value - low) / (high - low) * (self.size[0] - _LEFT - _RIGHT)

    def _y(self, value: float) -> float:
        low, high = self._ys
        return _TOP + (high - value) / (high - low) * (self.size[1] - _TOP - _BOTTOM)

    def _text(
        self, x: float, y: float, text: str, anchor: str = "middle", fill: str = GREY
    ) -> None:
        place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
        self._marks.append(f'<text {place} fill="{fill}">{text}</text>')

    def _points(self, xs: ArrayLike, ys: ArrayLike) -> str:
        pairs = zip(np.ravel(xs).tolist(), np.ravel(ys).tolist(), strict=True)
        return " ".join(f"{self._x(x):.1f},{self._y(y):.1f}" for x, y in pairs)

    def line(self, xs: ArrayLike, ys: ArrayLike, colour: str = BLUE, width: float = 2) -> None:
        points = self._points(xs, ys)
        # A line through one point is drawn only if the point is given twice.
        points = points if " " in points else f"{points} {points}"
        self._marks.append(
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{width}" '
            'stroke-linejoin="round" stroke-linecap="round"/>'
        )

    def area(self, xs: ArrayLike, lows: ArrayLike, highs: ArrayLike, colour: str) -> None:
        outline = f"{self._points(xs, lows)} {self._points(np.flip(xs), np.flip(highs))}"
        self._marks.append(f'<polygon points="{outline}" fill="{colour}"/>')

    def dot(self, x: float, y: float, text: str) -> None:
        self.line([x], [y], BLUE, 8)
        self._text(self._x(x), self._y(y) - 8, text, fill=INK)

    def svg(self) -> str:
        box = f'viewBox="0 0 {self.size[0]} {self.size[1]}"'
        return f'<svg {box} font-size="11" font-family="sans-serif">{"".join(self._marks)}</svg>'


def histogram(counts: Mapping[int, int], x_title: str) -> Chart:
    """The percentage of `counts` at each whole number, in 60 bars at most."""
    low, high = min(counts), max(counts)
    width = (high - low) // 60 + 1
    bars = np.bincount([(at - low) // width for at in counts], list(counts.values()))
    shares = 100 * bars / bars.sum()
    chart = Chart([low - 1, low + len(bars) * width], [0, shares.max()], x_title)
    for index, share in enumerate(shares.tolist()):
        left = low - 0.5 + index * width
        chart.area([left + 0.08 * width, left + 0.92 * width], [0, 0], [share, share], BLUE)
    return chart


def trajectory(original: ArrayLike, decoded: ArrayLike, tolerance: float) -> Chart:
    """One channel, with the band that the decoded line must stay in."""
    wanted = np.asarray(original, np.float64)
    frames, low, high = np.arange(len(wanted)), wanted - tolerance, wanted + tolerance
    chart = Chart(frames, np.concatenate([low, high, np.asarray(decoded)]), "frame", (320, 180))
    chart.area(frames, low, high, "#d5dbe5")
    chart.line(frames, decoded, BLUE, 2.4 if len(frames) > 1 else 9)
    chart.line(frames, wanted, INK, 1 if len(frames) > 1 else 4)
    return chart


def motion(original: Floats, ours: Floats, theirs: Floats | None) -> tuple[Chart, Chart]:
    """Velocity and acceleration, from velocities (B, T, channels), in a chunk that moves well."""
    travel = np.abs(original).sum(axis=1)
    chunk = np.argsort(travel.max(axis=1))[len(travel) * 3 // 4]
    own = np.s_[chunk, :_MOTION_FRAMES, travel[chunk].argmax()]
    lines = {ORANGE: theirs, BLUE: ours, INK: original}

    def chart(order: int) -> Chart:
        drawn = {c: np.diff(v[own], order) for c, v in lines.items() if v is not None}
        frames = 1 + order + np.arange(len(drawn[INK]))
        made = Chart(frames, list(drawn.values()), "frame")
        for colour, values in drawn.items():
            made.line(frames, values, colour, 1 if colour == INK else 2)
        return made

    return chart(0), chart(1)


def curve(factors: Sequence[float], tokens: Sequence[float]) -> Chart:
    xs = np.log2(factors).tolist()
    labels = {x: f"{factor:g} &times;" for x, factor in zip(xs, factors, strict=True)}
    span = [min(xs) - 0.3, max(xs) + 0.3]
    chart = Chart(span, [0, 1.1 * max(tokens)], "multiple of the tolerances", x_labels=labels)
    chart.line(xs, tokens)
    for x, mean in zip(xs, tokens, strict=True):
        chart.dot(x, mean, f"{mean:.1f}")
    return chart


def coverage(uses: ArrayLike) -> Chart:
    """The percentage of all tokens that the commonest n ids make up."""
    totals = np.concatenate([[0], np.sort(uses)[::-1].cumsum()])
    ranks = np.unique([0, *np.geomspace(1, len(totals) - 1, 200).round().astype(int)])
    chart = Chart(ranks, [0, 100], "ids, commonest first")
    chart.line(ranks, 100 * totals[ranks] / max(1, totals[-1]))
    return chart
