"""The pose in the decoder's state, against where the decoder takes the robot."""

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, CodecFamily, Linear
from actioncodec2.training import DecoderState
from actioncodec2.training.pose import Pose
from tests.small_codecs import FPS, chunk_of, recordings, small_codec


def fitted(part, episodes):
    codec = ActionCodec2(ActionSpace([part]))
    return codec.fit(episodes, FPS, 10, 200, progress=False)


def rules_of(codec):
    """A policy's rules, whose package needs more than the `test` extra has."""
    pytest.importorskip("torch")
    from actioncodec2.policy.rules import RowRules, members, spec_for

    specs = {name: spec_for(own, None, None, None) for name, own in members(codec).items()}
    return RowRules.of(codec, specs, True)


def told(codec, chunk, state):
    """The poses before a row's first id and after its last."""
    row = codec.encode(chunk, state)[0]
    states = DecoderState(codec, 10, pose=True)([[-1, *row]], state)[0]
    return states[[0, -1], DecoderState(codec, 10).size :]


@pytest.mark.parametrize("primitives", ["ramp", "step", "waypoint"])
@pytest.mark.parametrize("options", [{}, {"scale": 0.01}, {"mode": "offset"}], ids=str)
def test_it_runs_from_the_state_to_the_last_frame_on_the_scale_of_the_data(primitives, options):
    unit = 1 / options.get("scale", 1)
    episode = unit * (np.linspace(0, 2, 60)[:, None] * [1, -1] + [5, 0])
    codec = fitted(Linear([0, 1], 0.01, primitives=primitives, **options), [episode])
    state, chunk = episode[4], episode[5:15]
    poses = told(codec, chunk - state * ("mode" in options), state)
    wanted = 2 * (np.array([state, chunk[-1]]) / unit - [6, -1])
    np.testing.assert_allclose(4 * np.sinh(poses / 4), wanted, atol=0.021)


def test_an_angle_has_the_same_pose_after_a_whole_turn():
    episode = np.linspace(-1, 1, 60)[:, None]
    codec = fitted(Linear([0], 0.01, period=2 * np.pi), [episode])
    first, wound = (told(codec, episode[5:15] + at, episode[4] + at) for at in (0, 2 * np.pi))
    np.testing.assert_allclose(first, wound, atol=1e-4)
    assert first[1] - first[0] > 0.5


def test_the_noise_of_an_idle_joint_is_not_blown_up():
    episode = np.column_stack([np.linspace(0, 2, 60), np.full(60, 0.3)])
    codec = fitted(Linear([0, 1], 0.01), [episode])
    assert told(codec, episode[5:15], episode[4] + 0.01)[0, 1] == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    ("name", "columns"),
    [("gripper", [0, 1]), ("deltas", []), ("second order", []), ("ramps", [0]), ("base", [0])],
)
def test_only_positions_that_count_from_the_state_have_one(name, columns):
    assert Pose(small_codec(name)).columns == columns


def test_an_unfitted_codec_has_none_and_so_needs_no_state():
    codec = ActionCodec2(ActionSpace([Linear([0], 0.01)]))
    np.testing.assert_array_equal(*(DecoderState(codec, 10, pose=on)([[1]]) for on in (0, 1)))


def test_steps_equal_the_whole_and_text_does_not_lose_the_state():
    codec = small_codec("tracks")
    chunk, state = chunk_of(codec)
    row, states = codec.encode(chunk, state)[0], DecoderState(codec, 10, pose=True)
    whole, places = states([[*row[:5], -1, *row]], state)[0], states.start(1, state)
    np.testing.assert_array_equal([states.step(places, [token])[0] for token in row], whole[6:])


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (None, "pass current_state="),
        ([0, 0], "has shape"),
        ([0, np.nan, 0], "finite"),
        (np.zeros((3, 3)), "3 states, for 2 rows"),
        ([np.zeros(3), None], "pass current_state="),
    ],
)
def test_a_missing_or_bad_state_is_refused(state, message):
    codec = small_codec("joints")
    rules = rules_of(codec)
    with pytest.raises(ActionCodec2Error, match=message):
        rules.batch(codec.encode(*chunk_of(codec)) * 2, None, state)


def test_each_row_of_a_family_has_its_own_robots_state():
    spaces = {
        "arm": ActionSpace([Linear(range(3), 0.02)]),
        "cart": ActionSpace([Linear([0], 0.02, "delta")]),
    }
    robots = {
        name: {"action_space": space, "episodes": recordings(space), "horizon": 10}
        for name, space in spaces.items()
    }
    family = CodecFamily.fit(robots, 450, progress=False)
    rules = rules_of(family)
    names, rows, states = ["arm", "cart", "arm"], [], []
    for first, name in enumerate(names):
        chunk, state = chunk_of(family[name], first=5 + 9 * first)
        states.append(state if name == "arm" else None)
        rows += family[name].encode(chunk, states[-1])
    together = rules.batch(rows, names, states)["states"]
    for own, row, name, state in zip(together, rows, names, states, strict=True):
        alone = rules.batch([row], [name], state)["states"][0]
        np.testing.assert_array_equal(own[: len(row)], alone)
