"""The token layer's two backends behind one interface. Arguments arrive already checked."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from itertools import chain
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..arrays import Cells, Integers, Rows
from ..errors import ActionCodec2Error
from ..kernels import load_native
from ..remote import importable
from . import trainer
from .cursor import Cursor, read_row
from .layout import NO_ATOM, SparseLayout, dense_cells, sparse_frames
from .masks import Masks
from .merge_order import MergeParser
from .merges import Vocabulary
from .shortest import ShortestParser
from .tracks import RowFormat


def backends_disagree(what: str) -> NoReturn:
    raise RuntimeError(f"The kernels refused {what} that NumPy accepts. Please report this bug.")


class Place(NamedTuple):
    """How far a row has got. It never changes.

    Attributes:
        mask: `mask(closing)` gives the allowed ids. `mask(closing, out)` packs them into `out`
            instead, or returns False if that is no fit buffer.
    """

    cursor: Any
    owed: int
    final: int
    mask: Callable[..., Any]


class NumpyRows:
    """Cells (B, T, slots of all tracks) <-> rows, and the steps of the grammar."""

    # What another process should ask for to get the same.
    backend = "numpy"

    def __init__(self, row_format: RowFormat) -> None:
        self.format = row_format

    def __reduce__(self) -> tuple[Any, ...]:
        return importable((rows_backend, (self.format, self.backend)))

    @cached_property
    def _parsers(self) -> list[tuple[MergeParser, ShortestParser | None]]:
        width = self.format.beam_width
        return [
            (MergeParser(t.vocabulary), ShortestParser(t.vocabulary, [*t.weights], width))
            if t.weights
            else (MergeParser(t.vocabulary), None)
            for t in self.format.tracks
        ]

    @cached_property
    def _masks(self) -> Masks:
        return Masks(self.format)

    def encode(self, cells: Cells, shortest: bool, threads: int) -> Rows:
        by_track = []
        parts = zip(self.format.tracks, self.format.slot_ranges, self._parsers, strict=True)
        for track, slots, (merger, searcher) in parts:
            rows = []
            for chunk in sparse_frames(track.vocabulary.layout, cells[:, :, slots]):
                frames = chunk.tolist()
                row = merger.parse(frames)
                if shortest and searcher:
                    row = min(searcher.parse(frames), row, key=len)
                rows.append(row)
            by_track.append(rows)
        return [self.format.interleave(list(rows)) for rows in zip(*by_track, strict=True)]

    def decode(self, rows: Rows, horizon: int, complete: list[bool]) -> tuple[Cells, Integers]:
        """The cells, and how many frames of each chunk are final."""
        read = [read_row(self.format, r, horizon, complete[at], at) for at, r in enumerate(rows)]
        flat = chain.from_iterable(placed for placed, _ in read)
        owners, roots, ids = np.fromiter(flat, np.int64).reshape(-1, 3).T
        chunks = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
        parts = []
        for index, track in enumerate(self.format.tracks):
            layout, (starts, atoms) = track.vocabulary.layout, track.vocabulary.flat_atoms
            own = np.flatnonzero((owners == index) & (ids < len(self.format.token_ids)))
            tokens = ids[own] - track.first_id
            counts = starts[tokens + 1] - starts[tokens]
            within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
            offsets, slots, values = atoms.take(np.repeat(starts[tokens], counts) + within, 0).T
            own = np.repeat(own, counts)
            stated = np.full((len(rows), horizon, layout.slots), NO_ATOM, np.int16)
            stated[chunks[own], roots[own] + offsets, slots] = values
            parts.append(dense_cells(layout, stated, track.active))
        return np.concatenate(parts, axis=2), np.array([final for _, final in read])

    def start(self, horizon: int) -> Place:
        return self._place(Cursor(self.format, horizon))

    def after(self, place: Place, token_id: int) -> Place | None:
        """The place after one more id, or None if the id is not allowed."""
        cursor = place.cursor.copy()
        try:
            cursor.advance(token_id)
        except ActionCodec2Error:
            return None
        return self._place(cursor)

    def _place(self, cursor: Cursor) -> Place:
        return Place(cursor, cursor.owed, cursor.final, partial(self._masks.call, cursor))


class NativeRows(NumpyRows):
    """The kernels say only that a row is bad; the Python reader then says why."""

    backend = "auto"

    def __init__(self, row_format: RowFormat, native: ModuleType) -> None:
        super().__init__(row_format)
        distinct = {id(track.vocabulary): track.vocabulary for track in row_format.tracks}
        vocabularies = {
            key: _native_vocabulary(native, vocabulary) for key, vocabulary in distinct.items()
        }
        self.kernel = native.RowFormat(
            [
                {
                    "vocabulary": vocabularies[id(track.vocabulary)],
                    "first_id": track.first_id,
                    "absolute": track.absolute,
                    "sizes": [-1.0 if size is None else size for size in track.sizes],
                    "limits": [limit[1:] for limit in track.limits],
                    "weights": track.weights,
                }
                for track in row_format.tracks
            ],
            row_format.beam_width,
            row_format.keeps_end_id,
            row_format.ends_rows,
        )

    def encode(self, cells: Cells, shortest: bool, threads: int) -> Rows:
        rows: Rows = self.kernel.encode(cells, shortest, threads)
        return rows

    def decode(self, rows: Rows, horizon: int, complete: list[bool]) -> tuple[Cells, Integers]:
        stated, final, bad = self.kernel.decode(rows, horizon, complete)
        if bad is not None:
            read_row(self.format, rows[bad], horizon, complete[bad], bad)
            backends_disagree("a row")
        for track, slots in zip(self.format.tracks, self.format.slot_ranges, strict=True):
            dense_cells(track.vocabulary.layout, stated[:, :, slots], track.active)
        return stated, final

    def start(self, horizon: int) -> Place:
        return Place(*self.kernel.start(horizon))

    def after(self, place: Place, token_id: int) -> Place | None:
        known = 0 <= token_id < self.format.vocab_size
        found = self.kernel.after(place.cursor, token_id) if known else None
        return Place(*found) if found else None


def _native_vocabulary(native: ModuleType, vocabulary: Vocabulary) -> Any:
    zero = [-1 if cell is None else cell for cell in vocabulary.layout.zero]
    merges = [merge[1:] for merge in vocabulary.merges]
    return native.Vocabulary(vocabulary.layout.bins, zero, vocabulary.lookahead, merges)


def rows_backend(row_format: RowFormat, backend: str) -> NumpyRows:
    native = load_native(backend)
    return NumpyRows(row_format) if native is None else NativeRows(row_format, native)


def train_vocabulary(
    layout: SparseLayout,
    batches: list[Cells],
    sizes: tuple[int, int],
    lookahead: int,
    backend: str,
    threads: int,
    advance: Callable[[int], object],
) -> tuple[Vocabulary, list[int]]:
    """Rules learnt from batches of shape (B, T, slots), and how often each id was used."""
    native = load_native(backend)
    if native is None:
        spatial, temporal, uses = trainer.train(layout, batches, sizes, lookahead, advance)
    else:
        atoms = _native_vocabulary(native, Vocabulary(layout, lookahead, [], []))
        spatial, temporal, uses = native.train(atoms, batches, *sizes, threads, advance)
    return Vocabulary(layout, lookahead, [pair[:2] for pair in spatial], temporal), uses
