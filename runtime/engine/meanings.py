"""What ids mean, in an action space's own names and units."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import ActionCodec2Error
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace, owner
from ..tokens.cursor import Cursor
from ..tokens.layout import atoms_of
from ..tokens.merges import FRAME_BITS
from .definition import Definition


def _cell_effect(definition: Definition, column: int, digit: int, entry: int) -> tuple[str, float]:
    """The kind and the physical size of one table entry. All knowledge of tables is here."""
    part = owner(definition.space, column)
    value = float(definition.tables[column].digits[digit][entry])
    if isinstance(part, Levels):
        return "level", value
    assert isinstance(part, (Linear, Rotation))
    if isinstance(part, Linear):
        value *= part.scale[part.columns.index(column)]
    if part.primitives == "waypoint":
        return "waypoint", value
    return "step" if part.order == 1 else "step_change", value


def column_name(space: ActionSpace, column: int) -> str:
    return space.names[column] if space.names else f"column {column}"


def _channel(space: ActionSpace, column: int) -> dict[str, Any]:
    part = owner(space, column)
    if isinstance(part, Rotation):
        axis = "xyz"[part.columns.index(column)]
        span = f"{column_name(space, part.columns[0])} to {column_name(space, part.columns[-1])}"
        frame = "body" if part.side == "right" else "world"
        name = f"rotation ({span}) about {frame} {axis}"
        return {"columns": list(part.columns), "name": name, "unit": "rad"}
    unit = part.unit if isinstance(part, Linear) else None
    return {"columns": [column], "name": column_name(space, column), "unit": unit}


def meaning(definition: Definition, track_index: int, token_id: int) -> dict[str, Any]:
    """What a track's token does. Each effect's `offset` counts frames from the token's own."""
    track = definition.row_format.tracks[track_index]
    rules, token = track.rules, token_id - track.first_id
    seats = {
        slot: (column, digit, channel.first_cells[digit])
        for column, channel in definition._seated(definition.tracks[track_index]).items()
        for digit, slot in enumerate(channel.slots)
    }
    sums: dict[tuple[int, int, str], float] = {}
    for offset, atom in rules.atoms[token]:
        slot, cell = atoms_of(rules.layout)[atom]
        column, digit, first = seats[slot]
        kind, value = _cell_effect(definition, column, digit, cell - first)
        sums[offset, column, kind] = sums.get((offset, column, kind), 0.0) + value
    for (offset, column, kind), value in sums.items():
        # A point's cell is one grid step more than its move, unless that is negative.
        if kind == "waypoint" and value > 0:
            one_step = definition.tables[column].zeros[0] + 1
            sums[offset, column, kind] -= _cell_effect(definition, column, 0, one_step)[1]
    effects = [
        {"offset": offset, **_channel(definition.space, column), "kind": kind, "value": value}
        for (offset, column, kind), value in sorted(sums.items())
    ]
    ends = range(rules.extents[token])
    closes = [at for at in ends if rules.closes[token] >> at * FRAME_BITS & 1]
    return {"id": token_id, "track": track_index, "effects": effects, "closes": closes}


def _track_end(token_id: int, track: int | None) -> dict[str, Any]:
    return {"id": token_id, "track": track, "effects": [], "closes": [], "ends_track": True}


def alone(definition: Definition, token_id: int) -> Iterator[dict[str, Any]]:
    """An id's meaning in each track that can hold it: tracks may share a vocabulary."""
    if token_id == definition.row_format.end_id:
        yield _track_end(token_id, None)
        return
    tracks = [
        index
        for index, track in enumerate(definition.row_format.tracks)
        if 0 <= token_id - track.first_id < track.rules.size
        and track.usable[token_id - track.first_id]
    ]
    yield from (meaning(definition, index, token_id) for index in tracks)
    if not tracks:
        yield {"id": token_id, "track": None, "effects": [], "closes": [], "unused": True}


def in_row(
    definition: Definition, ids: Sequence[int], horizon: int
) -> tuple[list[dict[str, Any]], bool]:
    """Each id's meaning with its `frame`, and whether the row may end there. Raises if invalid."""
    cursor, tokens = Cursor(definition.row_format, horizon), []
    for position, token_id in enumerate(ids):
        track, frame = cursor.turn, cursor.fronts[cursor.turn]
        try:
            cursor.advance(token_id)
        except ActionCodec2Error as error:
            raise ActionCodec2Error(f"at position {position}, {error}") from None
        is_end = token_id == definition.row_format.end_id
        token = _track_end(token_id, track) if is_end else meaning(definition, track, token_id)
        tokens.append(token | {"frame": frame})
    return tokens, not cursor.owed
