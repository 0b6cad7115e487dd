"""A policy behind a websocket, in openpi's protocol."""

from __future__ import annotations

import logging
import socket
import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial
from typing import Any

from ..checks import one_of, whole_number
from ..errors import ActionCodec2Error
from ..storage.pickling import to_text
from . import access, sockets
from .messages import CALL, VERSION, library, pack, unpack
from .model import SharedModel
from .requests import read_observation, read_options

_LOG = logging.getLogger("actioncodec2.serving")
_SEND_SECONDS = 10.0


class PolicyServer:
    """Serves a policy to `RemotePolicy` and to openpi's clients, on threads, until it is closed.

    Args:
        policy: A `Policy`, which is put in evaluation mode, or any object with its `terms` and
            `plan`.
        host, port: Any host but a loopback one needs a key. Port 0 takes a free one.
        api_key: What clients must present; by default, the variable ACTIONCODEC2_API_KEY.
        rename: From a client's key, such as "images/cam_high", to the policy's. None drops it.
        plan_options: For the policy's `plan`, such as `samples`, unless a client gives its own.

    Attributes:
        url: Where it listens, such as "ws://127.0.0.1:8000".
    """

    def __init__(
        self,
        policy: Any,
        host: str = access.HOST,
        port: int = access.PORT,
        *,
        api_key: str | None = None,
        rename: Mapping[str, str | None] | None = None,
        plan_options: Mapping[str, Any] | None = None,
    ) -> None:
        serve, self._metadata = library("websockets.sync.server").serve, pack({CALL: VERSION})
        self._gone = library("websockets.exceptions").ConnectionClosed, TimeoutError
        family, address = access.checked_address(host, port, api_key)
        self._model, self._rename = SharedModel(policy, plan_options or {}), dict(rename or {})
        try:
            listener = socket.create_server(address, family=family)
        except OSError as error:
            raise ActionCodec2Error(
                f"Cannot listen on {host}, port {port} ({error}). Choose another host or port."
            ) from None
        self.url = f"ws://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        self._connections: set[Any] = set()
        admit = partial(access.answer_instead, access.authorization(api_key))
        options = sockets.OPTIONS | {"max_queue": 4, "server_header": None}
        self._server = serve(self._attend, sock=listener, process_request=admit, **options)
        self._thread = threading.Thread(target=self._server.serve_forever, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Block until the server is closed or the program is interrupted."""
        self._thread.join()

    def close(self) -> None:
        """Stop listening, and drop every client."""
        for connection in list(self._connections):
            sockets.hang_up(connection)
        self._server.shutdown()
        self._model.close()

    def __enter__(self) -> PolicyServer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _attend(self, connection: Any) -> None:
        self._connections.add(connection)
        try:
            with suppress(*self._gone):
                _send(connection, self._metadata)
                data = None
                while True:
                    data = self._answer(connection, connection.recv() if data is None else data)
        finally:
            self._connections.discard(connection)

    def _answer(self, connection: Any, data: bytes | str) -> bytes | str | None:
        """Returns the next request, if one came that cut this one short."""
        number = None
        try:
            request = unpack(data)
            if CALL not in request:
                _send(connection, pack({"actions": self._model.commands(self._observed(request))}))
                return None
            number = whole_number("id", request.get("id"), 0, 2**63)
            if one_of(CALL, request[CALL], ("terms", "plan", "cancel")) == "cancel":
                return None
            observation = self._observed(request.get("observation"))
            if request[CALL] == "plan":
                options = read_options(request.get("options", {}))
                return self._stream(connection, number, observation, options)
            codec, *terms = self._model.terms(observation)
            text = to_text(codec.engine.definition)
            _send(connection, pack({"id": number, "terms": [text, *terms]}))
        except Exception as error:
            if not sockets.is_open(connection):
                return None
            said = str(error)
            if not isinstance(error, ActionCodec2Error):
                _LOG.exception("The policy failed.")
                said = f"The policy failed with {type(error).__name__}. The server's log says why."
            _send(connection, said if number is None else pack({"id": number, "error": said}))
        return None

    def _stream(
        self, connection: Any, number: int, observation: dict[str, Any], options: dict[str, Any]
    ) -> bytes | str | None:
        with closing(self._model.plan(observation, options)) as steps:
            while (following := _arrived(connection)) is None:
                if (frames := next(steps, None)) is None:
                    _send(connection, pack({"id": number, "done": True}))
                    break
                if len(frames):
                    _send(connection, pack({"id": number, "frames": frames}))
        return following

    def _observed(self, sent: Any) -> dict[str, Any]:
        return read_observation(sent, self._rename, self._model.cameras)


def _send(connection: Any, data: bytes | str) -> None:
    sockets.send_within(connection, data, _SEND_SECONDS)


def _arrived(connection: Any) -> bytes | str | None:
    try:
        data: bytes | str = connection.recv(timeout=0)
    except TimeoutError:
        return None
    return data
