"""Decoding an adapter's whole row: an opening, a row of the codec, and the terminator.

`FastAdapter.decode`, streams and logits processors all read rows through a `FramedSpec`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Flags, Floats, Integers, Reals, plain_row
from ..checks import show
from ..engine.decoders import Decoder
from ..engine.transcoding import hold_unmoved
from ..errors import ActionCodec2Error, ChunkError, RowError
from ..generation.chunk import ChunkSpec, DecodedBatch
from ..remote import importable
from ..spaces.component import Start
from .anchoring import Anchoring
from .row_grammar import FramedGrammar
from .shape_header import Openings

_BAD_ROW_REMEDY = (
    "Check that the policy was trained with this tokenizer; stop the robot or generate again."
)


def cut_row(index: int, terminator: int) -> str:
    """How every message about a cut row begins."""
    return f"Row {index} has no terminator (id {terminator}), so it was cut"


def unpadded(index: int, given: Any, terminator: int, on_cut: str) -> tuple[list[int], bool]:
    """A copy of the ids before the terminator, and whether there is one."""
    if given is None:
        raise ActionCodec2Error(
            f"Row {index} is None: the policy gave no action ids. No motion is safe to make up, "
            "so stop the robot or generate again."
        )
    row = plain_row(index, given)
    if terminator in row:
        return row[: row.index(terminator)], True
    if on_cut == "raise":
        raise ActionCodec2Error(
            f"{cut_row(index, terminator)} after {len(row)} ids. Allow longer rows and generate "
            'again; or, if the actions are positions, set on_cut="hold".'
        )
    return row, False


def stated_shape(index: int, row: list[int], openings: Openings) -> tuple[int, int]:
    """The frames and columns that the row opens with."""
    if (shape := openings.shape(row)) is None:
        raise ActionCodec2Error(
            f"Row {index} is {show(row)}, which does not open with a shape. {_BAD_ROW_REMEDY}"
        )
    return shape


@dataclass(frozen=True, kw_only=True)
class FramedSpec(ChunkSpec):
    """A row is whole if it has its terminator, and `current_state` is the host's own state.

    Attributes:
        terminator: It may not be the id after the engine's last, since an adapter for any width
            keeps the id that ends a track even where one track is enough.
    """

    openings: Openings
    anchoring: Anchoring | None
    on_cut: str
    opening: tuple[int, ...] = field(init=False)
    terminator: int = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        opening = self.openings.of(self.horizon, self.engine.space.width)
        object.__setattr__(self, "opening", tuple(opening))
        object.__setattr__(self, "terminator", self.openings.base)

    def __reduce__(self) -> tuple[Any, ...]:
        return importable((_restored, (self._plain, self.openings, self.anchoring, self.on_cut)))

    @cached_property
    def _plain(self) -> ChunkSpec:
        return ChunkSpec(self.engine, self.horizon)

    @cached_property
    def grammar(self) -> FramedGrammar:
        return FramedGrammar(self.engine.rows, self.horizon, self.opening, self.terminator)

    @property
    def longest_row(self) -> int:
        return len(self.opening) + self._plain.longest_row + 1

    @property
    def needs_observed_state(self) -> bool:
        return self.anchoring is not None

    def start(self, state: Any, velocity: Any, batch: int, last: Any = None) -> Start:
        anchors = None if self.anchoring is None else self.anchoring.anchors(state, batch)
        return self._plain.start(anchors, None, batch, last)

    def decoder(self, start: Start, actions: Floats) -> Decoder:
        return _FramedDecoder(self, self._plain.decoder(start, actions), start, actions)

    def read(
        self, rows: list[Any], start: Start, dtype: str, first: int = 0
    ) -> tuple[Reals, Integers, list[int]]:
        """The actions (B, T, D), each row's number of final frames, and which rows were cut.

        A bad row raises. Errors number the rows from `first`.
        """
        bodies, cut = [], []
        for at, given in enumerate(rows):
            row, is_whole = unpadded(first + at, given, self.terminator, self.on_cut)
            bodies.append(self._body(first + at, row, is_whole))
            if not is_whole:
                cut.append(at)
        whole = np.isin(range(len(rows)), cut, invert=True) if cut else None
        try:
            actions, final = self.engine.decode(bodies, self.horizon, whole, start, dtype, 1)
        except ChunkError as error:
            raise error.in_chunk(first + error.chunk) from None
        except RowError as error:
            at = len(bodies[error.row]) if error.position is None else error.position
            raise ActionCodec2Error(
                f"Row {first + error.row} is not valid at position {len(self.opening) + at}: "
                f"{error.reason}. {_BAD_ROW_REMEDY}"
            ) from None
        if cut and not final.all():
            if start.last is None:
                raise ActionCodec2Error(
                    f"{cut_row(first + int(final.argmin()), self.terminator)}, before its first "
                    "frame. There is no position to hold, so stop the robot or generate again. "
                    "Pass last_command to let a stream or a logits processor hold that."
                )
            hold_unmoved(self.engine, actions, final, start)
        return actions, final, cut

    def _body(self, index: int, row: list[int], is_whole: bool) -> list[int]:
        """What follows the opening. A row may have been cut within that."""
        size = len(self.opening)
        if tuple(row[:size]) != (self.opening if is_whole else self.opening[: len(row)]):
            frames, width = stated_shape(index, row, self.openings)
            raise ActionCodec2Error(
                f"Row {index} codes {frames} frames of {width} columns, but time_horizon is "
                f"{self.horizon} and action_dim is {self.engine.space.width}. Give those of the "
                "chunks that the policy was trained on; if they are, generate again."
            )
        return row[size:]

    def final_frames(self, row: list[int], start: Start, dtype: str) -> Reals:
        if self.terminator in row:
            return self.read([row], start, dtype)[0].reshape(self.horizon, -1)
        return self._plain.final_frames(row[len(self.opening) :], start, dtype)

    def decode(
        self, rows: list[Any], complete: Flags | None, start: Start, dtype: str
    ) -> tuple[Reals, Integers]:
        actions, final, cut = self.read(rows, start, dtype)
        if complete is not None and complete[cut].any():
            raise ActionCodec2Error(
                f"The row has no terminator (id {self.terminator}), so it is not whole. Push the "
                "rest of it, or abort()."
            )
        return actions, final

    def decode_each(
        self,
        rows: list[Any],
        complete: Flags | None,
        start: Start,
        dtype: str,
        errors: str,
        faults: Mapping[int, str] | None = None,
    ) -> DecodedBatch:
        """Only its terminator makes a row whole, whatever `complete` says."""
        whole = np.array([self.terminator in row for row in rows], bool)
        return super().decode_each(rows, whole, start, dtype, errors, faults)

    def _decode_one(
        self, row: Any, index: int, complete: Flags | None, start: Start, dtype: str
    ) -> tuple[Reals, Integers]:
        return self.read([row], start.select(slice(index, index + 1)), dtype, index)[:2]


def _restored(
    plain: ChunkSpec, openings: Openings, anchoring: Anchoring | None, on_cut: str
) -> FramedSpec:
    return FramedSpec(
        plain.engine, plain.horizon, openings=openings, anchoring=anchoring, on_cut=on_cut
    )


class _FramedDecoder:
    """Passes over the opening, and releases the last frames at the terminator."""

    def __init__(self, spec: FramedSpec, inner: Decoder, start: Start, actions: Floats) -> None:
        self._spec, self._inner, self._start, self._actions = spec, inner, start, actions
        self._row: list[int] = []

    def push(self, token: int) -> int:
        self._row.append(token)
        if token == self._spec.terminator:
            self._actions[0] = self._spec.final_frames(self._row, self._start, "float64")
            return self._spec.horizon
        return self._inner.push(token) if len(self._row) > len(self._spec.opening) else 0
