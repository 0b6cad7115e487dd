"""Chunks <-> rows at the caller's rate: resampling, smoothing and holding around the engine."""

from __future__ import annotations

from operator import itemgetter
from typing import Any

import numpy as np

from ..arrays import Cells, Flags, Floats, Integers, Reals, Rows, as_row, require_finite
from ..errors import ActionCodec2Error, ChunkError, UnendedError
from ..quantize.moves import Moves
from ..spaces.component import Component, Start
from ..spaces.resample import Clock, ToCallerRate, to_codec_rate
from ..spaces.space import ActionSpace
from .arguments import clock_of
from .backends import NumpyEngine, check_start
from .decoders import Decoder, ResampledDecoder
from .unit_checks import refuse_far_levels, warn_if_unusual

# A loop over the rows in Python would take a fifth as long as decoding them.
_last = itemgetter(-1)


def _clock(engine: NumpyEngine, horizon: int, fps: Any) -> Clock | None:
    """None when nothing is resampled."""
    codec_fps = engine.definition.codec_fps
    clock = clock_of(engine.definition, horizon, fps)
    for part in engine.space.moving if clock else ():
        if part.max_action is not None:
            raise ActionCodec2Error(
                f"The max_action of columns {list(part.columns)} cannot be kept at fps={fps}, "
                f"since resampling from codec_fps={codec_fps:g} resizes each increment. "
                "Leave out codec_fps, or use max_step."
            )
    return clock


def quantize_chunks(
    engine: NumpyEngine, chunks: Reals, start: Start, fps: Any, threads: int
) -> Cells:
    """Chunks (B, T, D) at `fps` as cells at the codec's rate. Errors name the caller's frame."""
    clock = _clock(engine, chunks.shape[1], fps)
    if clock is None:
        return engine.quantize(chunks, start, threads)
    # Resampling drops frames and wraps angles, so the caller's own values are checked first.
    check_start(engine.space, start)
    require_finite("actions", chunks, ("chunk", "frame", "column"))
    engine.definition.quantizer.check(chunks, start)
    refuse_far_levels(engine.space, chunks)
    resampled = to_codec_rate(engine.space, chunks, start, clock)
    try:
        return engine.quantize(resampled, clock.codec_start(start), threads)
    except ChunkError as error:
        frame = clock.caller_frame(error.frame)
        reason = f"at the codec's rate, {error.reason}"
        raise ChunkError(error.chunk, frame, error.column, reason) from None


def encode_chunks(
    engine: NumpyEngine, chunks: Reals, start: Start, fps: Any, shortest: bool, threads: int
) -> Rows:
    """`chunks_to_rows`, from a start that a caller gave."""
    engine.state_guard.check(start)
    return chunks_to_rows(engine, chunks, start, fps, shortest, threads)


def chunks_to_rows(
    engine: NumpyEngine, chunks: Reals, start: Start, fps: Any, shortest: bool, threads: int
) -> Rows:
    """A row for each of the chunks (B, T, D), which are at the rate `fps`."""
    if _clock(engine, chunks.shape[1], fps) is None:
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
    """`rows_to_chunks`, from a start that a caller gave."""
    engine.state_guard.check(start)
    return rows_to_chunks(engine, rows, horizon, complete, start, fps, dtype, smooth, threads)


def rows_to_chunks(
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
    """The actions and each row's number of final frames, both at the caller's rate.

    With no flags in `complete`, each row must have its end id. A row that has no final frame still
    needs `hold_unmoved`.
    """
    end = engine.rows.format.row_end if complete is None else None
    if end is not None and set(map(type, rows)) != {list}:
        rows = [
            row if type(row) is list else as_row(f"Row {at}", row) for at, row in enumerate(rows)
        ]
    clock = _clock(engine, horizon, fps)
    frames, own = (clock.codec_frames, clock.codec_start(start)) if clock else (horizon, start)
    plain = clock is None and not smooth
    actions, final = engine.decode(
        rows, frames, complete, own, dtype if plain else "float64", threads
    )
    if end is not None and not (all(rows) and set(map(_last, rows)) <= {end}):
        index = next(at for at, row in enumerate(rows) if not row or row[-1] != end)
        raise UnendedError(index, engine.rows.format.vocab_size - 1)
    if not plain:
        paths = _paths(engine, actions, final, own, smooth)
        if clock:
            resampled = _to_caller_rate(engine, clock)
            all_frames = slice(0, horizon)
            pairs = zip(engine.space.components, paths, strict=True)
            paths = [resampled(part, path, start, all_frames) for part, path in pairs]
            final = np.array([resampled.frames_covered(count) for count in final.tolist()])
            paths = engine.definition.quantizer.held(paths, final, start)
        actions = engine.space.to_actions(paths, start).astype(dtype, copy=False)
    return actions, final


def hold_unmoved(engine: NumpyEngine, actions: Reals, final: Integers, start: Start) -> None:
    """Make each decoded row that has no final frame repeat the command that came before it."""
    if final.all():
        return
    check_start(engine.space, start)
    for part in engine.space.components:
        if (held := part.held(start, final == 0)) is not None:
            actions[np.ix_(final == 0, range(actions.shape[1]), part.columns)] = held[
                final == 0, None
            ]
    if start.last is None and lags(engine):
        raise ActionCodec2Error(
            "A row was cut before its first frame, and current_state is no command to hold: an "
            "observed state lags the last command, and a gripper that is told its own position "
            "lets go. Pass last_command."
        )


def includes_lag(space: ActionSpace) -> bool:
    """Whether rows that start from an observed state also code its distance from the command."""
    return any(part.is_position and not part.starts_nowhere for part in space.moving)


def lags(engine: NumpyEngine) -> bool:
    """Whether `current_state` is an observed position, and so not the last command."""
    fit, moving = engine.definition.fit, engine.space.moving
    return bool(fit and fit.anchored_on == "state") and any(part.is_position for part in moving)


def decoder_for(engine: NumpyEngine, start: Start, fps: Any, actions: Floats) -> Decoder:
    """Writes one row's frames into `actions` (1, T, D), which are at the rate `fps`."""
    clock = _clock(engine, actions.shape[1], fps)
    if clock is None:
        return engine.decoder(start, actions)
    resampled = _to_caller_rate(engine, clock)
    return ResampledDecoder(engine.space, clock, resampled, start, actions, engine.decoder)


def _to_caller_rate(engine: NumpyEngine, clock: Clock) -> ToCallerRate:
    caps: dict[Component, Floats] = {
        each.part: each.physical_caps()
        for each in engine.definition.quantizer.primitives
        if isinstance(each, Moves) and each.part.max_step is not None
    }
    return ToCallerRate(engine.space, clock, caps)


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
