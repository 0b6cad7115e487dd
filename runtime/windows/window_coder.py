"""Recorded windows, coded as the codec would code a policy's chunks of the same motion."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Cells, Floats, Reals, Rows
from ..engine.arguments import clock_of
from ..engine.backends import make_engine
from ..engine.definition import Definition
from ..engine.transcoding import chunks_to_rows, quantize_chunks, rows_to_chunks
from ..errors import ActionCodec2Error, ChunkError
from ..spaces.component import Component, Start
from ..spaces.resample import to_codec_rate
from ..spaces.space import ActionSpace
from .accelerations import needs_gained_speed
from .cutting import WindowBatch


class Coded(NamedTuple):
    """`chunks`, `decoded` and `errors`, which is in tolerances, are all (B, T, D)."""

    chunks: Reals
    start: Start
    rows: Rows
    decoded: Reals
    errors: Floats


def as_recorded(space: ActionSpace) -> ActionSpace:
    """The space of the recordings, which hold positions where the policy gives offsets."""
    parts = [
        part.with_changes(mode="absolute", anchor=None) if part.mode == "offset" else part
        for part in space.components
    ]
    return ActionSpace(parts, space.names)


def unplaced_parts(space: ActionSpace, has_states: bool) -> list[Component]:
    """Limits on a running sum are measured from a position, and a recorded increment is none."""
    return [part for part in space.components if part.sums and part.limits and not has_states]


class WindowCoder:
    """Codes batches of windows. Its errors name the episode and the frame.

    Args:
        unplaced: The components whose limits are left out.
        fps: The recordings' rate.
        names: For errors, in place of the episodes' numbers.
    """

    def __init__(
        self,
        definition: Definition,
        backend: str,
        unplaced: Collection[Component],
        fps: float | None,
        threads: int = 1,
        names: Sequence[str] = (),
    ) -> None:
        self.definition, given = definition, definition.space
        parts = [p.with_changes(limits=None) if p in unplaced else p for p in given.components]
        self.space = ActionSpace(parts, given.names)
        self.engine = make_engine(replace(definition, space=self.space), backend)
        self.fps, self.names, self._threads = fps, names, threads
        pairs = zip(parts, as_recorded(self.space).components, strict=True)
        self.offsets = [(part, recorded) for part, recorded in pairs if part.mode == "offset"]
        # They start from the step before the chunk. An acceleration's comes with its window.
        moving = as_recorded(self.space).moving
        self.second_order = [p for p in moving if p.order == 2 and p.mode != "acceleration"]
        self.has_velocity = bool(self.second_order) or any(map(needs_gained_speed, given.moving))

    def chunks(self, batch: WindowBatch) -> tuple[Reals, Start]:
        """What a policy would be asked to predict, (B, T, D), and what precedes it."""
        state = (batch.history[:, -1] if batch.states is None else batch.states).astype(np.float64)
        velocity = np.zeros_like(state) if batch.steps is None else batch.steps.copy()
        # With only one action before it, a window brings all of its steps.
        for moving in self.second_order if batch.history.shape[1] > 1 else ():
            path = moving.to_trajectory(batch.history, Start(state))
            velocity[:, moving.channels] = moving.increments(path)[:, -1]
        start = Start(state, velocity if self.has_velocity else None)
        chunks = batch.actions.astype(np.float64) if self.offsets else batch.actions
        for part, recorded in self.offsets:
            chunks[:, :, part.columns] = part.to_actions(
                recorded.to_trajectory(chunks, start), start
            )
        return chunks, start

    def cells(self, batch: WindowBatch) -> Cells:
        """(B, the codec's frames, slots)."""
        with self._naming(batch):
            return quantize_chunks(self.engine, *self.chunks(batch), self.fps, self._threads)

    def rows(self, batch: WindowBatch, shortest: bool = True) -> tuple[Reals, Start, Rows]:
        """What `chunks` gives, and the shortest rows, or else those in merge order."""
        return self._rows(batch, shortest, judge_states=True)

    def _rows(
        self, batch: WindowBatch, shortest: bool, judge_states: bool
    ) -> tuple[Reals, Start, Rows]:
        with self._naming(batch):
            chunks, start = self.chunks(batch)
            if judge_states:
                self._judge(batch, start)
            rows = chunks_to_rows(self.engine, chunks, start, self.fps, shortest, self._threads)
        return chunks, start, rows

    def _judge(self, batch: WindowBatch, start: Start) -> None:
        try:
            self.engine.state_guard.check(start)
        except ChunkError as error:
            if batch.states is not None:
                raise
            # With no states, a window starts from the action before it, which is to blame.
            frame = -1 if batch.starts[error.chunk] else 0
            reason = error.reason.replace("current_state", "the action")
            raise ChunkError(error.chunk, frame, error.column, reason) from None

    def decoded(self, rows: Rows, horizon: int, start: Start, dtype: str) -> Reals:
        """The chunks (B, horizon, D) of whole rows."""
        how = self.fps, dtype, False, self._threads
        return rows_to_chunks(self.engine, rows, horizon, None, start, *how)[0]

    def round_trip(self, batch: WindowBatch) -> Coded:
        """Encode, decode and measure."""
        # In a trial fit, these windows are themselves what says where the robot goes.
        chunks, start, rows = self._rows(batch, True, self.definition.fit is not None)
        back = self.decoded(rows, chunks.shape[1], start, self.engine.definition.dtype)
        return Coded(chunks, start, rows, back, self.space.errors(chunks, back, start))

    def bounded_errors(self, coded: Coded) -> Floats:
        """The errors that are promised to stay within 1: with `codec_fps`, those at that rate."""
        clock = clock_of(self.engine.definition, coded.chunks.shape[1], self.fps)
        if clock is None:
            return coded.errors
        wanted = to_codec_rate(self.space, coded.chunks, coded.start, clock)
        start = clock.codec_start(coded.start)
        got, _ = self.engine.decode(coded.rows, clock.codec_frames, None, start, "float64", 1)
        return self.space.errors(wanted, got, start)

    @contextmanager
    def _naming(self, batch: WindowBatch) -> Iterator[None]:
        try:
            yield
        except ChunkError as error:
            number = int(batch.episodes[error.chunk])
            raise ActionCodec2Error(
                f"Episode {self.names[number] if self.names else number!r}, "
                f"frame {batch.starts[error.chunk] + error.frame}, "
                f"{self.space.label(error.column)}: {error.reason}"
            ) from None
