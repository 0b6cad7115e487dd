"""The one error and the one warning that input can cause."""

from __future__ import annotations

import sys
import warnings
from pathlib import Path

_PACKAGE_FOLDER = str(Path(__file__).parent)


class ActionCodec2Error(ValueError):
    """Bad input. The message names the value, the limit and the remedy."""


class ActionCodec2Warning(UserWarning):
    """The call went ahead, but probably not as its caller meant."""


def warn(message: str) -> None:
    """Issue an `ActionCodec2Warning` that points at the caller's own line."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, ActionCodec2Warning, stacklevel=level)


class ChunkError(ActionCodec2Error):
    """A value that cannot be coded, with its place kept so that callers can name it their way."""

    def __init__(self, chunk: int, frame: int, column: int, reason: str) -> None:
        super().__init__(f"Chunk {chunk}, frame {frame}, column {column}: {reason}")
        self.chunk, self.frame, self.column, self.reason = chunk, frame, column, reason

    def __reduce__(self) -> tuple[type[ActionCodec2Error], tuple[str]]:
        return ActionCodec2Error, (str(self),)


class RowError(ActionCodec2Error):
    """A row that the decoder refuses. `position` is None if it is only its end that is early."""

    def __init__(self, row: int, position: int | None, reason: str) -> None:
        super().__init__(
            f"Row {row} is not whole: {reason}. If it was cut short, pass complete=False."
            if position is None
            else f"Row {row} is not valid at position {position}: {reason}. Check the horizon and "
            "the codec, and generate under its grammar."
        )
        self.row, self.position, self.reason = row, position, reason

    def __reduce__(self) -> tuple[type[ActionCodec2Error], tuple[str]]:
        return ActionCodec2Error, (str(self),)
