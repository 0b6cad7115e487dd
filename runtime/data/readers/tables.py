"""Tables with a row for each frame, in any format: their rows as episodes, each in order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import ActionCodec2Error, warn
from .. import clocks, fields
from ..bookkeeping import Keys, judge
from ..layout import Layout, ShardPlan, Table, natural_order, reading, some

Batches = Callable[[Sequence[str]], Iterator[Table]]
"""From columns to their rows, in batches that are not empty. It must pickle."""


@dataclass
class TableFile:
    """`names` are all of its columns, `widths` those of numbers, and `sample` as for `judge`."""

    path: Path
    names: list[str]
    widths: dict[str, int]
    sample: Table
    batches: Batches
    is_flat: bool = True
    fps: float | None = None
    column_names: dict[str, tuple[str, ...]] = field(default_factory=dict)


def describe(root: Path, files: Iterable[TableFile]) -> tuple[Layout, Counter[Any]]:
    """The layout, and each episode's number of rows. It belongs to the first file that has any."""
    first, keys, reasons = None, Keys(), {}
    counted: dict[Path, tuple[Batches, dict[Any, int]]] = {}
    rates, homes, totals = {}, dict[Any, list[Path]](), Counter[Any]()
    for file in files:
        counted[file.path] = file.batches, {}
        if not file.widths:
            continue
        found = judge(file.names, file.sample)
        if first is None:
            first, keys, reasons = file, found.keys, found.reasons
        if found.keys.episode != keys.episode or file.column_names != first.column_names:
            raise ActionCodec2Error(
                f"{file.path} and {first.path} have different episode columns or column names. "
                "Keep each kind of recording in a folder of its own."
            )
        rates[file.path] = file.fps or found.fps
        counts = _count_rows(file, keys)
        counted[file.path] = file.batches, counts
        totals.update(counts)
        for label in counts:
            homes.setdefault(label, []).append(file.path)
    if first is None:
        raise ActionCodec2Error(f"{root} has no rows of numbers. Copy it again, or move it away.")
    parts = []
    for path, (_, counts) in counted.items():
        name = prefix = "/".join(path.relative_to(root).parts)
        own = [path]
        # With neither frame numbers nor a known order of files, equal labels prove nothing.
        if counts and keys.episode and (fields.orders(keys.order) or path.suffix == ".arrow"):
            counts = {label: totals[label] for label in counts if homes[label][0] == path}
            own, prefix = list(dict.fromkeys(home for at in counts for home in homes[at])), ""
        if own:
            is_text = path.suffix.lower() in (".csv", ".tsv", ".txt")
            rows = _Rows({home: counted[home][0] for home in own}, counts, keys, prefix, is_text)
            parts.append(ShardPlan(name, own, rows))
    layout = Layout(first.widths, parts, clocks.common_rate(rates), first.column_names)
    layout.is_spreadsheet, layout.bookkeeping = first.is_flat, reasons
    layout.repeated = tuple(name for name, count in Counter(first.names).items() if count > 1)
    return layout, totals


def runs(labels: NDArray[Any]) -> Iterator[tuple[Any, slice]]:
    """Each stretch of equal labels."""
    starts = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist()]
    ends = [*starts[1:], len(labels)]
    return zip(labels[starts].tolist(), map(slice, starts, ends), strict=True)


def _count_rows(file: TableFile, keys: Keys) -> dict[Any, int]:
    """The rows of each episode: in the file's order, or by label if the episodes are mixed."""
    counts: dict[Any, int] = {}
    last, is_mixed = None, False
    with reading(file.path):
        for labels, _ in keys.labelled(
            file.batches([keys.episode] if keys.episode else keys.flags)
        ):
            for label, rows in runs(labels):
                is_mixed |= label != last and label in counts
                if is_mixed and keys.order is None:
                    raise ActionCodec2Error(
                        f"The rows of episode {label} are scattered in {file.path}, and nothing "
                        "gives their order. Add a frame_index column, or keep them together."
                    )
                counts[label], last = counts.get(label, 0) + rows.stop - rows.start, label
    return {key: counts[key] for key in sorted(counts, key=natural_order)} if is_mixed else counts


