"""Decoding a row id by id, at a cost that does not grow with the row."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import Protocol

import numpy as np

from ..arrays import Floats
from ..spaces.component import Carry, Start
from ..spaces.resample import Clock, ToCallerRate
from ..spaces.space import ActionSpace
from ..tokens.cursor import Cursor
from ..tokens.layout import NO_ATOM, dense_cells
from .definition import Definition


class Decoder(Protocol):
    """It was given an array (1, T, D) to write into."""

    def push(self, token: int, /) -> int:
        """Take an id that the grammar allows, write the frames that it makes final, count all."""


class RowDecoder:
    """In NumPy. stream.hpp does the same."""

    def __init__(self, definition: Definition, start: Start, actions: Floats) -> None:
        self._format, self._quantizer = definition.row_format, definition.quantizer
        self._start, self._actions, horizon = start, actions, actions.shape[1]
        self._cursor, self._final = Cursor(self._format, horizon), 0
        self._cells = np.full((1, horizon, self._format.slot_ranges[-1].stop), NO_ATOM, np.int16)
        primitives = self._quantizer.primitives
        self._steps = [np.zeros((1, horizon, len(each.part.channels))) for each in primitives]
        self._paths = [
            (each.part, each.follow(steps, start), Carry())
            for each, steps in zip(primitives, self._steps, strict=True)
        ]

    def push(self, token: int, /) -> int:
        cursor, closed = self._cursor, self._cursor.final
        if token in self._format.token_ids:
            track = self._format.tracks[cursor.turn]
            cells = self._cells[
                0, cursor.fronts[cursor.turn] :, self._format.slot_ranges[cursor.turn]
            ]
            for offset, atom in track.vocabulary.atoms[token - track.first_id]:
                slot, cell = track.vocabulary.layout.atoms[atom]
                cells[offset, slot] = cell
        cursor.advance(token)
        if cursor.final > closed:
            self._read_steps(closed, cursor.final)
            self._write(int(self._quantizer.final_frames(self._steps, np.array([cursor.final]))[0]))
        return self._final

    def _read_steps(self, first: int, stop: int) -> None:
        # A level lasts until another replaces it, so the frame before is needed too.
        frames = slice(max(first - 1, 0), stop)
        cells = self._cells[:, frames]
        for track, slots in zip(self._format.tracks, self._format.slot_ranges, strict=True):
            dense_cells(track.vocabulary.layout, cells[:, :, slots], track.active)
        for steps, read in zip(self._steps, self._quantizer.steps(cells), strict=True):
            steps[:, frames] = read

    def _write(self, final: int) -> None:
        for part, path, carry in self._paths if final > self._final else ():
            points = np.stack(list(islice(path, final - self._final)), axis=1)
            values = part.to_actions(points, self._start, carry)
            self._actions[:, self._final : final, part.columns] = values
        self._final = final


class ResampledDecoder:
    """Puts the frames of a decoder at the codec's rate, which `make` returns, on the caller's."""

    def __init__(
        self,
        space: ActionSpace,
        clock: Clock,
        resampled: ToCallerRate,
        start: Start,
        actions: Floats,
        make: Callable[[Start, Floats], Decoder],
    ) -> None:
        self._start, self._codec_start, self._actions = start, clock.codec_start(start), actions
        self._decoded = np.zeros((1, clock.codec_frames, space.width))
        self._decoder = make(self._codec_start, self._decoded)
        self._resampled, self._read, self._final = resampled, 0, 0
        self._paths = [
            (part, np.tile(part.zero, (1, clock.codec_frames, 1)), Carry(), Carry())
            for part in space.components
        ]

    def push(self, token: int, /) -> int:
        new = slice(self._read, self._decoder.push(token))
        frames = slice(self._final, self._resampled.frames_covered(new.stop))
        for part, path, read, written in self._paths if new.stop > new.start else ():
            path[:, new] = part.to_trajectory(self._decoded[:, new], self._codec_start, read)
            if frames.stop > frames.start:
                points = self._resampled(part, path, self._start, frames)
                self._actions[:, frames, part.columns] = part.to_actions(
                    points, self._start, written
                )
        self._read, self._final = new.stop, frames.stop
        return self._final
