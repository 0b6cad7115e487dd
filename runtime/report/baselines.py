"""FAST and 256 bins on any action space, with errors measured as the codec's are."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..engine.transcoding import encode_chunks
from ..errors import ChunkError
from ..fitting.evaluation import Tally
from ..spaces import so3
from ..spaces.component import Component, Start
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace
from ..windows.window_coder import WindowCoder
from . import fast, motion

Chunks = tuple[Floats, Start]
# Each component's trajectory, for one group of chunks.
Paths = list[Floats]

_SHARE = 0.99


class Score(NamedTuple):
    """Errors are in tolerances, and velocities in tolerances a frame.

    Attributes:
        within: The share of chunks that keep wholly to their tolerances.
        acceleration: Its RMS, over that of the original chunks.
        velocities: Those of the last group of chunks, (B, T - 1, moving channels).
        changed: The share of a row's ids that change when its chunk is nudged.
    """

    mean_tokens: float
    p99_tokens: int
    rmse: float
    worst: float
    within: float
    velocity_error: float
    acceleration: float | None
    velocities: Floats
    changed: float | None = None


def _rmse(space: ActionSpace, errors: list[Floats]) -> float:
    """Levels are left out: the codec has no error there, which would flatter it."""
    moving = [c for part in space.moving for c in part.columns]
    return motion.rms(group[:, :, moving] if moving else group for group in errors)


def _peaks(errors: list[Floats]) -> Floats:
    return np.concatenate([group.max(axis=(1, 2)) for group in errors])


def _errors(space: ActionSpace, wanted: list[Paths], got: list[Paths]) -> list[Floats]:
    order = np.argsort([column for part in space.components for column in part.columns])
    return [
        np.dstack(
            [part.errors(*two) for part, *two in zip(space.components, *groups, strict=True)]
        )[..., order]
        for groups in zip(wanted, got, strict=True)
    ]


def _score(
    space: ActionSpace, lengths: Iterable[int], tested: list[Chunks], got: list[Paths]
) -> tuple[Score, list[Floats]]:
    """With the errors (B, T, D) of each group."""
    wanted = [space.to_trajectories(*chunks) for chunks in tested]
    tally, errors = Tally(space.width), _errors(space, wanted, got)
    tally.lengths.update(lengths)
    peaks = _peaks(errors)
    true, decoded = ([motion.velocities(space, paths) for paths in each] for each in (wanted, got))
    return Score(
        mean_tokens=tally.mean_tokens,
        p99_tokens=tally.p99_tokens,
        rmse=_rmse(space, errors),
        worst=float(peaks.max()),
        within=float(np.mean(peaks <= 1)),
        velocity_error=motion.rms(map(np.subtract, decoded, true)),
        acceleration=motion.acceleration_ratio(decoded, true),
        velocities=decoded[-1],
    ), errors


def codec_score(coder: WindowCoder, tested: list[Chunks]) -> tuple[Score, list[Floats]]:
    """A codec's own, and its errors (B, T, D) on each group of chunks.

    The end id is left out: it takes the place of the model's end token, which FAST needs too.
    """
    space, got = coder.space, []
    lengths: list[int] = []
    body = slice(-1 if coder.definition.ends_rows else None)
    for chunks, start in tested:
        rows = encode_chunks(coder.engine, chunks, start, coder.fps, True, 1)
        decoded = coder.decoded(rows, chunks.shape[1], start, coder.definition.dtype)
        got.append(space.to_trajectories(decoded, start))
        lengths += (len(row[body]) for row in rows)
    found, errors = _score(space, lengths, tested, got)
    chunks, start, chosen = motion.nudged(space, *tested[-1])
    with suppress(ChunkError):  # The nudge may take a chunk past a speed limit.
        others = encode_chunks(coder.engine, chunks, start, coder.fps, True, 1)
        before, after = ([row[body] for row in some] for some in (rows[chosen], others))
        found = found._replace(changed=motion.changed_share(before, after))
    return found, errors


def binned(space: ActionSpace, training: list[Chunks], tested: list[Chunks]) -> Score:
    """One token a value. The bins span the tested chunks too, so that nothing is clipped."""
    low = np.min([chunks.min(axis=(0, 1)) for chunks, _ in training + tested], axis=0)
    high = np.max([chunks.max(axis=(0, 1)) for chunks, _ in training + tested], axis=0)
    step = np.where(high > low, high - low, 1.0) / 255
    got = [
        space.to_trajectories(low + np.rint((chunks - low) / step) * step, start)
        for chunks, start in tested
    ]
    return _score(space, (chunk.size for chunks, _ in tested for chunk in chunks), tested, got)[0]


class _Signal:
    """One component as FAST does best with it: a path from its anchor, in tolerances."""

    def __init__(self, part: Component, chunks: Floats, start: Start) -> None:
        self._part = part
        self._unit: Floats | float = 1.0
        values, origin = part.to_trajectory(chunks, start), np.zeros(1)
        if isinstance(part, Linear):
            self._unit = np.divide(part.tolerance, part.scale)
        elif isinstance(part, Rotation):
            values, self._unit = so3.log(values), part.tolerance
        elif isinstance(part, Levels):
            # A level comes back right while the error is under half the gap to the next.
            self._unit = float(np.diff(part.values).min() / 2) if part.values[1:] else 1.0
            values = part.snapped(values)
            origin = part.snapped(part.anchored(start, len(chunks)))[:, None]
        self._values = values
        self.values: Floats = (values - origin) / self._unit

    def decoded(self, scale: float) -> Floats:
        """The trajectory that FAST gives back."""
        part, got = self._part, self._values + fast.errors(self.values, scale) * self._unit
        if isinstance(part, Rotation):
            return so3.exp(got)
        return part.snapped(got) if isinstance(part, Levels) else got


def fast_input(space: ActionSpace, chunks: Floats, start: Start) -> Floats:
    """The chunks as FAST is given them, (B, T, channels)."""
    return np.dstack([_Signal(part, chunks, start).values for part in space.components])


def fast_baseline(
    space: ActionSpace,
    training: list[Chunks],
    tested: list[Chunks],
    rival: list[Floats],
    vocab_size: int,
    equal_rmse: bool,
    merges: int = 0,
) -> Score:
    """FAST at the RMSE of the errors `rival`, or else with 99% of its chunks as close as theirs."""
    signals = [[_Signal(part, *chunks) for part in space.components] for chunks in tested]
    wanted = [space.to_trajectories(*chunks) for chunks in tested]

    def decoded(scale: float) -> list[Paths]:
        return [[one.decoded(scale) for one in group] for group in signals]

    rmse, bound = _rmse(space, rival), max(1.0, float(np.quantile(_peaks(rival), _SHARE)))

    def is_enough(scale: float) -> bool:
        errors = _errors(space, wanted, decoded(scale))
        if equal_rmse:
            return _rmse(space, errors) <= rmse
        return bool(np.mean(_peaks(errors) <= bound) >= _SHARE)

    scale = fast.least_scale(is_enough, "the codec's error")
    chunks, start, chosen = motion.nudged(space, *tested[-1])
    learnt, coded = (
        [fast_input(space, *group) for group in groups]
        for groups in (training, [*tested, (chunks, start)])
    )
    rows = fast.rows(learnt, coded, scale, vocab_size, merges)
    rows, others = rows[: -len(chunks)], rows[-len(chunks) :]
    changed = motion.changed_share(rows[-len(tested[-1][0]) :][chosen], others)
    return _score(space, map(len, rows), tested, decoded(scale))[0]._replace(changed=changed)
