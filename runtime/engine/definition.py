"""Everything that decides a codec's ids and decoded values. A definition never changes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from ..errors import ActionCodec2Error
from ..limits import MAX_TRACK_TOKENS
from ..quantize.kinds import kind_of
from ..quantize.quantizer import Quantizer
from ..quantize.tables import Channel, PrimitiveTable
from ..spaces.space import ActionSpace
from ..tokens.merges import Vocabulary
from ..tokens.shortest import BEAM_WIDTH
from ..tokens.tracks import RowFormat, SpeedLimit, Track


def is_absolute(space: ActionSpace, column: int) -> bool:
    """Whether a channel takes a slot that holds its cell, or else a lane of digits."""
    return kind_of(space.owner(column)).is_absolute


def check_track_ids(tracks: int, ids: int) -> None:
    """Refuse what the loader would. `ids` is summed over the tracks, which each index their own."""
    if ids > MAX_TRACK_TOKENS:
        raise ActionCodec2Error(
            f"This action space takes {tracks:,} tracks, with {ids:,} ids in all, and a codec "
            f"with more than {MAX_TRACK_TOKENS:,} cannot be saved. Fit it with a vocab_size of at "
            f"most {MAX_TRACK_TOKENS // tracks:,}."
        )


@dataclass(frozen=True)
class Seating:
    """Which channel of a track sits in which slots of a vocabulary. Tracks may share one.

    Attributes:
        lanes: For a track's n-th moving channel, the slots of its digits, finest first.
        level_slots: For a track's n-th `Levels` column, its slot. Level i is cell i.
        weights: By atom, its usual share of a token, which guides the search for a short row.
    """

    vocabulary: Vocabulary
    lanes: tuple[tuple[int, ...], ...]
    level_slots: tuple[int, ...]
    weights: tuple[int, ...]
    first_id: int = 0

    def radices(self, slots: Sequence[int]) -> list[int]:
        """For each slot, how many sizes its digit has, zero included."""
        return [(self.vocabulary.layout.bins[slot] + 1) // 2 for slot in slots]

    def seats(self, space: ActionSpace, columns: Sequence[int]) -> dict[int, tuple[int, ...]]:
        """The slots of each of a track's channels. Those left over are inactive."""
        lanes, levels = iter(self.lanes), iter(self.level_slots)
        return {
            column: (next(levels),) if is_absolute(space, column) else next(lanes)
            for column in columns
        }


class TrackPlan(NamedTuple):
    """A track's seating, and its channels. A rotation's are its first three columns."""

    seating: int
    columns: tuple[int, ...]


