"""`load_episodes`: from a path or a Hub id to a lazy source of episodes."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ..checks import show
from ..errors import ActionCodec2Error, warn
from ..storage.hub import is_repo_id
from . import fields, observed
from .bookkeeping import GUESSED
from .clocks import common_rate
from .discovery import FORMATS, SUFFIXES, discover
from .episode import EpisodeSource, Shard
from .hub import TABULAR_FORMATS, download_tables
from .layout import Layout
from .opening import reading, refuse_pointer
from .text import some


def load_episodes(
    path: str | os.PathLike[str],
    column: str | Sequence[str] | None = None,
    *,
    state_column: str | Sequence[str] | Literal[False] | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
) -> EpisodeSource:
    """The episodes of a dataset, read lazily; see docs/datasets.md.

    Args:
        path: A folder, a file, or a dataset on the Hub ("owner/name").
        column: The action's field, or several to set side by side. Needed only where the names
            leave a doubt.
        state_column: Likewise for the observed state. By default it is a field that has the
            action's columns and follows its values, if there is one. False reads no state.
        revision: A branch, tag or commit of a dataset on the Hub.
        token: For a private dataset on the Hub.
    """
    root, formats = _locate(path, revision, token)
    with reading(root):
        kind, units = discover(root, formats)
    layouts = _describe(kind, root, units)
    widths = {key: width for layout in layouts.values() for key, width in layout.fields.items()}
    left_out: dict[str, str] = {}
    if column is None:
        columns, left_out = _default_columns(list(layouts.values()), widths)
    else:
        columns = fields.resolve(column, widths, "column")
    states: tuple[str, ...] = ()
    if state_column is not None and state_column is not False:
        states = fields.resolve(state_column, widths, "state_column")
    width, state_width = (sum(widths[key] for key in keys) for keys in (columns, states))
    if states and state_width != width:
        raise ActionCodec2Error(
            f"The state ({some(states)}) has {state_width} columns and the action has {width}. "
            "With state_column= or --state-column, name fields that match the action's columns."
        )
    _require_one_width(layouts, (*columns, *states))
    candidates = tuple(
        key
        for key in widths
        if key not in columns and fields.is_state(key)
        if all(layout.fields.get(key) == width for layout in layouts.values())
    )
    shards = [
        shard
        for unit, layout in layouts.items()
        for shard in _shards(root, unit, layout, columns, states)
    ]
    known = {key: own for key in (*columns, *states) if (own := _common_names(layouts, key))}
    is_spreadsheet = all(layout.is_spreadsheet for layout in layouts.values())
    names = _column_names(columns, widths, known, is_spreadsheet)
    fps = common_rate({unit: layout.fps for unit, layout in layouts.items()})
    left_out = {key: reason for key, reason in left_out.items() if key not in states}
    source = EpisodeSource(
        kind, columns, fps, names, width, states, candidates, tuple(shards), left_out
    )
    return _with_found_state(source, layouts, widths) if state_column is None else source


def _with_found_state(
    source: EpisodeSource, layouts: dict[Path, Layout], widths: dict[str, int]
) -> EpisodeSource:
    """With the first likely field that matches the action, if any does."""
    refused: dict[str, str] = {}
    for keys in observed.candidates(source.columns, widths, source.state_candidates):
        own = {key: widths[key] for key in keys}
        shards = tuple(shard.with_found_states(own) for shard in source.shards)
        match = _compare_layouts(layouts, source.columns, keys)
        match = match if match.objection else observed.compare_values(shards)
        if match.objection:
            refused[",".join(keys)] = match.objection
            continue
        return replace(
            source,
            state_columns=keys,
            shards=shards,
            left_out={key: why for key, why in source.left_out.items() if key not in keys},
            is_state_found=True,
            unmatched_switches=match.switches,
        )
    return replace(source, unmatched_states=refused)


def _compare_layouts(
    layouts: dict[Path, Layout], columns: Sequence[str], states: Sequence[str]
) -> observed.Match:
    """Whether every file has these fields, with no other names than the action's."""
    try:
        _require_one_width(layouts, states)
    except ActionCodec2Error:
        return observed.Match("it is not the same field in every file")
    for layout in layouts.values():
        ours, theirs = (
            [name for key in keys for name in layout.names[key]]
            if all(key in layout.names for key in keys)
            else None
            for keys in (columns, states)
        )
        if (match := observed.compare_names(ours, theirs)).objection:
            return match
    return observed.Match(None)


def _locate(
    path: str | os.PathLike[str], revision: str | None, token: str | bool | None
) -> tuple[Path, Sequence[str]]:
    if not isinstance(path, (str, os.PathLike)) or not os.fspath(path):
        raise ActionCodec2Error(f"The dataset is {show(path)}; give a folder, a file or a Hub id.")
    local = Path(os.path.abspath(os.path.expanduser(path)))
    if os.path.exists(local):
        if revision is not None:
            raise ActionCodec2Error(f"{path} is on this disk, and has no revision; leave it out.")
        return local, FORMATS
    if is_repo_id(path) and local.suffix.lower() not in (*SUFFIXES, ".zarr", ".zip", ".txt"):
        return download_tables(str(path), revision, token), TABULAR_FORMATS
    raise ActionCodec2Error(
        f"{path} does not exist. Give a folder, a file or a Hub id such as 'owner/name'."
    )


