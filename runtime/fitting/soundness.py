"""Refusals of a fit whose codec would keep its bound, and still move the robot wrongly."""

from __future__ import annotations

import numpy as np

from ..arrays import Floats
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


def require_sound(sample: WindowSample) -> None:
    """Refuse stray rows of zeros, and tolerances within which the robot could stand still."""
    if runs := sample.runs.items():
        _refuse_stray_zeros(sample, runs)
        _refuse_erasure(sample, runs[:: 1 + len(runs) // _JUDGED_RUNS])


def _refuse_stray_zeros(sample: WindowSample, runs: list[Run]) -> None:
    """A recorder writes them, or another filler, for a lost reading or as padding."""
    parts = [p for p in sample.space.moving if isinstance(p, Linear) and p.is_position]
    scales = {at: size for p in parts for at, size in zip(p.columns, p.scale, strict=True)}
    columns = list(scales)
    if len(columns) < 2:
        return
    blanks = [np.ptp(run.actions[:, columns], axis=1) == 0 for run in runs]
    if not any(blank.any() for blank in blanks):
        return
    calm, leaps = np.zeros(len(columns)), []
    for run, blank in zip(runs, blanks, strict=True):
        steps = np.abs(np.diff(run.actions[:, columns], axis=0)) * list(scales.values())
        is_leap = blank[1:] != blank[:-1]
        calm = np.maximum(calm, steps[~is_leap].max(axis=0, initial=0))
        leaps += [(run, at + blank[at + 1], steps[at]) for at in np.flatnonzero(is_leap)]
    # The envelope leaves out a rare glitch by itself, and then no harm is done.
    allowed = np.array(sample.envelope.result()[0])[columns]
    limit = np.where(calm > 0, np.maximum(3 * calm, sample.space.tolerances[columns]), np.inf)
    for run, at, step in sorted(leaps, key=lambda leap: (leap[0].episode, leap[0].starts[0])):
        if (np.minimum(step, allowed) > limit).sum() >= max(1, np.isfinite(limit).sum() / 2):
            frame = max(
                0, run.starts[0] + at - (len(run.actions) - np.ptp(run.starts) - run.length)
            )
            raise StrayRowError(
                run.episode,
                f"has {run.actions[at, columns[0]]:g} for every position at frame {frame}, a leap "
                f"of {step.max():.3g} where no other move is over {calm.max():.3g}. An executor "
                "would take that for the robot's speed. Remove or repair such rows of filler.",
            )


def _extents(part: Motion, runs: list[Run]) -> tuple[Floats, Floats]:
    """By channel, in physical units: the range, and how far nine chunks in ten go at most."""
    places, reaches = [], []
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
        reaches.append(np.abs(path) if part.mode == "velocity" else spans)
        places.append(path)
    ranges, moves = np.ptp(np.concatenate(places), axis=0), np.concatenate(reaches)
    moves = moves[moves.any(axis=1)]
    return ranges, np.quantile(moves, 0.9, axis=0) if len(moves) else ranges


def _refuse_erasure(sample: WindowSample, runs: list[Run]) -> None:
    """Only if no column keeps its motion, since an idle joint lies within any tolerance."""
    space, erased = sample.space, []
    for part in space.moving:
        if part.mode == "acceleration" or getattr(part, "quantum", None):
            return
        for column, extent, reach in zip(part.columns, *_extents(part, runs), strict=False):
            tolerance = space.tolerances[column]
            holds = reach <= tolerance and sample.horizon >= _TELLING_FRAMES
            if not (holds or tolerance >= ERASING_SHARE * extent):
                return
            erased += [(extent / tolerance, column, extent, reach)] * bool(extent)
    if erased:
        _, column, extent, reach = max(erased)
        finer = min(extent / 100, reach / 10)
        raise ActionCodec2Error(
            f"The tolerances erase the motion. Even {space.label(column)} has "
            f"{space.tolerances[column]:g}, where its range is {extent:.3g} and nine chunks in ten "
            f"move it by at most {reach:.3g}. Check the units and the horizon, and give each "
            f"column a tolerance well under its moves, such as {finer:.2g} for that one."
        )
