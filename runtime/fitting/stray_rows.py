"""Finding the rows of zeros, or of another filler, that a recorder writes for a lost reading."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..arrays import Flags, Floats
from ..errors import ActionCodec2Error
from ..spaces.linear import Linear
from ..windows.cutting import Run, WindowSample

# Fewer positions than this are grippers, which may snap to 0.
_ARM = 3
# A stray row is this many times as far from its neighbour as any other move.
_FAR = 3
# A hand that snaps open, or a stick that is let go, comes back to 0 this often, spends this share
# of its time there, and stays for this many frames a visit.
_HABIT_VISITS, _HABIT_SHARE, _HABIT_FRAMES = 3, 0.1, 4
_RUNS_AT_ONCE = 256


class StrayRowError(ActionCodec2Error):
    """Rows of zeros among positions. A caller that knows the episodes' names can give one."""

    def __init__(self, episode: int, fault: str) -> None:
        super().__init__(f"Episode {episode} {fault}")
        self.episode, self.fault = episode, fault

    def __reduce__(self) -> tuple[type[ActionCodec2Error], tuple[str]]:
        return ActionCodec2Error, (str(self),)


class _Leap(NamedTuple):
    """A move into filler or out of it. `is_whole` says that filler is all of its `row`."""

    step: Floats
    row: Floats
    enters: bool
    is_whole: bool


def _filler(values: Floats) -> Flags:
    """The cells (frames, columns) that are 0, or that hold the same number as all of their row."""
    is_even = (values == values[:, :1]).all(axis=1, keepdims=True) & (values.shape[1] > 1)
    return np.asarray((values == 0) | is_even)


class _Survey:
    """The leaps of some positions. A leap takes a whole row, or at least `arm` columns.

    Attributes:
        leaps: By episode, the frame of the filler, and whether the leap enters it.
        calm: Each column's longest move that is no leap.
        blank: The share of filler in each column, on average over the runs.
    """

    def __init__(self, runs: list[Run], columns: list[int], scales: Floats, arm: int) -> None:
        self._columns, self._scales, self._arm = columns, scales, arm
        self.leaps: dict[tuple[int, int, bool], _Leap] = {}
        self.calm, self.blank = np.zeros((2, len(columns)))
        for first in range(0, len(runs), _RUNS_AT_ONCE):
            self._add(runs[first : first + _RUNS_AT_ONCE])
        self.blank /= len(runs)

    def _add(self, runs: list[Run]) -> None:
        values = np.concatenate([run.actions for run in runs])[:, self._columns].astype(np.float64)
        sizes, filler = np.array([len(run.actions) for run in runs]), _filler(values)
        owners, ends = np.arange(len(runs)).repeat(sizes), sizes.cumsum()
        steps, turns = np.abs(np.diff(values, axis=0)) * self._scales, filler[1:] != filler[:-1]
        is_whole, is_move = np.diff(filler.all(axis=1)), owners[1:] == owners[:-1]
        is_leap = is_move & (is_whole | (turns.sum(axis=1) >= self._arm))
        self.calm = np.maximum(self.calm, steps[is_move & ~is_leap].max(axis=0, initial=0))
        self.blank += (1 / sizes[owners]) @ filler
        for at in np.flatnonzero(is_leap):
            run, enters = runs[owners[at]], bool(filler[at + 1].sum() > filler[at].sum())
            frame = run.starts[-1] + run.length - ends[owners[at]] + at + enters
            leap = _Leap(steps[at] * turns[at], values[at + enters], enters, is_whole[at])
            self.leaps[run.episode, max(0, frame), enters] = leap

    def are_habits(self, frames: int) -> Flags:
        """For each column, whether 0 is a place where it rests. The runs cover these frames."""
        entries = sum(leap.enters for leap in self.leaps.values())
        is_often = min(entries, len(self.leaps) - entries) >= _HABIT_VISITS
        stays = (self.blank > _HABIT_SHARE) & (self.blank * frames > _HABIT_FRAMES * entries)
        return np.asarray(is_often & stays)


def refuse_stray_rows(sample: WindowSample, runs: list[Run]) -> None:
    """Raise if an executor would take a leap into filler for the robot's speed."""
    parts = [p for p in sample.space.moving if isinstance(p, Linear) and p.is_position]
    columns = [column for part in parts for column in part.columns]
    arm = min(_ARM, sum(len(part.columns) for part in sample.space.moving))
    # A host pads its chunks as it likes.
    are_chunks = sample.census.frames <= sample.census.episodes * sample.horizon
    if not columns or len(columns) < arm or are_chunks:
        return
    survey = _Survey(runs, columns, np.concatenate([part.scale for part in parts]), arm)
    # The envelope leaves out a rare glitch by itself, and then no harm is done.
    allowed = np.array(sample.envelope.result()[0])[columns]
    limit = np.maximum(_FAR * survey.calm, sample.space.tolerances[columns])
    frames = sum(len(run.starts) for run in runs) * sample.stride
    limit[(survey.calm == 0) | survey.are_habits(frames)] = np.inf
    for (episode, frame, _), leap in sorted(survey.leaps.items()):
        is_far = np.minimum(leap.step, allowed) > limit
        if is_far.sum() >= (1 if leap.is_whole else arm):
            worst = int(np.argmax(leap.step * is_far))
            raise StrayRowError(
                episode,
                f"has {leap.row[worst]:g} for {'every' if leap.is_whole else 'more than one'} "
                f"position at frame {frame}. That is a leap of {leap.step[worst]:.3g} in "
                f"{sample.space.label(columns[worst])}, where no other move is over "
                f"{survey.calm[worst]:.3g}, and an executor would take it for the robot's speed. "
                "Remove or repair such rows of filler.",
            )
