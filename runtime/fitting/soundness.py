"""Refusals of a fit whose codec would keep its bound, and still move the robot wrongly."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..arrays import Flags, Floats
from ..errors import ActionCodec2Error
from ..spaces import so3
from ..spaces.component import Motion
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace
from ..windows.cutting import Run, WindowSample
from .stray_rows import refuse_stray_rows

# A tolerance of this share of a column's range leaves it fewer than two places to be in.
ERASING_SHARE = 0.3
# A shorter chunk may rightly hold still, since the next one makes up for it.
_TELLING_FRAMES = 10
# More runs only show more motion, so a few settle it for nearly all data.
_FEW_RUNS, _JUDGED_RUNS = 8, 256


def require_sound(sample: WindowSample) -> None:
    """Refuse stray rows of zeros, and tolerances within which the robot could stand still."""
    if runs := sample.runs.items():
        refuse_stray_rows(sample, runs)
        judged = runs[:: 1 + len(runs) // _JUDGED_RUNS]
        if _erased(sample, judged[:: 1 + len(judged) // _FEW_RUNS]) is not None:
            _refuse_erasure(sample.space, _erased(sample, judged))


def _extents(part: Motion, runs: list[Run]) -> tuple[Floats, Floats, Flags]:
    """By channel, in physical units: the range, the most that a chunk moves, and if it is noise."""
    paths, reaches = [], []
    for run in runs:
        values = run.actions[:, part.columns].astype(np.float64)
        if isinstance(part, Rotation):
            turns = part.read(values)
            values = so3.log(turns if part.sums else so3.between(turns[:1], turns, part.side))
            path = values.cumsum(axis=0) if part.sums else values
        else:
            path = (values.cumsum(axis=0) if part.sums else values) * part.scale
        lag = min(run.length, len(path) - 1)
        spans = np.ptp(np.lib.stride_tricks.sliding_window_view(path, lag + 1, axis=0), axis=2)
        reaches.append((np.abs(path) if part.mode == "velocity" else spans).max(axis=0))
        paths.append(path)
    steps = np.concatenate([np.diff(path, axis=0) for path in paths]).std(axis=0)
    spread = np.concatenate([path - path.mean(axis=0) for path in paths]).std(axis=0)
    return np.ptp(np.concatenate(paths), axis=0), np.max(reaches, axis=0), steps >= spread


class _Erased(NamedTuple):
    """A column's range in tolerances and in its own unit, and the most that a chunk moves it."""

    tolerances: float
    column: int
    extent: float
    reach: float


def _erased(sample: WindowSample, runs: list[Run]) -> list[_Erased] | None:
    """None if any column keeps its motion, since an idle joint lies within any tolerance."""
    space, erased = sample.space, []
    for part in space.moving:
        if part.mode == "acceleration" or getattr(part, "quantum", None):
            return None
        # A chunk that counts from a fixed anchor says where to be, however little it moves.
        is_telling = sample.horizon >= _TELLING_FRAMES and getattr(part, "anchor", None) is None
        for column, extent, reach, is_noise in zip(
            part.columns, *_extents(part, runs), strict=False
        ):
            tolerance = space.tolerances[column]
            if not ((is_telling and reach <= tolerance) or tolerance >= ERASING_SHARE * extent):
                return None
            if not is_noise:
                erased.append(_Erased(extent / tolerance, column, extent, reach))
    return erased


def _refuse_erasure(space: ActionSpace, erased: list[_Erased] | None) -> None:
    if erased:
        _, column, extent, reach = max(erased)
        finer = min(extent / 100, reach / 10)
        raise ActionCodec2Error(
            f"The tolerances erase the motion. Even {space.label(column)} has "
            f"{space.tolerances[column]:g}, where its range is {extent:.3g} and a chunk moves it "
            f"by at most {reach:.3g}. Check the units and the horizon, and give each "
            f"column a tolerance well under its moves, such as {finer:.2g} for that one."
        )
