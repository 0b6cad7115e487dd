"""One chunk out of several that a policy sampled.

It takes two steps: the samples' `ranking`, and then `merged`. Both work on trajectories
(B, K, T, ...), one for each component.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Flags, Floats, Integers, Reals, as_reals, require_finite
from ..checks import require_one_robot
from ..engine.arguments import read_start
from ..errors import ActionCodec2Error
from ..limits import MAX_CONSENSUS_SAMPLES
from ..spaces.component import Motion, Start
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.space import ActionSpace

# In tolerances. A smaller increment is only the rounding of a zero.
_AT_REST = 1e-4
# A sample goes another way if it is this many times as far from the medoid as the nearest quarter
# reaches. One column's distances vary more than their sum does.
_OTHER_WAY, _OTHER_WAY_IN_A_COLUMN = 2.0, 3.0


class Ranking(NamedTuple):
    """The samples (B, K) from the medoid outwards. The first `agreeing` (B,) go its way."""

    order: Integers
    agreeing: Integers


def consensus(
    codec: Any,
    samples: Any,
    current_state: Any = None,
    *,
    previous_first_order: Any = None,
) -> Reals:
    """The chunk (T, D) that K decoded `samples`, (K, T, D), agree on. A batch axis may come first.

    It finds the sample that is nearest to a majority, and averages those that go its way. They are
    at most twice as far from it as the nearest quarter of the samples, and in any one column at
    most three times as far, or one tolerance. So the noise of sampling cancels, but clearly
    different plans are not mixed. Angles and rotations are averaged the short way round. A `Levels`
    column follows the majority, and a velocity or an increment is exactly zero while most samples
    stop it. K is at most 1,024.

    Args:
        current_state, previous_first_order: What the samples were decoded with: (D,), or (B, D).
    """
    require_one_robot(codec, "consensus")
    space, given = codec.action_space, as_reals("samples", samples)
    if given.ndim not in (3, 4) or given.shape[-1] != space.width or not given.size:
        raise ActionCodec2Error(
            f"samples has shape {given.shape}; it must be (samples, frames, {space.width}), with "
            "or without a batch axis before those."
        )
    chunks = given if given.ndim == 4 else given[None]
    batch, count, frames, width = chunks.shape
    if count > MAX_CONSENSUS_SAMPLES:
        raise ActionCodec2Error(
            f"samples has {count:,} samples of one chunk, and the limit is "
            f"{MAX_CONSENSUS_SAMPLES:,}, since every pair is compared. Pass 8 to 16, and put "
            "different chunks along a batch axis."
        )
    require_finite("samples", chunks, ("chunk", "sample", "frame", "column"))
    start = read_start(current_state, previous_first_order, batch, width)
    each: Start = start.select(np.arange(batch).repeat(count))
    paths = [
        path.reshape(batch, count, frames, -1)
        for path in space.to_trajectories(chunks.reshape(-1, frames, width), each)
    ]
    agreed: Reals = merged(space, paths, ranking(space, paths), start).astype(given.dtype)
    return agreed if given.ndim == 4 else agreed[0]


def _apart(space: ActionSpace, paths: list[Floats], others: list[Floats]) -> Floats:
    """By column, the mean squared distance (B, K, D) in tolerances. Samples are broadcast."""
    pairs = zip(space.components, paths, others, strict=True)
    return np.concatenate([np.square(part.errors(a, b)).mean(axis=2) for part, a, b in pairs], 2)


def ranking(space: ActionSpace, paths: list[Floats], candidates: Flags | bool = True) -> Ranking:
    """Around the medoid, which is that of the `candidates` (K,) nearest to a majority.

    The sample that is nearest to all could be a stray between two plans.
    """
    batch, count = paths[0].shape[:2]
    squares, chunks = np.zeros((batch, count, count)), np.arange(batch)[:, None]
    for index in range(count - 1):
        own, later = ([path[:, at] for path in paths] for at in ([index], slice(index + 1, None)))
        squares[:, index, index + 1 :] = _apart(space, own, later).sum(axis=2)
    nearest = np.sort(np.sqrt(squares + squares.swapaxes(1, 2)))[..., : count // 2 + 1]
    medoids = np.where(candidates, nearest.sum(axis=2), np.inf).argmin(axis=1)
    by_column = _apart(space, [path[chunks, medoids[:, None]] for path in paths], paths)
    order = by_column.sum(axis=2).argsort(axis=1, kind="stable")
    agrees = _agrees(by_column[chunks, order])
    return Ranking(order[chunks, (~agrees).argsort(axis=1, kind="stable")], agrees.sum(axis=1))


def _agrees(squares: Floats) -> Flags:
    """Which samples (B, K) go the medoid's way, given their `_apart` from it, nearest first."""
    quarter = squares[:, : (squares.shape[1] + 1) // 4 + 1]
    is_near = squares.sum(axis=2) <= _OTHER_WAY**2 * quarter[:, -1:].sum(axis=2)
    # On a wide robot, the noise of the other columns would hide a choice that is made in one.
    limits = np.maximum(_OTHER_WAY_IN_A_COLUMN**2 * quarter.max(axis=1, keepdims=True), 1)
    return np.asarray(is_near & (squares <= limits).all(axis=2))


def merged(space: ActionSpace, paths: list[Floats], ranks: Ranking, start: Start) -> Floats:
    """The actions (B, T, D) that the samples agree on."""
    batch, _, frames, _ = paths[0].shape
    actions = np.empty((batch, frames, space.width))
    is_averaged = np.arange(ranks.order.shape[1]) < ranks.agreeing[:, None]
    for part, path in zip(space.components, paths, strict=True):
        ranked = path[np.arange(batch)[:, None], ranks.order]
        if isinstance(part, Levels):
            actions[:, :, part.columns] = _voted(part, ranked)
        else:
            assert isinstance(part, Motion)
            actions[:, :, part.columns] = _averaged(part, ranked, is_averaged, start)
    return actions


def _most(ranked: Flags, is_averaged: Flags) -> Flags:
    """Whether it holds for most of the samples, or for most of those that are averaged."""
    averaged = is_averaged.reshape(is_averaged.shape + (1,) * (ranked.ndim - 2))
    return np.asarray((ranked.mean(axis=1) > 0.5) | (ranked.mean(axis=1, where=averaged) > 0.5))


def _averaged(part: Motion, ranked: Floats, is_averaged: Flags, start: Start) -> Floats:
    mean = _mean(part, ranked, is_averaged)
    if part.mode == "velocity":
        return part.to_actions(np.where(_most(ranked == 0, is_averaged), 0.0, mean), start)
    if part.mode != "delta":
        return part.to_actions(mean, start)
    path, stops = _with_stops(part, ranked, is_averaged, mean)
    # Composing rotations rounds, so the zeros are written outright.
    no_move = 0.0 if isinstance(part, Linear) else part.neutral_state
    return np.where(stops, no_move, part.to_actions(path, start))


def _mean(part: Motion, ranked: Floats, is_averaged: Flags) -> Floats:
    """Trajectories are taken one by one, so that it also suits rotations."""
    mean = ranked[:, 0]
    for index in range(1, is_averaged.sum(axis=1).max()):
        other = ranked[:, index]
        if isinstance(part, Linear) and part.period is not None:
            other = mean + part.short_way(other - mean)
        mean = part.interpolated(mean, other, is_averaged[:, index, None, None] / (index + 1))
    return mean


def _with_stops(
    part: Motion, ranked: Floats, is_averaged: Flags, mean: Floats
) -> tuple[Floats, Flags]:
    """The `mean` of summed increments, held while most samples rest, and where it is held.

    A vote in each frame would lose slow motion, whose rare steps fall on different frames in each
    sample. So a stop lasts only while the same samples stay at rest, and the path then returns to
    the mean, no faster than an averaged sample moves.
    """
    batch, count, frames, _ = ranked.shape
    speeds = part.speeds(ranked.reshape(batch * count, frames, -1))
    speeds = speeds.reshape(batch, count, frames, -1)
    is_still = speeds <= _AT_REST * min(part.tolerances)
    fastest = (speeds * is_averaged[:, :, None, None]).max(axis=1)
    path, stops = np.empty_like(mean), np.empty(fastest.shape, bool)
    here = np.broadcast_to(part.zero, mean[:, 0].shape)
    resting = np.ones_like(is_still[:, :, 0])
    for frame in range(frames):
        resting &= is_still[:, :, frame]
        stops[:, frame] = _most(resting, is_averaged)
        resting |= ~stops[:, None, frame]
        gap = part.speeds(np.stack([here, mean[:, frame]], axis=1))[:, 1]
        reach = np.where(stops[:, frame], 0.0, fastest[:, frame])
        share = np.divide(reach, gap, out=np.ones_like(gap), where=gap > reach)
        here = path[:, frame] = part.interpolated(here, mean[:, frame], share)
    return path, stops


def _voted(part: Levels, ranked: Floats) -> Floats:
    """Each frame's commonest level. A tie goes to the sample that is nearer to the medoid.

    Samples that differ in timing can make that vote flicker. A flicker is two switches more than
    the median sample makes. The column is then that of the steady sample most like the vote.
    """
    levels, count = part.snapped(ranked), ranked.shape[1]
    votes = np.stack([(levels == levels[:, at, None]).sum(axis=1) for at in range(count)], axis=1)
    winners = np.take_along_axis(ranked, votes.argmax(axis=1, keepdims=True), axis=1)
    candidates = np.concatenate([winners, ranked], axis=1)
    levels = part.snapped(candidates)
    switches = (np.diff(levels, axis=2) != 0).sum(axis=2)
    usual = np.sort(switches[:, 1:], axis=1)[:, count // 2, None]
    unlike = np.where(switches < usual + 2, (levels != levels[:, :1]).sum(axis=2), np.inf)
    return np.take_along_axis(candidates, unlike.argmin(axis=1)[:, None, None], axis=1)[:, 0]
