"""Repetition penalties, against policies that loop or stall."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, as_row
from ..checks import finite_number, whole_number
from ..errors import ActionCodec2Error

_LARGEST_EXPONENT = math.log(1e30)


@dataclass(frozen=True)
class Penalties:
    """Amounts taken off the logits of action ids. They see the row alone, in the codec's ids.

    Attributes:
        presence: Off each id that is among the last `window` ids.
        frequency: The same, once for each time that it is there.
        window: None means the whole row.
        dry_multiplier: An id that would extend a repeat of n >= `dry_allowed_length` ids loses
            `dry_multiplier * dry_base ** (n - dry_allowed_length)`.
        dry_breakers: Ids that no repeat includes, and that DRY never penalises.
    """

    presence: float = 0.0
    frequency: float = 0.0
    window: int | None = None
    dry_multiplier: float = 0.0
    dry_base: float = 1.75
    dry_allowed_length: int = 2
    dry_breakers: Collection[int] = ()

    def __post_init__(self) -> None:
        finite_number("presence", self.presence)
        finite_number("frequency", self.frequency)
        if self.window is not None:
            whole_number("window", self.window, 1, 2**31)
        whole_number("dry_allowed_length", self.dry_allowed_length, 1, 2**31)
        for name, least in (("dry_multiplier", 0), ("dry_base", 1)):
            if (value := finite_number(name, getattr(self, name))) < least:
                raise ActionCodec2Error(f"{name} is {value:g}; it must be at least {least}.")
        given = self.dry_breakers
        breakers = as_row("dry_breakers", list(given) if isinstance(given, set) else given)
        object.__setattr__(self, "dry_breakers", frozenset(breakers))


def penalties_for(penalties: Penalties, row: Sequence[int], vocab_size: int) -> Floats:
    """What each id loses after `row`, (vocab_size,)."""
    amounts = np.zeros(vocab_size)
    for token, count in Counter(row[-(penalties.window or len(row)) :]).items():
        amounts[token] = penalties.presence + penalties.frequency * count
    if penalties.dry_multiplier:
        for token, length in _repeats(row, penalties.dry_breakers).items():
            excess = length - penalties.dry_allowed_length
            if excess >= 0:
                growth = min(excess * math.log(penalties.dry_base), _LARGEST_EXPONENT)
                amounts[token] += penalties.dry_multiplier * math.exp(growth)
    return amounts


def _repeats(row: Sequence[int], breakers: Collection[int]) -> dict[int, int]:
    """For each id, the longest end of the row that it has followed before."""
    ids, lengths = np.array(row, np.int64), {}
    # The places of the ids whose predecessors still match the row's end.
    followers = np.flatnonzero(~np.isin(ids, list(breakers)))
    for length, token in enumerate(reversed(row), 1):
        followers = followers[followers >= length]
        followers = followers[ids[followers - length] == token]
        if token in breakers or not len(followers):
            break
        lengths.update(dict.fromkeys(ids[followers].tolist(), length))
    return lengths


def read_penalties(penalties: object) -> Penalties | None:
    """Remote code has classes of its own, so a dict or another copy's `Penalties` will do too."""
    if penalties is None or isinstance(penalties, Penalties):
        return penalties
    try:
        return Penalties(**(penalties if isinstance(penalties, dict) else vars(penalties)))
    except TypeError as error:
        raise ActionCodec2Error(
            f"penalties must be a Penalties, or a dict of its fields ({error})."
        ) from None
