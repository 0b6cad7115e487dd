"""Parquet and Arrow tables with a row for each frame."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...checks import optional
from ...errors import ActionCodec2Error
from .. import fields
from ..division import Table
from ..layout import SAMPLE_ROWS, Layout
from ..opening import read_json, reading, refuse_pointer
from ..own_files import METADATA_KEY, note_in
from ..text import frame_rate, some
from . import tables

_BATCH_ROWS = 1 << 14


def describe_saved(path: Path) -> Layout:
    """A folder that `datasets` wrote with `save_to_disk`, or one Arrow file."""
    if not path.is_dir():
        return describe_files(path, [path])[0]
    files = [path / entry["filename"] for entry in read_json(path / "state.json")["_data_files"]]
    if missing := [file.name for file in files if not file.is_file()]:
        raise ActionCodec2Error(f"{path} lacks the shards {some(missing)}. Copy it again.")
    return describe_files(path, files)[0]


def describe_files(root: Path, files: Sequence[Path]) -> tuple[Layout, Counter[Any]]:
    """The layout, and the number of rows of each episode."""
    return tables.describe(root, map(_sketch, files))


def _sketch(file: Path) -> tables.TableFile:
    with reading(file):
        refuse_pointer(file)
        schema = _open(file)[0]
        numeric = [item.name for item in schema if _is_numeric(item.type)]
        # Arrow cannot tell apart two columns of one name, which matters only if they are chosen.
        own = [name for name in numeric if schema.names.count(name) == 1]
        episode = fields.episode_among(schema.names)
        columns = list(dict.fromkeys(filter(None, (*own, episode))))
        head: list[Any] = []
        for batch in _batches(file, columns, SAMPLE_ROWS):
            if sum(map(len, head := [*head, batch[:SAMPLE_ROWS]])) >= SAMPLE_ROWS:
                break
        if not head:
            return tables.TableFile(file, Layout({}), {}, partial(_read, file, {}))
        widths = dict.fromkeys(numeric, 1)
        widths |= {key: int(np.bincount(_lengths(head[0].column(key))).argmax()) for key in own}
        sample = {
            key: np.concatenate([_values(file, batch, key, 1, 0) for batch in head])
            for key in columns
            if not _is_list(schema.field(key).type)
            or (widths[key] == 1 and fields.is_bookkeeping(key))
        }
    note = note_in(file) if METADATA_KEY in (schema.metadata or {}) else {}
    layout = Layout(widths, fps=frame_rate(note.get("fps")))
    if isinstance(names := note.get("names"), list) and len(names) == widths.get("action"):
        layout.names["action"] = tuple(map(str, names))
    layout.is_spreadsheet = not any(_is_list(schema.field(key).type) for key in own)
    for item in schema:
        if item.name not in numeric:  # A list of whole frames stands where the action would.
            name = f"{item.name}.action" if "action:" in str(item.type) else item.name
            layout.unfit[name] = f"{str(item.type)[:100]} in each row of {file}"
    return tables.TableFile(file, layout, sample, partial(_read, file, widths))


def _read(file: Path, widths: dict[str, int], keys: Sequence[str]) -> Iterator[Table]:
    keys, row = keys or [min(widths, key=widths.__getitem__)], 0
    if missing := set(keys) - set(_open(file)[0].names):
        raise ActionCodec2Error(
            f"{file} lacks the column {some(sorted(missing))}, which the files before it have. "
            "Write it again, or move it away."
        )
    for batch in _batches(file, list(keys), _BATCH_ROWS):
        yield {key: _values(file, batch, key, widths.get(key, 1), row) for key in keys}
        row += len(batch)


def _is_list(kind: Any) -> bool:
    types = optional("pyarrow.types")
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _is_numeric(kind: Any) -> bool:
    name = str(kind.value_type if _is_list(kind) else kind)
    return name.startswith(("int", "uint", "float", "half", "double", "bool", "timestamp", "dur"))


def _lengths(column: Any) -> NDArray[np.int64]:
    if not _is_list(column.type):
        return np.ones(len(column), np.int64)
    return np.asarray(optional("pyarrow.compute").list_value_length(column).fill_null(0), np.int64)


def _values(file: Path, batch: Any, key: str, width: int, first_row: int) -> NDArray[Any]:
    """(rows, width), with NaN for a missing number and seconds for a time."""
    column, lengths = batch.column(key), _lengths(batch.column(key))
    if len(wrong := np.flatnonzero(lengths != width)):
        raise ActionCodec2Error(
            f"{key!r} in {file} has {lengths[wrong[0]]} values in row {first_row + wrong[0]}, "
            f"where other rows have {width}. Repair or remove that episode."
        )
    column = column.flatten() if _is_list(column.type) else column
    values: NDArray[Any] = column.to_numpy(zero_copy_only=False)
    if fields.find(fields.EPISODE, [key]) and (column.null_count or (values != values).any()):
        raise ActionCodec2Error(f"{file} has rows with no {key!r}. Fill them in.")
    if values.dtype.kind in "mM":
        values = (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
    return (values.astype(np.float64) if column.null_count else values).reshape(len(batch), width)


def _open(file: Path) -> tuple[Any, Any]:
    """The schema, and a reader."""
    if file.suffix.lower() in (".arrow", ".feather"):
        arrow = optional("pyarrow")
        mapped = arrow.memory_map(str(file))  # So that other columns are never touched.
        if mapped.read_at(6, 0) == b"ARROW1":  # A file is a stream between a mark and an index.
            mapped.seek(8)
        return (reader := arrow.ipc.open_stream(mapped)).schema, reader
    # With a buffer, a row group is read page by page however large it is.
    reader = optional("pyarrow.parquet").ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    return reader.schema_arrow, reader


def _batches(file: Path, columns: list[str], rows: int) -> Iterator[Any]:
    with _open(file)[1] as reader:
        if file.suffix.lower() != ".parquet":
            yield from filter(len, reader)
        for group in range(getattr(reader, "num_row_groups", 0)):
            yield from filter(len, reader.iter_batches(rows, [group], columns, use_threads=False))
