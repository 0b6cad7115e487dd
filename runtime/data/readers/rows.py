"""Gathers the rows of a table into episodes, and puts each episode's frames in order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import ActionCodec2Error, warn
from .. import fields
from ..layout import Table, natural_order


class Keys(NamedTuple):
    """The columns, if there are any, that say where a row belongs."""

    episode: str | None
    order: str | None

    @classmethod
    def among(cls, names: Iterable[str], numeric: Iterable[str]) -> Keys:
        orders = (fields.find(role, numeric) for role in (fields.FRAME, fields.ROW, fields.TIME))
        return cls(fields.find(fields.EPISODE, names), next(filter(None, orders), None))


def runs(labels: NDArray[Any]) -> Iterator[tuple[Any, slice]]:
    """Each stretch of equal labels."""
    if len(labels):
        starts = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist()]
        ends = [*starts[1:], len(labels)]
        yield from zip(labels[starts].tolist(), map(slice, starts, ends), strict=True)


def count_rows(place: object, batches: Iterable[NDArray[Any]], keys: Keys) -> dict[Any, int]:
    """The rows of each episode: in the file's order, or by label if the episodes are mixed."""
    counts: dict[Any, int] = {}
    last, is_mixed = None, False
    for labels in batches:
        for label, rows in runs(labels):
            if label != last and label in counts:
                is_mixed = True
                if keys.order is None:
                    raise ActionCodec2Error(
                        f"The rows of episode {label} are scattered in {place}, and nothing gives "
                        "their order. Add a frame_index column, or keep each episode together."
                    )
            counts[label], last = counts.get(label, 0) + rows.stop - rows.start, label
    return {key: counts[key] for key in sorted(counts, key=natural_order)} if is_mixed else counts


def gather(
    place: object,
    batches: Iterable[tuple[NDArray[Any], Table]],
    counts: Mapping[Any, int],
) -> Iterator[tuple[Any, Table]]:
    """The episodes of `counts`, in its order, each as soon as its last row has been read."""
    waiting = list(counts)[::-1]
    missing = dict(counts)
    pieces: dict[Any, list[Table]] = {}
    for labels, table in batches:
        for label, rows in runs(labels):
            if label in missing:
                pieces.setdefault(label, []).append({key: table[key][rows] for key in table})
                missing[label] -= rows.stop - rows.start
            while waiting and not missing[waiting[-1]]:
                own = pieces.pop(waiting[-1])
                yield waiting.pop(), {key: np.concatenate([p[key] for p in own]) for key in table}
    if waiting or pieces:
        raise ActionCodec2Error(f"{place} changed while it was being read. Load it again.")


def in_order(where: str, table: Table, key: str | None) -> Table:
    """The rows sorted by the column `key`. Repeats are refused, and gaps named."""
    if key is None or len(table[key]) < 2:
        return table
    order = table[key].reshape(-1).astype(np.float64)
    if not np.isfinite(order).all():
        raise ActionCodec2Error(f"{where} has a row with no {key!r}. Fill it in.")
    is_time = fields.find(fields.TIME, [key]) is not None
    steps = np.diff(order)
    is_sorted = bool((steps >= 0).all())
    if not is_sorted:
        rows = np.argsort(order, kind="stable")
        table, order = {name: values[rows] for name, values in table.items()}, order[rows]
        steps = np.diff(order)
    # A coarse clock may repeat itself, but then it cannot put rows in order.
    if not steps.all() and not (is_time and is_sorted):
        raise ActionCodec2Error(
            f"{where} has {key!r} {order[np.argmin(steps)]:.15g} twice. Remove the repeated rows "
            "or, if they are separate recordings, give each its own episode_index."
        )
    if is_time and not is_sorted:
        warn(f"{where} is not in the order of {key!r}; its rows have been sorted.")
    usual = 1.75 * np.median(steps) if is_time else steps.min()
    if usual and len(gaps := np.flatnonzero(steps > usual)):
        warn(
            f"{where} lacks frames: {key!r} jumps from {order[gaps[0]]:.15g} to "
            f"{order[gaps[0] + 1]:.15g} (gaps: {len(gaps)}). Its rows are read as consecutive."
        )
    return table
