"""A definition <-> an artifact, whose contents are untrusted. docs/format.md is the reference."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from dataclasses import fields as dataclass_fields
from typing import Any

import numpy as np

from ..arrays import Floats
from ..checks import (
    UPGRADE,
    fields,
    finite_number,
    listed,
    one_of,
    positive_number,
    show,
    whole_number,
)
from ..engine.definition import Definition, Envelope, FitSummary, Seating, TrackPlan
from ..errors import ActionCodec2Error
from ..fitting.planning import channel_units, has_room, make_tables
from ..limits import (
    MAX_BEAM_WIDTH,
    MAX_COLUMNS,
    MAX_DESCRIPTION_VALUES,
    MAX_HORIZON,
    MAX_REACH,
    MAX_SLOTS,
    MAX_TOKENS_IN_ALL,
    MAX_TRACK_TOKENS,
    MAX_VOCAB_SIZE,
)
from ..quantize.kinds import kind_of
from ..quantize.moves import ROUNDING
from ..quantize.tables import PrimitiveTable
from ..spaces.space import ActionSpace
from ..tokens.merges import Vocabulary
from ..tokens.shortest import PARSER_VERSION, SEARCH_LOOKAHEAD, WHOLE_TOKEN
from ..tokens.vocabulary import read_vocabulary, vocabulary_to_dict
from .artifact import Artifact

_DECIDING = ["action_space", "codec_fps", "dtype", "parser", "vocabularies", "tracks"]
_FLAGS = ["in_family", "ends_rows", "opening_frame"]
_LATER_IN_SUMMARY = ["anchored_on", "top_speed", "envelope", "held_out_range"]
# `fit` finds fewer than this in a column.
_MOST_GRIPS = 16


def _canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def json_sha256(value: Any) -> str:
    return hashlib.sha256(_canonical(value)).hexdigest()


def _arrays(tables: Mapping[int, PrimitiveTable]) -> dict[str, Floats]:
    arrays: dict[str, Floats] = {}
    for column, table in tables.items():
        arrays |= {f"column.{column}.{name}": array for name, array in table.saved().items()}
    return arrays


def _summary_entry(fit: FitSummary) -> dict[str, Any]:
    return {k: v for k, v in asdict(fit).items() if v is not None or k not in _LATER_IN_SUMMARY}


def _flags(definition: Definition) -> dict[str, bool]:
    """Only those that are set, so that a release that lacks one refuses just the codecs with it."""
    return {name: True for name in _FLAGS if getattr(definition, name)}


def to_artifact(definition: Definition) -> Artifact:
    """The definition as plain data, not yet sealed."""
    description = {
        "action_space": definition.space.with_default_primitives("step").to_dict(),
        "codec_fps": definition.codec_fps,
        "dtype": definition.dtype,
        "parser": {"version": PARSER_VERSION, "beam_width": definition.beam_width},
        "vocabularies": [
            {
                "first_id": seating.first_id,
                "lanes": [list(lane) for lane in seating.lanes],
                "level_slots": list(seating.level_slots),
                "weights": list(seating.weights),
            }
            for seating in definition.seatings
        ],
        "tracks": [
            {"vocabulary": at, "columns": list(columns)} for at, columns in definition.tracks
        ],
        "fit": definition.fit and _summary_entry(definition.fit),
    }
    description |= _flags(definition)
    vocabularies = [vocabulary_to_dict(seating.vocabulary) for seating in definition.seatings]
    return Artifact(description, vocabularies, _arrays(definition.tables))


def fingerprint_of(definition: Definition) -> str:
    """A SHA-256 digest of all that decides ids and decoded values."""
    artifact = to_artifact(definition)
    deciding = {key: artifact.description[key] for key in _DECIDING}
    deciding |= _flags(definition)
    # Labels decide nothing. Unset options are left out, so that adding one keeps old fingerprints.
    deciding["action_space"] = [
        {key: value for key, value in component.items() if key != "unit" and value is not None}
        for component in deciding["action_space"]["components"]
    ]
    # The digest of [deciding, vocabularies, {name: hex}], fed a table at a time to spare memory.
    hasher = hashlib.sha256(_canonical([deciding, artifact.vocabularies])[:-1] + b",{")
    for at, (name, array) in enumerate(sorted(artifact.tables.items())):
        digits = (array + 0.0).astype("<f8").tobytes().hex()
        hasher.update(f'{"," if at else ""}"{name}":"{digits}"'.encode())
    hasher.update(b"}]")
    return hasher.hexdigest()


def vocabulary_fingerprint(definition: Definition) -> str:
    """A SHA-256 digest of what the ids are, whichever action space they are used for."""
    return json_sha256(
        [
            [vocabulary_to_dict(own.vocabulary), own.first_id, own.lanes, own.level_slots]
            for own in definition.seatings
        ]
    )


def _numbers(name: str, value: Any, most: int, low: int, high: int) -> tuple[int, ...]:
    return tuple(
        n
        if type(n) is int and low <= n <= high
        else whole_number(f"An entry of {name}", n, low, high)
        for n in listed(name, value, most)
    )


def _seating(entry: Any, vocabulary: Vocabulary) -> Seating:
    fields("A vocabulary's entry", entry, ["first_id", "lanes", "level_slots", "weights"])
    layout = vocabulary.layout
    whole_number("A codec's lookahead", vocabulary.lookahead, 1, SEARCH_LOOKAHEAD)
    lanes = listed("lanes", entry["lanes"], MAX_SLOTS)
    seating = Seating(
        vocabulary,
        tuple(_numbers("a lane", lane, MAX_SLOTS, 0, layout.slots - 1) for lane in lanes),
        _numbers("level_slots", entry["level_slots"], MAX_SLOTS, 0, layout.slots - 1),
        _numbers("weights", entry["weights"], MAX_VOCAB_SIZE, 1, WHOLE_TOKEN),
        whole_number("first_id", entry["first_id"], 0, MAX_VOCAB_SIZE - vocabulary.size),
    )
    moving = [slot for lane in seating.lanes for slot in lane]
    if not (
        all(seating.lanes)
        and sorted([*moving, *seating.level_slots]) == list(range(layout.slots))
        and all(layout.zero[slot] is None for slot in seating.level_slots)
        and all(1 < layout.bins[slot] == 2 * (layout.zero[slot] or 0) + 1 for slot in moving)
        and len(seating.weights) == layout.atom_count
    ):
        raise ActionCodec2Error(
            "The codec's lanes and weights do not match its vocabulary's layout."
        )
    for lane in seating.lanes:
        if np.prod(seating.radices(lane), dtype=float) > 64.0 * MAX_REACH:
            raise ActionCodec2Error(f"A lane reaches more than {64 * MAX_REACH} steps.")
    return seating


def _tracks(entries: Any, space: ActionSpace, seatings: list[Seating]) -> tuple[TrackPlan, ...]:
    tracks = []
    for entry in listed("tracks", entries, space.width):
        fields("A track", entry, ["vocabulary", "columns"])
        index = whole_number("A track's vocabulary", entry["vocabulary"], 0, len(seatings) - 1)
        columns = _numbers("a track's columns", entry["columns"], MAX_SLOTS, 0, space.width - 1)
        if not columns or not has_room(space, seatings[index], columns):
            raise ActionCodec2Error(f"The columns {list(columns)} do not fit their track's slots.")
        tracks.append(TrackPlan(index, columns))
    homes = {column: at for at, track in enumerate(tracks) for column in track.columns}
    channels = sorted(column for part in space.components for column in part.channels)
    if sorted(column for track in tracks for column in track.columns) != channels or any(
        len({homes[column] for column in axes}) > 1 for axes in channel_units(space)
    ):
        raise ActionCodec2Error(
            "The tracks must hold each channel once, and a rotation's together."
        )
    indexed = sum(seatings[track.seating].vocabulary.size for track in tracks)
    whole_number("The number of ids summed over all tracks", indexed, 1, MAX_TRACK_TOKENS)
    return tuple(tracks)


def _tables(
    arrays: Mapping[str, Floats], space: ActionSpace, seatings: list[Seating], tracks: Any
) -> dict[int, PrimitiveTable]:
    """The saved tables, which must be those that the space, slots and margins give."""
    for name, array in arrays.items():
        if array.dtype != np.float64 or not np.isfinite(array).all():
            raise ActionCodec2Error(
                f"The table {show(name)} must be float64 with no NaN or infinity."
            )
    margins = {}
    for part in space.components:
        for column in part.channels:
            saved = arrays.get(f"column.{column}.margin", np.empty(0))
            margins[column] = kind_of(part).saved_margin(part, column, saved)
    tables = make_tables(space, seatings, tracks, margins)
    expected = _arrays(tables)
    if unknown := sorted(arrays.keys() - expected.keys()):
        raise ActionCodec2Error(f"The codec has the unknown table {show(unknown[0])}. {UPGRADE}")
    for name in sorted(expected):
        if name not in arrays or not np.array_equal(expected[name], arrays[name]):
            raise ActionCodec2Error(f"The table {show(name)} does not match the action space.")
    return tables


def _envelope(entry: Any, width: int) -> Envelope:
    def numbers(name: str, values: Any, count: int) -> tuple[float, ...]:
        name = f"fit.envelope.{name}"
        if len(listed(name, values, count)) != count:
            raise ActionCodec2Error(f"{name} must have {count} numbers.")
        return tuple(finite_number(name, value) for value in values)

    fields("fit.envelope", entry, [field.name for field in dataclass_fields(Envelope)])
    low, high, lead = (numbers(key, entry[key], width) for key in ("low", "high", "top_lead"))
    if min(lead) < 0 or np.greater(low, high).any():
        raise ActionCodec2Error(
            "In fit.envelope, top_lead must not be negative, nor low above high."
        )
    grips = []
    for grip in listed("fit.envelope.grips", entry["grips"], _MOST_GRIPS * width):
        _, least, most = numbers("grips[]", grip, 3)
        grips.append((whole_number("A grip's column", grip[0], 0, width - 1), least, most))
    return Envelope(low, high, lead, tuple(grips))


def _summary(entry: Any, width: int) -> FitSummary:
    names = (field.name for field in dataclass_fields(FitSummary))
    fields("fit", entry, [n for n in names if n not in _LATER_IN_SUMMARY], _LATER_IN_SUMMARY)
    counts = ("episodes", "frames", "windows", "p99_tokens", "max_tokens")
    ranges = {
        key: tuple(finite_number(f"fit.{key}", x) for x in listed(f"fit.{key}", entry[key], width))
        for key in ("low", "high", "top_speed")
        if key != "top_speed" or key in entry
    }
    if any(len(values) != width for values in ranges.values()):
        raise ActionCodec2Error(f"fit.low, high and top_speed must each have {width} numbers.")
    if min(ranges.get("top_speed", [0])) < 0 or np.greater(ranges["low"], ranges["high"]).any():
        raise ActionCodec2Error("fit.top_speed must not be negative, nor fit.low above fit.high.")
    read: dict[str, Any] = {
        "fps": None if entry["fps"] is None else positive_number("fit.fps", entry["fps"]),
        "horizon": whole_number("fit.horizon", entry["horizon"], 1, MAX_HORIZON),
        **{key: finite_number(f"fit.{key}", entry[key]) for key in ("mean_tokens", "least_peak")},
        **{key: whole_number(f"fit.{key}", entry[key], 0, 2**62) for key in counts},
        **ranges,
    }
    if entry.get("anchored_on") is not None:
        read["anchored_on"] = one_of("fit.anchored_on", entry["anchored_on"], ("action", "state"))
    if "envelope" in entry:
        read["envelope"] = _envelope(entry["envelope"], width)
    if "held_out_range" in entry:
        name = "fit.held_out_range"
        sides = [listed(name, side, width) for side in listed(name, entry["held_out_range"], 2)]
        if list(map(len, sides)) != [width, width]:
            raise ActionCodec2Error(f"{name} must be two lists of {width} numbers.")
        read["held_out_range"] = tuple(tuple(finite_number(name, x) for x in own) for own in sides)
    return FitSummary(**read)


def _check_size(description: Mapping[str, Any]) -> None:
    count = 0
    level: list[Any] = [description]
    while level:
        values = [v for item in level for v in (item.values() if type(item) is dict else item)]
        count += len(values)
        whole_number("The number of values in the description", count, 0, MAX_DESCRIPTION_VALUES)
        level = [value for value in values if isinstance(value, (dict, list))]


def _space_and_dtype(saved: Mapping[str, Any]) -> tuple[ActionSpace, str]:
    """Later releases may add kinds of component, mode, primitives or type."""
    try:
        space = ActionSpace.from_dict(saved["action_space"])
        return space, one_of("dtype", saved["dtype"], ROUNDING)
    except ActionCodec2Error as error:
        reason = str(error).removesuffix(f" {UPGRADE}")
        raise ActionCodec2Error(f"The saved codec cannot be read. {reason} {UPGRADE}") from None


def read_seatings(saved: Any, payloads: list[dict[str, Any]]) -> list[Seating]:
    """From a description's "vocabularies", and the files that go with them."""
    entries = listed("vocabularies", saved, MAX_COLUMNS)
    if len(entries) != len(payloads) or not entries:
        raise ActionCodec2Error(
            f"The codec names {len(entries)} vocabularies, and has {len(payloads)}; it needs at "
            "least one, each with its file. Copy or save the codec again."
        )
    read = [read_vocabulary(payload) for payload in payloads]
    total = sum(layout.atom_count + len(one) + len(other) for layout, _, one, other in read)
    whole_number("The number of ids in all vocabularies", total, 1, MAX_TOKENS_IN_ALL)
    return [_seating(entry, Vocabulary(*parts)) for entry, parts in zip(entries, read, strict=True)]


