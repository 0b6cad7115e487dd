"""Decisions read from bytes, so that a fuzzer and a seeded generator drive the same checks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

_T = TypeVar("_T")


class WrongResult(AssertionError):
    """The library returned something wrong without raising an error."""


def require(holds: object, what: str) -> None:
    if not holds:
        raise WrongResult(what)


class Choices:
    """Once the bytes run out, every choice is the first one."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def take(self, count: int) -> bytes:
        self._at += count
        return self._data[self._at - count : self._at]

    def below(self, end: int) -> int:
        return int.from_bytes(self.take((end.bit_length() + 7) // 8), "little") % end

    def pick(self, options: Sequence[_T]) -> _T:
        return options[self.below(len(options))]

    def one_in(self, count: int) -> bool:
        return self.below(count) == count - 1
