"""The page's sections about single columns: their errors, and their paths."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..arrays import Floats
from ..fitting.evaluation import ColumnError
from ..spaces import so3
from ..spaces.component import Component
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace
from ..windows.window_coder import Coded
from . import charts
from .markup import figure, group, paragraph, table, text

_PLOTTED_FRAMES = 300


def errors_section(columns: Sequence[ColumnError]) -> Iterator[str]:
    yield "<h2>Error per column</h2>"
    kinds = " ".join(column.kind for column in columns)
    sums = "delta" in kinds or "acceleration" in kinds
    yield paragraph(
        "Each column is in its own unit, or as in the data where none is named.",
        "Increments are measured on the position that they add up to." * sums,
        "All the columns of a rotation give the angle between the two orientations."
        * ("rotation" in kinds),
    )
    yield table(
        ["Column", "Kind", "Unit", "Tolerance", "RMSE", "Worst error", "Worst, in tolerances"],
        (
            [
                text(name),
                kind,
                text(unit or ""),
                *(f"{size:.4g}" for size in (tolerance, rmse, worst)),
                f"{worst / tolerance:.3f}",
            ]
            for name, kind, unit, tolerance, rmse, worst in columns
        ),
    )


def _paths(part: Component, coded: Coded) -> tuple[list[Floats], str]:
    """The original and the decoded path (T, channels) that the tolerance bounds, and what it is."""
    both = [coded.chunks, coded.decoded.astype(np.float64)]
    paths = [part.to_trajectory(actions, coded.start)[0] for actions in both]
    if isinstance(part, Rotation):
        # Near half a turn the shortest vectors of two close rotations may be opposite.
        wanted, got = (so3.log(path) for path in paths)
        other = got * (1 - 2 * np.pi / np.maximum(so3.norm(got), 1e-9))[:, None]
        flipped = so3.norm(other - wanted) < so3.norm(got - wanted)
        return [wanted, np.where(flipped[:, None], other, got)], "rotation from the anchor"
    if not isinstance(part, Linear):
        return paths, "levels"
    if part.mode in ("absolute", "velocity"):
        what, origin = "position" if part.is_position else "velocity", part.origin(coded.start, 1)
        return [(path + origin) * part.scale for path in paths], what
    return [path * part.scale for path in paths], "distance from the start"


def trajectory_charts(
    space: ActionSpace, names: Sequence[str], coded: Coded
) -> Iterator[tuple[str, str, charts.Chart]]:
    """For each channel of one chunk: its name, what is plotted, and the chart."""
    tolerances = space.tolerances
    for part in space.components:
        (wanted, got), what = _paths(part, coded)
        unit = f", in {part.unit}" if part.unit else ""
        for axis, column in enumerate(part.channels):
            name = names[column]
            if isinstance(part, Rotation):
                name = f"{names[part.columns[0]]} to {names[part.columns[-1]]}: about {'xyz'[axis]}"
            lines = wanted[:_PLOTTED_FRAMES, axis], got[:_PLOTTED_FRAMES, axis]
            yield name, what + unit, charts.trajectory(*lines, float(tolerances[column]))


def trajectory_grid(space: ActionSpace, names: Sequence[str], coded: Coded) -> str:
    figures = [
        figure(f"{text(name)}<small>{text(what)}</small>", chart)
        for name, what, chart in trajectory_charts(space, names, coded)
    ]
    is_cut = coded.chunks.shape[1] > _PLOTTED_FRAMES
    cut = paragraph(f"Only the first {_PLOTTED_FRAMES} frames are drawn.") if is_cut else ""
    return cut + group("grid", *figures)
