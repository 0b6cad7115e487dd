"""Parquet and Arrow tables with a row for each frame, read in batches and only where needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...checks import optional
from ...errors import ActionCodec2Error
from ..layout import Layout, ShardPlan, Table, read_json, reading, refuse_pointer, some
from ..own_files import rate_and_names
from .columns import is_list, is_numeric, to_array, width_of
from .rows import Keys, count_rows, gather, in_order

_BATCH_ROWS = 1 << 14


def describe_saved(path: Path) -> Layout:
    """A folder that `datasets` wrote with `save_to_disk`, or one of its files."""
    if not path.is_dir():
        return describe_files(path, [path])[0]
    files = [path / entry["filename"] for entry in read_json(path / "state.json")["_data_files"]]
    if missing := [file.name for file in files if not file.is_file()]:
        raise ActionCodec2Error(f"{path} lacks the shards {some(missing)}. Copy it again.")
    return describe_files(path, files)[0]


def describe_files(root: Path, files: Sequence[Path]) -> tuple[Layout, Counter[Any]]:
    """The layout, and the number of rows of each episode.

    An episode belongs to the part of the first file that has any of its rows.
    """
    sketches = {file: _sketch(file) for file in files}
    filled = [file for file in files if sketches[file].counts]
    if not filled:
        raise ActionCodec2Error(f"{root} has no rows of data. Copy it again.")
    first = sketches[filled[0]]
    totals: Counter[Any] = Counter()
    homes: dict[Any, list[Path]] = {}
    for file in filled:
        if sketches[file].keys != first.keys:
            raise ActionCodec2Error(
                f"{file} and {filled[0]} have different episode or frame columns. "
                "Keep each kind of recording in a folder of its own."
            )
        totals.update(sketches[file].counts)
        for label in sketches[file].counts:
            homes.setdefault(label, []).append(file)
    parts = []
    for file in files:
        name = "/".join(file.relative_to(root).parts)
        counts, own = sketches[file].counts, [file]
        # With neither frame numbers nor a known order of files, equal labels prove nothing.
        is_joined = first.keys.episode and (first.keys.order or file.suffix == ".arrow")
        if counts and is_joined:
            counts = {label: totals[label] for label in counts if homes[label][0] == file}
            own = list(dict.fromkeys(home for label in counts for home in homes[label]))
        if own:
            prefix = "" if counts and is_joined else name
            parts.append(ShardPlan(name, own, _Rows(own, counts, first.keys, first.widths, prefix)))
    is_flat = not any(is_list(kind) for kind in first.types)
    notes = {sketches[file].rate_and_names for file in filled}
    if len(notes - {(None, ())}) > 1:
        raise ActionCodec2Error(
            f"The decoded files in {root} differ in their rates or column names. "
            "Keep each kind of recording in a folder of its own."
        )
    fps, names = notes.pop() if len(notes) == 1 else (None, ())
    named = {"action": names} if len(names) == first.widths.get("action") else {}
    return Layout(first.widths, parts, fps, named, is_spreadsheet=is_flat), totals


@dataclass
class _Sketch:
    widths: dict[str, int]
    types: list[Any]
    keys: Keys
    counts: dict[Any, int]
    rate_and_names: tuple[float | None, tuple[str, ...]] = (None, ())


def _sketch(file: Path) -> _Sketch:
    with reading(file):
        refuse_pointer(file)
        schema = _schema(file)
        types = {item.name: item.type for item in schema if is_numeric(item.type)}
        keys = Keys.among(schema.names, types)
        head = next((batch for batch in _batches(file, list(types), 16) if len(batch)), None)
        if head is None:
            return _Sketch({}, [], keys, {})
        widths = {name: width_of(head.column(name)) for name in types}
        batches = _batches(file, [keys.episode or min(widths, key=widths.__getitem__, default="")])
        counts = count_rows(file, (_labels(file, batch, keys) for batch in batches), keys)
    return _Sketch(widths, list(types.values()), keys, counts, rate_and_names(schema))


@dataclass
class _Rows:
    files: Sequence[Path]
    counts: dict[Any, int]
    keys: Keys
    widths: dict[str, int]
    prefix: str

    def __call__(self, fields: Sequence[str]) -> Iterator[tuple[str, Table]]:
        if not self.counts:
            yield self.prefix, {}
            return
        place = some(self.files)
        for label, table in gather(place, self._tables(fields), self.counts):
            own = f"episode_{label}" if self.keys.episode else ""
            table = in_order(
                f"Episode {label} in {place}" if own else place, table, self.keys.order
            )
            yield "/".join(filter(None, (self.prefix, own))), {key: table[key] for key in fields}

    def _tables(self, fields: Sequence[str]) -> Iterator[tuple[NDArray[Any], Table]]:
        numbers = list(dict.fromkeys(filter(None, (*fields, self.keys.order))))
        needed = list(dict.fromkeys(filter(None, (*numbers, self.keys.episode))))
        for file in self.files:
            with reading(file):
                if missing := set(needed) - set(_schema(file).names):
                    raise ActionCodec2Error(
                        f"{file} lacks the column {some(sorted(missing))}, which the files before "
                        "it have. Write it again, or move it away."
                    )
                row = 0
                for batch in _batches(file, needed):
                    table = {
                        key: to_array(
                            batch.column(key), self.widths[key], f"{key!r} in {file}", row
                        )
                        for key in numbers
                    }
                    yield _labels(file, batch, self.keys), table
                    row += len(batch)


def _labels(file: Path, batch: Any, keys: Keys) -> NDArray[Any]:
    if keys.episode is None:
        return np.zeros(len(batch), np.int8)
    column = batch.column(keys.episode)
    if is_list(column.type):
        return to_array(column, 1, f"{keys.episode!r} in {file}", 0)[:, 0]
    labels: NDArray[Any] = column.to_numpy(zero_copy_only=False)
    if column.null_count or (labels != labels).any():
        raise ActionCodec2Error(f"{file} has rows with no {keys.episode!r}. Fill them in.")
    return labels


def _parquet(file: Path) -> Any:
    parquet = optional("pyarrow.parquet")
    with file.open("rb") as stream:
        start = stream.read(4)
        stream.seek(max(0, file.stat().st_size - 4))
        if start == b"PAR1" and stream.read() != b"PAR1":
            raise ActionCodec2Error(
                f"{file} has no parquet footer: its recording or its copy did not finish. "
                "Copy it again, or move it away to go on without its episodes."
            )
    # With a buffer, a row group is read page by page however large it is.
    return parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)


def _arrow(file: Path) -> Any:
    arrow = optional("pyarrow")
    return arrow.ipc.open_stream(arrow.memory_map(str(file)))


def _schema(file: Path) -> Any:
    if file.suffix == ".arrow":
        return _arrow(file).schema
    with _parquet(file) as reader:
        return reader.schema_arrow


def _batches(file: Path, columns: list[str], rows: int = _BATCH_ROWS) -> Iterator[Any]:
    if file.suffix == ".arrow":
        yield from _arrow(file)  # It is mapped, so other columns are never touched.
        return
    with _parquet(file) as reader:
        for group in range(reader.num_row_groups):
            yield from reader.iter_batches(rows, [group], columns, use_threads=False)
