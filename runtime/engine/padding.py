"""Rows as a batch of `input_ids` and `attention_mask`."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np

from ..arrays import Integers, Rows
from ..checks import one_of, optional, whole_number
from ..errors import ActionCodec2Error
from ..limits import MAX_HORIZON


def _length(rows: Rows, padding: Any, max_length: int | None) -> int | None:
    longest = max(map(len, rows))
    if max_length is not None and longest > whole_number("max_length", max_length, 0, MAX_HORIZON):
        raise ActionCodec2Error(
            f"A row has {longest} tokens, and max_length is {max_length}. Rows are never cut: "
            "raise max_length or the tolerances."
        )
    if isinstance(padding, bool):
        return longest if padding else None
    if one_of("padding, unless it is a boolean,", padding, ("longest", "max_length")) == "longest":
        return longest
    if max_length is None:
        raise ActionCodec2Error('padding="max_length" needs max_length=.')
    return int(max_length)


def as_batch(
    rows: Rows, pad_id: int, padding: Any, max_length: int | None, return_tensors: str | None
) -> dict[str, Any]:
    length = _length(rows, padding, max_length)
    lengths = np.array([len(row) for row in rows])
    if return_tensors is None and length is None:
        return {"input_ids": rows, "attention_mask": [[1] * len(row) for row in rows]}
    if length is None and np.ptp(lengths):
        raise ActionCodec2Error("Rows differ in length, so tensors need padding=True.")
    mask = np.arange(lengths[0] if length is None else length) < lengths[:, None]
    ids = np.full(mask.shape, pad_id, np.int64)
    ids[mask] = np.fromiter(chain.from_iterable(rows), np.int64, lengths.sum())
    return as_tensors({"input_ids": ids, "attention_mask": mask.astype(np.int64)}, return_tensors)


def as_tensors(batch: dict[str, Integers], return_tensors: str | None) -> dict[str, Any]:
    if return_tensors is None:
        return {name: array.tolist() for name, array in batch.items()}
    if one_of("return_tensors", return_tensors, ("np", "pt")) == "np":
        return batch
    torch = optional("torch", 'return_tensors="pt", unlike "np",')
    return {name: torch.from_numpy(array) for name, array in batch.items()}
