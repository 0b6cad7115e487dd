"""Choosing tracks, slots and tables for an action space."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from ..engine.definition import Lexicon, TrackPlan
from ..errors import ActionCodec2Error
from ..limits import MAX_REACH, MAX_SLOTS
from ..quantize.tables import PrimitiveTable, custom_entries, table_for
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace, label, owner
from ..tokens.layout import SparseLayout
from ..tokens.merges import Rules
from ..tokens.shortest import SEARCH_LOOKAHEAD, WHOLE_TOKEN

Group = tuple[int, ...]
TRACK_WIDTH = 8
# A smaller base needs fewer atoms and more digits; it serves small vocabularies.
_BASES = (11, 7, 5, 3)


def moving_channels(space: ActionSpace) -> Iterator[tuple[int, Linear | Rotation]]:
    for part in space.components:
        if isinstance(part, (Linear, Rotation)):
            yield from ((column, part) for column in part._channels)


def _kinds(space: ActionSpace, group: Group) -> tuple[list[int], list[int]]:
    """A group's moving channels and its level columns."""
    levels = [column for column in group if isinstance(owner(space, column), Levels)]
    return [column for column in group if column not in levels], levels


def channel_units(space: ActionSpace) -> list[Group]:
    """What no track may split, in column order: a single channel, or a rotation's three."""
    return sorted(
        unit
        for part in space.components
        for unit in ([part._channels] if isinstance(part, Rotation) else zip(part.columns))
    )


