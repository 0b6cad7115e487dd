"""openpi's own client gets commands that it can play as they are."""

from types import SimpleNamespace

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionSpace, Levels, Linear, Rotation
from actioncodec2.control import PlanTerms
from actioncodec2.keys import STATE
from actioncodec2.serving.requests import read_observation
from tests.serving.stand_ins import Ramp, ramp

# openpi's client opens its socket in a way that websockets 17 deprecates.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
TOP, WRIST = np.zeros((3, 8, 8), np.uint8), np.ones((8, 8, 3), np.uint8)


@pytest.mark.parametrize(
    ("sent", "cameras"),
    [
        (
            {"state": [1.0], "images": {"cam_high": TOP, "wrist": WRIST, "cam_low": TOP}},
            ["top", "wrist"],
        ),
        (
            {
                "observation/state": np.ones(1, ">f4"),
                "observation/image": TOP,
                "observation/wrist_image": WRIST,
            },
            ["image", "wrist_image"],
        ),
    ],
    ids=["aloha", "libero"],
)
def test_its_simulators_keys_become_the_policys(serve, openpi, sent, cameras):
    policy, rename = Ramp(), {"images/cam_high": "observation.images.top", "images/cam_low": None}
    client = openpi(serve(policy, rename=rename, api_key="secret"), api_key="secret")
    assert client.get_server_metadata() == {"actioncodec2": 1}
    assert np.array_equal(client.infer(sent | {"prompt": np.array("Go")})["actions"], ramp(1))
    top, wrist = (f"observation.images.{name}" for name in cameras)
    np.testing.assert_equal(policy.seen, [{STATE: [1], "task": "Go", top: TOP, wrist: WRIST}])


def test_a_camera_is_matched_by_its_name_alone():
    for cameras, key in [
        ("observation.image",) * 2,
        ("observation.images.top", "observation.images.image"),
    ]:
        assert list(read_observation({"observation/image": WRIST}, {}, [cameras])) == [key]


def test_two_keys_for_one_thing_must_agree(serve, openpi):
    client, sent = openpi(serve(Ramp())), {"state": [0], "prompt": "Go"}
    with pytest.raises(RuntimeError, match="both stand for 'task'"):
        client.infer(sent | {"task": "Stop"})
    assert np.array_equal(client.infer(sent | {"task": "Go"})["actions"], ramp())


def test_offsets_come_as_the_positions_that_an_executor_sends(serve, openpi):
    parts = [Linear([0], 0.01, "offset"), Rotation([1, 2, 3], 0.01, "offset"), Levels([4], [0, 1])]
    codec, state = ActionCodec2(ActionSpace(parts)), np.array([2, 0.5, -0.4, 0.3, 0])
    offsets = np.hstack([ramp() * [1, 2, 1, -1], np.ones((len(ramp()), 1))])
    policy = SimpleNamespace(
        terms=lambda _: PlanTerms(codec, len(offsets), None, STATE),
        plan=lambda _: (part for part in [offsets]),
    )
    executor = codec.executor(len(offsets), state, margin=None)
    executor.begin(state).play(offsets)
    wanted = np.array([executor.next_frame() for _ in offsets])
    assert openpi(serve(policy)).infer({"state": state})["actions"] == pytest.approx(
        wanted, abs=1e-6
    )
