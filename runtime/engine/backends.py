"""Running a definition: actions <-> rows at the codec's own rate, on one of the two backends."""

from __future__ import annotations

from functools import cached_property
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from ..arrays import (
    Cells,
    Flags,
    Floats,
    Integers,
    Reals,
    Rows,
    as_rows,
    first_index,
    require_finite,
)
from ..errors import ActionCodec2Error, ChunkError
from ..kernels import load_native
from ..limits import MAX_STATE
from ..spaces.component import Start, missing_state
from ..spaces.space import ActionSpace
from ..tokens.backends import NativeRows, NumpyRows, backends_disagree
from ..tokens.cursor import read_row
from .decoders import Decoder, RowDecoder
from .definition import Definition
from .state_checks import StateGuard
from .unit_checks import batch_fills_unit_range, refuse_far_levels, warn_if_unusual, watch_for

# The rows, the first bad chunk, and whether any value deserves a warning.
_Encoded = tuple[Rows, int | None, bool]


def check_start(space: ActionSpace, start: Start) -> None:
    """Refuse a state or a step that is missing, not finite or absurdly large."""
    names = "current_state", "previous_first_order", "last_command"
    for name, values in zip(names, start, strict=True):
        if values is not None:
            require_finite(name, values, ("chunk", "column"))
            if (huge := np.abs(values) > MAX_STATE).any():
                chunk, column = first_index(huge)
                raise ActionCodec2Error(
                    f"{name} holds {values[chunk, column]:g} at chunk {chunk}, column {column}; "
                    f"the limit is {MAX_STATE:g}. Check that it was filled in."
                )
    for part in space.components:
        if start.state is None and part.needs_state:
            raise missing_state(part)


class NumpyEngine:
    """Runs a definition in NumPy. Shapes arrive checked; values do not."""

    name = "numpy"

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.space = definition.space
        self.rows = NumpyRows(definition.row_format)
        self.watch = watch_for(definition)

    @cached_property
    def state_guard(self) -> StateGuard:
        """For the states that callers give. Stored rows decode from the ones saved with them."""
        return StateGuard(self.definition, self.watch)

    def quantize(self, actions: Reals, start: Start, threads: int) -> Cells:
        check_start(self.space, start)
        cells = self.definition.quantizer.quantize(actions, start)
        refuse_far_levels(self.space, actions)
        return cells

    def encode(self, actions: Reals, start: Start, shortest: bool, threads: int) -> Rows:
        cells = self.quantize(actions, start, threads)
        warn_if_unusual(self.space, self.watch, actions)
        return self.rows.encode(cells, shortest, threads)

    def decode(
        self,
        rows: Any,
        horizon: int,
        complete: Flags | None,
        start: Start,
        dtype: str,
        threads: int,
    ) -> tuple[Reals, Integers]:
        """The actions, and each row's number of final frames. `rows` is a list."""
        check_start(self.space, start)
        whole = [True] * len(rows) if complete is None else complete.tolist()
        cells, closed = self.rows.decode(as_rows(rows), horizon, whole)
        paths, final = self.definition.quantizer.reconstruct(cells, closed, start)
        return self.space.to_actions(paths, start).astype(dtype, copy=False), final

    def decoder(self, start: Start, actions: Floats) -> Decoder:
        """Writes one row's frames into `actions` (1, T, D) as they become final."""
        return RowDecoder(self.definition, start, actions)


class NativeEngine(NumpyEngine):
    """The kernels say only which chunk is bad; NumPy then runs that one to say why."""

    name = "native"

    def __init__(self, definition: Definition, native: ModuleType) -> None:
        super().__init__(definition)
        self.rows = rows = NativeRows(definition.row_format, native)
        specs, single = definition.quantizer.kernel_specs(), definition.dtype == "float32"
        if unknown := sorted({spec[0] for spec in specs} - set(native.kinds)):
            raise ActionCodec2Error(
                f"The kernels have no primitive {unknown[0]!r}; pass backend='numpy'."
            )
        self._native, self._kernel = native, native.Codec(rows.kernel, specs, *self.watch, single)
        self._decoders = {
            "float32": self._kernel.decode_float32,
            "float64": self._kernel.decode_float64,
        }

    def quantize(self, actions: Reals, start: Start, threads: int) -> Cells:
        result: tuple[Cells, int | None, bool] = self._kernel.quantize(actions, *start[:2], threads)
        cells, bad, unusual = result
        if bad is not None:
            self._explain_chunk(actions, start, bad)
        if unusual:
            refuse_far_levels(self.space, actions)
        return cells

    def encode(self, actions: Reals, start: Start, shortest: bool, threads: int) -> Rows:
        result: _Encoded = self._kernel.encode(actions, *start[:2], shortest, threads)
        rows, bad, unusual = result
        if bad is not None:
            self._explain_chunk(actions, start, bad)
        if unusual or batch_fills_unit_range(self.watch, actions):
            refuse_far_levels(self.space, actions)
            warn_if_unusual(self.space, self.watch, actions)
        return rows

    def decode(
        self,
        rows: Any,
        horizon: int,
        complete: Flags | None,
        start: Start,
        dtype: str,
        threads: int,
    ) -> tuple[Reals, Integers]:
        decoder = self._decoders[dtype]
        result = decoder(rows, horizon, complete, *start[:2], threads)
        if result is None:
            rows = as_rows(rows)
            result = decoder(rows, horizon, complete, *start[:2], threads)
        actions, final, bad = result
        if bad is not None:
            check_start(self.space, start)
            one = slice(bad, bad + 1)
            whole = None if complete is None else complete[one]
            read_row(self.rows.format, rows[bad], horizon, whole is None or whole[0], bad)
            try:
                super().decode(rows[one], horizon, whole, start.select(one), dtype, 1)
            except ChunkError as error:
                raise error.in_chunk(bad) from None
            backends_disagree("a row")
        return actions, final

    def decoder(self, start: Start, actions: Floats) -> Decoder:
        stream: Decoder = self._kernel.stream(actions, *start[:2])
        return stream

    def _explain_chunk(self, actions: Reals, start: Start, bad: int) -> NoReturn:
        check_start(self.space, start)
        require_finite("actions", actions, ("chunk", "frame", "column"))
        one = slice(bad, bad + 1)
        try:
            super().quantize(actions[one], start.select(one), 1)
        except ChunkError as error:
            raise error.in_chunk(bad) from None
        backends_disagree("a chunk")


def make_engine(definition: Definition, backend: str) -> NumpyEngine:
    """The engine for "auto", "native" or "numpy"."""
    native = load_native(backend)
    return NumpyEngine(definition) if native is None else NativeEngine(definition, native)
