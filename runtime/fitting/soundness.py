"""Refusals of a fit whose codec would keep its bound, and still move the robot wrongly."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..arrays import Flags, Floats
from ..errors import ActionCodec2Error
from ..spaces import so3
from ..spaces.component import Motion
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from ..windows.cutting import Run, WindowSample

# A tolerance of this share of a column's range leaves it fewer than two places to be in.
ERASING_SHARE = 0.3
# A shorter chunk may rightly hold still, since the next one makes up for it.
_TELLING_FRAMES = 10
_JUDGED_RUNS = 256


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


def require_sound(sample: WindowSample) -> None:
    """Refuse stray rows of zeros, and tolerances within which the robot could stand still."""
    if runs := sample.runs.items():
        _refuse_stray_zeros(sample, runs)
        _refuse_erasure(sample, runs[:: 1 + len(runs) // _JUDGED_RUNS])


def _filler(values: Floats) -> Flags:
    """The cells (frames, columns) that are 0, or that hold the same number as all of their row."""
    is_even = (np.ptp(values, axis=1, keepdims=True) == 0) & (values.shape[1] > 1)
    return np.asarray((values == 0) | is_even)


def _refuse_stray_zeros(sample: WindowSample, runs: list[Run]) -> None:
    """A recorder writes them, or another filler, for a lost reading or as padding."""
    parts = [p for p in sample.space.moving if isinstance(p, Linear) and p.is_position]
    columns = [column for part in parts for column in part.columns]
    arm = min(3, sum(len(part.columns) for part in sample.space.moving))
    # Fewer positions are grippers, which may snap to 0. And a host pads its chunks as it likes.
    are_chunks = sample.census.frames <= sample.census.episodes * sample.horizon
    if not columns or len(columns) < arm or are_chunks:
        return
    scales = np.concatenate([part.scale for part in parts])
    calm, blanks, leaps = np.zeros(len(columns)), np.zeros(len(columns)), {}
    for run in runs:
        filler = _filler(values := run.actions[:, columns].astype(np.float64))
        steps, turns = np.abs(np.diff(values, axis=0)) * scales, filler[1:] != filler[:-1]
        is_whole = np.diff(filler.all(axis=1))
        is_leap = is_whole | (turns.sum(axis=1) >= arm)
        calm = np.maximum(calm, steps[~is_leap].max(axis=0, initial=0))
        blanks += filler.mean(axis=0) / len(runs)
        second = run.starts[-1] + run.length - len(values) + 1
        for at in np.flatnonzero(is_leap):
            enters = bool(filler[at + 1].sum() > filler[at].sum())
            leap = _Leap(steps[at] * turns[at], values[at + enters], enters, is_whole[at])
            leaps[run.episode, max(0, second + at - (not enters)), enters] = leap
    # The envelope leaves out a rare glitch by itself, and then no harm is done.
    allowed = np.array(sample.envelope.result()[0])[columns]
    limit = np.where(calm > 0, np.maximum(3 * calm, sample.space.tolerances[columns]), np.inf)
    # A hand that snaps open, or a stick that is let go, comes back to 0 often and stays there.
    entries = sum(leap.enters for leap in leaps.values())
    visits = min(entries, len(leaps) - entries)
    frames = sum(len(run.starts) for run in runs) * sample.stride
    limit[(visits >= 3) & (blanks > 0.1) & (blanks * frames > 4 * entries)] = np.inf
    for (episode, frame, _), leap in sorted(leaps.items()):
        is_far = np.minimum(leap.step, allowed) > limit
        if is_far.sum() >= (1 if leap.is_whole else arm):
            worst = int(np.argmax(leap.step * is_far))
            raise StrayRowError(
                episode,
                f"has {leap.row[worst]:g} for {'every' if leap.is_whole else 'more than one'} "
                f"position at frame {frame}. That is a leap of {leap.step[worst]:.3g} in "
                f"{sample.space.label(columns[worst])}, where no other move is over "
                f"{calm[worst]:.3g}, and an executor would take it for the robot's speed. Remove "
                "or repair such rows of filler.",
            )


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


def _refuse_erasure(sample: WindowSample, runs: list[Run]) -> None:
    """Only if no column keeps its motion, since an idle joint lies within any tolerance."""
    space, erased = sample.space, []
    for part in space.moving:
        if part.mode == "acceleration" or getattr(part, "quantum", None):
            return
        # A chunk that counts from a fixed anchor says where to be, however little it moves.
        is_telling = sample.horizon >= _TELLING_FRAMES and getattr(part, "anchor", None) is None
        for column, extent, reach, is_noise in zip(
            part.columns, *_extents(part, runs), strict=False
        ):
            tolerance = space.tolerances[column]
            if not ((is_telling and reach <= tolerance) or tolerance >= ERASING_SHARE * extent):
                return
            if not is_noise:
                erased.append((extent / tolerance, column, extent, reach))
    if erased:
        _, column, extent, reach = max(erased)
        finer = min(extent / 100, reach / 10)
        raise ActionCodec2Error(
            f"The tolerances erase the motion. Even {space.label(column)} has "
            f"{space.tolerances[column]:g}, where its range is {extent:.3g} and a chunk moves it "
            f"by at most {reach:.3g}. Check the units and the horizon, and give each "
            f"column a tolerance well under its moves, such as {finer:.2g} for that one."
        )
