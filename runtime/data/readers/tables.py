"""Tables with a row for each frame, in any format: their rows, gathered by episode."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import ActionCodec2Error
from .. import clocks, fields
from ..division import Division, Table, order_among
from ..layout import Layout, ShardPlan
from ..opening import reading
from ..text import natural_order, some

Batches = Callable[[Sequence[str]], Iterator[Table]]
"""From columns to their rows, in batches that are not empty. It must pickle."""


class TableFile(NamedTuple):
    """`head` has the first rows of the columns of single numbers, and of the episode's."""

    path: Path
    layout: Layout
    head: Table
    batches: Batches


def describe(root: Path, files: Iterable[TableFile]) -> tuple[Layout, Counter[Any]]:
    """The layout, and each episode's number of rows. It belongs to the first file that has any."""
    first, episode, order = None, None, None
    counted: dict[Path, tuple[Batches, dict[Any, int]]] = {}
    rates, homes, totals = {}, dict[Any, list[Path]](), Counter[Any]()
    for file in files:
        counted[file.path] = file.batches, {}
        if not file.layout.fields and not file.layout.unfit:
            continue
        key = fields.episode_among([k for k, v in file.head.items() if v.size == len(v)])
        head = {k: v.ravel() for k, v in file.head.items() if v.size == len(v) and k != key}
        head = {k: v.astype(np.float64) for k, v in head.items() if v.dtype.kind in "fiub"}
        head = {k: np.where(np.isinf(v), np.nan, v) for k, v in head.items()}
        labels = _labels(file.head, key) if file.head else np.zeros(0)
        if first is None:
            first, episode, order = file, key, order_among(head, labels)
        if key != episode or file.layout.names != first.layout.names:
            raise ActionCodec2Error(
                f"{file.path} and {first.path} have different episode columns or column names. "
                "Keep each kind of recording in a folder of its own."
            )
        timed = (clocks.rate_of(name, values, labels) for name, values in head.items())
        rates[file.path] = file.layout.fps or next(filter(None, timed), None)
        counts = _count_rows(file, episode, order) if file.layout.fields else {}
        counted[file.path] = file.batches, counts
        totals.update(counts)
        for label in counts:
            homes.setdefault(label, []).append(file.path)
    if first is None:
        raise ActionCodec2Error(f"{root} has no rows of numbers. Copy it again, or move it away.")
    parts, is_divided = [], fields.is_a(episode or "", fields.EPISODE)
    for path, (_, counts) in counted.items():
        name = prefix = "/".join(path.relative_to(root).parts)
        own = [path]
        # With neither frame numbers nor a known order of files, equal labels prove nothing.
        if counts and is_divided and (order or path.suffix == ".arrow"):
            counts = {label: totals[label] for label in counts if homes[label][0] == path}
            own, prefix = list(dict.fromkeys(home for at in counts for home in homes[at])), ""
        if own:
            is_text = path.suffix.lower() in (".csv", ".tsv", ".txt")
            rows = _Rows({home: counted[home][0] for home in own}, counts, episode, prefix, is_text)
            parts.append(ShardPlan(name, own, rows))
    fps, division = clocks.common_rate(rates), Division(order, is_divided)
    return replace(first.layout, shards=parts, fps=fps, division=division), totals


def _labels(table: Table, episode: str | None) -> NDArray[Any]:
    return table[episode].ravel() if episode else np.zeros(len(next(iter(table.values()))), int)


def runs(labels: NDArray[Any]) -> Iterator[tuple[Any, slice]]:
    """Each stretch of equal labels."""
    starts = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist()]
    ends = [*starts[1:], len(labels)]
    return zip(labels[starts].tolist(), map(slice, starts, ends), strict=True)


def _count_rows(file: TableFile, episode: str | None, order: str | None) -> dict[Any, int]:
    """The rows of each episode: in the file's order, or by label if the episodes are mixed."""
    counts: dict[Any, int] = {}
    last, is_mixed = None, False
    with reading(file.path):
        for table in file.batches([episode] if episode else []):
            for label, rows in runs(_labels(table, episode)):
                is_mixed |= label != last and label in counts
                if is_mixed and order is None:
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
    episode: str | None
    prefix: str
    is_text: bool

    def __call__(self, chosen: Sequence[str]) -> Iterator[tuple[str, Table]]:
        if not self.counts:
            yield self.prefix, {}
            return
        needed = list(dict.fromkeys(filter(None, (*chosen, self.episode))))
        for label, table in self._gathered(self._tables(needed)):
            own = f"episode_{label}" if self.episode else ""
            own = label if self.is_text and self.episode and not label.isdigit() else own
            yield "/".join(filter(None, (self.prefix, own))), {key: table[key] for key in chosen}

    def _tables(self, needed: list[str]) -> Iterator[Table]:
        for path, batches in self.files.items():
            with reading(path):
                yield from batches(needed)

    def _gathered(self, tables: Iterable[Table]) -> Iterator[tuple[Any, Table]]:
        """The episodes of `counts`, in its order, each as soon as its last row has been read."""
        waiting, missing = list(self.counts)[::-1], dict(self.counts)
        pieces: dict[Any, list[Table]] = {}
        for table in tables:
            for label, rows in runs(_labels(table, self.episode)):
                if label in missing:
                    pieces.setdefault(label, []).append({key: table[key][rows] for key in table})
                    missing[label] -= rows.stop - rows.start
                while waiting and not missing[waiting[-1]]:
                    own = pieces.pop(waiting[-1])
                    yield waiting.pop(), {k: np.concatenate([p[k] for p in own]) for k in table}
        if waiting or pieces:
            raise ActionCodec2Error(f"{some(self.files)} changed while it was read. Load it again.")
