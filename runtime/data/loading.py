"""`load_episodes`: from a path or a Hub id to a lazy source of episodes."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from ..checks import show
from ..errors import ActionCodec2Error
from ..storage.hub import is_repo_id
from . import fields
from .choice import Chooser
from .clocks import common_rate
from .dataset import Dataset
from .discovery import FORMATS, SUFFIXES, discover
from .episode import EpisodeSource
from .hub import TABULAR_FORMATS, download_tables
from .layout import Layout
from .observed import with_found_state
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
            and the values leave a doubt.
        state_column: Likewise for the observed state. By default it is a field that has the
            action's columns and follows its values, if there is one. False reads no state.
        revision: A branch, tag or commit of a dataset on the Hub.
        token: For a private dataset on the Hub.
    """
    root, formats = _locate(path, revision, token)
    with reading(root):
        kind, units = discover(root, formats)
    data = Dataset(root, _describe(kind, root, units))
    columns, states = (
        () if asked is None or asked is False else fields.resolve(asked, data.widths, option)
        for asked, option in ((column, "column"), (state_column, "state_column"))
    )
    data.find_marks(columns)
    columns, left_out = (columns, {}) if columns else Chooser(data).choose()
    width, state_width = (sum(data.widths[key] for key in keys) for keys in (columns, states))
    if states and state_width != width:
        raise ActionCodec2Error(
            f"The state ({some(states)}) has {state_width} columns and the action has {width}. "
            "With state_column= or --state-column, name fields that match the action's columns."
        )
    data.require_alike([*columns, *states])
    others = (key for key in data.widths if key not in columns and data.is_everywhere(key))
    candidates = tuple(key for key in others if fields.is_state(key) and data.widths[key] == width)
    fps = common_rate({unit: layout.fps for unit, layout in data.layouts.items()})
    left_out = {key: reason for key, reason in left_out.items() if key not in states}
    names, shards = data.column_names(columns), data.shards(columns, states)
    source = EpisodeSource(kind, columns, fps, names, width, states, candidates, shards, left_out)
    return with_found_state(source, data) if state_column is None else source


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
    from .readers import arrow, csv_table, hdf5, json_frames, lerobot, npy, rlds, zarr_store

    readers: dict[str, Callable[[Path], Layout]] = {
        "lerobot": lerobot.describe,
        "datasets": arrow.describe_saved,
        "parquet": lerobot.describe_file,
        "rlds": rlds.describe,
        "zarr": zarr_store.describe,
        "hdf5": hdf5.describe,
        "numpy": npy.describe,
        "csv": csv_table.describe,
        "json": json_frames.describe,
    }
    if root.is_dir() and kind == "parquet":  # Episodes may run on from one file to the next.
        own = {
            at: [u for u in units if u.parent == at]
            for at in dict.fromkeys(u.parent for u in units)
        }
        return {folder: arrow.describe_files(folder, files)[0] for folder, files in own.items()}
    layouts = {}
    for unit in units:
        with reading(unit):
            refuse_pointer(unit)
            layouts[unit] = readers[kind](unit)
    return layouts
