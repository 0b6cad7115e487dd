"""Finding the observed state in a dataset whose user named none.

A state is taken only on evidence. Chunks that count from a field of another meaning or unit would
be decoded wrongly from the robot's real position.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..arrays import Flags, Floats
from ..errors import ActionCodec2Error
from . import fields
from .episode import Shard
from .text import some

# What is read: so many episodes, of up to so many frames.
_EPISODES, _FRAMES, _FEWEST_FRAMES = 8, 2000, 30
# The frames by which a robot may trail its commands.
_LAGS = (0, 1, 2, 4)
_ROLE = re.compile(r"actions?|act|cmd|commands?|targets?|obs|observations?|states?|qpos|proprio")


class Match(NamedTuple):
    """Either why a field is not the observed state, or the switches on which it may differ."""

    objection: str | None
    switches: tuple[int, ...] = ()


def candidates(
    columns: Sequence[str], widths: Mapping[str, int], whole: Sequence[str]
) -> Iterator[tuple[str, ...]]:
    """Fields to try: each of `whole`, and then a twin for each part of the action."""
    yield from ((key,) for key in whole)
    observed = [key for key in widths if key not in columns and fields.is_observed(key)]
    twins = [
        [key for key in observed if (_stem(key), widths[key]) == (_stem(own), widths[own])]
        for own in columns
    ]
    if all(len(found) == 1 for found in twins):
        keys = tuple(found[0] for found in twins)
        if len(set(keys)) == len(keys) and (len(keys) > 1 or keys[0] not in whole):
            yield keys


def _stem(name: str) -> list[str]:
    """The words that "action.joint_3" and "observation.state.joint_3" share."""
    words = re.findall(r"[^\W\d_]+|\d+", name.casefold())
    return [word for word in words if not _ROLE.fullmatch(word)]


def compare_names(actions: Sequence[str] | None, states: Sequence[str] | None) -> Match:
    """Names can only object, and only where both sides have them."""
    for at, (ours, theirs) in enumerate(zip(actions or (), states or (), strict=False)):
        if _stem(ours) != _stem(theirs):
            return Match(f"its column {at} is {theirs!r}, and the action's is {ours!r}")
    return Match(None)


def compare_values(shards: Sequence[Shard]) -> Match:
    """Judge by a few episodes from all over the dataset. The shards read the field as the state."""
    spread = np.unique(np.linspace(0, len(shards) - 1, min(len(shards), _EPISODES)).round())
    each = -(-_EPISODES // max(1, len(spread)))
    try:
        with warnings.catch_warnings():  # They are given when the episodes are really read.
            warnings.simplefilter("ignore")
            runs = [
                np.array([one.actions[:_FRAMES], one.states[:_FRAMES]], np.float64)
                for at in spread
                for one in islice(shards[int(at)], each)
                if one.states is not None
            ]
    except ActionCodec2Error:
        return Match("it cannot be read beside the action, with a finite row for each frame")
    if sum(run.shape[1] for run in runs) < _FEWEST_FRAMES:
        return Match(f"under {_FEWEST_FRAMES} frames cannot show that it follows the action")
    return _compare(runs)


def _compare(runs: Sequence[Floats]) -> Match:
    """`runs` are episodes, each (2, T, D): the actions and the states."""
    actions, states = np.concatenate(runs, axis=1)
    values = np.array([len(np.unique(column)) for column in actions.T])
    moves = values > 2
    if np.array_equal(actions[:, moves], states[:, moves]) and moves.any():
        # Some converters fill it so. A chunk would count from its own first action.
        return Match("it is a copy of the action")
    gap, spread, own = _gaps(runs), actions.std(axis=0), states.std(axis=0)
    close = moves & (gap < 0.5 * spread) & (np.abs(own - spread) < 0.25 * spread)
    if not close.any() or 3 * close.sum() < moves.sum():
        return Match("its values do not follow the action's")
    # A joint that hardly moves shows only its sag, which is small beside the others' motion.
    least, usual = np.quantile(spread[close], [0.25, 0.5], method="lower")
    small = min(2 * least, 0.6 * usual)  # The least, since some columns may be in a finer unit.
    is_idle = (spread < small / 2) & (gap < small)
    agrees = close | is_idle | _follows_roughly(actions, states, gap)
    if stray := _places(~agrees & (values != 2)):
        return Match(f"its values do not follow the action's in columns {some(stray)}")
    if 2 * close.sum() < np.sum(moves & ~is_idle):
        return Match("its values follow the action's only roughly, as if in another unit")
    return Match(None, _places(~agrees))


def _follows_roughly(actions: Floats, states: Floats, gap: Floats) -> Flags:
    """As a finger does that an object stops, or a joint under load. All are by column."""
    spread, own = actions.std(axis=0), states.std(axis=0)
    together = ((actions - actions.mean(axis=0)) * (states - states.mean(axis=0))).mean(axis=0)
    is_alike = (together > 0.5 * spread * own) & (spread < 3 * own) & (own < 1.5 * spread)
    return np.asarray(is_alike & (gap < 0.4 * np.ptp(actions, axis=0)))


def _gaps(runs: Sequence[Floats]) -> Floats:
    """Each column's root mean square distance from action to state, at the lag that suits it."""
    gaps = []
    for lag in _LAGS:
        apart = [run[0, : run.shape[1] - lag] - run[1, lag:] for run in runs if run.shape[1] > lag]
        if apart:
            gaps.append(np.sqrt(np.square(np.concatenate(apart)).mean(axis=0)))
    return np.asarray(np.min(gaps, axis=0))


def _places(flags: Flags) -> tuple[int, ...]:
    return tuple(np.flatnonzero(flags).tolist())
