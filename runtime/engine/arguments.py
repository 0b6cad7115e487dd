"""The arguments of `encode` and `decode`, checked.

Hosts call with one chunk at a time, so the usual case is kept to a few comparisons.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Flags, Floats, Reals, as_array, as_numbers, as_reals, split_rows
from ..checks import positive_number, show, whole_number
from ..errors import ActionCodec2Error
from ..limits import MAX_HORIZON
from ..spaces.component import Start
from ..spaces.resample import Clock
from .definition import Definition

_NO_START = Start()


def read_actions(actions: Any, width: int) -> Reals:
    """(B, T, D), from that or (T, D)."""
    # The shape comes first, since a copy of a huge array may not fit in memory.
    chunks = actions if type(actions) is np.ndarray else as_numbers("actions", actions)
    shape = chunks.shape
    if not chunks.size:
        raise ActionCodec2Error(f"actions is empty, of shape {shape}; pass at least one frame.")
    if not 2 <= len(shape) <= 3 or shape[-1] != width:
        raise ActionCodec2Error(
            f"actions has shape {shape}, and the action space has {width} columns; pass "
            f"(frames, {width}) or (batch, frames, {width})."
        )
    if shape[-2] > MAX_HORIZON:
        whole_number("The number of frames in a chunk", shape[-2], 1, MAX_HORIZON)
    return as_reals("actions", chunks if len(shape) == 3 else chunks[None])


def _per_chunk(name: str, value: Any, batch: int, width: int) -> Floats:
    given = value if type(value) is np.ndarray else as_numbers(name, value)
    if given.shape != (batch, width) and given.shape != (width,):
        raise ActionCodec2Error(
            f"{name} has shape {given.shape}; it must be ({batch}, {width}), a row for each chunk."
        )
    rows = as_reals(name, given).astype(np.float64, copy=False)
    if rows.ndim == 2:
        return rows
    return rows[None] if batch == 1 else np.tile(rows, (batch, 1))


def read_start(state: Any, velocity: Any, batch: int, width: int, last: Any = None) -> Start:
    if state is None and velocity is None and last is None:
        return _NO_START
    return Start(
        None if state is None else _per_chunk("current_state", state, batch, width),
        None if velocity is None else _per_chunk("previous_first_order", velocity, batch, width),
        None if last is None else _per_chunk("last_command", last, batch, width),
    )


def read_rows(rows: Any, attention_mask: Any, horizon: int) -> list[Any]:
    if type(rows) is not list and isinstance(rows, Mapping) and "frames" in rows:
        frames = as_array("frames", rows["frames"]).ravel()
        if (differs := frames != horizon).any():
            raise ActionCodec2Error(
                f"Row {differs.argmax()} codes {frames[differs][0]} frames, not {horizon}; decode "
                "each shortened row with its own horizon."
            )
    return split_rows(rows, attention_mask)


def read_complete(complete: Any, batch: int) -> Flags | None:
    if complete is None:
        return None
    flags = as_array("complete", complete)
    if flags.shape not in ((), (batch,)) or flags.dtype.kind not in "biu":
        raise ActionCodec2Error(
            f"complete is {show(complete)}; pass True, False or a flag for each of {batch} rows."
        )
    return np.broadcast_to(flags, batch).astype(bool)


def read_flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise ActionCodec2Error(f"{name} is {show(value)}; pass True or False.")
    return bool(value)


def read_horizon(horizon: Any) -> int:
    if horizon is None:
        raise ActionCodec2Error("horizon is missing; a row does not say how many frames it has.")
    return whole_number("horizon", horizon, 1, MAX_HORIZON)


def read_dtype(definition: Definition, dtype: Any) -> str:
    name = "float32"
    if dtype is not None:
        try:
            name = np.dtype(dtype).name
        except (TypeError, ValueError, SyntaxError):
            name = str(dtype).removeprefix("torch.")
    if name != "float64" and name != definition.dtype:
        remedy = "float32 or float64" if definition.dtype == "float32" else "float64"
        raise ActionCodec2Error(
            f"dtype {show(name)} cannot keep this codec's tolerance; pass dtype={remedy}."
        )
    return name


def read_clock(
    codec_fps: float | None, horizon: int, fps: Any, opening_frame: bool = False
) -> Clock | None:
    """None when nothing is resampled."""
    if fps is None:
        if codec_fps is None:
            return None
        raise ActionCodec2Error(
            f"This codec resamples to {codec_fps:g} frames a second; pass your fps=."
        )
    rate = positive_number("fps", fps)
    if codec_fps is None or (codec_fps == rate and not opening_frame):
        return None
    clock = Clock(horizon, codec_fps / rate, opening_frame)
    if not 1e-6 < horizon * clock.ratio <= (most := MAX_HORIZON - opening_frame):
        raise ActionCodec2Error(
            f"{horizon} frames at fps={rate:g} are {horizon * clock.ratio:.3g} at the codec's "
            f"rate; the limit is {most}. Check fps."
        )
    return clock


def clock_of(definition: Definition, horizon: int, fps: Any) -> Clock | None:
    """How that codec's frames lie among the caller's; None if they are the same frames."""
    return read_clock(definition.codec_fps, horizon, fps, definition.opening_frame)