def from_artifact(artifact: Artifact) -> Definition:
    """Check and rebuild a definition. The artifact's seal is `sealing`'s to check."""
    sealed = ["fingerprint", "samples", "checksum"]
    saved = fields("The codec", artifact.description, [*_DECIDING, "fit"], [*sealed, *_FLAGS])
    version = saved["parser"].get("version") if isinstance(saved["parser"], Mapping) else None
    if type(version) is not int or version != PARSER_VERSION:
        raise ActionCodec2Error(
            f"The codec has parser version {show(version)}, and this release has version "
            f"{PARSER_VERSION}. If it is newer, upgrade actioncodec2."
        )
    parser = fields("parser", saved["parser"], ["version", "beam_width"])
    beam_width = whole_number("beam_width", parser["beam_width"], 1, MAX_BEAM_WIDTH)
    fps = None if saved["codec_fps"] is None else positive_number("codec_fps", saved["codec_fps"])
    _check_size(saved)
    space, dtype = _space_and_dtype(saved)
    fit = None if saved["fit"] is None else _summary(saved["fit"], space.width)
    seatings = read_seatings(saved["vocabularies"], artifact.vocabularies)
    tracks = _tracks(saved["tracks"], space, seatings)
    tables = _tables(artifact.tables, space, seatings, tracks)
    flags = {name: name in saved for name in _FLAGS}
    return Definition(space, tuple(seatings), tracks, tables, dtype, fps, beam_width, fit, **flags)
