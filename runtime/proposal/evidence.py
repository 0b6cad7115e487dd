"""What names, values and the observed state say of each column's mode."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np

from ..arrays import Floats
from ..checks import printable
from ..data.fields import has
from ..errors import UnclearError, warn
from ..spaces.linear import Linear
from ..spaces.space import ActionSpace
from . import clues, rates
from .clues import FIRM, WEAK, Clue
from .modes import Modes
from .ranges import unwound
from .rotations import Found, find_rotations
from .survey import Survey

# The modes in which an action is a rate of change, so that zero stands still.
RATES = ("delta", "acceleration", "velocity")
_MOST_LISTED = 12
_HAND = re.compile("hands?|fingers?")
STAKES = (
    "Deltas coded as absolute each keep the tolerance, but their errors add up, so the robot "
    "drifts with no error raised."
)


class Evidence:
    """What the data says of each column, before any mode is chosen.

    Attributes:
        names: The columns', with "" for one that has none.
        clues: By column, what points to its mode.
        switches: The columns that take a value, its opposite and 0, and nothing between.
    """

    def __init__(
        self, survey: Survey, names: Sequence[str] | None, by_state: Mapping[int, Clue]
    ) -> None:
        self.survey = survey
        self.names = list(names or [""] * survey.width)
        follows = np.concatenate([np.arange(len(run)) > 0 for run in survey.stretches])[1:]
        self.rotations = find_rotations(survey.values, follows, self.names)
        self._runs = [self._unwound(column) for column in range(survey.width)]
        self.clues = {column: self._clues_to(column, by_state) for column in range(survey.width)}
        shown = rates.derivatives(survey.stretches, self.names)
        self.clues |= {column: [clue] for column, clue in shown.items()}
        # Such a column may rest at 0 as increments do, but no value between its own is a command.
        self.switches = [column for column in self.clues if self._is_three_way(column)]
        self.clues |= {column: [] for column in self.switches}
        # A velocity says nothing of the other columns.
        self._velocities = [column for column in self.clues if self._points_to(column, "velocity")]
        # Grippers are positions in delta data too, and so say nothing about the arm.
        self._voters = [
            column
            for column in range(survey.width)
            if (column not in survey.levels or len(survey.levels[column]) > 2)
            and not clues.names_a_gripper(self.names[column])
            and not any(column in found.columns for found in self._still_rotations())
            and column not in (*self._velocities, *self.switches)
        ]
        if any(self._points_to(column, "delta") for column in self._voters):
            self._voters = [column for column in self._voters if not self.is_gripper(column)]
            self._note_strangers()

    def _is_three_way(self, column: int) -> bool:
        """As a gripper is that opens, stays or closes. A keyboard gives all its columns so."""
        levels, name = self.survey.levels, self.names[column]
        if len(own := levels.get(column, np.empty(0))) != 3 or own[1] or own[0] != -own[2]:
            return False
        if clues.names_a_gripper(name) or has(_HAND, name):
            return bool(own[2] >= 0.5 or clues.from_name(name) is None)
        beside = [at for at in (column - 1, column + 1) if at in self.clues]
        is_alone = bool(beside) and all(len(levels.get(at, ())) != 3 for at in beside)
        is_last = column == (width := self.survey.width) - 1
        # Two arms may keep their grippers together, after all their other columns.
        three_way = {at for at in levels if len(levels[at]) == 3}
        is_alone |= width >= 14 and three_way == {width - 2, width - 1}
        return bool(is_alone and (own[2] >= 0.5 or is_last) and clues.from_name(name) is None)

    def _unwound(self, column: int) -> list[Floats]:
        """The column's runs, without any jumps of a whole turn."""
        runs = [stretch[:, [column]] for stretch in self.survey.stretches]
        for mode in ("delta", "absolute"):
            if turn := self.survey.period(column, mode):
                runs = unwound(runs, mode, {0: turn})
                break
        return [run[:, 0] for run in runs]

    def _note_strangers(self) -> None:
        """Weak signs of a position, which count only against taking a column for an increment."""
        named = [clues.from_name(name) for name in self.names]
        some_say_delta = any(clue and clue.mode == "delta" for clue in named)
        for column in self._voters:
            if self.clues[column]:
                continue
            if self.survey.low[0, column] > 0 or self.survey.high[0, column] < 0:
                self.clues[column].append(Clue("absolute", "it never reaches 0", WEAK))
            elif some_say_delta:
                reason = "only other columns are named deltas"
                self.clues[column].append(Clue("absolute", reason, WEAK))

    def _still_rotations(self) -> list[Found]:
        return [f for f in self.rotations if f.is_near_identity and len(f.columns) > 3]

    def _clues_to(self, column: int, by_state: Mapping[int, Clue]) -> list[Clue]:
        named = clues.from_name(self.names[column])
        if named and named.mode == "velocity":  # It may be steady, and its state may be a velocity.
            return [named]
        # A rotation vector that flips jumps about 0, and is a position all the same.
        flips = any(f.representation == "rotvec" and column in f.columns for f in self.rotations)
        found = (
            by_state.get(column),
            named,
            None if flips else clues.from_values(self._runs[column]),
        )
        far = (f for f in self.rotations if not f.is_near_identity and column in f.columns)
        turned = [Clue("absolute", "it is part of a rotation far from the identity") for _ in far]
        return [clue for clue in found if clue] + turned

    def _points_to(self, column: int, mode: str) -> bool:
        return any(clue.mode == mode for clue in self.clues[column])

    def is_gripper(self, column: int) -> bool:
        """Whether a column that is no increment is named as a gripper, or stands where one does."""
        if any(clue.is_rate for clue in self.clues[column]):
            return False
        if clues.names_a_gripper(self.names[column]):
            return True
        width = self.survey.width
        ends_an_arm = width >= 4 and (column == width - 1 or 2 * (column + 1) == width >= 14)
        return ends_an_arm and (self.survey.low[0, column] >= 0 or self.sits_at_ends(column))

    def sits_at_ends(self, column: int) -> bool:
        values = self.survey.values[:, column]
        low, high = values.min(), values.max()
        return bool(np.mean(np.abs(values - (low + high) / 2) >= 0.45 * (high - low)) > 0.6)

    def label(self, column: int) -> str:
        name = self.names[column]
        return f"column {column}" + (f" ({printable(name)})" if name else "")

    def _listing(self, columns: Sequence[int]) -> str:
        lines = [
            f"\n{self.label(column)}: "
            + ("; ".join(f"{c.mode}, as {c.reason}" for c in self.clues[column]) or "no clue")
            for column in columns[:_MOST_LISTED]
        ]
        return "".join(lines) + (
            f"\nand {more} more" if (more := len(columns[_MOST_LISTED:])) else ""
        )

    def settled(self, given: Modes) -> Modes:
        """A mode for every column. Raises, with the evidence, where that is unclear."""
        if given.rest:
            return given
        own = dict.fromkeys(self._velocities, "velocity") | dict(given.own)
        voters = [column for column in self._voters if column not in own]
        voters = voters or [c for c in self.clues if c not in self.survey.levels and c not in own]
        if own and not set(voters) & set(self._voters):
            modes = list(own.values())
            return Modes(max(modes, key=modes.count), own)
        if found := clues.verdict([self.clues[column] for column in voters]):
            return self._with_base(Modes(found, own))
        # Increments beside positions must be firm, since a hand's joints rest at 0 as they do.
        firm = [c for c in voters if any(k.is_rate and k.weight == FIRM for k in self.clues[c])]
        others = [[k for k in self.clues[c] if k.weight > WEAK] for c in voters if c not in firm]
        agree = all(clue.is_rate for column in firm for clue in self.clues[column])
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
            f"columns that differ; in Python, pass mode=. {STAKES}" + self._listing(voters),
            mode=words,
        )

    def _with_base(self, modes: Modes) -> Modes:
        """Speeds rest at 0 as increments do, so rates that are no arm's need more evidence."""
        survey = self.survey
        steps = [
            column
            for column in self.clues
            if modes.of(column) == "delta"
            if column in self._voters or not survey.values[:, column].any()
        ]
        odd = [
            column
            for column in rates.beside_an_arm(steps, self.names, survey)
            if column not in modes.own and all(clue.weight < FIRM for clue in self.clues[column])
        ]
        if not survey.values[:, odd].any():
            return modes
        switch = rates.switch_that_stops(survey, odd)
        arm = [c for c in self._voters if modes.of(c) == "delta" and c not in odd]
        if switch is None or not len(odd) < 5 <= len(arm):
            span = Modes(None, dict.fromkeys(odd, "velocity")).words()[0]
            raise UnclearError(
                "It is unclear whether these columns are increments, or velocities such as a "
                f"base's. Pass --mode delta and, for any velocities, a mode such as --mode {span}; "
                "in Python, pass mode=." + self._listing(odd)
            )
        reason = f"it lies beside the arm, and is 0 unless {self.label(switch)} turns it on"
        self.clues |= {column: [Clue("velocity", reason)] for column in odd}
        return modes._replace(own=dict.fromkeys(odd, "velocity") | dict(modes.own))

    def _best_guess(self, voters: Sequence[int]) -> Modes | None:
        """Each run of like columns takes the mode of its clues. None if a run has none."""
        heard = {
            column: max(self.clues[column], key=lambda clue: clue.weight)
            for column in voters
            if self.clues[column] and not self._jitters(column)
        }
        has_deltas = 4 * sum(clue.is_rate for clue in heard.values()) >= len(voters)
        votes = {c: has_deltas and clues.is_rough(self._runs[c]) for c in voters}
        votes |= {column: clue.is_rate for column, clue in heard.items()}
        are_rates, own = 2 * sum(votes.values()) > len(votes), dict[int, str]()
        # A gripper is a position in any data, so what it shows is no evidence for the others.
        agreeing = [c for c in heard if heard[c].is_rate == are_rates and not self.is_gripper(c)]
        if not agreeing:
            return None
        # An arm, a hand or a base is a run of columns, so one that only leans is not enough.
        for is_rate, columns in groupby(voters, votes.__getitem__):
            run = list(columns)
            if is_rate == are_rates or not (len(run) >= 3 or heard.keys() & run):
                continue
            # Increments that never went below 0 would carry the robot away.
            if not heard.keys() & run and (is_rate or self.survey.low[0, run].min() < 0):
                return None
            # Nameless rates that are too few for a pose are a base's velocities.
            is_base = len(run) < 6 and all(heard[c].weight < FIRM for c in heard.keys() & run)
            own |= dict.fromkeys(
                run, ("velocity" if is_base else "delta") if is_rate else "absolute"
            )
        return Modes("delta" if are_rates else "absolute", own)

    def _jitters(self, column: int) -> bool:
        """As an idle joint does about 0, where a base that is idle would rest at exactly 0."""
        is_small = column in self.survey.ranges("absolute", {}).idle
        is_small &= all(clue.is_rate and clue.weight < FIRM for clue in self.clues[column])
        return is_small and bool(np.mean(self.survey.values[:, column] == 0) < 0.5)

    def warn_of_doubts(self, space: ActionSpace) -> None:
        """Warn of each way in which the data contradicts the space's modes."""
        modes, positions = modes_of(space), ("absolute", "offset")
        for seen, taken in (("delta", positions), ("velocity", positions), ("absolute", RATES)):
            heard = (*self._voters, *self._velocities)
            odd = [c for c in heard if modes.get(c) in taken and self._points_to(c, seen)]
            if odd:
                warn(
                    f"These columns look {seen}, but are coded as {modes[odd[0]]}. Check the mode, "
                    f"or edit the action space. {STAKES * (seen == 'delta')}".rstrip()
                    + self._listing(odd)
                )
        for part in space.moving:
            for column in part.columns if isinstance(part, Linear) and not part.period else ():
                if turn := self.survey.period(column, part.mode):
                    warn(
                        f"The values of {self.label(column)} jump by {turn:g}, as an angle that "
                        "wraps does, and each jump is coded as a move. Give it a period."
                    )


def modes_of(space: ActionSpace) -> dict[int, str]:
    """By column, for those that have one."""
    return {column: part.mode for part in space.moving for column in part.columns}
