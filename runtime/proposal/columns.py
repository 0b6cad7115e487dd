"""Which kind of component each column is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..checks import printable
from ..errors import UnclearError, warn
from ..spaces.component import Component
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace
from . import clues, rates
from .clues import FIRM, WEAK, Clue
from .modes import Modes
from .ranges import unwound
from .rotations import Found, find_rotations, names_euler_angles
from .survey import Survey
from .tolerances import Tolerance, with_tolerances

# The modes in which an action is a rate of change, so that zero stands still.
_RATES = ("delta", "acceleration", "velocity")
_MOST_LISTED = 12
_STAKES = (
    "Deltas coded as absolute each keep the tolerance, but their errors add up, so the robot "
    "drifts with no error raised."
)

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
    """What the data says of each column, before any mode is chosen."""

    def __init__(
        self, survey: Survey, names: Sequence[str] | None, by_state: Mapping[int, Clue]
    ) -> None:
        self._survey, self._given_names = survey, names
        self._names = list(names or [""] * survey.width)
        follows = np.concatenate([np.arange(len(run)) > 0 for run in survey.stretches])[1:]
        self._rotations = find_rotations(survey.values, follows, self._names)
        self._runs = [self._unwound(column) for column in range(survey.width)]
        self._clues = {column: self._clues_to(column, by_state) for column in range(survey.width)}
        shown = rates.derivatives(survey.stretches, self._names)
        self._clues |= {column: [clue] for column, clue in shown.items()}
        # Such a column may rest at 0 as increments do, but no value between its own is a command.
        self._switches = [column for column in self._clues if self._is_three_way(column)]
        self._clues |= {column: [] for column in self._switches}
        # A velocity says nothing of the other columns.
        self._velocities = [column for column in self._clues if self._points_to(column, "velocity")]
        # Grippers are positions in delta data too, and so say nothing about the arm.
        self._voters = [
            column
            for column in range(survey.width)
            if (column not in survey.levels or len(survey.levels[column]) > 2)
            and not clues.names_a_gripper(self._names[column])
            and not any(column in found.columns for found in self._still_rotations())
            and column not in (*self._velocities, *self._switches)
        ]
        if any(self._points_to(column, "delta") for column in self._voters):
            self._voters = [column for column in self._voters if not self._is_gripper(column)]
            self._note_strangers()

    def _is_three_way(self, column: int) -> bool:
        """As a gripper is that opens, stays or closes. A keyboard gives all its columns so."""
        levels, name = self._survey.levels, self._names[column]
        if len(own := levels.get(column, ())) != 3 or own[1] or own[0] != -own[2]:
            return False
        if clues.names_a_gripper(name):
            return bool(own[2] >= 0.5 or clues.from_name(name) is None)
        beside = [at for at in (column - 1, column + 1) if at in self._clues]
        is_alone = bool(beside) and all(len(levels.get(at, ())) != 3 for at in beside)
        return bool(is_alone and own[2] >= 0.5 and clues.from_name(name) is None)

    def _unwound(self, column: int) -> list[Floats]:
        """The column's runs, without any jumps of a whole turn."""
        runs = [stretch[:, [column]] for stretch in self._survey.stretches]
        for mode in ("delta", "absolute"):
            if turn := self._survey.period(column, mode):
                runs = unwound(runs, mode, {0: turn})
                break
        return [run[:, 0] for run in runs]

    def _note_strangers(self) -> None:
        """Weak signs of a position, which count only against taking a column for an increment."""
        named = [clues.from_name(name) for name in self._names]
        some_say_delta = any(clue and clue.mode == "delta" for clue in named)
        for column in self._voters:
            if self._clues[column]:
                continue
            if self._survey.low[0, column] > 0 or self._survey.high[0, column] < 0:
                self._clues[column].append(Clue("absolute", "it never reaches 0", WEAK))
            elif some_say_delta:
                reason = "only other columns are named deltas"
                self._clues[column].append(Clue("absolute", reason, WEAK))

    def _still_rotations(self) -> list[Found]:
        return [f for f in self._rotations if f.is_near_identity and len(f.columns) > 3]

    def _clues_to(self, column: int, by_state: Mapping[int, Clue]) -> list[Clue]:
        named = clues.from_name(self._names[column])
        if named and named.mode == "velocity":  # It may be steady, and its state may be a velocity.
            return [named]
        # A rotation vector that flips jumps about 0, and is a position all the same.
        flips = any(f.representation == "rotvec" and column in f.columns for f in self._rotations)
        found = (
            by_state.get(column),
            named,
            None if flips else clues.from_values(self._runs[column]),
        )
        far = (f for f in self._rotations if not f.is_near_identity and column in f.columns)
        turned = [Clue("absolute", "it is part of a rotation far from the identity") for _ in far]
        return [clue for clue in found if clue] + turned

    def _points_to(self, column: int, mode: str) -> bool:
        return any(clue.mode == mode for clue in self._clues[column])

    def _is_gripper(self, column: int) -> bool:
        """Whether a column that is no increment is named as a gripper, or stands where one does."""
        if any(clue.is_rate for clue in self._clues[column]):
            return False
        if clues.names_a_gripper(self._names[column]):
            return True
        width = self._survey.width
        ends_an_arm = width >= 4 and (column == width - 1 or 2 * (column + 1) == width >= 14)
        return ends_an_arm and (self._survey.low[0, column] >= 0 or self._sits_at_ends(column))

    def _sits_at_ends(self, column: int) -> bool:
        values = self._survey.values[:, column]
        low, high = values.min(), values.max()
        return bool(np.mean(np.abs(values - (low + high) / 2) >= 0.45 * (high - low)) > 0.6)

    def _label(self, column: int) -> str:
        name = self._names[column]
        return f"column {column}" + (f" ({printable(name)})" if name else "")

    def _evidence(self, columns: Sequence[int]) -> str:
        lines = [
            f"\n{self._label(column)}: "
            + ("; ".join(f"{c.mode}, as {c.reason}" for c in self._clues[column]) or "no clue")
            for column in columns[:_MOST_LISTED]
        ]
        return "".join(lines) + (
            f"\nand {more} more" if (more := len(columns[_MOST_LISTED:])) else ""
        )

    def _settled(self, given: Modes) -> Modes:
        """A mode for every column. Raises, with the evidence, where that is unclear."""
        if given.rest:
            return given
        own = dict.fromkeys(self._velocities, "velocity") | dict(given.own)
        voters = [column for column in self._voters if column not in own]
        voters = voters or [c for c in self._clues if c not in self._survey.levels and c not in own]
        if own and not set(voters) & set(self._voters):
            modes = list(own.values())
            return Modes(max(modes, key=modes.count), own)
        if found := clues.verdict([self._clues[column] for column in voters]):
            return self._with_base(Modes(found, own))
        # Increments beside positions must be firm, since a hand's joints rest at 0 as they do.
        firm = [c for c in voters if any(k.is_rate and k.weight == FIRM for k in self._clues[c])]
        others = [[k for k in self._clues[c] if k.weight > WEAK] for c in voters if c not in firm]
        agree = all(clue.is_rate for column in firm for clue in self._clues[column])
        if agree and clues.verdict(others) == "absolute":
            return Modes("absolute", dict.fromkeys(firm, "delta") | own)
        words = []
        if guess := self._best_guess(voters):
            guess = self._with_base(guess._replace(own=own | dict(guess.own)))
            words = guess._replace(
                own={c: m for c, m in guess.own.items() if c not in given.own}
            ).words()
        raise UnclearError(
            "It is unclear whether these actions are absolute positions or deltas. Pass "
            "--mode absolute, --mode delta or --mode velocity, and --mode COLUMNS=MODE for any "
            f"columns that differ; in Python, pass mode=. {_STAKES}" + self._evidence(voters),
            mode=words,
        )

    def _with_base(self, modes: Modes) -> Modes:
        """Speeds rest at 0 as increments do, so rates that are no arm's need more evidence."""
        survey = self._survey
        unsure = [
            column
            for column in self._clues
            if modes.of(column) == "delta" and column not in modes.own
            if column in self._voters or not survey.values[:, column].any()
            if all(clue.weight < FIRM for clue in self._clues[column])
        ]
        odd = rates.beside_an_arm(unsure, self._names)
        if not survey.values[:, odd].any():
            return modes
        switch = rates.switch_that_stops(survey.values, odd, survey.levels)
        if switch is None or len(odd) > 4:
            span = Modes(None, dict.fromkeys(odd, "velocity")).words()[0]
            raise UnclearError(
                "It is unclear whether these columns are increments, or velocities such as a "
                f"base's. Pass --mode delta and, for any velocities, a mode such as --mode {span}; "
                "in Python, pass mode=." + self._evidence(odd)
            )
        reason = f"it lies beside the arm, and is 0 unless {self._label(switch)} turns it on"
        self._clues |= {column: [Clue("velocity", reason)] for column in odd}
        return modes._replace(own=dict.fromkeys(odd, "velocity") | dict(modes.own))

    def _best_guess(self, voters: Sequence[int]) -> Modes | None:
        """Each run of like columns takes the mode of its clues. None if a run has none."""
        heard = {
            column: max(self._clues[column], key=lambda clue: clue.weight)
            for column in voters
            if self._clues[column] and not self._jitters(column)
        }
        has_deltas = 4 * sum(clue.is_rate for clue in heard.values()) >= len(voters)
        votes = {c: has_deltas and clues.is_rough(self._runs[c]) for c in voters}
        votes |= {column: clue.is_rate for column, clue in heard.items()}
        are_rates, own = 2 * sum(votes.values()) > len(votes), dict[int, str]()
        # A gripper is a position in any data, so what it shows is no evidence for the others.
        agreeing = [c for c in heard if heard[c].is_rate == are_rates and not self._is_gripper(c)]
        if not agreeing:
            return None
        # An arm, a hand or a base is a run of columns, so one that only leans is not enough.
        for is_rate, columns in groupby(voters, votes.__getitem__):
            run = list(columns)
            if is_rate == are_rates or not (len(run) >= 3 or heard.keys() & run):
                continue
            # Increments that never went below 0 would carry the robot away.
            if not heard.keys() & run and (is_rate or self._survey.low[0, run].min() < 0):
                return None
            # Nameless rates that are too few for a pose are a base's velocities.
            is_base = len(run) < 6 and all(heard[c].weight < FIRM for c in heard.keys() & run)
            own |= dict.fromkeys(
                run, ("velocity" if is_base else "delta") if is_rate else "absolute"
            )
        return Modes("delta" if are_rates else "absolute", own)

    def _jitters(self, column: int) -> bool:
        """As an idle joint does about 0, where a base that is idle would rest at exactly 0."""
        is_small = column in self._survey.ranges("absolute", {}).idle
        is_small &= all(clue.is_rate and clue.weight < FIRM for clue in self._clues[column])
        return is_small and bool(np.mean(self._survey.values[:, column] == 0) < 0.5)

    def warn_of_doubts(self, space: ActionSpace) -> None:
        """Warn of each way in which the data contradicts the space's modes."""
        modes, positions = modes_of(space), ("absolute", "offset")
        for seen, taken in (("delta", positions), ("velocity", positions), ("absolute", _RATES)):
            heard = (*self._voters, *self._velocities)
            odd = [c for c in heard if modes.get(c) in taken and self._points_to(c, seen)]
            if odd:
                warn(
                    f"These columns look {seen}, but are coded as {modes[odd[0]]}. Check the mode, "
                    f"or edit the action space. {_STAKES * (seen == 'delta')}".rstrip()
                    + self._evidence(odd)
                )
        for part in space.moving:
            for column in part.columns if isinstance(part, Linear) and not part.period else ():
                if turn := self._survey.period(column, part.mode):
                    warn(
                        f"The values of {self._label(column)} jump by {turn:g}, as an angle that "
                        "wraps does, and each jump is coded as a move. Give it a period."
                    )

    def propose(self, given: Modes, tolerance: Tolerance) -> Proposal:
        """In the modes that are given, and otherwise in those that the data makes plain."""
        modes = self._settled(given)
        assert modes.rest is not None
        chosen = modes.rest
        parts = [*self._rotation_parts(chosen, modes.own)]
        taken = {column for part, _ in parts for column in part.columns}
        parts += [
            self._scalar(c, modes.own.get(c, chosen), c in modes.own, bool(given.of(c)), tolerance)
            for c in self._clues
            if c not in taken
        ]
        parts.sort(key=lambda entry: entry[0].columns)
        space = ActionSpace([part for part, _ in parts], self._given_names)
        space, sources = with_tolerances(space, tolerance, self._survey)
        reasons = {part.columns[0]: reason for part, reason in parts}
        for column, source in sources.items():
            reasons[column] += f"; tolerance: {source}"
        for column in reasons.keys() - taken:
            if names_euler_angles(self._names, column):
                angles = list(range(column, column + 3))
                reasons[column] += _DECLARE.format(columns=angles, mode=modes.of(column))
        self.warn_of_doubts(space)
        if chosen in _RATES:
            self._require_plain_grippers(modes_of(space), {*taken, *modes.own})
        firsts = (space.owner(column).columns[0] for column in range(space.width))
        return Proposal(space, chosen, tuple(reasons[first] for first in firsts))

    def _require_plain_grippers(self, modes: Mapping[int, str], settled: set[int]) -> None:
        """Its place alone does not make a column among increments a gripper's position."""
        sizes = np.abs(self._survey.values).max(axis=0)
        for column in [c for c in modes if modes[c] == "absolute" and c not in settled]:
            steps = [sizes[other] for other in modes if modes[other] in _RATES]
            if not (
                self._survey.low[0, column] == self._survey.high[0, column]
                or clues.names_a_gripper(self._names[column])
                or self._sits_at_ends(column)
                or sizes[column] > 4 * max(steps, default=0)
                or any(clue.weight > WEAK for clue in self._clues[column])
            ):
                raise UnclearError(
                    f"It is unclear whether {self._label(column)} is a gripper's position or an "
                    f"increment. Add --mode {column}=absolute or --mode {column}=delta; in Python, "
                    f"give mode= a mapping. {_STAKES}"
                )

    def _rotation_parts(self, rest: str, own: Mapping[int, str]) -> Iterator[tuple[Component, str]]:
        for columns, representation, reason, is_near_identity, _, scale in self._rotations:
            mode, *others = {own.get(column, rest) for column in columns}
            if others:
                continue
            if mode not in _RATES:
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
            if mode in _RATES and not low:
                return Linear([column], 1, mode), "always 0, so it costs no tokens"
            return Linear([column], 1, anchor=low), f"always {low:g}, so it costs no tokens"
        is_rate = is_own and mode in _RATES and (is_given or column not in self._switches)
        is_gripper, levels = not is_rate and self._is_gripper(column), survey.levels.get(column)
        period = survey.period(column, mode)
        ranges = survey.ranges(mode, {column: period} if period else {})
        is_idle = column in ranges.idle and not is_gripper and column not in self._switches
        if (
            levels is not None
            and not (is_rate or is_idle)
            and (column in self._switches or self._are_levels(levels, mode, is_gripper))
        ):
            kind = "a gripper or a switch" if is_gripper or len(levels) == 2 else "a switch"
            near = float(f"{min((high - low) / 100, np.diff(levels).min() / 4):.3g}")
            reason = f"{kind}: it takes only these {len(levels)} values, which decode exactly"
            return Levels([column], levels, tolerance=near), reason
        if is_gripper and mode in _RATES:
            why = "by its name" if clues.names_a_gripper(self._names[column]) else "by its place"
            reason = f"a continuous gripper ({why}), so a position among the increments"
            return Linear([column], 1, anchor=low), reason
        agreeing = [clue.reason for clue in self._clues[column] if clue.mode == mode]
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
        return mode not in _RATES or is_gripper or (len(levels) == 2 and span >= 1)


def modes_of(space: ActionSpace) -> dict[int, str]:
    """By column, for those that have one."""
    return {column: part.mode for part in space.moving for column in part.columns}
