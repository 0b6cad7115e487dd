"""Which kind of component each column is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..errors import UnclearError
from ..spaces.component import Component
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace
from . import clues, rates
from .clues import WEAK
from .evidence import RATES, STAKES, Evidence, modes_of
from .modes import Modes
from .rotations import names_euler_angles
from .tolerances import Tolerance, require_motion_kept, with_tolerances

_DECLARE = (
    "; this and the next two may be Euler angles, but each keeps its own tolerance, which holds in "
    'any unit. To bound their rotation instead, replace the three with {{"type": "rotation", '
    '"columns": {columns}, "representation": "euler_xyz", "mode": "{mode}", "tolerance": 0.01}}, '
    'whose tolerance is in radians, and for degrees add "scale": 0.017453292519943295'
)


class Proposal(NamedTuple):
    """An action space made from the data.

    Attributes:
        space: Check it against the robot before you fit on it.
        mode: The mode of the arm's columns, given or found.
        reasons: For each column, why it is coded so and where its tolerance came from.
    """

    space: ActionSpace
    mode: str
    reasons: tuple[str, ...]


class Columns:
    """Gives each column a component, by the evidence."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._survey = evidence, evidence.survey

    def propose(self, given: Modes, tolerance: Tolerance) -> Proposal:
        """In the modes that are given, and otherwise in those that the data makes plain."""
        modes = self._evidence.settled(given)
        assert modes.rest is not None
        chosen = modes.rest
        parts = [*self._rotation_parts(chosen, modes.own)]
        taken = {column for part, _ in parts for column in part.columns}
        parts += [
            self._scalar(c, modes.own.get(c, chosen), c in modes.own, bool(given.of(c)), tolerance)
            for c in self._evidence.clues
            if c not in taken
        ]
        parts.sort(key=lambda entry: entry[0].columns)
        space = ActionSpace(
            [part for part, _ in parts], self._evidence.names if any(self._evidence.names) else None
        )
        space, sources = with_tolerances(space, tolerance, self._survey)
        require_motion_kept(space, tolerance, self._survey)
        reasons = {part.columns[0]: reason for part, reason in parts}
        for column, source in sources.items():
            reasons[column] += f"; tolerance: {source}"
        for column in reasons.keys() - taken:
            if names_euler_angles(self._evidence.names, column):
                angles = list(range(column, column + 3))
                reasons[column] += _DECLARE.format(columns=angles, mode=modes.of(column))
        self._evidence.warn_of_doubts(space)
        if chosen in RATES:
            self._require_plain_grippers(modes_of(space), {*taken, *modes.own})
        firsts = (space.owner(column).columns[0] for column in range(space.width))
        return Proposal(space, chosen, tuple(reasons[first] for first in firsts))

    def _require_plain_grippers(self, modes: Mapping[int, str], settled: set[int]) -> None:
        """Its place alone does not make a column among increments a gripper's position."""
        sizes = np.abs(self._survey.values).max(axis=0)
        for column in [c for c in modes if modes[c] == "absolute" and c not in settled]:
            steps = [sizes[other] for other in modes if modes[other] in RATES]
            if not (
                self._survey.low[0, column] == self._survey.high[0, column]
                or clues.names_a_gripper(self._evidence.names[column])
                or self._evidence.sits_at_ends(column)
                or sizes[column] > 4 * max(steps, default=0)
                or any(clue.weight > WEAK for clue in self._evidence.clues[column])
            ):
                raise UnclearError(
                    f"It is unclear whether {self._evidence.label(column)} is a gripper's position "
                    f"or an increment. Add --mode {column}=absolute or --mode {column}=delta; in "
                    f"Python, give mode= a mapping. {STAKES}"
                )

    def _rotation_parts(self, rest: str, own: Mapping[int, str]) -> Iterator[tuple[Component, str]]:
        for columns, representation, reason, is_near_identity, _, scale in self._evidence.rotations:
            mode, *others = {own.get(column, rest) for column in columns}
            if others:
                continue
            if mode not in RATES:
                yield Rotation(columns, 1, mode, representation=representation, scale=scale), reason
            elif len(columns) > 3 and is_near_identity and mode != "velocity":
                reason += "; its steps are taken to be in the body's frame (side: right)"
                yield Rotation(columns, 1, mode, representation=representation), reason
            elif len(columns) > 3:
                reason += "; absolute, as it is far from the identity; decoding needs its state"
                yield Rotation(columns, 1, representation=representation), reason

    def _scalar(
        self, column: int, mode: str, is_own: bool, is_given: bool, tolerance: Tolerance
    ) -> tuple[Component, str]:
        survey = self._survey
        low, high = float(survey.low[0, column]), float(survey.high[0, column])
        if low == high:
            if mode in RATES and not low:
                return Linear([column], 1, mode), "always 0, so it costs no tokens"
            return Linear([column], 1, anchor=low), f"always {low:g}, so it costs no tokens"
        is_rate = is_own and mode in RATES and (is_given or column not in self._evidence.switches)
        is_gripper, levels = (
            not is_rate and self._evidence.is_gripper(column),
            survey.levels.get(column),
        )
        period = survey.period(column, mode)
        ranges = survey.ranges(mode, {column: period} if period else {})
        is_idle = column in ranges.idle and not is_gripper and column not in self._evidence.switches
        if (
            levels is not None
            and not (is_rate or is_idle)
            and (column in self._evidence.switches or self._are_levels(levels, mode, is_gripper))
        ):
            kind = "a gripper or a switch" if is_gripper or len(levels) == 2 else "a switch"
            near = float(f"{min((high - low) / 100, np.diff(levels).min() / 4):.3g}")
            reason = f"{kind}: it takes only these {len(levels)} values, which decode exactly"
            return Levels([column], levels, tolerance=near), reason
        if is_gripper and mode in RATES:
            why = (
                "by its name"
                if clues.names_a_gripper(self._evidence.names[column])
                else "by its place"
            )
            reason = f"a continuous gripper ({why}), so a position among the increments"
            return Linear([column], 1, anchor=low), reason
        agreeing = [clue.reason for clue in self._evidence.clues[column] if clue.mode == mode]
        otherwise = "as --mode says" if is_given else "as the other columns are"
        reason = f"{mode}, as {agreeing[0]}" if agreeing else f"{mode}, {otherwise}"
        grid = ranges.grid(column, survey.values[:, column], mode, tolerance.share or 0.01)
        reason += f"; it wraps at a turn of {period:g}" if period else ""
        reason += f"; its values lie {grid:g} apart, and decode exactly" if grid else ""
        limits = rates.clipping_limits(survey.values[:, column]) if mode == "velocity" else None
        limits = limits if limits and limits[0] <= low and high <= limits[1] else None
        reason += (
            f"; it is clipped at ±{limits[1]:g}, which decoding never passes" if limits else ""
        )
        # The tolerance is set later, and meanwhile must be small beside a turn.
        return Linear([column], 0.1, mode, period=period, quantum=grid, limits=limits), reason

    def _are_levels(self, levels: Floats, mode: str, is_gripper: bool) -> bool:
        span = levels[-1] - levels[0]
        # A joint that flickers among a few encoder counts has few values too.
        is_wide = span >= np.abs(levels).max() / 4 and np.diff(levels).min() > span / 1000
        if not is_wide or self._survey.frames < 5 * len(levels):
            return False
        # A cut row holds its last level, and an increment that is held keeps the robot moving.
        return mode not in RATES or is_gripper or (len(levels) == 2 and span >= 1)
