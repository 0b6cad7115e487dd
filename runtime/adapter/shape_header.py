"""The ids that open an adapter's row, and state its shape. docs/hosts/fast.md has the format.

The codec's own rows say neither their frames nor their columns. Read at another width, one may
still be valid, with its motion in the wrong columns; and hosts take the width from a setting that
nothing checks against the data.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ..errors import ActionCodec2Error
from ..limits import MAX_COLUMNS, MAX_HORIZON

# These are part of the format, so they do not follow the limits.
COMMON_WIDTHS = range(1, 33)
_LONG_WIDTHS, _LONG_NUMBERS = 1024, 2**27


@dataclass(frozen=True)
class Openings:
    """Written in the ids below `base`. One id is enough for a short chunk of any of `widths`.

    With `frames`, the adapter has one shape, which its fingerprint covers, and no row states it.
    """

    base: int
    widths: range
    frames: int | None = None

    @property
    def _escape(self) -> int:
        return self.base - 1

    @cached_property
    def _places(self) -> list[int]:
        places = [1]
        while places[0] * self.base < _LONG_NUMBERS:
            places.insert(0, places[0] * self.base)
        return places

    def of(self, frames: int, width: int) -> list[int]:
        if self.frames is not None:
            if frames != self.frames:
                raise ActionCodec2Error(
                    f"This adapter was fitted on chunks of {self.frames} frames, and cannot code "
                    f"{frames}. Use that horizon, or fit an adapter on chunks of {frames} frames. "
                    "One that is fitted on chunks of several lengths codes any length."
                )
            return []
        if width in self.widths:
            number = (frames - 1) * len(self.widths) + self.widths.index(width)
            if number < self._escape:
                return [number]
        number = (frames - 1) * _LONG_WIDTHS + width - 1
        return [self._escape, *(number // place % self.base for place in self._places)]

    def shape(self, row: list[int]) -> tuple[int, int] | None:
        """The (frames, columns) that the row opens with, if any."""
        if self.frames is not None:
            return self.frames, self.widths[0]
        if not row:
            return None
        if row[0] == self._escape:
            number = sum(digit * place for digit, place in zip(row[1:], self._places, strict=False))
            frames, width = number // _LONG_WIDTHS + 1, number % _LONG_WIDTHS + 1
        else:
            frames, width = row[0] // len(self.widths) + 1, self.widths[row[0] % len(self.widths)]
        opening = self.of(frames, width)
        is_valid = 0 < frames <= MAX_HORIZON and width <= MAX_COLUMNS
        return (frames, width) if is_valid and row[: len(opening)] == opening else None
