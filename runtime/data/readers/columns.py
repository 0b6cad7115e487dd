"""Arrow columns of numbers, or of lists of numbers, as NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...checks import optional
from ...errors import ActionCodec2Error


def is_list(kind: Any) -> bool:
    """Whether the Arrow type is a list of any sort."""
    types = optional("pyarrow.types")
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def is_numeric(kind: Any) -> bool:
    types = optional("pyarrow.types")
    kind = kind.value_type if is_list(kind) else kind
    return bool(types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind))


def width_of(column: Any) -> int:
    """The commonest width among the rows."""
    return int(np.bincount(_lengths(column)).argmax()) if is_list(column.type) else 1


def to_array(column: Any, width: int, where: str, first_row: int) -> NDArray[Any]:
    """(rows, width), with NaN for a missing number."""
    rows = len(column)
    lengths = _lengths(column) if is_list(column.type) else np.ones(rows, np.int64)
    if len(wrong := np.flatnonzero(lengths != width)):
        raise ActionCodec2Error(
            f"{where} has {lengths[wrong[0]]} values in row {first_row + wrong[0]}, where other "
            f"rows have {width}. Repair or remove that episode."
        )
    column = column.flatten() if is_list(column.type) else column
    column = column.cast("float64", safe=False) if column.null_count else column
    values: NDArray[Any] = column.to_numpy(zero_copy_only=False)
    return values.reshape(rows, width)


def _lengths(column: Any) -> NDArray[np.int64]:
    compute = optional("pyarrow.compute")
    return np.asarray(compute.list_value_length(column).fill_null(0), np.int64)