@dataclass(frozen=True)
class Envelope:
    """What the demonstrations show the robot to do, without their glitches.

    Attributes:
        low: Each column's least action or observed position, and `high` its greatest.
        top_lead: Each position's longest way from a state to its command, in physical units.
        grips: As (column, low, high), the states in which a column was pressing on something.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    top_lead: tuple[float, ...]
    grips: tuple[tuple[int, float, float], ...]


@dataclass(frozen=True)
class FitSummary:
    """What `fit` saw. The token counts are those of the training windows' shortest rows.

    Attributes:
        low: Each column's least action, and `high` its greatest.
        top_speed: Each column's longest move in one frame, in physical units. A rotation's columns
            all give its angle. It is None for a codec that was saved without it.
        envelope: What an executor takes its other bounds from. It is None for a codec that version
            0.1 fitted. Glitches count in `low` and `high`, but not here or in `top_speed`.
        held_out_range: The least and the greatest actions with the held-out part included, if that
            went farther. A state that lies there is no sign of other units.
    """

    fps: float | None
    horizon: int
    episodes: int
    frames: int
    windows: int
    mean_tokens: float
    p99_tokens: int
    max_tokens: int
    low: tuple[float, ...]
    high: tuple[float, ...]
    # Over all frames, the least of the peak share of its own size among the positions.
    least_peak: float
    # "state" or "action": what the windows were anchored on, if that was recorded.
    anchored_on: str | None = None
    top_speed: tuple[float, ...] | None = None
    envelope: Envelope | None = None
    held_out_range: tuple[tuple[float, ...], ...] | None = None


@dataclass(frozen=True, eq=False)
class Definition:
    """A codec as data. `tables` is by channel, which is named by its column."""

    space: ActionSpace
    seatings: tuple[Seating, ...]
    tracks: tuple[TrackPlan, ...]
    tables: Mapping[int, PrimitiveTable]
    # The narrowest type in which decoded values keep the tolerance.
    dtype: str = "float32"
    codec_fps: float | None = None
    beam_width: int = BEAM_WIDTH
    fit: FitSummary | None = None
    # A family's members all count the id that ends a track, so that they have the same ids.
    in_family: bool = False
    # Whether a whole row ends in an id of its own. Those of codecs saved by version 0.1 do not.
    ends_rows: bool = True
    # With `codec_fps`, whether a row has one more frame, at the time of the caller's first.
    opening_frame: bool = False

    @cached_property
    def slot_ranges(self) -> list[slice]:
        """Where each track's slots lie among a frame's cells."""
        counts = (self.seatings[plan.seating].vocabulary.layout.slots for plan in self.tracks)
        return [slice(*ends) for ends in pairwise(accumulate(counts, initial=0))]

    @cached_property
    def quantizer(self) -> Quantizer:
        """Actions <-> cells."""
        channels = {}
        for track, (plan, place) in enumerate(zip(self.tracks, self.slot_ranges, strict=True)):
            seating = self.seatings[plan.seating]
            for column, seat in seating.seats(self.space, plan.columns).items():
                table = self.tables[column]
                slots = seat[: len(table.digits)]
                zeros = [seating.vocabulary.layout.zero[slot] for slot in slots]
                pairs = zip(zeros, table.zeros, strict=True)
                firsts = [0 if zero is None else zero - own for zero, own in pairs]
                channels[column] = Channel(table, [place.start + s for s in slots], firsts, track)
        return Quantizer(self.space, channels, self.slot_ranges[-1].stop, self.dtype)

    @property
    def merges(self) -> int:
        """How many of its ids were learnt."""
        return sum(own.vocabulary.size - own.vocabulary.layout.atom_count for own in self.seatings)

    @cached_property
    def row_format(self) -> RowFormat:
        """Cells <-> rows."""
        primitives = self.quantizer.primitives
        limits = {limit[0][0]: limit for each in primitives for limit in each.speed_limits()}
        tracks = (self._track(index, limits) for index in range(len(self.tracks)))
        return RowFormat(tuple(tracks), self.beam_width, self.in_family, self.ends_rows)

    def track_channels(self, track: int) -> dict[int, Channel]:
        """One track's channels by column, with their slots counted from the track's first."""
        first, channels = self.slot_ranges[track].start, self.quantizer.channels
        return {
            column: channels[column]._replace(slots=[s - first for s in channels[column].slots])
            for column in self.tracks[track].columns
        }

    def _track(self, index: int, limits: Mapping[int, tuple[Sequence[int], float, float]]) -> Track:
        seating, channels = self.seatings[self.tracks[index].seating], self.track_channels(index)
        layout = seating.vocabulary.layout
        sizes: dict[tuple[int, int], float] = {(layout.slots, 0): 0.0}
        for table, slots, firsts, _ in channels.values():
            for entries, slot, first in zip(table.digits, slots, firsts, strict=True):
                sizes |= {(slot, first + at): size for at, size in enumerate(abs(entries).tolist())}
        used = {slot for channel in channels.values() for slot in channel.slots}
        speeds = (
            SpeedLimit(self.space.label(group[0]), [channels[c].slots for c in group], first, later)
            for group, first, later in (limits[column] for column in channels if column in limits)
        )
        return Track(
            seating.vocabulary,
            seating.first_id,
            tuple(slot in used for slot in range(layout.slots)),
            [sizes.get(atom) for atom in layout.atoms],
            tuple(speeds),
            seating.weights,
        )
