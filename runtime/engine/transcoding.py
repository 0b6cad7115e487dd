"""Chunks <-> rows at the caller's rate: resampling, smoothing and holding around the engine."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..arrays import Cells, Flags, Integers, Reals, Rows, require_finite
from ..errors import ChunkError
from ..spaces.component import Start
from ..spaces.resample import Clock, to_caller_rate, to_codec_rate
from ..spaces.space import ActionSpace
from .arguments import read_clock
from .backends import NumpyEngine, check_start
from .unusual import warn_if_unusual


def quantize_chunks(
    engine: NumpyEngine, chunks: Reals, start: Start, fps: Any, threads: int
) -> Cells:
    """Chunks (B, T, D) at `fps` as cells at the codec's rate. Errors name the caller's frame."""
    clock = read_clock(engine.definition.codec_fps, chunks.shape[1], fps)
    if clock is None:
        return engine.quantize(chunks, start, threads)
    # Resampling drops frames and wraps angles, so the caller's own values are checked first.
    check_start(engine.space, start)
    require_finite("actions", chunks, ("chunk", "frame", "column"))
    engine.definition.quantizer.check(chunks, start)
    resampled = to_codec_rate(engine.space, chunks, start, clock)
    try:
        return engine.quantize(resampled, clock.codec_start(start), threads)
    except ChunkError as error:
        frame = min(clock.horizon, math.ceil((error.frame + 1) / clock.ratio - 1e-9)) - 1
        reason = f"at the codec's rate, {error.reason}"
        raise ChunkError(error.chunk, frame, error.column, reason) from None


def encode_chunks(
    engine: NumpyEngine, chunks: Reals, start: Start, fps: Any, shortest: bool, threads: int
) -> Rows:
    """A row for each of the chunks (B, T, D), which are at the rate `fps`."""
    if read_clock(engine.definition.codec_fps, chunks.shape[1], fps) is None:
        return engine.encode(chunks, start, shortest, threads)
    cells = quantize_chunks(engine, chunks, start, fps, threads)
    warn_if_unusual(engine.space, engine.watch, chunks)
    return engine.rows.encode(cells, shortest, threads)


def decode_rows(
    engine: NumpyEngine,
    rows: list[Any],
    horizon: int,
    complete: Flags | None,
    start: Start,
    fps: Any,
    dtype: str,
    smooth: bool = False,
    threads: int = 1,
) -> tuple[Reals, Integers]:
    """The actions and each row's number of final frames, both at the caller's rate."""
    clock = read_clock(engine.definition.codec_fps, horizon, fps)
    frames, own = (clock.codec_frames, clock.codec_start(start)) if clock else (horizon, start)
    plain = clock is None and not smooth
    actions, final = engine.decode(
        rows, frames, complete, own, dtype if plain else "float64", threads
    )
    unmoved = None if complete is None or final.all() else final == 0
    if not plain:
        paths = _paths(engine, actions, final, own, smooth)
        if clock:
            paths = to_caller_rate(engine.space, paths, start, clock)
            final = _frames_covered(clock, final)
        actions = engine.space.to_actions(paths, start).astype(dtype, copy=False)
    if unmoved is not None:
        _hold_at_state(engine.space, actions, unmoved, start)
    return actions, final


def _paths(
    engine: NumpyEngine, actions: Reals, final: Integers, start: Start, smooth: bool
) -> list[Any]:
    paths = engine.space.to_trajectories(actions, start)
    if not smooth:
        return paths
    # A cut row must hold still after its final frames, so it is left as it is.
    whole, tables = (final == actions.shape[1])[:, None, None], engine.definition.tables
    for index, part in enumerate(engine.space.components):
        margins = np.array([tables[column].margin for column in part.channels])
        paths[index] = np.where(whole, part.smoothed(paths[index], start, margins), paths[index])
    return paths


def _frames_covered(clock: Clock, final: Integers) -> Integers:
    return np.array([clock.frames_covered(count) for count in final.tolist()])


def _hold_at_state(space: ActionSpace, actions: Reals, unmoved: Flags, start: Start) -> None:
    """An anchor is only where steps count from. Before its first frame, the robot is elsewhere."""
    for part in space.moving:
        if not part.starts_nowhere:
            continue
        if start.state is None:
            reason = (
                "the row was cut before its first frame, and an anchor is no position to hold. "
                "Pass the last commanded one in current_state."
            )
            raise ChunkError(int(unmoved.argmax()), 0, part.columns[0], reason)
        held = part.held(start.state[:, part.columns], unmoved)[:, None]
        moved = actions[:, :, part.columns]
        actions[:, :, part.columns] = np.where(unmoved[:, None, None], held, moved)
