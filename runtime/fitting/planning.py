"""Choosing tracks, slots and tables for an action space."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from ..engine.definition import Definition, Seating, TrackPlan, is_absolute
from ..errors import ActionCodec2Error, warn
from ..limits import MAX_REACH, MAX_SLOTS, MAX_VOCAB_SIZE
from ..quantize.kinds import kind_of
from ..quantize.tables import PrimitiveTable
from ..spaces.space import ActionSpace
from ..tokens.layout import SparseLayout
from ..tokens.merges import Vocabulary
from ..tokens.shortest import SEARCH_LOOKAHEAD, WHOLE_TOKEN
from .sizing import sizes_for, wished_reach

Group = tuple[int, ...]
TRACK_WIDTH = 8
# A smaller base needs fewer atoms and more digits; it serves small vocabularies.
_BASES = (11, 7, 5, 3)
# For moves that the data never made, a table reaches at most this many steps, and all of them
# together take at most this share of the ids.
_FARTHEST_SPARE, _SPARE_SHARE = 2**14, 1 / 8


class Digits(NamedTuple):
    """The base in which steps are written, and the atoms that may go on reaching past the data."""

    base: int
    spare_atoms: int = 0


def _kinds(space: ActionSpace, group: Group) -> tuple[list[int], list[int]]:
    """A group's moving channels and its level columns."""
    levels = [column for column in group if is_absolute(space, column)]
    return [column for column in group if column not in levels], levels


def least_bins(space: ActionSpace, column: int) -> int:
    part = space.owner(column)
    return kind_of(part).least_bins(part, column)


