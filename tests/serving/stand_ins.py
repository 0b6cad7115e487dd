"""A policy in NumPy whose steps a test can hold back, and a network that it can stall."""

import socket
import threading
import time
from contextlib import suppress
from functools import cache

import numpy as np

from actioncodec2 import ActionCodec2, ActionSpace, Linear
from actioncodec2.control import PlanTerms
from actioncodec2.keys import STATE

HORIZON, SPEED, PATIENCE = 12, 0.01, 20
AT_ZERO = {STATE: np.zeros(1)}


@cache
def codec():
    path = SPEED * np.arange(400.0)[:, None]
    own = ActionCodec2(ActionSpace([Linear([0], 0.001)]))
    return own.fit([path + SPEED], 50, HORIZON, 200, [path], progress=False)


def ramp(start=0.0, horizon=HORIZON):
    return start + SPEED * np.arange(1, horizon + 1)[:, None]


class Ramp:
    """Plans a ramp from the state, four frames at a time. `pause(frame)` runs before each four."""

    def __init__(self, pause=lambda frame: None, horizon=HORIZON):
        self.pause, self.horizon, self.seen, self.options = pause, horizon, [], []
        self.ended = threading.Event()

    def terms(self, observation):
        return PlanTerms(codec(), self.horizon, 50, STATE)

    def plan(self, observation, **options):
        self.seen.append(observation)
        self.options.append(options)
        chunk = ramp(observation[STATE][0], self.horizon)
        try:
            for frame in range(0, self.horizon, 4):
                self.pause(frame)
                yield chunk[:0]
                yield chunk[frame : frame + 4]
        finally:
            self.ended.set()


def first_frames(plan):
    return next(frames for frames in plan if len(frames))


def port_of(server):
    return int(server.url.rpartition(":")[2])


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Relay:
    """Carries one connection to a server, in both directions, while `flowing` is set."""

    def __init__(self, server):
        self._sockets, self.flowing = [socket.create_server(("127.0.0.1", 0))], threading.Event()
        self.url = f"ws://127.0.0.1:{self._sockets[0].getsockname()[1]}"
        self.flowing.set()
        threading.Thread(target=self._accept, args=[port_of(server)], daemon=True).start()

    def _accept(self, port):
        ends = [self._sockets[0].accept()[0], socket.create_connection(("127.0.0.1", port))]
        self._sockets += ends
        for pair in (ends, ends[::-1]):
            threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, target):
        with suppress(OSError):
            while data := source.recv(2**16):
                self.flowing.wait()
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.flowing.set()
        for each in self._sockets:
            each.close()
