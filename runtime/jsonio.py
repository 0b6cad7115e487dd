"""Reads JSON that nobody vouches for."""

from __future__ import annotations

import json
import math
import os
import stat
from collections import Counter
from typing import Any

import numpy as np

from .errors import ActionCodec2Error
from .limits import MAX_JSON_BYTES as MAX_JSON_BYTES
from .limits import MAX_JSON_CONTAINERS, MAX_JSON_DEPTH, MAX_JSON_STRINGS, MAX_JSON_VALUES

_MOST = {
    "lists and objects": MAX_JSON_CONTAINERS,
    "strings": MAX_JSON_STRINGS,
    "values": MAX_JSON_VALUES,
}
_LFS_POINTER = b"version https://git-lfs"


def read_bytes(path: str | os.PathLike[str], *, max_bytes: int) -> bytes:
    """The contents of a regular file of at most `max_bytes`."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
            raise ActionCodec2Error(f"{path} is not a regular file; name the file itself.")
        if status.st_size > max_bytes:
            raise ActionCodec2Error(
                f"{path} is too large: {status.st_size:,} bytes, and the limit is {max_bytes:,}. "
                "Check that it is the right file."
            )
        with open(path, "rb") as file:
            data = file.read(status.st_size)
    except FileNotFoundError:
        raise ActionCodec2Error(f"{path} is missing; check the path, or copy it again.") from None
    except OSError as error:
        raise ActionCodec2Error(f"{path} cannot be read: {error.strerror}.") from error
    if data.startswith(_LFS_POINTER):
        raise ActionCodec2Error(f"{path} is a Git LFS pointer; run `git lfs pull` to get the file.")
    return data


class JsonReader:
    """Reads files that share one set of limits, so that many files cannot multiply them."""

    def __init__(self, max_bytes: int = MAX_JSON_BYTES) -> None:
        self._bytes_left = max_bytes
        self._scale = max(1, max_bytes // MAX_JSON_BYTES)
        self._counts: Counter[str] = Counter()

    def read(self, path: str | os.PathLike[str]) -> Any:
        data = read_bytes(path, max_bytes=self._bytes_left)
        self._bytes_left -= len(data)
        try:
            text = data.decode(json.detect_encoding(data))
            self.count(text)
            return json.loads(
                text, object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=_finite
            )
        except ActionCodec2Error as error:
            raise ActionCodec2Error(f"{path} {error}") from None
        except UnicodeDecodeError as error:
            raise ActionCodec2Error(
                f"{path} is not Unicode text (byte {error.start:,}); save it as UTF-8."
            ) from None
        except ValueError as error:
            raise ActionCodec2Error(
                f"{path} is truncated or not valid JSON ({error}); copy or save it again."
            ) from None

    def count(self, text: str) -> None:
        """Measure the text before parsing it, because the parser recurses and allocates."""
        plain = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
        codes = np.frombuffer(plain, np.uint8)
        quotes = codes == ord('"')
        codes = codes[~np.logical_xor.accumulate(quotes)]
        opens = (codes == ord("[")) | (codes == ord("{"))
        closes = (codes == ord("]")) | (codes == ord("}"))
        steps = np.where(opens[opens | closes], np.int8(1), np.int8(-1))
        depth = int(steps.cumsum(dtype=np.int32).max(initial=0))
        if depth > MAX_JSON_DEPTH:
            raise ActionCodec2Error(
                f"is nested too deeply: {depth:,} levels, and the limit is {MAX_JSON_DEPTH}. "
                "Check that it is the right file."
            )
        containers, commas = int(np.count_nonzero(opens)), int(np.count_nonzero(codes == ord(",")))
        counts = containers, int(np.count_nonzero(quotes)) // 2, containers + commas
        for (what, most), count in zip(_MOST.items(), counts, strict=True):
            self._counts[what] += count
            limit = most * self._scale
            # All the files together may hold two full vocabularies.
            for found, allowed in ((count, limit), (self._counts[what], 2 * limit)):
                if found > allowed:
                    raise ActionCodec2Error(
                        f"has too many {what}: {found:,}, and the limit is {allowed:,}. "
                        "Check that it is the right file."
                    )


def read_json(path: str | os.PathLike[str], *, max_bytes: int = MAX_JSON_BYTES) -> Any:
    """Parse a JSON file in UTF-8, -16 or -32, with or without a byte-order mark.

    Raises:
        ActionCodec2Error: The file is missing, too large, too deeply nested, truncated or invalid,
            repeats a key, or holds a number that is not finite.
    """
    return JsonReader(max_bytes).read(path)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ActionCodec2Error(f"has the duplicate key {key[:80]!r}; keep only one.")
        result[key] = value
    return result


def _finite(text: str) -> float:
    value = float(text)
    if not math.isfinite(value):
        raise ActionCodec2Error(f"holds {text[:80]}, and only finite numbers are allowed.")
    return value
