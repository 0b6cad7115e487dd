"""Who may talk to a server."""

from __future__ import annotations

import hmac
import ipaddress
import os
import re
import socket
from http import HTTPStatus
from typing import Any

from ..checks import show, whole_number
from ..errors import ActionCodec2Error

HOST, PORT = "127.0.0.1", 8000
KEY_VARIABLE = "ACTIONCODEC2_API_KEY"


def authorization(api_key: str | None) -> str | None:
    """The header's value for this key, or else the environment's. None if there is neither."""
    key = api_key or os.environ.get(KEY_VARIABLE)
    if key and not (isinstance(key, str) and re.fullmatch(r"[!-~]{1,1024}", key)):
        raise ActionCodec2Error("The key must be up to 1,024 ASCII characters, with no spaces.")
    return f"Api-Key {key}" if key else None


def checked_address(host: str, port: int, api_key: str | None) -> tuple[int, Any]:
    """The socket family and the address to listen on."""
    family, port = (
        socket.AF_INET6 if ":" in host else socket.AF_INET,
        whole_number("port", port, 0, 65_535),
    )
    try:
        address: Any = socket.getaddrinfo(host, port, family)[0][4]
    except (OSError, UnicodeError) as error:
        raise ActionCodec2Error(f"host is {show(host)}, which is no address ({error}).") from None
    if authorization(api_key) is None and not ipaddress.ip_address(address[0]).is_loopback:
        raise ActionCodec2Error(
            f"Other computers can reach {host}, so it needs a key. Set {KEY_VARIABLE} to a long "
            "random text, here and on the robot's computer."
        )
    return family, address


def answer_instead(wanted: str | None, connection: Any, request: Any) -> Any:
    """The HTTP response to a request that gets no websocket, or None to let it in."""
    if request.path == "/healthz":
        return connection.respond(HTTPStatus.OK, "OK\n")
    # A browser lets any page connect to a loopback port, but always says that it is one.
    if "Origin" in request.headers:
        return connection.respond(HTTPStatus.FORBIDDEN, "Web pages may not connect.\n")
    given = ",".join(request.headers.get_all("Authorization")).encode("utf-8", "replace")
    if wanted is not None and not hmac.compare_digest(given, wanted.encode()):
        return connection.respond(HTTPStatus.UNAUTHORIZED, "The key is missing or wrong.\n")
    return None
