"""The ways to lay a wide robot out in tracks that are worth a trial fit."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Cells, Floats
from ..engine.definition import Definition, is_absolute
from ..spaces.space import ActionSpace
from .planning import TRACK_WIDTH, Group, channel_units

# A channel that moves this much less often than the busiest counts as idle.
_IDLE = 50
# Tracks are unlike where one is this much busier than the next.
_UNLIKE = 1.5


class Arrangement(NamedTuple):
    """The channels of each track, and the family whose vocabulary it uses.

    Attributes:
        shares: Each family's part of the merges.
    """

    groups: tuple[Group, ...]
    families: tuple[int, ...]
    shares: tuple[float, ...]


def sharing(groups: Iterable[Group]) -> Arrangement:
    tracks = tuple(groups)
    return Arrangement(tracks, (0,) * len(tracks), (1.0,))


def moves_together(definition: Definition, batches: Iterable[Cells]) -> Floats:
    """(D, D): how often two channels move one way, less the other; on the diagonal, at all."""
    width = definition.space.width
    together = np.zeros((width, width))
    for cells in batches:
        signs = np.zeros((*cells.shape[:2], width))
        for column, (table, slots, firsts, _) in definition.quantizer.channels.items():
            own = cells[:, :, slots].sum(axis=2) - sum(firsts) - sum(table.zeros)
            if is_absolute(definition.space, column):
                own = np.diff(own, axis=1, prepend=own[:, :1])
            signs[:, :, column] = np.sign(own)
        # These sums are of whole numbers, so they are the same on every machine.
        together += signs.reshape(-1, width).T @ signs.reshape(-1, width)
    return together


def regrouped(space: ActionSpace, together: Floats) -> list[Arrangement]:
    """Busy channels in as few tracks as they need: those that move together, or equally often."""
    counts = together.diagonal()
    likeness = np.abs(together) / np.sqrt(np.outer(counts, counts) + 1)
    ranked = sorted(channel_units(space), key=lambda unit: -counts[list(unit)].max())
    busy = [unit for unit in ranked if counts[list(unit)].max() * _IDLE >= counts.max()]
    idle = sorted(ranked[len(busy) :])
    return [sharing(_filled(_dealt(busy, table), idle)) for table in (likeness, 0 * likeness)]


def _dealt(units: Sequence[Group], likeness: Floats) -> list[Group]:
    """Tracks of even size, each grown from the first unit left by adding the likest."""
    left, groups = list(units), []
    while left:
        channels = sum(map(len, left))
        size, group = -(-channels // -(-channels // TRACK_WIDTH)), [left.pop(0)]
        members = group[0]
        while fitting := [unit for unit in left if len(members + unit) <= size]:
            group.append(max(fitting, key=lambda unit: likeness[np.ix_(unit, members)].max()))
            members += group[-1]
            left.remove(group[-1])
        # In column order, the joints of two like arms take the same lanes.
        groups.append(sum(sorted(group), ()))
    return sorted(groups)


def _filled(groups: list[Group], idle: Sequence[Group]) -> list[Group]:
    """Idle channels are free in a spare lane, and a whole track of them costs one token."""
    for unit in idle:
        roomy = [at for at, group in enumerate(groups) if len(group + unit) <= TRACK_WIDTH]
        if roomy:
            groups[roomy[-1]] += unit
        else:
            groups.append(unit)
    return groups


def apart(arrangement: Arrangement, together: Floats) -> list[Arrangement]:
    """The same tracks with a vocabulary for the busy and one for the quiet, if they are unlike."""
    loads = np.array([together.diagonal()[list(group)].sum() + 1 for group in arrangement.groups])
    ordered = np.sort(loads)
    gaps = ordered[1:] / ordered[:-1]
    if gaps.max(initial=0) < _UNLIKE:
        return []
    quiet = loads <= ordered[gaps.argmax()]
    share = float(loads[quiet].sum() / loads.sum())
    return [Arrangement(arrangement.groups, tuple(map(int, quiet)), (1 - share, share))]
