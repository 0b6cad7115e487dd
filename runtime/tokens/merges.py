"""Tokens as bit windows, and the checked merge rules that make them.

Bit `32 * offset + slot` of a token's window is set where it holds an atom.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Integers
from ..checks import listed, show, whole_number
from ..errors import ActionCodec2Error
from ..limits import MAX_ATOMS_IN_TOKENS, MAX_LOOKAHEAD, MAX_VOCAB_SIZE
from .layout import SparseLayout

FRAME_BITS = 32
FRAME = (1 << FRAME_BITS) - 1
EVERY_FRAME = sum(1 << FRAME_BITS * offset for offset in range(MAX_LOOKAHEAD))


def set_bits(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def lowest_bit(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def span_of(window: int) -> int:
    return -(-window.bit_length() // FRAME_BITS)


class Merge(NamedTuple):
    """A rule, with `left` the part that comes first by (root, lead slot)."""

    token: int
    left: int
    right: int
    offset: int


class Vocabulary:
    """A layout with its merges, and each token's shape. It never changes once made."""

    def __init__(self, layout: SparseLayout, lookahead: Any, spatial: Any, temporal: Any) -> None:
        self.layout = layout
        self.lookahead = whole_number("lookahead", lookahead, 1, MAX_LOOKAHEAD)
        spatial = listed("spatial_merges", spatial, MAX_VOCAB_SIZE)
        temporal = listed("temporal_merges", temporal, MAX_VOCAB_SIZE)
        size = layout.atom_count + len(spatial) + len(temporal)
        self.size = whole_number("The vocabulary's size", size, 1, MAX_VOCAB_SIZE)
        self.windows = [1 << slot for slot, _ in layout.atoms]
        self.merges: list[Merge] = []
        self.spatial = self._add("spatial_merges", spatial, 2)
        self.temporal = self._add("temporal_merges", temporal, 3)
        held = sum(map(int.bit_count, self.windows))
        whole_number("The number of atoms in all tokens", held, 1, MAX_ATOMS_IN_TOKENS)

    def _add(self, kind: str, rules: list[Any], length: int) -> tuple[tuple[int, ...], ...]:
        seen: dict[tuple[int, ...], tuple[int, ...]] = {}
        windows = self.windows
        for index, given in enumerate(rules):
            token = len(windows)
            rule = _rule(kind, index, given, length, token, self.lookahead)
            left, right, offset = (*rule, 0)[:3]
            if length == 2 and lowest_bit(windows[right]) < lowest_bit(windows[left]):
                left, right = right, left
            shifted = windows[right] << FRAME_BITS * offset
            if (left, right, offset) in seen:
                raise _bad_rule(kind, index, rule, "is a duplicate of an earlier rule")
            if windows[left] & shifted:
                raise _bad_rule(kind, index, rule, "puts two atoms in one slot")
            if shifted >> FRAME_BITS * self.lookahead:
                fault = f"spans {span_of(shifted)} frames; the lookahead is {self.lookahead}"
                raise _bad_rule(kind, index, rule, fault)
            seen[left, right, offset] = rule
            windows.append(windows[left] | shifted)
            self.merges.append(Merge(token, left, right, offset))
        return tuple(seen.values())

    def closed_by(self, window: int) -> int:
        """All the bits of each frame in which `window` holds the end-of-frame atom."""
        return (window >> self.layout.slots & EVERY_FRAME) * FRAME

    @cached_property
    def closes(self) -> list[int]:
        return [self.closed_by(window) for window in self.windows]

    @cached_property
    def leads(self) -> list[int]:
        return [lowest_bit(window) for window in self.windows]

    @cached_property
    def extents(self) -> list[int]:
        """The frames that a token needs before the horizon; the last frame is never closed."""
        pairs = zip(self.windows, self.closes, strict=True)
        return [max(span_of(window), span_of(closed) + 1) for window, closed in pairs]

    @cached_property
    def placeable(self) -> list[bool]:
        """Whether an encoder may use a token: one that closes any frame must close its first."""
        return [not closed or bool(closed & 1) for closed in self.closes]

    @cached_property
    def atoms(self) -> list[tuple[tuple[int, int], ...]]:
        """Each token's (offset, atom) pairs, without the end-of-frame atom."""
        atoms: list[tuple[tuple[int, int], ...]]
        atoms = [*(((0, atom),) for atom in range(self.layout.atom_count - 1)), ()]
        for _, left, right, offset in self.merges:
            atoms.append(atoms[left] + tuple((at + offset, atom) for at, atom in atoms[right]))
        return atoms

    @cached_property
    def flat_atoms(self) -> tuple[Integers, Integers]:
        """Where each token's atoms start, and the (offset, slot, cell) of them all."""
        where = self.layout.atoms
        flat = [(at, *where[atom]) for atoms in self.atoms for at, atom in atoms]
        starts = np.cumsum([0, *map(len, self.atoms)])
        return starts, np.array(flat, np.int64).reshape(-1, 3)

    def summed(self, of_atoms: list[int]) -> list[int]:
        """A value per atom, summed over the atoms of each token."""
        totals = list(of_atoms)
        for _, left, right, _ in self.merges:
            totals.append(totals[left] + totals[right])
        return totals


def _bad_rule(kind: str, index: int, rule: tuple[int, ...], fault: str) -> ActionCodec2Error:
    return ActionCodec2Error(
        f"{kind}[{index}] {list(rule)} {fault}. Restore the vocabulary, or fit it again."
    )


def _rule(
    kind: str, index: int, given: Any, length: int, token: int, lookahead: int
) -> tuple[int, ...]:
    # Loading spends most of its time here, so a good rule is passed before any name is made.
    if type(given) is list and len(given) == length:
        left, right, offset = given if length == 3 else (*given, 0)
        if type(left) is type(right) is type(offset) is int and (
            0 <= left < token and 0 <= right < token and 0 <= offset < lookahead
        ):
            return tuple(given)
    name = f"{kind}[{index}]"
    rule = listed(name, given, length)
    if len(rule) != length:
        raise ActionCodec2Error(f"{name} is {show(given)}; it must have {length} numbers.")
    ends = (token, token, lookahead)
    for part, value, end in zip(("left id", "right id", "offset"), rule, ends, strict=False):
        whole_number(f"The {part} of {name}", value, 0, end - 1)
    return tuple(map(int, rule))
