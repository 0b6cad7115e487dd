"""What all rows of one generation share, and decoding that says how far each row got."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Flags, Floats, Integers, Reals, as_row
from ..checks import one_of
from ..engine import arguments
from ..engine.backends import NumpyEngine, check_start, make_engine
from ..engine.decoders import Decoder
from ..engine.transcoding import decoder_for, hold_unmoved, rows_to_chunks
from ..errors import ActionCodec2Error, ChunkError, UnendedError
from ..remote import importable
from ..spaces.component import Start
from ..storage import pickling
from ..tokens.cursor import read_row
from ..tokens.grammar import Grammar


class DecodedBatch(NamedTuple):
    """Decoded rows, with what became of each.

    Attributes:
        actions: (B, T, D). A truncated row holds still after its final frames; a bad one is NaN.
        frames: (B,), how many frames the row itself decided: T if whole, 0 if bad.
        truncated: (B,), True for a row that was cut or forced to end.
        errors: For each row, why it is bad, or None.
    """

    actions: Reals
    frames: Integers
    truncated: Flags
    errors: list[str | None]


@dataclass(frozen=True)
class ChunkSpec:
    """It keeps the engine that it was made with, so fitting the codec again cannot disturb it."""

    engine: NumpyEngine
    horizon: int
    fps: float | None = None
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "horizon", arguments.read_horizon(self.horizon))
        arguments.clock_of(self.engine.definition, self.horizon, self.fps)

    def __reduce__(self) -> tuple[Any, ...]:
        engine = pickling.to_text(self.engine.definition), self.engine.rows.backend
        return importable((_restored, (*engine, self.horizon, self.fps, self.max_tokens)))

    @property
    def codec_frames(self) -> int:
        clock = arguments.clock_of(self.engine.definition, self.horizon, self.fps)
        return clock.codec_frames if clock else self.horizon

    @cached_property
    def grammar(self) -> Grammar:
        return Grammar(self.engine.rows, self.codec_frames, self.max_tokens)

    @property
    def longest_row(self) -> int:
        bound = self.engine.rows.format.longest_row(self.codec_frames)
        return bound if self.max_tokens is None else min(bound, self.max_tokens)

    @property
    def needs_observed_state(self) -> bool:
        """Whether a state is in other terms than a command, which then cannot stand in for it."""
        return False

    def decoder(self, start: Start, actions: Floats) -> Decoder:
        """Writes one row's frames into `actions`, (1, T, D), as its ids are pushed."""
        return decoder_for(self.engine, start, self.fps, actions)

    def start(self, state: Any, velocity: Any, batch: int, last: Any = None) -> Start:
        start = arguments.read_start(state, velocity, batch, self.engine.space.width, last)
        check_start(self.engine.space, start)
        self.engine.state_guard.check(start)
        # A control loop often overwrites its state array while the chunk is still running.
        return Start(*(None if values is None else values.copy() for values in start))

    def dtype(self, dtype: Any) -> str:
        return arguments.read_dtype(self.engine.definition, dtype)

    def decode(
        self, rows: list[Any], complete: Flags | None, start: Start, dtype: str
    ) -> tuple[Reals, Integers]:
        how = self.fps, dtype
        actions, final = rows_to_chunks(self.engine, rows, self.horizon, complete, start, *how)
        hold_unmoved(self.engine, actions, final, start)
        return actions, final

    def final_frames(self, row: list[int], start: Start, dtype: str) -> Reals:
        """The frames that no later id can change, (n, D)."""
        cut = np.zeros(1, bool)
        actions, final = rows_to_chunks(
            self.engine, [row], self.horizon, cut, start, self.fps, dtype
        )
        return actions[0, : final[0]]

    def decode_each(
        self,
        rows: list[Any],
        complete: Flags | None,
        start: Start,
        dtype: str,
        errors: str,
        faults: Mapping[int, str] | None = None,
    ) -> DecodedBatch:
        """`faults` holds the rows that are already known to be bad, with the reasons."""
        raising = one_of("errors", errors, ("raise", "return")) == "raise"
        if not faults:
            try:
                actions, frames = self.decode(rows, complete, start, dtype)
                return DecodedBatch(actions, frames, frames < self.horizon, [None] * len(rows))
            except ActionCodec2Error:
                if raising:
                    raise
        actions = np.full((len(rows), self.horizon, self.engine.space.width), np.nan, dtype)
        cut = np.zeros(len(rows), bool) if complete is None else ~complete
        batch = DecodedBatch(actions, np.zeros(len(rows), np.int64), cut, [None] * len(rows))
        for index, row in enumerate(rows):
            try:
                if faults and index in faults:
                    raise ActionCodec2Error(faults[index])
                one = self._decode_one(row, index, complete, start, dtype)
                batch.actions[index], batch.frames[index] = one[0][0], one[1][0]
                batch.truncated[index] = batch.frames[index] < self.horizon
            except ActionCodec2Error as error:
                if raising:
                    raise
                batch.errors[index] = str(error)
        return batch

    def _decode_one(
        self, row: Any, index: int, complete: Flags | None, start: Start, dtype: str
    ) -> tuple[Reals, Integers]:
        """Errors name the row by its place in the batch."""
        ids, one = as_row(f"Row {index}", row), slice(index, index + 1)
        whole = None if complete is None else complete[one]
        try:
            return self.decode([ids], whole, start.select(one), dtype)
        except ChunkError as error:
            raise error.in_chunk(index) from None
        except UnendedError as error:
            raise UnendedError(index, error.end_id) from None
        except ActionCodec2Error:
            pass
        read_row(self.engine.rows.format, ids, self.codec_frames, whole is None or whole[0], index)
        return self.decode([ids], whole, start.select(one), dtype)


def _restored(text: str, backend: str, *sizes: Any) -> ChunkSpec:
    return ChunkSpec(make_engine(pickling.from_text(text), backend), *sizes)
