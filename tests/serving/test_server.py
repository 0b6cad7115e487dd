"""Whom a server lets in, and that a bad request harms nobody else."""

import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error
from actioncodec2.keys import STATE
from actioncodec2.serving import access, messages, sockets
from actioncodec2.serving import server as server_module
from tests.serving.stand_ins import AT_ZERO, PATIENCE, Ramp, Relay, port_of, ramp

msgpack = pytest.importorskip("msgpack")
exceptions = pytest.importorskip("websockets.exceptions")


def array(dtype="<f8", shape=(1,), data=bytes(8)):
    return {STATE: {b"__ndarray__": True, b"dtype": dtype, b"shape": shape, b"data": data}}


MALFORMED = [
    ("hello", "binary msgpack"),
    (b"", "cannot be read"),
    (b"\xc1", "cannot be read"),
    (b"\x91" * 5000, "cannot be read"),
    ([1], "must be a dict"),
    ({STATE: msgpack.ExtType(1, b"")}, "extension type"),
    (array("|O"), "dtype is '|O'"),
    (array("<f4,<f4"), "dtype is"),
    (array([["x", "<f8"]]), "dtype is"),
    (array("<f3"), "cannot be read"),
    (array(shape=(2,)), "8 bytes, which do not make float64 of shape [2]"),
    (array(shape=(-1,)), "whole sizes"),
    (array(shape=(2**40, 2**40)), "do not make"),
    (array(data="text"), "must be bytes"),
    ({STATE: [[0] * 1000] * 1000}, "Send NumPy arrays"),
    ({"prompt": "a" * 5000}, "the limit is 4,096"),
    ({"images": {"top": array("|u1", (3, 1, 3000), bytes(9000))[STATE]}}, "2,048 pixels"),
    ({"images": {"top": "text"}}, "must hold real numbers"),
    ({messages.CALL: "plan"}, "id is None"),
]


def test_each_malformed_request_gets_its_error_and_the_next_is_served(serve, raw):
    connection = raw(serve(Ramp()))
    for request, error in MALFORMED:
        connection.send(request if isinstance(request, (str, bytes)) else msgpack.packb(request))
        assert error in connection.recv(PATIENCE)
    connection.send(msgpack.packb(array()))
    assert np.array_equal(messages.unpack(connection.recv(PATIENCE))["actions"], ramp())


def test_a_clients_options_are_limited(serve, remote):
    client = remote(serve(Ramp()))
    for options, error in [
        ({"samples": 1000}, "from 1 to 64"),
        ({"temperature": "hot"}, "finite number"),
        ({"generator": 1}, "only samples and temperature"),
    ]:
        with pytest.raises(ActionCodec2Error, match=error):
            client.act(AT_ZERO, **options)


def test_an_oversized_message_ends_only_its_own_connection(serve, remote, raw, monkeypatch):
    monkeypatch.setitem(sockets.OPTIONS, "max_size", 1000)
    monkeypatch.setattr(messages, "MAX_BYTES", 1000)
    server = serve(Ramp())
    client, connection = remote(server), raw(server)
    connection.send(bytes(1001))
    with pytest.raises(exceptions.ConnectionClosed, match="message too big"):
        connection.recv(PATIENCE)
    with pytest.raises(ActionCodec2Error, match="the limit is 1,000"):
        client.act({STATE: np.zeros(1000)})
    assert np.array_equal(client.act(AT_ZERO), ramp())


@pytest.mark.parametrize("kind", [OSError, TimeoutError])
def test_a_crash_is_logged_and_its_text_is_not_sent(serve, remote, caplog, kind):
    def crash(frame):
        raise kind("/private/weights")

    with pytest.raises(ActionCodec2Error, match=f"failed with {kind.__name__}") as caught:
        remote(serve(Ramp(crash))).act(AT_ZERO)
    assert "/private" not in str(caught.value) and "/private" in caplog.text


def test_clients_take_turns_and_each_gets_its_own_plan(serve, remote):
    class Waiting(Ramp):
        def plan(self, observation):
            started.append(threading.get_ident())
            while len(started) < 3:  # No plan can end until all have begun.
                yield ramp()[:0]
            yield from super().plan(observation)

    started, server = [], serve(Waiting())
    clients = [remote(server) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        chunks = list(pool.map(lambda at: clients[at].act({STATE: [at]}), range(3)))
    assert np.array_equal(chunks, [ramp(at) for at in range(3)]) and len(set(started)) == 1


def test_a_client_that_stops_reading_is_dropped(serve, remote, raw, closing, monkeypatch):
    class Flood(Ramp):
        def plan(self, observation):
            try:
                while "flood" in observation:
                    relay.flowing.clear()
                    yield np.zeros((2**17, 1))
                yield ramp()
            finally:
                if "flood" in observation:
                    self.ended.set()

    policy = Flood()
    server = serve(policy)
    relay, other = closing(Relay(server)), remote(server)
    monkeypatch.setattr(server_module, "_SEND_SECONDS", 1)
    raw(relay).send(messages.pack({messages.CALL: "plan", "id": 1, "observation": {"flood": 1}}))
    assert np.array_equal(other.act(AT_ZERO), ramp())
    assert policy.ended.wait(PATIENCE)


def test_only_loopback_needs_no_key(monkeypatch):
    assert access.checked_address("localhost", 0, None)[1] == ("127.0.0.1", 0)
    with pytest.raises(ActionCodec2Error, match="needs a key"):
        access.checked_address("0.0.0.0", 0, "")
    monkeypatch.setenv(access.KEY_VARIABLE, "secret")
    assert access.checked_address("0.0.0.0", 0, None)[1] == ("0.0.0.0", 0)


def test_the_key_is_checked_and_never_shown(serve, remote, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    server = serve(Ramp(), api_key="secret")
    for key, error in [(None, "401"), ("secret2", "401"), ("secret\n", "ASCII")]:
        with pytest.raises(ActionCodec2Error, match=error) as caught:
            remote(server, api_key=key)
        assert "secret" not in str(caught.value)
    monkeypatch.setenv(access.KEY_VARIABLE, "secret")
    assert np.array_equal(remote(server).act(AT_ZERO), ramp())
    assert "secret" not in caplog.text


def test_a_web_page_is_refused_and_a_health_check_needs_no_key(serve, raw):
    with pytest.raises(exceptions.InvalidStatus, match="403"):
        raw(serve(Ramp()), origin="null")
    url = serve(Ramp(), api_key="secret").url.replace("ws", "http", 1)
    with urlopen(f"{url}/healthz", timeout=PATIENCE) as response:
        assert response.read() == b"OK\n"


def test_a_proxy_in_the_environment_is_not_used(serve, remote, closing, monkeypatch):
    deaf = closing(socket.create_server(("127.0.0.1", 0)))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("ws_proxy", "socks_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{deaf.getsockname()[1]}")
    assert np.array_equal(remote(serve(Ramp())).act(AT_ZERO), ramp())


def test_a_port_in_use_is_named(serve):
    with pytest.raises(ActionCodec2Error, match="Cannot listen"):
        serve(Ramp(), port_of(serve(Ramp())))
