"""The public token layer: a vocabulary over cells, its file format and its trainer."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Cells, Rows, as_array, as_rows, thread_count
from ..checks import fields, listed, show, whole_number
from ..errors import ActionCodec2Error
from ..files import write_atomically
from ..jsonio import read_json
from ..limits import MAX_HORIZON, MAX_LOOKAHEAD, MAX_VOCAB_SIZE
from .backends import NumpyRows, rows_backend, train_vocabulary
from .layout import SparseLayout, checked_cells
from .merges import Vocabulary
from .tracks import RowFormat, Track

FORMAT = "actioncodec2_sparse_bpe"
FORMAT_VERSION = 1
FILE_NAME = "sparse_bpe.json"


def read_vocabulary(payload: Any) -> tuple[SparseLayout, Any, list[Any], list[Any]]:
    """The arguments of `Vocabulary`, which checks the merges themselves."""
    if not isinstance(payload, Mapping) or payload.get("format") != FORMAT:
        raise ActionCodec2Error(f"This is not a vocabulary: its format must be {FORMAT!r}.")
    version = payload.get("format_version")
    if type(version) is not int or version != FORMAT_VERSION:
        raise ActionCodec2Error(
            f"The vocabulary has format version {show(version)}, and this release reads version "
            f"{FORMAT_VERSION}. If it is newer, upgrade actioncodec2."
        )
    keys = ["format", "format_version", "layout", "lookahead", "spatial_merges", "temporal_merges"]
    fields("The vocabulary", payload, keys)
    layout = SparseLayout(**fields("layout", payload["layout"], ["bins", "zero"]))
    spatial, temporal = (listed(key, payload[key], MAX_VOCAB_SIZE) for key in keys[4:])
    return layout, payload["lookahead"], spatial, temporal


def vocabulary_to_dict(vocabulary: Vocabulary) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "layout": {"bins": list(vocabulary.layout.bins), "zero": list(vocabulary.layout.zero)},
        "lookahead": vocabulary.lookahead,
        "spatial_merges": [list(rule) for rule in vocabulary.spatial],
        "temporal_merges": [list(rule) for rule in vocabulary.temporal],
    }


def _batches(layout: SparseLayout, chunks: Any) -> list[Cells]:
    """Runs of chunks of one length, in their order."""
    if isinstance(chunks, (str, bytes)) or not isinstance(chunks, Iterable):
        raise ActionCodec2Error(f"The chunks are {show(chunks)}; pass a list of (T, slots) cells.")
    checked = (checked_cells(layout, chunk, f"Chunk {at}") for at, chunk in enumerate(chunks))
    batches = [np.stack(list(run)) for _, run in groupby(checked, key=len)]
    if not batches:
        raise ActionCodec2Error("There are no chunks; pass at least one.")
    return batches


class SparseVocabulary:
    """Set-BPE over sparse frames: ids are the atoms, then the spatial and the temporal merges."""

    def __init__(
        self,
        layout: SparseLayout,
        spatial_merges: Sequence[Sequence[int]] = (),
        temporal_merges: Sequence[Sequence[int]] = (),
        lookahead: int = 8,
    ) -> None:
        vocabulary = self._vocabulary = Vocabulary(
            layout, lookahead, spatial_merges, temporal_merges
        )
        self._backends = lru_cache(16)(
            lambda active, backend: rows_backend(
                RowFormat((Track.plain(vocabulary, active),)), backend
            )
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_dict, (self.to_dict(),)

    @property
    def layout(self) -> SparseLayout:
        """The slots of a frame, and each one's cells."""
        return self._vocabulary.layout

    @property
    def lookahead(self) -> int:
        """The most frames that one token can span."""
        return self._vocabulary.lookahead

    @property
    def vocab_size(self) -> int:
        """The number of ids: the atoms, and then the merges."""
        return self._vocabulary.size

    @classmethod
    def from_dict(cls, payload: Mapping[str, Any]) -> SparseVocabulary:
        """The vocabulary that the contents of a `sparse_bpe.json` describe."""
        layout, lookahead, spatial, temporal = read_vocabulary(payload)
        return cls(layout, spatial, temporal, lookahead)

    def to_dict(self) -> dict[str, Any]:
        """The contents of its `sparse_bpe.json`."""
        return vocabulary_to_dict(self._vocabulary)

    @classmethod
    def from_pretrained(cls, path: str | os.PathLike[str]) -> SparseVocabulary:
        """Read a `sparse_bpe.json`, or the one in a folder."""
        file = Path(path)
        return cls.from_dict(read_json(file / FILE_NAME if file.is_dir() else file))

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write `sparse_bpe.json` into a folder, which is made if it is missing."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        write_atomically(Path(folder, FILE_NAME), json.dumps(self.to_dict()).encode() + b"\n")

    def encode_batch(self, cells: Any, backend: str = "auto", threads: int | None = None) -> Rows:
        """Rows in merge order, for chunks of cells (T, slots) whose lengths may differ."""
        rows, count = self.row_coder(None, backend), thread_count(threads)
        batches = _batches(self.layout, cells)
        return [row for batch in batches for row in rows.encode(batch, False, count)]

    def decode_batch(
        self, rows: Any, horizon: int, active: Any = None, backend: str = "auto"
    ) -> NDArray[np.int64]:
        """Cells (B, horizon, slots). `active` has a flag per slot, or a row of flags per row."""
        batch = as_rows(rows)
        horizon = whole_number("horizon", horizon, 1, MAX_HORIZON)
        if active is not None and (flags := as_array("active", active)).ndim == 2:
            if len(flags) != len(batch):
                raise ActionCodec2Error(f"active has {len(flags)} rows, the batch {len(batch)}.")
            pairs = zip(batch, flags, strict=True)
            return np.concatenate([self.decode_batch([r], horizon, a, backend) for r, a in pairs])
        cells, _ = self.row_coder(active, backend).decode(batch, horizon, [True] * len(batch))
        return cells.astype(np.int64)

    def row_coder(self, active: Any, backend: str) -> NumpyRows:
        """The backend's coder for rows whose slots are `active`."""
        slots = self.layout.slots
        flags = np.ones(slots, bool) if active is None else as_array("active", active)
        if flags.shape != (slots,) or not np.isin(flags, (0, 1)).all():
            raise ActionCodec2Error(f"active is {show(active)}; it must hold {slots} booleans.")
        return self._backends(tuple(flags.astype(bool).tolist()), backend)