def group_channels(space: ActionSpace, fits: Callable[[int, int], bool]) -> list[Group] | None:
    """As few tracks as `fits(moving, levels)` allows, in column order and as even as may be."""
    units = channel_units(space)

    def holds(group: Group) -> bool:
        return fits(*map(len, _kinds(space, group)))

    if not all(map(holds, units)):
        return None
    packed: list[Group] = []
    for unit in units:
        roomy = next((at for at, group in enumerate(packed) if holds(group + unit)), len(packed))
        packed[roomy : roomy + 1] = [(*packed[roomy], *unit) if roomy < len(packed) else unit]
    even: list[Group] = [()] * len(packed)
    total, before = sum(map(len, units)), 0
    for unit in units:
        # Earlier tracks take the odd columns, so two arms of seven stay whole beside their hands.
        small, larger = divmod(total, len(even))
        middle = before + len(unit) // 2
        even[max(middle // (small + 1), (middle - larger) // small)] += unit
        before += len(unit)
    return even if all(group and holds(group) for group in even) else packed


def _at_most(lanes: int, level_slots: int) -> Callable[[int, int], bool]:
    return lambda moving, levels: moving <= lanes and levels <= level_slots


def _radices(reach: int, base: int) -> list[int]:
    radices = [base]
    while (top := -(-(reach + 1) // math.prod(radices))) > 2 * base:
        radices.append(base)
    return [*radices, max(top, base if len(radices) == 1 else 2)]


def _lane(space: ActionSpace, columns: list[int], reach: Mapping[int, int], base: int) -> list[int]:
    """The radices of a lane that all these channels can use."""
    radices = [1]
    if steps := [reach[column] for column in columns if column in reach]:
        radices = _radices(max(steps), base)
    for column in columns:
        part = owner(space, column)
        if isinstance(part, (Linear, Rotation)) and column not in reach:
            radices[0] = max(radices[0], _custom_radix(part, column))
    return radices


def _custom_radix(part: Linear | Rotation, column: int) -> int:
    entries = custom_entries(part, column)
    return 1 + int(max(np.sum(entries < 0), np.sum(entries > 0)))


def blank_lexicon(lanes: Sequence[Sequence[int]], level_bins: Sequence[int]) -> Lexicon:
    """Atoms only. Coarse digits come first, so a row states a jump before its fine part."""
    order = sorted(
        ((digit, lane) for lane, radices in enumerate(lanes) for digit in range(len(radices))),
        key=lambda place: (-place[0], place[1]),
    )
    zeros = [lanes[lane][digit] - 1 for digit, lane in order]
    layout = SparseLayout(
        [*(2 * zero + 1 for zero in zeros), *level_bins], [*zeros, *[None] * len(level_bins)]
    )
    return Lexicon(
        Rules(layout, SEARCH_LOOKAHEAD, [], []),
        tuple(
            tuple(order.index((digit, lane)) for digit in range(len(radices)))
            for lane, radices in enumerate(lanes)
        ),
        tuple(range(len(order), layout.slots)),
        (WHOLE_TOKEN,) * layout.atom_count,
    )


def shared_lexicon(
    space: ActionSpace, groups: list[Group], reach: Mapping[int, int], base: int
) -> Lexicon:
    def by_place(kind: int) -> list[list[int]]:
        places = zip_longest(*(_kinds(space, group)[kind] for group in groups))
        return [[column for column in place if column is not None] for place in places]

    counts = {
        column: len(part.values)
        for part in space.components
        if isinstance(part, Levels)
        for column in part.columns
    }
    return blank_lexicon(
        [_lane(space, columns, reach, base) for columns in by_place(0)],
        [max(counts[column] for column in columns) for columns in by_place(1)],
    )


def in_sequence(lexicons: Iterable[Lexicon]) -> tuple[Lexicon, ...]:
    """Each with its ids after those of the one before."""
    placed: list[Lexicon] = []
    for lexicon in lexicons:
        placed.append(replace(lexicon, first_id=sum(before.rules.size for before in placed)))
    return tuple(placed)


def plan_groups(
    space: ActionSpace, reach: Mapping[int, int], vocab_size: int
) -> tuple[list[Group], int]:
    """Tracks in column order, and the digits' base. `reach` counts each even channel's steps."""
    for column, steps in reach.items():
        if steps > MAX_REACH:
            raise ActionCodec2Error(
                f"The range of {label(space, column)} needs {steps:.3g} steps of its tolerance in "
                f"one frame; the limit is {MAX_REACH:.3g}. Raise the tolerance, or drop outliers."
            )
    plans = []
    # Waypoints use their coarse digits often, so they do better with fewer atoms.
    has_points = any(part.primitives == "waypoint" for _, part in moving_channels(space))
    for base in _BASES[has_points:]:
        digits = len(_radices(max(reach.values(), default=1), base))

        def fits(moving: int, levels: int, digits: int = digits) -> bool:
            return moving + levels <= TRACK_WIDTH and moving * digits + levels <= MAX_SLOTS

        groups = group_channels(space, fits)
        if groups is None:
            continue
        # Tracks with more lanes and tracks with more levels can add up to too many slots.
        most = [max(len(_kinds(space, group)[kind]) for group in groups) for kind in (0, 1)]
        if most[0] * digits + most[1] > MAX_SLOTS:
            lanes = min(most[0], (MAX_SLOTS - 1) // digits)
            groups = group_channels(space, _at_most(lanes, MAX_SLOTS - lanes * digits))
        if groups is None:
            continue
        atoms = shared_lexicon(space, groups, reach, base).rules.size
        if atoms <= vocab_size // 2:
            return groups, base
        plans.append((atoms + len(groups), groups, base))
    return min(plans, key=lambda plan: plan[0])[1:]


def seat_in(space: ActionSpace, lexicon: Lexicon) -> tuple[Lexicon, tuple[TrackPlan, ...]] | None:
    """Tracks for a space in a lexicon that already exists, or None if its tables do not fit."""
    groups = group_channels(space, _at_most(len(lexicon.lanes), len(lexicon.level_slots)))
    if groups is None or not all(has_room(space, lexicon, group) for group in groups):
        return None
    return replace(lexicon, first_id=0), tuple(TrackPlan(0, group) for group in groups)


def has_room(space: ActionSpace, lexicon: Lexicon, group: Group) -> bool:
    moving, levels = _kinds(space, group)
    if len(moving) > len(lexicon.lanes) or len(levels) > len(lexicon.level_slots):
        return False
    for column, slots in lexicon.seats(space, group).items():
        part = owner(space, column)
        if isinstance(part, Levels) and len(part.values) > lexicon.rules.layout.bins[slots[0]]:
            return False
        if (
            isinstance(part, (Linear, Rotation))
            and not isinstance(part.primitives, str)
            and _custom_radix(part, column) > lexicon.radices(slots)[0]
        ):
            return False
    return True


def make_tables(
    space: ActionSpace,
    lexicons: Sequence[Lexicon],
    tracks: Sequence[TrackPlan],
    margins: Mapping[int, float],
) -> dict[int, PrimitiveTable]:
    return {
        column: table_for(
            owner(space, column), column, lexicons[index].radices(slots), margins.get(column, 0.0)
        )
        for index, columns in tracks
        for column, slots in lexicons[index].seats(space, columns).items()
    }
