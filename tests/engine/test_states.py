"""A state in other units is refused at every way in, and no state that could be meant is."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Levels, Linear, Rotation

WAVES = np.sin(np.arange(200)[:, None] / [7, 9, 11, 13, 15, 17])
JOINTS = WAVES * [0.4, 0.5, 1.5, 0.3, 0.2, 0.6] + [0.9, -1.2, 0, 0.2, 1.0, 0]
STATE = JOINTS[20]


def fitted(parts, values, backend="auto", **options):
    codec = ActionCodec2(ActionSpace(parts), backend, primitives="step", **options)
    return codec.fit([values], 10, vocab_size=300, progress=False)


@cache
def arm(mode="absolute", backend="auto"):
    return fitted([Linear(range(6), 0.01, mode)], JOINTS, backend)


def still(codec, state, **options):
    return codec.decode([[]], 10, state, complete=False, **options)[0]


WAYS_IN = {
    "encode": lambda codec, state: codec.encode(JOINTS[:10], state),
    "decode": still,
    "a batch": lambda codec, state: codec.decode([[], []], 10, [STATE, state], complete=False),
    "last_command": lambda codec, state: still(codec, STATE, last_command=state),
    "batch_decode": lambda codec, state: codec.batch_decode([[]], 10, state, complete=False),
    "decode_prefix": lambda codec, state: codec.decode_prefix([], 10, state),
    "stream": lambda codec, state: codec.stream(10, state),
    "replan": lambda codec, state: codec.stream(10, STATE).replan(0, state),
    "executor": lambda codec, state: codec.executor(10, state),
    "begin": lambda codec, state: codec.executor(10, STATE).begin(state),
}


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize("mode", ["absolute", "offset"])
def test_degrees_are_refused(way, mode, backend):
    with pytest.raises(ActionCodec2Error, match="column 0.* holds 57.99.* degrees for radians"):
        WAYS_IN[way](arm(mode, backend), np.degrees(STATE))


def test_a_state_somewhat_outside_is_held_as_it_is():
    for state in (JOINTS.max(axis=0) + 1, JOINTS.min(axis=0) - 1, np.zeros(6)):
        np.testing.assert_allclose(still(arm(), state)[-1], state, atol=1e-6)


def test_a_gripper_in_percent_does_not_hide_degrees():
    codec = fitted([Linear(range(6), [0.01] * 5 + [1])], JOINTS * [1, 1, 1, 1, 1, 150])
    with pytest.raises(ActionCodec2Error, match="far outside"):
        still(codec, [*np.degrees(STATE[:5]), 50])


def test_radians_are_refused_where_degrees_were_fitted():
    codec = fitted([Linear(range(6), 0.5)], np.degrees(JOINTS))
    with pytest.raises(ActionCodec2Error, match="radians for degrees"):
        still(codec, [*STATE[:5], 30])
    np.testing.assert_allclose(still(codec, np.full(6, 0.01)), 0.01, atol=1e-6)


def test_orientations_and_unfitted_joints_in_degrees_are_refused():
    turn = ActionCodec2(ActionSpace([Rotation(range(3), 0.02, representation="euler_xyz")]))
    joints = ActionCodec2("single_joint6_abs_no_gripper")
    for codec, state in ((turn, [179, 2, 40]), (joints, np.degrees(STATE))):
        with pytest.raises(ActionCodec2Error, match="degrees for radians"):
            still(codec, state)
    assert still(joints, [0, 0, 0, 0, 0, 40])[0, 5] == 40


def test_joints_that_were_idle_may_move_as_far_as_the_others():
    codec = fitted([Linear([at], 0.001) for at in range(6)], JOINTS * [1, 1, 1, 0, 0, 0])
    np.testing.assert_allclose(still(codec, [*STATE[:3], 2, -2, 2])[0, 3:], [2, -2, 2])


@pytest.mark.parametrize(
    "options", [{"period": 2 * np.pi}, {"mode": "delta"}, {"mode": "offset"}, {"anchor": 0}]
)
def test_columns_whose_state_may_be_anything_are_let_be(options):
    codec = fitted([Linear([0, 1], 0.01, **options)], JOINTS[:, :2])
    assert codec.measure_error(JOINTS[:10, :2], [90, -90]).max() <= 1


@pytest.mark.parametrize("codec_fps", [None, 5])
def test_a_value_between_levels_is_refused_unless_a_tolerance_allows_it(backend, codec_fps):
    def codec(**options):
        space = ActionSpace([Linear([0], 0.01), Levels([1], [0, 1], **options)])
        return ActionCodec2(space, backend, codec_fps=codec_fps)

    chunk = np.column_stack([np.zeros(10), np.full(10, 0.9)])
    assert (
        codec().decode(codec().encode(chunk, [0, 0], fps=10), 10, [0, 0], fps=10) == [0, 1]
    ).all()
    chunk[4, 1] = 0.55
    with pytest.raises(ActionCodec2Error, match="frame 4, column 1: 0.55 is more than 0.25"):
        codec().encode(chunk, [0, 0], fps=10)
    with pytest.raises(ActionCodec2Error, match="Episode 0, frame 4.* from every level"):
        codec().fit([chunk], 10, vocab_size=100, progress=False)
    assert codec(tolerance=0.5).measure_error(chunk, [0, 0], fps=10).max() <= 1


@pytest.mark.parametrize(
    ("name", "preset", "other_units"),
    [
        ("aloha_cube", "aloha", np.degrees),
        ("droid_joints", "droid_joint", np.degrees),
        ("so101_cup", "so101", np.radians),
        ("so101_leader", "so101", np.radians),
    ],
)
def test_real_states_pass_in_their_own_units_alone(test_data, native, name, preset, other_units):
    arrays = dict(np.load(test_data / "corpora" / f"{name}.npz"))
    spans = [slice(*pair) for pair in pairwise([0, *arrays["episode_ends"]])][:3]
    actions, states = arrays["actions"], arrays.get("state", arrays["actions"])
    codec = ActionCodec2(preset, primitives="step")
    codec.fit([actions[s] for s in spans], 10, 10, 400, [states[s] for s in spans], progress=False)
    codec.decode([[]] * len(states), 1, states, complete=False, last_command=actions)
    for state in states[:: len(states) // 20]:
        with pytest.raises(ActionCodec2Error, match="other units"):
            codec.stream(10, other_units(state))