def require_room(layout: SparseLayout, name: str, size: object) -> int:
    checked = whole_number(name, size, 1, MAX_VOCAB_SIZE)
    if checked < layout.atom_count:
        raise ActionCodec2Error(
            f"{name} is {checked}, but the atoms alone need {layout.atom_count} ids; raise it."
        )
    return checked


def fit_sparse_vocabulary(
    layout: SparseLayout,
    chunks: Any,
    *,
    vocab_size: int,
    spatial_vocab_size: int | None = None,
    lookahead: int = 8,
    backend: str = "auto",
    threads: int | None = None,
) -> tuple[SparseVocabulary, dict[str, int]]:
    """Learn merges from chunks of cells, each (T, slots).

    The spatial stage runs until there are `spatial_vocab_size` ids (None skips it), the temporal
    one until there are `vocab_size`, or until no pair occurs twice. The report holds `chunks`,
    `vocab_size` and `total_tokens`, the length of all chunks in merge order.
    """
    size = require_room(layout, "vocab_size", vocab_size)
    spatial = layout.atom_count if spatial_vocab_size is None else spatial_vocab_size
    whole_number("spatial_vocab_size", require_room(layout, "spatial_vocab_size", spatial), 1, size)
    lookahead = whole_number("lookahead", lookahead, 1, MAX_LOOKAHEAD)
    batches, count = _batches(layout, chunks), thread_count(threads)
    sizes = int(spatial), size
    learnt, _ = train_vocabulary(
        layout, batches, sizes, lookahead, backend, count, lambda merges: None
    )
    vocabulary = SparseVocabulary(layout, learnt.spatial, learnt.temporal, lookahead)
    rows = vocabulary.row_coder(None, backend)
    total = sum(len(row) for batch in batches for row in rows.encode(batch, False, count))
    report = {"chunks": sum(map(len, batches)), "vocab_size": learnt.size, "total_tokens": total}
    return vocabulary, report
