"""The tolerances that are asked for, and those that they give an action space."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..errors import ActionCodec2Error
from ..fitting.soundness import ERASING_SHARE
from ..spaces import so3
from ..spaces.component import Component
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace
from .ranges import GRID_TOLERANCE, quantum
from .survey import Survey

_FINEST_ANGLE = 1e-4


class Tolerance(NamedTuple):
    """Either a share of each column's range, or one value for all columns, or one for each."""

    share: float | None = None
    values: tuple[float, ...] = ()

    def check_width(self, width: int) -> None:
        if len(self.values) not in (0, 1, width):
            raise ActionCodec2Error(
                f"The tolerance (--tolerance) has {len(self.values)} values, and the data has "
                f"{width} columns. Give one value, one for each column, or a percentage such as 1%."
            )


def with_tolerances(
    space: ActionSpace, wanted: Tolerance, survey: Survey
) -> tuple[ActionSpace, dict[int, str]]:
    """`space` with new tolerances, and by column where each came from."""
    wanted.check_width(space.width)
    parts: list[Component] = []
    reasons: dict[int, str] = {}
    for part in space.components:
        if wanted.share is None:
            part = _given(part, np.resize(wanted.values, space.width)[list(part.columns)].tolist())
        elif isinstance(part, Linear):
            values, why = zip(*_linear_shares(part, wanted.share, survey), strict=True)
            part = part.with_changes(tolerance=values)
            reasons |= zip(part.columns, why, strict=True)
        elif isinstance(part, Rotation):
            angle, reasons[part.columns[0]] = _angle_share(part, wanted.share, survey)
            part = part.with_changes(tolerance=angle)
        parts.append(part)
    return ActionSpace(parts, space.names), reasons


def require_motion_kept(space: ActionSpace, wanted: Tolerance | None, survey: Survey) -> None:
    """Refuse a share, or one value for columns of all sizes, that erases a column's motion.

    Whoever gives each column its own tolerance has thought of each, and may let one stand still.
    """
    if wanted is None or len(wanted.values) > 1:
        return
    if (wanted.share or 0) >= ERASING_SHARE:
        raise ActionCodec2Error(
            f"A tolerance of {wanted.share:.0%} of a column's range erases its motion. It must be "
            f"under {ERASING_SHARE:.0%}; the default is 1%."
        )
    for part in space.moving if wanted.values else ():
        if not isinstance(part, Linear) or part.quantum:
            continue
        found = survey.ranges(part.mode, {})
        for column, scale in zip(part.columns, part.scale, strict=True):
            extent, size = found.ranges[column] * scale, np.abs(survey.values[:, column]).max()
            # A joint that only drifts about its resting place has no motion to lose.
            works = column not in found.idle and found.ranges[column] > size / 4
            if works and wanted.values[0] >= ERASING_SHARE * extent:
                raise ActionCodec2Error(
                    f"A tolerance of {wanted.values[0]:g} erases the motion of "
                    f"{space.label(column)}, whose range is {extent:.3g}. It must be under "
                    f"{ERASING_SHARE * extent:.2g} there. Give a share, as in --tolerance 1%, or a "
                    "value for each column, with commas between."
                )


def _given(part: Component, values: list[float]) -> Component:
    if isinstance(part, Levels):
        return part.with_changes(tolerance=min(part.near, *values)) if part.tolerance else part
    return part.with_changes(tolerance=values if isinstance(part, Linear) else min(values))


def _linear_shares(part: Linear, share: float, survey: Survey) -> list[tuple[float, str]]:
    pairs = zip(part.columns, part.scale, strict=True)
    found = survey.ranges(part.mode, {at: part.period / size for at, size in pairs if part.period})
    ranges, finest = found.ranges, found.finest
    of = "its reach in 10 frames" if part.sums else "its range"
    chosen = []
    for column, scale in zip(part.columns, part.scale, strict=True):
        step = quantum(survey.values[:, column])
        moves = column not in found.idle
        usual = f"{share * 100:g}% of " + (f"{of}, {ranges[column] * scale:.3g}" if moves else "")
        usual += "" if moves else "a range that it borrows from the others, as it is idle"
        value, reason = max(
            (
                ranges[column] * share,
                usual + (f" (its quantum is {step * scale:.3g})" if step else ""),
            ),
            (step, f"its quantum, which is more than {usual}"),
            (finest[column], "the finest that rounding allows at its size"),
        )
        if part.quantum and (half := part.quantum * GRID_TOLERANCE / scale) < value:
            value, reason = half, "half a step of its grid"
        found.warn_if_blurred(column, value)
        chosen.append((_rounded_up(value * scale), reason))
    return chosen


def _angle_share(part: Rotation, share: float, survey: Survey) -> tuple[float, str]:
    turns = np.concatenate([part.read(run[:, part.columns]) for run in survey.stretches])
    turns = turns[np.isfinite(turns).all(axis=1)]
    if part.sums:
        reach, of = 10 * so3.norm(so3.log(turns)), "its reach in 10 frames"
    else:
        middle = np.linalg.eigh(turns.T @ turns)[1][:, -1]
        reach, of = 2 * so3.distance(middle, turns), "its range"
    size = float(np.quantile(reach, 0.99)) if len(reach) else 0.0
    # A quaternion's components change half as fast as its angle.
    radians = part.scale * (2 if len(part.columns) == 4 else 1)
    value, reason = max(
        (size * share, f"{share * 100:g}% of {of}, {size:.3g} rad"),
        (
            max(quantum(survey.values[:, column]) for column in part.columns) * radians,
            "its quantum",
        ),
        (_FINEST_ANGLE, "the finest that is proposed for an angle"),
    )
    return _rounded_up(value), reason


def _rounded_up(value: float) -> float:
    """To three digits, for a file that people read. Up, so that a floor stays one."""
    place = 10.0 ** (math.floor(math.log10(value)) - 2)
    return float(f"{math.ceil(value / place - 1e-9) * place:.3g}")