def channel_units(space: ActionSpace) -> list[Group]:
    """What no track may split, in column order: a single channel, or a rotation's three."""
    return sorted(group for part in space.components for group in part.channel_groups)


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
    radices[0] = max(radices[0], *((least_bins(space, column) + 1) // 2 for column in columns))
    return radices


def blank_seating(lanes: Sequence[Sequence[int]], level_bins: Sequence[int]) -> Seating:
    """Atoms only. Coarse digits come first, so a row states a jump before its fine part."""
    order = sorted(
        ((digit, lane) for lane, radices in enumerate(lanes) for digit in range(len(radices))),
        key=lambda place: (-place[0], place[1]),
    )
    zeros = [lanes[lane][digit] - 1 for digit, lane in order]
    layout = SparseLayout(
        [*(2 * zero + 1 for zero in zeros), *level_bins], [*zeros, *[None] * len(level_bins)]
    )
    return Seating(
        Vocabulary(layout, SEARCH_LOOKAHEAD, [], []),
        tuple(
            tuple(order.index((digit, lane)) for digit in range(len(radices)))
            for lane, radices in enumerate(lanes)
        ),
        tuple(range(len(order), layout.slots)),
        (WHOLE_TOKEN,) * layout.atom_count,
    )


def shared_seating(
    space: ActionSpace, groups: list[Group], reach: Mapping[int, int], digits: Digits
) -> Seating:
    """Atoms for these tracks. Lanes hold `reach`, and go as far past it as the spare atoms do."""

    def by_place(kind: int) -> list[list[int]]:
        places = zip_longest(*(_kinds(space, group)[kind] for group in groups))
        return [[column for column in place if column is not None] for place in places]

    def lanes_for(steps: Mapping[int, int]) -> list[list[int]]:
        return [_lane(space, columns, steps, digits.base) for columns in by_place(0)]

    def atoms(lanes: list[list[int]]) -> int:
        return sum(2 * (radix - 1) for radices in lanes for radix in radices)

    levels = [max(least_bins(space, column) for column in columns) for columns in by_place(1)]
    lanes, farthest = lanes_for(reach), _FARTHEST_SPARE if digits.spare_atoms else 0
    wished = wished_reach(space, reach) if farthest else {}
    while farthest:
        wider = lanes_for({at: max(reach[at], min(wished[at], farthest)) for at in reach})
        has_slots = sum(map(len, wider)) + len(levels) <= MAX_SLOTS
        if has_slots and atoms(wider) - atoms(lanes) <= digits.spare_atoms:
            return blank_seating(wider, levels)
        farthest = farthest * 3 // 4
    return blank_seating(lanes, levels)


def in_sequence(seatings: Iterable[Seating]) -> tuple[Seating, ...]:
    """Each with its ids after those of the one before."""
    placed: list[Seating] = []
    for seating in seatings:
        placed.append(replace(seating, first_id=sum(before.vocabulary.size for before in placed)))
    return tuple(placed)


def plan_groups(
    space: ActionSpace, reach: Mapping[int, int], vocab_size: int
) -> tuple[list[Group], Digits]:
    """Tracks in column order, and their digits. `reach` counts each even channel's steps."""
    for column, steps in reach.items():
        if steps > MAX_REACH:
            raise ActionCodec2Error(
                f"The range of {space.label(column)} needs {steps:.3g} steps of its tolerance in "
                f"one frame; the limit is {MAX_REACH:.3g}. Raise the tolerance, or drop outliers."
            )
    plans = []
    largest = min(kind_of(part).largest_base for part in space.components)
    for base in (base for base in _BASES if base <= largest):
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
        atoms = shared_seating(space, groups, reach, Digits(base)).vocabulary.size
        # Most of the ids that are left must stay for merges.
        spare = max(0, min(int(vocab_size * _SPARE_SHARE), (vocab_size - atoms) // 4))
        if atoms <= vocab_size // 2:
            return groups, Digits(base, spare)
        plans.append((atoms + len(groups), groups, Digits(base, spare)))
    return min(plans, key=lambda plan: plan[0])[1:]


def has_room(space: ActionSpace, seating: Seating, group: Group) -> bool:
    """Whether these channels and their tables fit one track of a vocabulary."""
    moving, levels = _kinds(space, group)
    if len(moving) > len(seating.lanes) or len(levels) > len(seating.level_slots):
        return False
    bins, seats = seating.vocabulary.layout.bins, seating.seats(space, group)
    return all(least_bins(space, column) <= bins[slots[0]] for column, slots in seats.items())


def groups_for(space: ActionSpace, seating: Seating) -> list[Group] | None:
    """Tracks in column order for a vocabulary that exists, or None if it has no room."""
    groups = group_channels(space, _at_most(len(seating.lanes), len(seating.level_slots)))
    return groups if groups and all(has_room(space, seating, group) for group in groups) else None


def make_tables(
    space: ActionSpace,
    seatings: Sequence[Seating],
    tracks: Sequence[TrackPlan],
    margins: Mapping[int, float],
) -> dict[int, PrimitiveTable]:
    """Each channel's table, as large as its slots allow."""
    tables = {}
    for index, columns in tracks:
        for column, slots in seatings[index].seats(space, columns).items():
            part, radices = space.owner(column), seatings[index].radices(slots)
            tables[column] = kind_of(part).table(part, column, radices, margins[column])
    return tables


def over_seating(
    space: ActionSpace, seating: Seating, codec_fps: float | None, or_atoms: bool
) -> Definition:
    """A definition for a space that no data was seen for, over a vocabulary that exists.

    With `or_atoms`, a space whose tables do not fit the vocabulary gets one of atoms alone.
    """
    sizes = sizes_for(space, None, "float32")
    if (groups := groups_for(space, seating)) is None:
        if not or_atoms:
            raise ActionCodec2Error(
                "This vocabulary has no slots for that action space's rotations, levels or custom "
                "primitives. Use ActionCodec2(space), and fit it if you can."
            )
        warn("The bundled vocabulary has no room for these tables, so rows are long; call fit().")
        groups, digits = plan_groups(space, sizes.reach, MAX_VOCAB_SIZE)
        seating = shared_seating(space, groups, sizes.reach, Digits(digits.base))
    seatings, tracks = in_sequence([seating]), tuple(TrackPlan(0, group) for group in groups)
    tables = make_tables(space, seatings, tracks, sizes.margins)
    return Definition(space, seatings, tracks, tables, sizes.dtype, codec_fps)
