"""Finding the observed state in a dataset whose user named none.

A state is taken only on evidence. Chunks that count from a field of another meaning or unit would
be decoded wrongly from the robot's real position.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..arrays import Flags, Floats
from . import fields
from .dataset import Dataset
from .episode import EpisodeSource
from .text import some

_FEWEST_FRAMES = 30
# The frames by which a robot may trail its commands.
_LAGS = (0, 1, 2, 4)
_ROLE = re.compile(r"actions?|act|cmd|commands?|targets?|obs|observations?|states?|qpos|proprio")


def with_found_state(source: EpisodeSource, data: Dataset) -> EpisodeSource:
    """With the first likely field that matches the action, if any does."""
    refused = {}
    for keys in _candidates(source.columns, data.widths, source.state_candidates):
        if isinstance(found := _match(data, source.columns, keys), str):
            refused[",".join(keys)] = found
            continue
        widths = {key: data.widths[key] for key in keys}
        return replace(
            source,
            state_columns=keys,
            shards=tuple(shard.with_found_states(widths) for shard in source.shards),
            left_out={key: why for key, why in source.left_out.items() if key not in keys},
            is_state_found=True,
            unmatched_switches=found,
        )
    return replace(source, unmatched_states=refused)


def _candidates(
    columns: Sequence[str], widths: Mapping[str, int], whole: Sequence[str]
) -> Iterator[tuple[str, ...]]:
    """Fields to try: each of `whole`, and then a twin for each part of the action."""
    yield from ((key,) for key in whole)
    observed = [key for key in widths if key not in columns and fields.is_observed(key)]
    twins = [
        [key for key in observed if (_stem(key), widths[key]) == (_stem(own), widths[own])]
        for own in columns
    ]
    keys = tuple(found[0] for found in twins if len(found) == 1)
    if len(set(keys)) == len(columns) and (len(keys) > 1 or keys[0] not in whole):
        yield keys


def _stem(name: str) -> list[str]:
    """The words that "action.joint_3" and "observation.state.joint_3" share."""
    words = re.findall(r"[^\W\d_]+|\d+", name.casefold())
    return [word for word in words if not _ROLE.fullmatch(word)]


def _match(data: Dataset, columns: Sequence[str], keys: Sequence[str]) -> str | tuple[int, ...]:
    """Either why these fields are not the observed state, or the switches in which they differ."""
    if not all(map(data.is_everywhere, keys)):
        return "it is not the same field in every file"
    names = [[name for key in own for name in data.given_names(key)] for own in (columns, keys)]
    # Names can only object, and only where both sides have them.
    for at, (ours, theirs) in enumerate(zip(*names, strict=False)):
        if len(names[0]) == len(names[1]) and _stem(ours) != _stem(theirs):
            return f"its column {at} is {theirs!r}, and the action's is {ours!r}"
    sample, labels = data.sample([*columns, *keys])
    if not all(key in sample and np.isfinite(sample[key]).all() for key in (*columns, *keys)):
        return "it cannot be read beside the action, with a finite row for each frame"
    if len(labels) < _FEWEST_FRAMES:
        return f"under {_FEWEST_FRAMES} frames cannot show that it follows the action"
    actions, states = (np.hstack([sample[key] for key in own]) for own in (columns, keys))
    values = np.array([len(np.unique(column)) for column in actions.T])
    moves = values > 2
    if np.array_equal(actions[:, moves], states[:, moves]) and moves.any():
        # Some converters fill it so. A chunk would count from its own first action.
        return "it is a copy of the action"
    # Each column's root mean square distance from action to state, at the lag that suits it.
    pairs = [(np.flatnonzero(labels[lag:] == labels[: len(labels) - lag]), lag) for lag in _LAGS]
    squares = [np.square(actions[at] - states[at + lag]).mean(0) for at, lag in pairs if len(at)]
    gap, spread, own = np.sqrt(np.min(squares, axis=0)), actions.std(axis=0), states.std(axis=0)
    close = moves & (gap < 0.5 * spread) & (np.abs(own - spread) < 0.25 * spread)
    if not close.any() or 3 * close.sum() < moves.sum():
        return "its values do not follow the action's"
    # A joint that hardly moves shows only its sag, which is small beside the others' motion.
    least, usual = np.quantile(spread[close], [0.25, 0.5], method="lower")
    small = min(2 * least, 0.6 * usual)  # The least, since some columns may be in a finer unit.
    is_idle = (spread < small / 2) & (gap < small)
    agrees = close | is_idle | _follows_roughly(actions, states, gap)
    if stray := _places(~agrees & (values != 2)):
        return f"its values do not follow the action's in columns {some(stray)}"
    if 2 * close.sum() < np.sum(moves & ~is_idle):
        return "its values follow the action's only roughly, as if in another unit"
    return _places(~agrees)


def _follows_roughly(actions: Floats, states: Floats, gap: Floats) -> Flags:
    """As a finger does that an object stops, or a joint under load. All are by column."""
    spread, own = actions.std(axis=0), states.std(axis=0)
    together = ((actions - actions.mean(axis=0)) * (states - states.mean(axis=0))).mean(axis=0)
    is_alike = (together > 0.5 * spread * own) & (spread < 3 * own) & (own < 1.5 * spread)
    return np.asarray(is_alike & (gap < 0.4 * np.ptp(actions, axis=0)))


def _places(flags: Flags) -> tuple[int, ...]:
    return tuple(np.flatnonzero(flags).tolist())
