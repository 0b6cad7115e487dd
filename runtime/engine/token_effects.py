"""What ids mean, in an action space's own names and units."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..checks import whole_number
from ..errors import ActionCodec2Error, warn
from ..limits import MAX_HORIZON
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace
from ..tokens.cursor import Cursor
from ..tokens.merges import FRAME_BITS
from .definition import Definition


def column_name(space: ActionSpace, column: int) -> str:
    return space.names[column] if space.names else f"column {column}"


def _channel(space: ActionSpace, column: int) -> dict[str, Any]:
    part = space.owner(column)
    if isinstance(part, Rotation):
        axis = "xyz"[part.columns.index(column)]
        span = f"{column_name(space, part.columns[0])} to {column_name(space, part.columns[-1])}"
        frame = "body" if part.side == "right" else "world"
        name = f"rotation ({span}) about {frame} {axis}"
        return {"columns": list(part.columns), "name": name, "unit": "rad"}
    return {"columns": [column], "name": column_name(space, column), "unit": part.unit}


def tracks_of(definition: Definition, token_id: int) -> list[int]:
    """The tracks that can hold an id: tracks may share a vocabulary."""
    return [
        index
        for index, track in enumerate(definition.row_format.tracks)
        if 0 <= token_id - track.first_id < track.vocabulary.size
        and track.usable[token_id - track.first_id]
    ]


def effects(
    definition: Definition, track_index: int, token_id: int
) -> Iterator[tuple[int, int, str, float]]:
    """For each channel and frame that a token sets: the offset, column, kind and physical size."""
    track = definition.row_format.tracks[track_index]
    vocabulary, token = track.vocabulary, token_id - track.first_id
    seats = {
        slot: (column, digit, channel.first_cells[digit])
        for column, channel in definition.track_channels(track_index).items()
        for digit, slot in enumerate(channel.slots)
    }
    sums: dict[tuple[int, int], float] = {}
    for offset, atom in vocabulary.atoms[token]:
        slot, cell = vocabulary.layout.atoms[atom]
        column, digit, first = seats[slot]
        entry = float(definition.tables[column].digits[digit][cell - first])
        sums[offset, column] = sums.get((offset, column), 0.0) + entry
    primitives = {c: each for each in definition.quantizer.primitives for c in each.part.channels}
    for (offset, column), entry in sorted(sums.items()):
        yield offset, column, *primitives[column].describe(column, entry)


def closed_frames(definition: Definition, track_index: int, token_id: int) -> list[int]:
    """The offsets of the frames that a token closes."""
    track = definition.row_format.tracks[track_index]
    vocabulary, token = track.vocabulary, token_id - track.first_id
    ends = range(vocabulary.extents[token])
    return [at for at in ends if vocabulary.closes[token] >> at * FRAME_BITS & 1]


def meaning(definition: Definition, track_index: int, token_id: int) -> dict[str, Any]:
    """What a track's token does. Each effect's `offset` counts frames from the token's own."""
    named = [
        {"offset": offset, **_channel(definition.space, column), "kind": kind, "value": value}
        for offset, column, kind, value in effects(definition, track_index, token_id)
    ]
    closes = closed_frames(definition, track_index, token_id)
    return {"id": token_id, "track": track_index, "effects": named, "closes": closes}


def _ending(definition: Definition, token_id: int, track: int | None) -> dict[str, Any] | None:
    """The meaning of an id that ends a track or the row, or None for any other."""
    ends = {definition.row_format.end_id: "ends_track", definition.row_format.row_end: "ends_row"}
    if token_id not in ends:
        return None
    return {"id": token_id, "track": track, "effects": [], "closes": [], ends[token_id]: True}


def alone(definition: Definition, token_id: int) -> Iterator[dict[str, Any]]:
    """An id's meaning in each track that can hold it."""
    if ending := _ending(definition, token_id, None):
        yield ending
        return
    tracks = tracks_of(definition, token_id)
    yield from (meaning(definition, index, token_id) for index in tracks)
    if not tracks:
        yield {"id": token_id, "track": None, "effects": [], "closes": [], "unused": True}


def in_row(
    definition: Definition, ids: Sequence[int], horizon: int
) -> tuple[list[dict[str, Any]], bool]:
    """Each id's meaning with its `frame`, and whether the row is whole. Raises if invalid."""
    cursor, tokens = Cursor(definition.row_format, horizon), []
    primitives = definition.quantizer.primitives
    lasting = {column: each.lasting(horizon) for each in primitives for column in each.part.columns}
    for position, token_id in enumerate(ids):
        track, frame = cursor.turn, cursor.fronts[cursor.turn]
        try:
            cursor.advance(token_id)
        except ActionCodec2Error as error:
            raise ActionCodec2Error(f"at position {position}, {error}") from None
        token = _ending(definition, token_id, track) or meaning(definition, track, token_id)
        for effect in token["effects"]:
            if effect["kind"] == "ramp":  # Only its frame says which of the two a cell is.
                is_knot = lasting[effect["columns"][0]][frame + effect["offset"]]
                effect["kind"] = "knot" if is_knot else "correction"
        tokens.append(token | {"frame": frame})
    return tokens, cursor.has_ended if definition.ends_rows else not cursor.owed


def explained(
    definition: Definition, ids: Sequence[int], horizon: int | None, each: bool
) -> dict[str, Any]:
    """The ids as a row or, with `each` or if they are none, one by one."""
    if horizon is None:
        # With `codec_fps`, a row's frames are the codec's, not those that it was fitted with.
        fit = None if definition.codec_fps else definition.fit
        horizon = fit.horizon if fit else MAX_HORIZON
    whole_number("--horizon", horizon, 1, MAX_HORIZON)
    if len(ids) != 1 and not each:
        try:
            tokens, is_whole = in_row(definition, ids, horizon)
            return {"is_row": True, "is_whole": is_whole, "tokens": tokens}
        except ActionCodec2Error as error:
            warn(f"These ids are not a row: {error}. Each is explained on its own.")
    tokens = [token for token_id in ids for token in alone(definition, token_id)]
    return {"is_row": False, "is_whole": False, "tokens": tokens}