@dataclass
class _Rows:
    files: Mapping[Path, Batches]
    counts: dict[Any, int]
    keys: Keys
    prefix: str
    is_text: bool

    def __call__(self, chosen: Sequence[str]) -> Iterator[tuple[str, Table]]:
        if not self.counts:
            yield self.prefix, {}
            return
        place, (episode, order, flags) = some(self.files), self.keys
        needed = list(dict.fromkeys(filter(None, (*chosen, order, episode, *flags))))
        for label, table in self._gathered(self._tables(needed)):
            own = f"episode_{label}" if episode or len(self.counts) > 1 else ""
            own = label if self.is_text and episode and not label.isdigit() else own
            table = _in_order(f"Episode {label} in {place}" if own else place, table, order)
            yield "/".join(filter(None, (self.prefix, own))), {key: table[key] for key in chosen}

    def _tables(self, needed: list[str]) -> Iterator[Table]:
        for path, batches in self.files.items():
            with reading(path):
                yield from batches(needed)

    def _gathered(self, tables: Iterable[Table]) -> Iterator[tuple[Any, Table]]:
        """The episodes of `counts`, in its order, each as soon as its last row has been read."""
        waiting, missing = list(self.counts)[::-1], dict(self.counts)
        pieces: dict[Any, list[Table]] = {}
        for labels, table in self.keys.labelled(tables):
            for label, rows in runs(labels):
                if label in missing:
                    pieces.setdefault(label, []).append({key: table[key][rows] for key in table})
                    missing[label] -= rows.stop - rows.start
                while waiting and not missing[waiting[-1]]:
                    own = pieces.pop(waiting[-1])
                    yield waiting.pop(), {k: np.concatenate([p[k] for p in own]) for k in table}
        if waiting or pieces:
            raise ActionCodec2Error(f"{some(self.files)} changed while it was read. Load it again.")


def _in_order(where: str, table: Table, key: str | None) -> Table:
    """The rows sorted by the column `key`, if it counts them. Repeats are refused, gaps named."""
    if key is None or len(table[key]) < 2:
        return table
    order = table[key].reshape(-1).astype(np.float64)
    if not np.isfinite(order).all():
        raise ActionCodec2Error(f"{where} has a row with no {key!r}. Fill it in.")
    is_counter = fields.orders(key) and not fields.find(fields.TIME, [key])
    falls, rows = np.diff(order) < 0, np.argsort(order, kind="stable")
    steps = np.diff(order[rows])
    # A coarse clock may repeat itself, but then it cannot put rows in order.
    if not steps.all() and fields.orders(key) and (is_counter or falls.any()):
        raise ActionCodec2Error(
            f"{where} has {key!r} {order[rows][np.argmin(steps)]:.15g} twice. Remove the repeated "
            "rows or, if they are separate recordings, give each its own episode_index."
        )
    if falls.any() and not is_counter:
        is_even = steps.min() > 0.9 * np.median(steps)
        is_shuffled = falls.mean() > 0.2 and clocks.is_steady(steps)
        if not (fields.orders(key) and (is_even or is_shuffled)):
            warn(
                f"{where} keeps its order of rows, though {key!r} goes back after row "
                f"{falls.argmax() + 1}. If a recording starts there, add an episode_index column."
            )
            return table
        warn(f"{where} is not in the order of {key!r}; its rows have been sorted.")
    usual = steps.min() if is_counter else 1.9 * np.median(steps)
    if usual and len(gaps := np.flatnonzero(steps > usual)):
        warn(
            f"{where} lacks frames: {key!r} jumps from {order[rows[gaps[0]]]:.15g} to "
            f"{order[rows[gaps[0] + 1]]:.15g} (gaps: {len(gaps)}). Rows are read as consecutive."
        )
    return {name: values[rows] for name, values in table.items()} if falls.any() else table
