"""`RemotePolicy` streams a server's frames, and the robot holds when they stop."""

import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error
from actioncodec2.control import Controller
from actioncodec2.keys import STATE
from tests.serving.stand_ins import (
    AT_ZERO,
    HORIZON,
    PATIENCE,
    Ramp,
    Relay,
    codec,
    first_frames,
    port_of,
    ramp,
    until,
)

PATIENT = {"max_late_ticks": None, "max_overlap": 0}


def drive(controller, sent, is_done=lambda: False):
    """A robot that is where it was last told to be."""

    def tick():
        sent.append(controller.step({STATE: sent[-1]}))
        return is_done()

    until(tick)


def test_the_codec_and_the_plans_arrive_unchanged(serve, remote):
    policy = Ramp()
    client = remote(serve(policy, plan_options={"samples": 4, "temperature": 0.5}))
    own, *terms = client.terms(AT_ZERO)
    assert (own.fingerprint, own.fit_summary) == (codec().fingerprint, codec().fit_summary)
    assert terms == [HORIZON, 50, STATE]
    assert np.array_equal(np.concatenate([*client.plan(AT_ZERO)]), ramp())
    assert np.array_equal(client.act([AT_ZERO, {STATE: [1]}], samples=2), [ramp(), ramp(1)])
    assert policy.options[::2] == [{"samples": n, "temperature": 0.5} for n in (4, 2)]


def test_a_controller_plays_every_frame(serve, remote):
    sent = [np.zeros(1)]
    with Controller(remote(serve(Ramp())), **PATIENT) as controller:
        drive(controller, sent, lambda: sent[-1][0] > 0.355)
    assert np.unique(np.round(sent[1:], 5)) == pytest.approx(ramp(0, 36)[:, 0], abs=1e-5)


def test_frames_come_before_the_plan_is_whole_and_waiting_yields(serve, remote):
    go = threading.Event()
    plan = remote(serve(Ramp(lambda frame: frame and go.wait(PATIENCE)))).plan(AT_ZERO)
    assert np.array_equal(first_frames(plan), ramp()[:4])
    assert next(plan).shape == (0, 1)
    go.set()
    assert np.array_equal(np.concatenate([*plan]), ramp()[4:])


def test_a_dropped_plan_stops_the_model(serve, remote):
    policy = Ramp(lambda frame: time.sleep(0.01), horizon=100_000)
    plan = remote(serve(policy)).plan(AT_ZERO)
    first_frames(plan)
    plan.close()
    assert policy.ended.wait(PATIENCE)


def test_late_frames_of_an_old_plan_are_not_played(serve, remote):
    go = threading.Event()
    policy = Ramp(lambda frame: frame and go.wait(PATIENCE))
    client = remote(serve(policy))
    old = client.plan(AT_ZERO)
    first_frames(old)
    go.set()
    assert policy.ended.wait(PATIENCE)  # So all the rest of it has been sent.
    assert np.array_equal(np.concatenate([*client.plan({STATE: [1]})]), ramp(1))
    with pytest.raises(ActionCodec2Error, match="newer request"):
        next(old)


def test_when_the_server_dies_the_robot_holds_and_later_goes_on(serve, remote):
    server, sent = serve(Ramp()), [np.zeros(1)]
    with Controller(remote(server), **PATIENT) as controller:
        drive(controller, sent, lambda: len(sent) > 3)
        server.close()
        with pytest.raises(ActionCodec2Error, match=f"connection to {server.url} failed"):
            drive(controller, sent)
        assert sent[-1] == sent[-2]
        serve(Ramp(), port_of(server))
        controller.reset()
        assert controller.step(AT_ZERO) == pytest.approx(ramp()[0])


def test_a_stalled_network_holds_the_robot_and_is_named(serve, remote, closing):
    relay, sent = closing(Relay(serve(Ramp()))), [np.zeros(1)]
    client = remote(relay)
    with Controller(client, **PATIENT) as controller:
        drive(controller, sent, lambda: len(sent) > 3)
        relay.flowing.clear()
        client._timeout = 0.2  # Only now, so that a busy machine cannot fail the start.
        with pytest.raises(ActionCodec2Error, match=r"silent for 0.2 s"):
            drive(controller, sent)
    assert sent[-1] == sent[-2]


def test_sending_into_a_stalled_network_times_out(serve, remote, closing):
    relay = closing(Relay(serve(Ramp())))
    client = remote(relay)
    relay.flowing.clear()
    client._timeout = 0.2
    with pytest.raises(ActionCodec2Error, match=r"read nothing for 0.2 s"):
        client.act(AT_ZERO | {"cloud": np.zeros(2**25, np.uint8)})


def test_a_restarted_server_serves_an_episode_only_on_the_same_terms(serve, remote):
    server = serve(Ramp())
    client = remote(server)
    client.terms(AT_ZERO)

    def restarted(policy):
        server.close()
        until(lambda: client._connection.close_code is not None)
        return serve(policy, port_of(server))

    server = restarted(Ramp())
    assert np.array_equal(np.concatenate([*client.plan(AT_ZERO)]), ramp())
    server = restarted(Ramp(horizon=8))
    for _ in range(2):
        with pytest.raises(ActionCodec2Error, match="another codec, horizon or rate"):
            first_frames(client.plan(AT_ZERO))
    assert client.terms(AT_ZERO).horizon == len(np.concatenate([*client.plan(AT_ZERO)])) == 8


def test_an_observation_may_hold_pictures_lists_and_none(serve, remote):
    image = pytest.importorskip("PIL.Image").new("RGB", (5, 4), (255, 0, 0)).convert("P")
    policy = Ramp()
    client = remote(serve(policy))
    client.act({STATE: [0.0], "observation.image": image, "step": None, "time": np.float32(2)})
    (seen,) = policy.seen
    assert np.array_equal(seen.pop("observation.image"), np.full((4, 5, 3), [255, 0, 0]))
    assert seen == {STATE: [0.0], "step": None, "time": 2}
    with pytest.raises(ActionCodec2Error, match="cannot be sent"):
        client.act(AT_ZERO | {"driver": object()})


def test_the_robots_computer_needs_no_torch_and_the_library_no_websockets(serve, tmp_path):
    program = """
import sys
sys.modules.update(dict.fromkeys(["websockets", "msgpack"]))
from actioncodec2 import ActionCodec2, ActionCodec2Error, cli
from actioncodec2.control import Controller
from actioncodec2.serving import RemotePolicy

try:
    RemotePolicy(sys.argv[1])
except ActionCodec2Error as error:
    print(error)
del sys.modules["websockets"], sys.modules["msgpack"]
with RemotePolicy(sys.argv[1]) as policy, Controller(policy) as controller:
    print(controller.step({"observation.state": [0.0]}))
print({"torch", "transformers"} & set(sys.modules))
"""
    command = [sys.executable, "-c", program, serve(Ramp()).url]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, result.stderr
    missing, *rest = result.stdout.splitlines()
    assert "`serve` extra" in missing and rest == ["[0.01]", "set()"]
