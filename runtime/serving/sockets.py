"""What both ends do with a websocket."""

from __future__ import annotations

import logging
import socket
import threading
from contextlib import suppress
from typing import Any

from .messages import MAX_BYTES

# At lower levels websockets would write out every header, and so the key.
_LOG = logging.getLogger("actioncodec2.serving.sockets")
_LOG.setLevel(logging.WARNING)

OPTIONS = {"compression": None, "max_size": MAX_BYTES, "close_timeout": 1, "logger": _LOG}


def is_open(connection: Any) -> bool:
    return bool(connection.protocol.state.name == "OPEN")


def hang_up(connection: Any) -> None:
    """End it at once. A polite close would wait behind a `send` that is stuck."""
    with suppress(OSError):
        connection.socket.shutdown(socket.SHUT_RDWR)


def send_within(connection: Any, data: bytes | str, seconds: float) -> None:
    """`send` itself has no timeout, and waits for ever on a peer that does not read."""
    is_late = threading.Event()

    def give_up() -> None:
        is_late.set()
        hang_up(connection)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()
    try:
        connection.send(data)
    finally:
        timer.cancel()
        if is_late.is_set():
            raise TimeoutError(f"it read nothing for {seconds:g} s")