def _describe(kind: str, root: Path, units: list[Path]) -> dict[Path, Layout]:
    # Imported here, so that those who only encode and decode do not wait for the readers.
    from .readers import arrow, csv_table, hdf5, lerobot, npy, rlds, zarr_store

    readers: dict[str, Callable[[Path], Layout]] = {
        "lerobot": lerobot.describe,
        "datasets": arrow.describe_saved,
        "parquet": lerobot.describe_file,
        "rlds": rlds.describe,
        "zarr": zarr_store.describe,
        "hdf5": hdf5.describe,
        "numpy": npy.describe,
        "csv": csv_table.describe,
        "json": arrow.describe_saved,
    }
    layouts = {}
    for unit in units:
        with reading(unit):
            if not unit.is_dir():
                refuse_pointer(unit)
    if root.is_dir() and kind == "parquet":  # Episodes may run on from one file to the next.
        for folder in dict.fromkeys(unit.parent for unit in units):
            with reading(folder):
                own = [unit for unit in units if unit.parent == folder]
                layouts[folder] = arrow.describe_files(folder, own)[0]
        return layouts
    for unit in units:
        with reading(unit):
            layouts[unit] = readers[kind](unit)
    return layouts


def _bookkeeping(layouts: list[Layout], key: str) -> str | None:
    """Why most of the files that have this field take it for no part of the action."""
    by_name = {key: fields.BY_NAME} if fields.is_bookkeeping(key) else {}
    judged = (own.bookkeeping for own in layouts if key in own.fields)
    reasons = [(by_name if own is None else own).get(key) for own in judged]
    return next(filter(None, reasons)) if 2 * sum(map(bool, reasons)) > len(reasons) else None


def _default_columns(
    layouts: list[Layout], widths: dict[str, int]
) -> tuple[tuple[str, ...], dict[str, str]]:
    """The action's fields, and why each of the others is left out."""
    text = dict.fromkeys(key for layout in layouts for key in layout.text_fields)
    reasons = {key: reason for key in widths if (reason := _bookkeeping(layouts, key))}
    _refuse_unfit_actions(layouts, [key for key in widths if key not in reasons])
    columns = fields.choose_action(widths, all(own.is_spreadsheet for own in layouts), reasons)
    guessed = [repr(key) for key, reason in reasons.items() if reason == GUESSED]
    if guessed and not any(map(fields.is_action, columns)):
        warn(
            f"Leaving out {some(guessed)}: {GUESSED}. If that is motion, name the action's "
            "columns with column= or --column."
        )
    unread = [repr(key) for key in text if not fields.is_bookkeeping(key) and key not in columns]
    if unread and not any(map(fields.is_action, columns)):
        warn(f"These columns hold no numbers, and are not part of the action: {some(unread)}.")
    others = (key for key in widths if key not in columns)
    return columns, {key: reasons.get(key, "it is not named as the action") for key in others}


def _refuse_unfit_actions(layouts: list[Layout], usable: list[str]) -> None:
    """So that no other field is read in the place of an action that cannot be."""
    for key, held in (item for layout in layouts for item in layout.unfit.items()):
        is_exact = fields.plain(key) in ("action", "actions")
        if key not in usable and (is_exact or not any(map(fields.is_action, usable))):
            raise ActionCodec2Error(
                f"{key!r} holds {held}, and an action needs one row of numbers for each frame. "
                "Save it so, or name another field with column= or --column."
            )


def _require_one_width(layouts: dict[Path, Layout], keys: Sequence[str]) -> None:
    for key in keys:
        model, width = next((u, lay.fields[key]) for u, lay in layouts.items() if key in lay.fields)
        for unit, layout in layouts.items():
            if key in layout.repeated:
                raise ActionCodec2Error(f"{unit} has two columns named {key!r}. Rename one.")
            if layout.shards and (own := layout.fields.get(key, 0)) != width:
                raise ActionCodec2Error(
                    f"{key!r} has width {width} in {model}, but "
                    f"{f'width {own} in' if own else 'is missing from'} {unit}. Keep each kind of "
                    "recording in a folder of its own, or name common fields with column= or "
                    "--column."
                )


def _shards(
    root: Path, unit: Path, layout: Layout, columns: Sequence[str], states: Sequence[str]
) -> list[Shard]:
    place = "/".join(unit.relative_to(root).parts) if root.is_dir() else root.name
    shards = []
    for part in layout.shards:
        name = "/".join(filter(None, (place, part.name))) or "."
        with reading(name):
            facts = [(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, part.files)]
        stamp = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
        actions, seen = ({key: layout.fields[key] for key in keys} for keys in (columns, states))
        shards.append(Shard(name, stamp, part.read, place, actions, seen))
    return shards


def _common_names(layouts: dict[Path, Layout], key: str) -> tuple[str, ...] | None:
    """The names of a field's columns, on which all the datasets that give any must agree."""
    named = {unit: layout.names[key] for unit, layout in layouts.items() if key in layout.names}
    if not named:
        return None
    model, names = next(iter(named.items()))
    for unit, own in named.items():
        for at, (ours, theirs) in enumerate(zip(names, own, strict=True)):
            if ours != theirs:
                raise ActionCodec2Error(
                    f"Column {at} of {key!r} is {show(ours)} in {model}, but {show(theirs)} in "
                    f"{unit}. Read each by its own path or, if only the spelling differs, give "
                    "them the same names."
                )
    if unnamed := [unit for unit in layouts if unit not in named]:
        warn(f"{some(unnamed)}: {key!r} has no column names, so those in {model} are assumed.")
    return names


def _column_names(
    columns: Sequence[str],
    widths: dict[str, int],
    known: dict[str, tuple[str, ...]],
    is_spreadsheet: bool,
) -> tuple[str, ...] | None:
    if len(columns) == 1 and not is_spreadsheet:
        return known.get(columns[0])
    names: list[str] = []
    for key in columns:
        width = widths[key]
        numbered = [f"{key}[{index}]" for index in range(width)] if width > 1 else [key]
        own = known.get(key, numbered)
        names += numbered if set(own) & set(names) else own
    return tuple(names)
