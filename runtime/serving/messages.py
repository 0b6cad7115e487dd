"""Messages as bytes: msgpack, with arrays written as openpi writes them.

A request from openpi's client is an observation. One from `RemotePolicy` is a dict with `CALL`
("terms", "plan" or "cancel"), an "id", an "observation" and "options". Each reply to it repeats the
id, and holds "frames", or as the last one "terms", "done" or "error". Any request ends a plan that
is still being streamed.
"""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from ..arrays import as_array
from ..checks import optional, show
from ..errors import ActionCodec2Error

# The metadata gives the version of the streaming calls under this same key.
CALL, VERSION = "actioncodec2", 1
MAX_BYTES = 64 * 2**20
# Unpacking can turn a byte into fifty, so size alone does not bound the memory.
_MAX_LENGTH, _MAX_ENTRIES = 4_096, 2**18
_PLAIN_DTYPE = re.compile(r"[<>|=]?[biufUS][1-9]\d{0,5}")


def library(module: str) -> Any:
    """A module of websockets or msgpack."""
    return optional(module, "The `serve` extra", "websockets msgpack")


def pack(message: Mapping[str, Any]) -> bytes:
    try:
        data: bytes = library("msgpack").packb(message, default=_written)
    except (OverflowError, UnicodeError) as error:
        raise ActionCodec2Error(f"A value cannot be sent: {error}.") from None
    if len(data) > MAX_BYTES:
        raise ActionCodec2Error(
            f"A message has {len(data):,} bytes, and the limit is {MAX_BYTES:,}. Send smaller "
            "images, as uint8."
        )
    return data


def unpack(data: bytes | str) -> dict[Any, Any]:
    """A message from a peer that nobody vouches for."""
    entries = 0

    def counted(container: Sized) -> Any:
        nonlocal entries
        entries += 1 + len(container)
        if entries > _MAX_ENTRIES:
            raise ActionCodec2Error(
                f"The message's lists hold over {_MAX_ENTRIES:,} entries. Send NumPy arrays."
            )
        return container

    def no_extension(*_: object) -> None:
        raise ValueError("it has an extension type")

    try:
        message = library("msgpack").unpackb(
            data,
            list_hook=counted,
            object_hook=lambda fields: _read(counted(fields)),
            ext_hook=no_extension,
            max_array_len=_MAX_LENGTH,
            max_map_len=_MAX_LENGTH,
        )
    except ActionCodec2Error:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise ActionCodec2Error(
            f"The message cannot be read ({str(error)[:200] or type(error).__name__}). Send a dict "
            "as binary msgpack, with arrays as openpi's client packs them."
        ) from None
    if not isinstance(message, dict):
        raise ActionCodec2Error(f"The message is {show(message)}; it must be a dict.")
    return message


def _written(value: Any) -> Any:
    """For all that msgpack itself does not know."""
    if isinstance(value, Mapping):
        return dict(value)
    pillow = sys.modules.get("PIL.Image")
    is_picture = pillow is not None and isinstance(value, pillow.Image)
    array = as_array("A value", value.convert("RGB") if is_picture else value)
    if not _PLAIN_DTYPE.fullmatch(array.dtype.str):
        raise ActionCodec2Error(
            f"{show(value)} cannot be sent. Pass only numbers, texts, arrays and images."
        )
    if not array.ndim:
        return array.item()
    layout = {b"dtype": array.dtype.str, b"shape": array.shape}
    return {b"__ndarray__": True, b"data": array.tobytes(), **layout}


def _read(fields: dict[Any, Any]) -> Any:
    if b"__ndarray__" not in fields and b"__npgeneric__" not in fields:
        return fields
    name, data, shape = (fields.get(key) for key in (b"dtype", b"data", b"shape"))
    if not (isinstance(name, str) and _PLAIN_DTYPE.fullmatch(name)):
        raise ActionCodec2Error(f"An array's dtype is {show(name)}; it must be real or text.")
    if b"__npgeneric__" in fields:
        return data  # It is a plain number or text already.
    dtype = np.dtype(name)
    if not (isinstance(shape, list) and all(type(n) is int and n >= 0 for n in shape)):
        raise ActionCodec2Error(f"An array's shape is {show(shape)}; it must list whole sizes.")
    if not isinstance(data, bytes):
        raise ActionCodec2Error(f"An array's data is {show(data)}; it must be bytes.")
    if math.prod(shape) * dtype.itemsize != len(data):
        raise ActionCodec2Error(
            f"An array has {len(data):,} bytes, which do not make {dtype} of shape {show(shape)}."
        )
    array = np.frombuffer(data, dtype).reshape(shape)
    return array.astype(dtype.newbyteorder("=")) if array.ndim else array.item()
