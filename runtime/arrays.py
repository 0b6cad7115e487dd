"""Turn what callers pass (lists, NumPy arrays, torch tensors) into checked arrays and rows."""

from __future__ import annotations

import numbers
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .checks import show, whole_number
from .errors import ActionCodec2Error
from .limits import MAX_THREADS

Floats = NDArray[np.float64]
Reals = NDArray[np.floating[Any]]
Cells = NDArray[np.int16]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]
Rows = list[list[int]]


def _without_tensors(value: Any) -> Any:
    # A caller who holds a tensor has imported torch, so it need never be imported here.
    torch = sys.modules.get("torch")
    if torch is None:
        return value
    if isinstance(value, torch.Tensor):
        tensor = value.detach().cpu()
        if tensor.is_floating_point() and tensor.element_size() < 4:
            tensor = tensor.float()
        return tensor.resolve_conj().resolve_neg().numpy()
    if isinstance(value, (list, tuple)) and value and not isinstance(value[0], (float, int)):
        return [_without_tensors(item) for item in value]
    return value


def _has_masked(value: Any) -> bool:
    if isinstance(value, (list, tuple)) and value and not isinstance(value[0], (float, int)):
        return any(map(_has_masked, value))
    return bool(np.ma.isMaskedArray(value) and np.ma.is_masked(value))


def as_array(name: str, value: Any) -> NDArray[Any]:
    if _has_masked(value):
        raise ActionCodec2Error(f"{name} has masked entries; fill or drop them first.")
    try:
        return np.asarray(_without_tensors(value))
    except (ValueError, TypeError, RuntimeError) as error:
        raise ActionCodec2Error(
            f"{name} is not a regular array of numbers; give all its rows one length ({error})"
        ) from None


def as_numbers(name: str, value: Any) -> NDArray[Any]:
    """An array of real numbers of any type, not copied, so that its shape can be checked first."""
    array = value if type(value) is np.ndarray else as_array(name, value)
    dtype = array.dtype
    # ml_dtypes' bfloat16, which JAX uses, has no numeric kind but casts safely.
    if dtype.kind not in "fiub" and not (dtype.kind == "V" and np.can_cast(dtype, np.float32)):
        raise ActionCodec2Error(f"{name} holds {dtype} values; it must hold real numbers.")
    return array


def as_reals(name: str, value: Any) -> Reals:
    """A C-contiguous float32 or float64 array; no value is rounded."""
    array = value if type(value) is np.ndarray else as_array(name, value)
    dtype = array.dtype
    if dtype == np.float32 or dtype == np.float64:
        flags = array.flags
        return array if flags.c_contiguous and flags.aligned else array.copy()
    narrow = dtype.kind in "fV" and dtype.itemsize <= 4
    return as_numbers(name, array).astype(np.float32 if narrow else np.float64, order="C")


def require_finite(name: str, array: Reals, axes: tuple[str, ...]) -> None:
    # A NaN spoils both extremes, and finding those takes no memory for a long episode.
    if array.size and not np.isfinite([array.min(), array.max()]).all():
        index = first_index(~np.isfinite(array))
        place = ", ".join(f"{axis} {at}" for axis, at in zip(axes, index, strict=True))
        raise ActionCodec2Error(
            f"{name} holds {array[index]} at {place}; values must be finite. "
            "Repair or drop those frames."
        )


def first_index(flags: Flags) -> tuple[int, ...]:
    return tuple(int(at) for at in np.unravel_index(flags.argmax(), flags.shape))


def as_id(name: str, value: Any) -> int:
    if type(value) is int:
        return value
    if getattr(value, "ndim", None) == 0:
        _refuse_half_precision(name, value)
        value = value.item()
    if not isinstance(value, bool):
        if isinstance(value, numbers.Integral):
            return int(value)
        if isinstance(value, float) and value.is_integer():
            return int(value)
    raise ActionCodec2Error(f"{name} holds {show(value)}; token ids are whole numbers.")


def _refuse_half_precision(name: str, value: Any) -> None:
    if "float16" in str(getattr(value, "dtype", "")):
        raise ActionCodec2Error(f"{name} is {value.dtype}, which rounds ids; pass integers.")


def _items(name: str, value: Any) -> list[Any]:
    _refuse_half_precision(name, value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, (str, bytes, Mapping, set)) or not hasattr(value, "__iter__"):
        raise ActionCodec2Error(f"{name} is {show(value)}; it must be a list of token ids.")
    return list(value)


def as_row(name: str, value: Any) -> list[int]:
    return [as_id(name, item) for item in _items(name, value)]


def split_rows(rows: Any, attention_mask: Any = None) -> list[Any]:
    """The rows of a batch, unpadded but not yet checked. A flat list of ids is one row."""
    if attention_mask is None and type(rows) is list and rows and type(rows[0]) is list:
        return rows
    if isinstance(rows, Mapping) and "input_ids" in rows:
        attention_mask = rows.get("attention_mask") if attention_mask is None else attention_mask
        rows = rows["input_ids"]
    batch = _items("rows", rows)
    if not batch:
        raise ActionCodec2Error(
            "The batch has no rows; pass a list of rows, even for an empty one."
        )
    flat = isinstance(batch[0], numbers.Number) or getattr(batch[0], "ndim", None) == 0
    batch = [batch] if flat else batch
    if attention_mask is None:
        return batch
    masks = split_rows(attention_mask)
    if len(masks) != len(batch):
        raise ActionCodec2Error(f"attention_mask has {len(masks)} rows, the ids {len(batch)}.")
    unpadded = []
    for index, (row, mask) in enumerate(zip(batch, masks, strict=True)):
        ids, keep = _items(f"Row {index}", row), _items("attention_mask", mask)
        if len(ids) != len(keep) or any(flag not in (0, 1) for flag in keep):
            raise ActionCodec2Error(
                f"Row {index} of attention_mask must hold a 0 or 1 for each of its {len(ids)} ids."
            )
        unpadded.append([token for token, flag in zip(ids, keep, strict=True) if flag])
    return unpadded


def plain_row(index: int, row: Any) -> list[int]:
    """A copy of one row of a batch, as a list of ints."""
    is_plain = type(row) is list and {*map(type, row)} <= {int}
    return list(row) if is_plain else as_row(f"Row {index}", row)


def as_rows(rows: Any, attention_mask: Any = None) -> Rows:
    return [plain_row(at, row) for at, row in enumerate(split_rows(rows, attention_mask))]


def thread_count(threads: int | None) -> int:
    """One thread unless asked: callers are mostly data-loader workers, already one to a core."""
    if threads is None:
        return 1
    if whole_number("threads", threads, -1, MAX_THREADS) > 0:
        return int(threads)
    if threads == 0:
        raise ActionCodec2Error("threads is 0; pass a positive count, or -1 for every core.")
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
