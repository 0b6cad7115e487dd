from contextlib import ExitStack

import pytest

from actioncodec2.serving import PolicyServer, RemotePolicy
from actioncodec2.serving.access import KEY_VARIABLE


@pytest.fixture(autouse=True)
def closing(monkeypatch):
    """Takes what is to be closed after the test."""
    pytest.importorskip("websockets")
    pytest.importorskip("msgpack")
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    monkeypatch.setenv("no_proxy", "*")  # For the clients that are not ours.
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def serve(closing):
    return lambda policy, port=0, **options: closing(PolicyServer(policy, port=port, **options))


@pytest.fixture
def remote(closing):
    return lambda server, **options: closing(RemotePolicy(server.url, **options))


@pytest.fixture
def openpi(closing):
    """Makes openpi's own client."""
    module = pytest.importorskip("openpi_client.websocket_client_policy")

    def connect(server, **options):
        client = module.WebsocketClientPolicy(server.url, **options)
        closing(client._ws)
        return client

    return connect


@pytest.fixture
def raw(closing):
    """Makes a bare websocket, and reads past the metadata."""
    from websockets.sync.client import connect

    def opened(server, **options):
        connection = closing(connect(server.url, proxy=None, close_timeout=0.1, **options))
        connection.recv(20)
        return connection

    return opened
