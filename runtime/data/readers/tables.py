"""Tables with a row for each frame, in any format: their rows as episodes, each in order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import ActionCodec2Error
from .. import clocks, fields
from ..bookkeeping import Keys, in_order, judge
from ..layout import Batches, Layout, ShardPlan, Table
from ..opening import reading
from ..text import natural_order, some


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
    unfit: dict[str, str] = field(default_factory=dict)


def describe(root: Path, files: Iterable[TableFile]) -> tuple[Layout, Counter[Any]]:
    """The layout, and each episode's number of rows. It belongs to the first file that has any."""
    first, keys, reasons = None, Keys(), {}
    counted: dict[Path, tuple[Batches, dict[Any, int]]] = {}
    rates, homes, totals = {}, dict[Any, list[Path]](), Counter[Any]()
    for file in files:
        counted[file.path] = file.batches, {}
        if not file.widths and not file.unfit:
            continue
        with reading(file.path):
            found = judge(file.names, file.sample, file.batches)
        if first is None:
            first, keys, reasons = file, found.keys, found.reasons
        if found.keys.episode != keys.episode or file.column_names != first.column_names:
            raise ActionCodec2Error(
                f"{file.path} and {first.path} have different episode columns or column names. "
                "Keep each kind of recording in a folder of its own."
            )
        rates[file.path] = file.fps or found.fps
        counts = _count_rows(file, keys) if file.widths else {}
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
    layout.is_spreadsheet, layout.bookkeeping, layout.unfit = first.is_flat, reasons, first.unfit
    layout.text_fields = tuple(n for n in first.names if n not in {*first.widths, *first.sample})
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
            table = in_order(f"Episode {label} in {place}" if own else place, table, order)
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
