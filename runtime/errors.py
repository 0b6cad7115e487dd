"""The one error and the one warning that input can cause."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PACKAGE_FOLDER = str(Path(__file__).parent)


class ActionCodec2Error(ValueError):
    """Bad input. The message names the value, the limit and the remedy."""


class ActionCodec2Warning(UserWarning):
    """The call went ahead, but probably not as its caller meant."""


def warn(message: str) -> None:
    """Issue an `ActionCodec2Warning` that points at the caller's own line."""
    level, frame = 1, sys._getframe()  # noqa: SLF001
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, ActionCodec2Warning, stacklevel=level)


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Say what an error within is about."""
    try:
        yield
    except ActionCodec2Error as error:
        raise ActionCodec2Error(f"{subject}: {error}") from None


class _DetailedError(ActionCodec2Error):
    """Its details serve callers in this package, so only its message goes to another process."""

    def __reduce__(self) -> tuple[type[ActionCodec2Error], tuple[str]]:
        return ActionCodec2Error, (str(self),)


class ChunkError(_DetailedError):
    """A value that cannot be coded, with its place kept so that callers can name it their way."""

    def __init__(self, chunk: int, frame: int, column: int, reason: str) -> None:
        super().__init__(f"Chunk {chunk}, frame {frame}, column {column}: {reason}")
        self.chunk, self.frame, self.column, self.reason = chunk, frame, column, reason

    def in_chunk(self, chunk: int) -> ChunkError:
        """The same error, for a chunk that was coded alone and has this place in its batch."""
        return ChunkError(chunk, self.frame, self.column, self.reason)


class UnclearError(_DetailedError):
    """A choice that the data does not settle. `guess` gives the likeliest values of each option."""

    def __init__(self, message: str, **guess: list[str]) -> None:
        super().__init__(message)
        self.guess = guess


class TooFewIdsError(_DetailedError):
    """A vocabulary with no room for its atoms. A caller that adds ids of its own counts them in."""

    def __init__(self, given: int, needed: int) -> None:
        super().__init__(
            f"vocab_size is {given}, but this action space needs {needed} ids before any merge. "
            "Raise vocab_size, or the tolerances."
        )
        self.needed = needed


class RowError(_DetailedError):
    """A row that the decoder refuses. `position` is None if it is only its end that is early."""

    def __init__(self, row: int, position: int | None, reason: str) -> None:
        super().__init__(
            f"Row {row} is not whole: {reason}. If it was cut short, pass complete=False."
            if position is None
            else f"Row {row} is not valid at position {position}: {reason}. Check the horizon and "
            "the codec, and generate under its grammar."
        )
        self.row, self.position, self.reason = row, position, reason


class UnendedError(_DetailedError):
    """A row that lacks the id that ends every whole one."""

    def __init__(self, row: int, end_id: int) -> None:
        super().__init__(
            f"Row {row} lacks the end id {end_id}, so it was cut short, as by a limit on its "
            "length. Allow longer rows, or pass complete=False to hold after its final frames. If "
            "it is whole, because a model's own end token followed it or version 0.1 encoded it, "
            "pass complete=True."
        )
        self.end_id = end_id
