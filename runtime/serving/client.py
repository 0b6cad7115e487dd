"""A policy that runs on another computer."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from ..arrays import Reals
from ..checks import positive_number, printable, show
from ..codec import ActionCodec2
from ..control.controller import PlanTerms
from ..errors import ActionCodec2Error
from ..storage.pickling import from_text
from . import access, sockets
from .messages import CALL, VERSION, library, pack, unpack

# A controller notices that a plan is dropped only when the plan yields.
_POLL_SECONDS = 0.02


class RemotePolicy:
    """The policy that `actioncodec2 serve` runs, for a `Controller`. It needs no torch.

    It serves one robot, and makes one plan at a time. If the connection is lost, the call raises,
    and the next one connects again.

    Args:
        url: Such as "ws://host:8000". No proxy is used.
        api_key: By default, the variable ACTIONCODEC2_API_KEY.
        timeout: The seconds for which the server may be silent, also before a plan's first frame.
    """

    def __init__(self, url: str, *, api_key: str | None = None, timeout: float = 30.0) -> None:
        if not (isinstance(url, str) and url.startswith(("ws://", "wss://"))) or "@" in url:
            raise ActionCodec2Error('url must look like "ws://host:8000", and hold no key.')
        self._url, self._timeout = url, positive_number("timeout", timeout)
        self._authorization = access.authorization(api_key)
        self._errors = library("websockets.exceptions")
        self._connection: Any = None
        self._closing, self._number = ExitStack(), 0
        # By robot: its terms as sent and as read, and the connection that last confirmed them.
        self._terms: dict[str, tuple[list[Any], PlanTerms, Any]] = {}
        with self._network():
            self._connect()

    def terms(self, observation: Mapping[str, Any]) -> PlanTerms:
        """What a `Controller` must know to play this observation's plans."""
        robot = _robot(observation)
        *_, reply = self._replies("terms", observation)
        sent, known = reply["terms"], self._terms.get(robot)
        if known is not None and known[0] == sent:
            terms = known[1]
        else:
            terms = PlanTerms(ActionCodec2.from_definition(from_text(sent[0]), "auto"), *sent[1:])
        self._terms[robot] = sent, terms, self._connection
        return terms

    def plan(self, observation: Mapping[str, Any], **options: Any) -> Iterator[Reals]:
        """The frames (n, D) as they become final, and none every 20 ms in between.

        The server stops when the stream is closed. The `options` are `samples` and `temperature`.
        """
        if (robot := _robot(observation)) not in self._terms:
            self.terms(observation)
        sent, terms, connection = self._terms[robot]
        nothing = np.zeros((0, terms.codec.action_space.width), np.float32)
        if connection is not self._connection or not sockets.is_open(connection):
            for reply in self._replies("terms", observation):
                if reply.get("terms", sent) != sent:
                    raise ActionCodec2Error(
                        f"{self._url} now has a policy with another codec, horizon or rate, whose "
                        "frames this episode cannot play. Call the controller's reset()."
                    )
                yield nothing
            self._terms[robot] = sent, terms, self._connection
        for reply in self._replies("plan", observation, options):
            yield reply.get("frames", nothing)

    def act(self, observation: Any, **options: Any) -> Reals:
        """A whole plan (T, D), in the robot's units. A list of observations gives (B, T, D)."""
        if isinstance(observation, (list, tuple)) and observation:
            return np.stack([self.act(each, **options) for each in observation])
        replies = self._replies("plan", observation, options)
        return np.concatenate([reply["frames"] for reply in replies if "frames" in reply])

    def close(self) -> None:
        """Close the connection."""
        self._closing.close()

    def __enter__(self) -> RemotePolicy:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _replies(
        self, call: str, observation: Any, options: Mapping[str, Any] | None = None
    ) -> Iterator[dict[str, Any]]:
        """Those to one request, with empty ones while it waits."""
        number = self._number = self._number + 1
        data = pack(
            {CALL: call, "id": number, "observation": observation, "options": options or {}}
        )
        with self._network():
            if not sockets.is_open(self._connection):
                self._connect()
            connection = self._connection
            sockets.send_within(connection, data, self._timeout)
            heard, is_over = time.monotonic(), False
            try:
                while not is_over:
                    if number != self._number:
                        raise ActionCodec2Error(
                            "A newer request ended this plan. Give each robot its own RemotePolicy."
                        )
                    try:
                        reply = self._read(connection.recv(_POLL_SECONDS))
                    except TimeoutError:
                        if time.monotonic() - heard > self._timeout:
                            raise TimeoutError(f"it was silent for {self._timeout:g} s") from None
                        reply = {}
                    if reply.get("id") != number:
                        reply = {}
                    elif "error" in reply:
                        raise self._refusal(reply["error"])
                    else:
                        heard, is_over = time.monotonic(), "frames" not in reply
                    yield reply
            except GeneratorExit:
                if not is_over and number == self._number:
                    with suppress(OSError, self._errors.ConnectionClosed):
                        sockets.send_within(connection, pack({CALL: "cancel", "id": number}), 1)
                raise

    def _connect(self) -> None:
        self.close()
        headers = {"Authorization": self._authorization} if self._authorization else None
        waits = dict.fromkeys(("open_timeout", "ping_interval", "ping_timeout"), self._timeout)
        opening = library("websockets.sync.client").connect(
            self._url, additional_headers=headers, proxy=None, **waits, **sockets.OPTIONS
        )
        self._connection = self._closing.enter_context(opening)
        if self._read(self._connection.recv(self._timeout)).get(CALL) != VERSION:
            self.close()
            raise ActionCodec2Error(
                f"{self._url} does not stream plans as this release does. Run `actioncodec2 serve` "
                "there, from the same release."
            )

    def _read(self, data: bytes | str) -> dict[str, Any]:
        if isinstance(data, str):
            raise self._refusal(data)
        return unpack(data)

    def _refusal(self, said: object) -> ActionCodec2Error:
        return ActionCodec2Error(f"{self._url} says: {printable(str(said))}")

    @contextmanager
    def _network(self) -> Iterator[None]:
        try:
            yield
        except ActionCodec2Error:
            raise
        except (OSError, ValueError, self._errors.WebSocketException) as error:
            if self._connection is not None:
                sockets.hang_up(self._connection)
            self.close()
            remedy = "Check the address, the network, and that the server is running."
            if isinstance(error, self._errors.InvalidStatus) and error.response.status_code == 401:
                remedy = f"Set {access.KEY_VARIABLE} to the server's key."
            elif isinstance(error, TimeoutError):
                remedy = "Check the network and the server, or raise timeout if the model is slow."
            cause = printable(str(error)) or "it timed out"
            raise ActionCodec2Error(
                f"The connection to {self._url} failed: {cause}. {remedy}"
            ) from None


def _robot(observation: Any) -> str:
    if not isinstance(observation, Mapping):
        raise ActionCodec2Error(f"observation is {show(observation)}; pass a dict.")
    return str(observation.get("robot"))
