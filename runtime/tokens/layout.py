"""Slots, and the atoms that say what happens in a frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Cells, Integers, as_array, first_index
from ..checks import listed, whole_number
from ..errors import ActionCodec2Error
from ..limits import MAX_BINS, MAX_HORIZON, MAX_SLOTS, MAX_VOCAB_SIZE

INACTIVE = -1
NO_ATOM = -1


@dataclass(frozen=True, init=False)
class SparseLayout:
    """The slots of a frame.

    Args:
        bins: How many cells each slot has.
        zero: For a motion slot, the cell that means no motion. None marks an absolute slot,
            which holds its cell until an atom changes it.
    """

    bins: tuple[int, ...]
    zero: tuple[int | None, ...]

    def __init__(self, bins: Sequence[int], zero: Sequence[int | None]) -> None:
        sizes = [
            whole_number(f"bins[{slot}]", size, 1, MAX_BINS)
            for slot, size in enumerate(listed("bins (one per slot)", bins, MAX_SLOTS))
        ]
        zeros = listed("zero (one per slot)", zero, MAX_SLOTS)
        if not sizes or len(zeros) != len(sizes):
            raise ActionCodec2Error(
                f"bins has {len(sizes)} entries and zero has {len(zeros)}; "
                f"both need one per slot, from 1 to {MAX_SLOTS}."
            )
        zeros = [
            None if cell is None else whole_number(f"zero[{slot}]", cell, 0, sizes[slot] - 1)
            for slot, cell in enumerate(zeros)
        ]
        object.__setattr__(self, "bins", tuple(sizes))
        object.__setattr__(self, "zero", tuple(zeros))
        whole_number("The layout's number of atoms", self.atom_count, 1, MAX_VOCAB_SIZE)

    @property
    def slots(self) -> int:
        """The number of slots, which is also the slot of the end-of-frame atom."""
        return len(self.bins)

    @cached_property
    def first_atoms(self) -> list[int]:
        counts = [n - (zero is not None) for n, zero in zip(self.bins, self.zero, strict=True)]
        return [0, *np.cumsum(counts).tolist()]

    @property
    def atom_count(self) -> int:
        """The number of ids before any merge."""
        return self.first_atoms[-1] + 1

    @cached_property
    def atoms(self) -> list[tuple[int, int]]:
        """(slot, cell) by atom id."""
        atoms = [
            (slot, cell)
            for slot, zero in enumerate(self.zero)
            for cell in range(self.bins[slot])
            if cell != zero
        ]
        return [*atoms, (self.slots, 0)]

    @property
    def absolute_slots(self) -> list[int]:
        """The slots that hold their cell from frame to frame."""
        return [slot for slot, zero in enumerate(self.zero) if zero is None]


def checked_cells(layout: SparseLayout, chunk: Any, name: str) -> Cells:
    """One chunk's cells, (T, slots)."""
    cells = as_array(name, chunk)
    if cells.ndim != 2 or cells.shape[1] != layout.slots or cells.dtype.kind not in "iu":
        raise ActionCodec2Error(
            f"{name} has shape {cells.shape} and type {cells.dtype}; "
            f"it must hold integer cells of shape (frames, {layout.slots})."
        )
    whole_number(f"{name}'s number of frames", len(cells), 1, MAX_HORIZON)
    inactive = cells == INACTIVE
    wrong = (cells < INACTIVE) | (cells >= layout.bins) | (inactive != inactive[0])
    if wrong.any():
        frame, slot = first_index(wrong)
        raise ActionCodec2Error(
            f"{name} has cell {cells[frame, slot]} at frame {frame}, slot {slot}; cells there run "
            f"from 0 to {layout.bins[slot] - 1}, or are -1 for the whole chunk."
        )
    return np.ascontiguousarray(cells, dtype=np.int16)


def sparse_frames(layout: SparseLayout, cells: Cells) -> NDArray[np.int32]:
    """The atom in each slot, or NO_ATOM: (..., T, slots) -> (..., T, slots + 1)."""
    absolute = np.array([zero is None for zero in layout.zero])
    zero = np.array([MAX_BINS if cell is None else cell for cell in layout.zero], np.int32)
    changed = np.ones(cells.shape, bool)
    changed[..., 1:, :] = cells[..., 1:, :] != cells[..., :-1, :]
    stated = np.where(absolute, changed, cells != zero) & (cells != INACTIVE)
    atoms = np.full((*cells.shape[:-1], layout.slots + 1), NO_ATOM, np.int32)
    first = np.array(layout.first_atoms[:-1], np.int32)
    atoms[..., :-1] = np.where(stated, first + cells - (cells > zero), NO_ATOM)
    more_follows = np.logical_or.accumulate(stated.any(-1)[..., ::-1], axis=-1)[..., ::-1]
    atoms[..., :-1, -1] = np.where(more_follows[..., 1:], layout.atom_count - 1, NO_ATOM)
    return atoms


def dense_cells(layout: SparseLayout, stated: Cells, active: Sequence[bool]) -> Cells:
    """Fill the gaps (NO_ATOM) of `stated`, (B, T, slots), in place: zero motion, held levels."""
    frames: Integers = np.arange(stated.shape[1])
    for slot in layout.absolute_slots:
        column = stated[:, :, slot]
        latest = np.maximum.accumulate(np.where(column == NO_ATOM, 0, frames), axis=1)
        stated[:, :, slot] = np.take_along_axis(column, latest, axis=1)
    idle = [
        zero if on and zero is not None else INACTIVE
        for zero, on in zip(layout.zero, active, strict=True)
    ]
    np.copyto(stated, np.array(idle, np.int16), where=stated == NO_ATOM)
    return stated
