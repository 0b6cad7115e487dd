"""Recorded windows, coded as the codec would code a policy's chunks of the same motion."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Reals, Rows
from ..checks import show
from ..engine import arguments as calls
from ..engine.backends import NumpyEngine, make_engine
from ..engine.transcoding import decode_rows, encode_chunks
from ..errors import ActionCodec2Error, ChunkError
from ..spaces.component import Component, Motion, Start
from ..spaces.resample import to_codec_rate
from ..spaces.space import ActionSpace, errors_in_tolerances, label
from .recorded import as_recorded, window_start
from .windows import WindowBatch


class Coded(NamedTuple):
    """`chunks`, `decoded` and `errors`, which is in tolerances, are all (B, T, D)."""

    chunks: Floats
    start: Start
    rows: Rows
    decoded: Reals
    errors: Floats


def _is_offset(part: Component) -> bool:
    return isinstance(part, Motion) and part.mode == "offset"


class RoundTrip:
    """`episode_names` names the episodes in errors, in place of their numbers."""

    def __init__(
        self,
        engine: NumpyEngine,
        has_states: bool,
        fps: float | None,
        episode_names: Sequence[str] = (),
    ) -> None:
        parts = engine.space.components
        recorded = [as_recorded(part, has_states) for part in parts]
        self._recorded, self._names = ActionSpace(recorded), episode_names
        self._pairs = list(zip(parts, recorded, strict=True))
        coded = [part if _is_offset(part) else other for part, other in self._pairs]
        self.space, self.fps = ActionSpace(coded, engine.space.names), fps
        self.engine = make_engine(replace(engine.definition, space=self.space), engine.name)

    def chunks(self, batch: WindowBatch) -> tuple[Floats, Start]:
        """What a policy would be asked to predict, and what precedes it."""
        start, chunks = window_start(self._recorded, batch), batch.actions.astype(np.float64)
        for part, recorded in self._pairs:
            if _is_offset(part):
                path = recorded._to_trajectory(batch.actions, start)
                chunks[:, :, part.columns] = part._to_actions(path, start)
        return chunks, start

    def __call__(self, batch: WindowBatch) -> Coded:
        engine, fps, horizon = self.engine, self.fps, batch.actions.shape[1]
        try:
            chunks, start = self.chunks(batch)
            rows = encode_chunks(engine, chunks, start, fps, True, 1)
        except ChunkError as error:
            number = int(batch.episodes[error.chunk])
            raise ActionCodec2Error(
                f"Episode {show(self._names[number]) if self._names else number}, "
                f"frame {batch.starts[error.chunk] + error.frame}, "
                f"{label(self.space, error.column)}: {error.reason}"
            ) from None
        back, _ = decode_rows(engine, rows, horizon, None, start, fps, engine.definition.dtype)
        errors = errors_in_tolerances(self.space, chunks, back, start)
        return Coded(chunks, start, rows, back, errors)

    def bounded_errors(self, coded: Coded) -> Floats:
        """The errors that are promised to stay within 1: with `codec_fps`, those at that rate."""
        definition = self.engine.definition
        clock = calls.read_clock(definition.codec_fps, coded.chunks.shape[1], self.fps)
        if clock is None:
            return coded.errors
        wanted = to_codec_rate(self.space, coded.chunks, coded.start, clock)
        start = clock.codec_start(coded.start)
        got, _ = self.engine.decode(coded.rows, clock.codec_frames, None, start, "float64", 1)
        return errors_in_tolerances(self.space, wanted, got, start)
