"""Keeping rows within a number of tokens, without ever cutting one."""

from __future__ import annotations

from collections.abc import Callable

from ..arrays import Rows
from ..checks import one_of, whole_number
from ..errors import ActionCodec2Error

# Takes a chunk's index and a number of its frames.
EncodePrefix = Callable[[int, int], list[int]]


def within(
    rows: Rows, horizon: int, max_tokens: object, overflow: object, encode_prefix: EncodePrefix
) -> Rows | tuple[Rows, list[int]]:
    shorten = one_of("overflow", overflow, ("raise", "shorten")) == "shorten"
    most = whole_number("max_tokens", max_tokens, 0, 2**62)
    if shorten:
        return _shortened(rows, horizon, most, encode_prefix)
    _refuse_long_rows(rows, most)
    return rows


def _refuse_long_rows(rows: Rows, max_tokens: int) -> None:
    for index, row in enumerate(rows):
        if len(row) > max_tokens:
            raise ActionCodec2Error(
                f"Chunk {index} needs {len(row)} tokens, and max_tokens is {max_tokens}. Raise it "
                'or the tolerances, or pass overflow="shorten" to code fewer frames.'
            )


def _shortened(
    rows: Rows, horizon: int, max_tokens: int, encode_prefix: EncodePrefix
) -> tuple[Rows, list[int]]:
    """Whole rows that fit, and their frames: one more frame would not fit."""
    frames = [horizon] * len(rows)
    for index, row in enumerate(rows):
        fitting, too_long = 0, horizon
        if len(row) <= max_tokens:
            continue
        while too_long - fitting > 1:
            middle = (fitting + too_long) // 2
            if len(row := encode_prefix(index, middle)) <= max_tokens:
                fitting, rows[index] = middle, row
            else:
                too_long = middle
        if not fitting:
            raise ActionCodec2Error(
                f"The first frame of chunk {index} alone needs {len(row)} tokens, and max_tokens "
                f"is {max_tokens}; raise it."
            )
        frames[index] = fitting
    return rows, frames
