"""Say what a codec is or, given ids, what each means in your own column names and units.

Ids that form a row, or the start of one, are each placed at their frame and track. Any others,
and a single id, are explained one by one, with frames counted from the token's own.
"""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from typing import Any

from ..checks import printable, show, whole_number
from ..codec import ActionCodec2
from ..engine import token_effects
from ..errors import ActionCodec2Error
from .common import add_codec_arguments, as_operand, command, flag_words, open_codec, say
from .describe import space_lines


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "inspect", help="say what a codec and its tokens mean", description=__doc__
    )
    add_codec_arguments(parser)
    add = parser.add_argument
    add("ids", metavar="IDS", nargs="*", help="as 5 17 203, or '[5, 17, 203]'; - reads stdin")
    add("--horizon", type=int, help="the frames in the row's chunk (default: as fitted)")
    add("--each", action="store_true", help="explain the ids one by one, and not as a row")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> dict[str, Any]:
    text = sys.stdin.read() if options.ids == ["-"] else " ".join(options.ids)
    words = re.findall(r"[^\s,;\[\]()\ufeff]+", text)
    for word in words:
        if not re.fullmatch(r"-?[0-9]{1,18}", word):
            raise ActionCodec2Error(f"{show(word)} is not an id; give whole numbers, as in 5 17.")
    codec = open_codec(options)
    if not options.ids:
        return _summary(options, codec)
    ids = [whole_number("An id", int(word), 0, codec.vocab_size - 1) for word in words]
    result = token_effects.explained(codec.engine.definition, ids, options.horizon, options.each)
    if result["is_row"]:
        say(f"{len(ids)} ids: " + ("a whole row" if result["is_whole"] else "a row's start"))
    for token in result["tokens"]:
        say(*map(printable, _token_lines(token)))
    return result


def _token_lines(token: dict[str, Any]) -> Iterator[str]:
    root, track = token.get("frame"), token["track"]
    head = f"id {token['id']}" + ("" if track is None else f", track {track}")
    head += "" if root is None else f", frame {root}"
    notes = {
        "unused": "no row holds it",
        "ends_track": "ends the track",
        "ends_row": "ends the row",
    }
    if note := next((text for key, text in notes.items() if token.get(key)), None):
        yield f"{head}: {note}"
        return
    yield head
    said = {
        offset: [_effect_text(effect) for effect in effects]
        for offset, effects in groupby(token["effects"], key=lambda effect: effect["offset"])
    }
    for offset in sorted({*said, *token["closes"]}):
        frame = f"+{offset}" if root is None else root + offset
        end = ["end of frame"] * (offset in token["closes"])
        yield f"  frame {frame}: " + ", ".join(said.get(offset, []) + end)


def _effect_text(effect: dict[str, Any]) -> str:
    if effect["kind"] == "level":
        return f"{effect['name']} = {effect['value']:g}"
    per = {
        "step_change": " per frame",
        "waypoint": " since its last point",
        "knot": " by the next knot",
        "correction": " off the line",
        "ramp": " by the next knot, or off the line",
    }.get(effect["kind"], "")
    return f"{effect['name']} {effect['value']:+.4g} {effect['unit'] or ''}".rstrip() + per


def _summary(options: argparse.Namespace, codec: ActionCodec2) -> dict[str, Any]:
    definition, space, fit = codec.engine.definition, codec.action_space, codec.fit_summary
    tracks: list[dict[str, Any]] = [
        {"columns": list(plan.columns), "first_id": track.first_id, "ids": track.vocabulary.size}
        for plan, track in zip(definition.tracks, definition.row_format.tracks, strict=True)
    ]
    lines = [f"Fingerprint  {codec.fingerprint}", f"Vocabulary   {codec.vocab_size} ids"]
    if fit:
        rate = f" at {fit.fps:g} Hz" if fit.fps else ""
        lines += [
            f"Fitted on    {fit.episodes:,} episodes, {fit.frames:,} frames",
            f"Chunks       {fit.horizon} frames{rate}; on the training data "
            f"{fit.mean_tokens:.1f} tokens (p99 {fit.p99_tokens}, longest {fit.max_tokens})",
        ]
    lines += ["Columns", *space_lines(space, {})]
    for index, track in enumerate(tracks):
        names = (printable(token_effects.column_name(space, column)) for column in track["columns"])
        lines.append(f"Track {index:<6} {', '.join(names)}")
    last = definition.row_format.token_ids[-1]
    place = flag_words(options, "codec_revision", "subfolder", "variant", "robot")
    example = command("inspect", as_operand(options.codec), last, *place)
    say(*lines, f"For a token's meaning: {example}")
    return {
        "fingerprint": codec.fingerprint,
        "vocab_size": codec.vocab_size,
        "columns": space.width,
        "action_space": space.to_dict(),
        "tracks": tracks,
        "end_token_id": codec.end_token_id,
        "track_end_id": definition.row_format.end_id,
        "fit": fit and {key: value for key, value in asdict(fit).items() if key != "least_peak"},
    }
