"""Everything that decides a codec's ids and decoded values. A definition never changes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..quantize.quantizer import Channel, Quantizer
from ..quantize.tables import PrimitiveTable, step_caps
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace, label, owner
from ..tokens.layout import atoms_of
from ..tokens.merges import Rules
from ..tokens.shortest import BEAM_WIDTH
from ..tokens.tracks import RowFormat, SpeedLimit, Track


@dataclass(frozen=True)
class Lexicon:
    """A vocabulary with what its slots are for. Tracks may share one.

    Attributes:
        lanes: For a track's n-th moving channel, the slots of its digits, finest first.
        level_slots: For a track's n-th `Levels` column, its slot. Level i is cell i.
        weights: By atom, its usual share of a token, which guides the search for a short row.
    """

    rules: Rules
    lanes: tuple[tuple[int, ...], ...]
    level_slots: tuple[int, ...]
    weights: tuple[int, ...]
    first_id: int = 0

    def radices(self, slots: Sequence[int]) -> list[int]:
        return [(self.rules.layout.bins[slot] + 1) // 2 for slot in slots]

    def seats(self, space: ActionSpace, columns: Sequence[int]) -> dict[int, tuple[int, ...]]:
        """The slots of each of a track's channels. Those left over are inactive."""
        lanes, levels = iter(self.lanes), iter(self.level_slots)
        return {
            column: (next(levels),) if isinstance(owner(space, column), Levels) else next(lanes)
            for column in columns
        }


class TrackPlan(NamedTuple):
    """A track's lexicon, and its channels. A rotation's are its first three columns."""

    lexicon: int
    columns: tuple[int, ...]


@dataclass(frozen=True)
class FitSummary:
    """What `fit` saw. The token counts are those of the training windows' shortest rows."""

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


@dataclass(frozen=True, eq=False)
class Definition:
    space: ActionSpace
    lexicons: tuple[Lexicon, ...]
    tracks: tuple[TrackPlan, ...]
    tables: Mapping[int, PrimitiveTable]
    # The narrowest type in which decoded values keep the tolerance.
    dtype: str = "float32"
    codec_fps: float | None = None
    beam_width: int = BEAM_WIDTH
    fit: FitSummary | None = None

    def _seated(self, plan: TrackPlan) -> dict[int, Channel]:
        lexicon, channels = self.lexicons[plan.lexicon], {}
        for column, seat in lexicon.seats(self.space, plan.columns).items():
            table = self.tables[column]
            slots = seat[: len(table.digits)]
            zeros = [lexicon.rules.layout.zero[slot] for slot in slots]
            pairs = zip(zeros, table.zeros, strict=True)
            firsts = [0 if zero is None else zero - own for zero, own in pairs]
            channels[column] = Channel(table, slots, firsts)
        return channels

    @cached_property
    def row_format(self) -> RowFormat:
        return RowFormat(tuple(self._track(plan) for plan in self.tracks), self.beam_width)

    @cached_property
    def quantizer(self) -> Quantizer:
        channels, ranges = {}, self.row_format.slot_ranges
        for track, (plan, slots) in enumerate(zip(self.tracks, ranges, strict=True)):
            for column, channel in self._seated(plan).items():
                own = [slots.start + slot for slot in channel.slots]
                channels[column] = channel._replace(slots=own, track=track)
        return Quantizer(self.space, channels, ranges[-1].stop, self.dtype)

    def _track(self, plan: TrackPlan) -> Track:
        lexicon, channels = self.lexicons[plan.lexicon], self._seated(plan)
        layout = lexicon.rules.layout
        sizes: dict[tuple[int, int], float] = {(layout.slots, 0): 0.0}
        for table, slots, firsts, _ in channels.values():
            for entries, slot, first in zip(table.digits, slots, firsts, strict=True):
                sizes |= {(slot, first + at): size for at, size in enumerate(abs(entries).tolist())}
        used = {slot for channel in channels.values() for slot in channel.slots}
        return Track(
            lexicon.rules,
            lexicon.first_id,
            tuple(slot in used for slot in range(layout.slots)),
            [sizes.get(atom) for atom in atoms_of(layout)],
            tuple(self._speed_limits(channels)),
            lexicon.weights,
        )

    def _speed_limits(self, channels: dict[int, Channel]) -> Iterator[SpeedLimit]:
        for column, channel in channels.items():
            part = owner(self.space, column)
            if not isinstance(part, (Linear, Rotation)) or part.max_step is None:
                continue
            # These speeds depend on many atoms, so the decoder caps them instead.
            if part.order == 2 or part.primitives == "waypoint":
                continue
            together = part._channels if isinstance(part, Rotation) else (column,)
            if column == together[0]:
                yield SpeedLimit(
                    label(self.space, column),
                    tuple(tuple(channels[axis].slots) for axis in together),
                    *step_caps(part, column, channel.table.margin),
                )
