"""Rotation vectors, three-way grippers and speeds get their own kind, or a question."""

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, Levels, Rotation, propose_action_space
from actioncodec2.spaces import so3
from tests.commands import arm, pushes

pytestmark = pytest.mark.filterwarnings("error")
FRAME = np.arange(80)


def beside(*blocks):
    return [np.column_stack(parts) for parts in zip(*blocks, strict=True)]


def modes(episodes, names=None, **options):
    space = propose_action_space(episodes, names=names, **options).space
    return [space.owner(column).mode for column in range(space.width)]


def fitted(episodes):
    space = propose_action_space(episodes).space
    return ActionCodec2(space).fit(episodes[:2], 10, vocab_size=400, progress=False)


def commanded(codec, state, plans):
    """What an executor sends when each plan takes over ten frames after the last."""
    executor, sent = codec.executor(len(plans[0]), state), []
    for chunk in plans:
        plan = executor.begin(state := sent[-1] if sent else state)
        for token in codec.encode(chunk, state)[0]:
            plan.push(token)
        sent += [executor.next_frame() for _ in range(10)]
    return np.array(sent)


def near_half_a_turn(axis, swing=0.2, offsets=(0,) * 5):
    axis = np.divide(axis, np.linalg.norm(axis))
    vectors = [
        (axis + 0.05 * (e - 3)) / np.linalg.norm(axis + 0.05 * (e - 3), axis=1, keepdims=True)
        for e in arm(seed=2)
    ]
    angles = [np.pi + at + swing * (e - 3) for at, e in zip(offsets, arm(1, seed=3), strict=True)]
    return [so3.log(so3.exp(v * angle)) for v, angle in zip(vectors, angles, strict=True)]


@pytest.mark.parametrize("axis", [(1, 0, 0), (0, 1, 0), (0, 0.1, 1), (1, -1, 0), (1, 2, 3)])
@pytest.mark.parametrize("unit", [1, 180 / np.pi])
@pytest.mark.parametrize("within", [True, False])
def test_a_rotation_vector_that_flips_is_a_rotation(axis, unit, within):
    turns = near_half_a_turn(axis, *[] if within else (0.05, [0.1, -0.1, 0.1, 0.1, -0.1]))
    episodes = beside([e / 10 for e in arm()], [t * unit for t in turns], [FRAME > 40] * 5)
    part = propose_action_space(episodes).space.owner(4)
    assert isinstance(part, Rotation) and part.columns == (3, 4, 5)
    assert (part.representation, part.mode, part.scale) == (
        "rotvec",
        "absolute",
        pytest.approx(1 / unit),
    )


def test_two_ways_to_write_an_orientation_do_not_swing_the_tool():
    episodes = beside(arm(), near_half_a_turn((1, 0.1, 1)))
    still = np.tile(episodes[0][0], (20, 1))
    other = still.copy()
    other[:, 3:] *= 1 - 2 * np.pi / np.linalg.norm(still[0, 3:])
    sent = commanded(fitted(episodes), still[0], [still, other, still])
    assert so3.distance(so3.exp(sent[:, 3:]), so3.exp(still[:1, 3:])).max() < 0.02


def test_euler_angles_that_wrap_are_no_rotation_vector():
    angles = [(e - 3) * [0.2, 0.2, 0.4] + [np.pi, 0.1, 0.3] for e in arm(seed=1)]
    wrapped = [(each + np.pi) % (2 * np.pi) - np.pi for each in angles]
    space = propose_action_space(beside(arm(), wrapped), mode="absolute").space
    assert space.owner(3).period == 2 * np.pi


def three_way(first=20):
    return 1.0 * ((first <= FRAME) & (first + 6 > FRAME)) - ((FRAME >= 60) & (FRAME < 66))


@pytest.mark.parametrize(
    ("names", "size"), [(None, 1), ([*"xyz", "jaw"], 0.04), (["dx", "dy", "dz", "delta_grip"], 1)]
)
@pytest.mark.parametrize("motion", [pushes, arm])
def test_a_three_way_gripper_has_levels(names, size, motion):
    names = names if motion is pushes else names and [*"abc", names[-1]]
    space = propose_action_space(beside(motion(), [three_way() * size] * 5), names=names).space
    assert isinstance(space.owner(3), Levels) and space.owner(3).values == (-size, 0, size)


def test_plans_that_close_at_different_times_send_only_the_levels():
    episodes = beside(pushes(), [three_way()] * 5)
    sooner = np.column_stack([episodes[0][:, :3], three_way(17)])
    sent = commanded(fitted(episodes), np.zeros(4), [episodes[0][5:35], sooner[15:45]])
    assert set(sent[:, 3]) == {0, 1}


def test_a_keyboard_has_increments_and_no_levels():
    assert modes([np.sign(episode) for episode in pushes()], mode="delta") == ["delta"] * 3


@pytest.mark.parametrize("names", [None, "q1 q2 q3 dq1 dq2 dq3", "a b c a_dot b_dot c_dot"])
@pytest.mark.parametrize("rate", [10, 125])
def test_how_fast_a_position_changes_is_a_velocity(names, rate):
    time = FRAME[:, None] / [7, 11, 17]
    places = [3 + np.sin(time + episode[0]) for episode in arm()]
    episodes = beside(places, [np.gradient(each, axis=0) * rate for each in places])
    assert modes(episodes, names and names.split()) == ["absolute"] * 3 + ["velocity"] * 3


def test_a_circle_is_no_position_beside_its_speed():
    circle = np.column_stack([np.sin(FRAME / 6), np.cos(FRAME / 6)])
    assert modes([circle] * 2, mode="absolute") == ["absolute"] * 2


def mobile(wheels, is_gated):
    drives = (FRAME // 20 % 2 == 0)[:, None]
    speeds = [np.clip(1.5 * (e - 3), -1, 1) * drives for e in arm(wheels, seed=4)]
    switch = [np.where(drives if is_gated else FRAME[:, None] > 9, 1, -1)] * 5
    return beside(pushes(6), [np.sign(FRAME - 30.5)] * 5, speeds, switch)


@pytest.mark.parametrize("wheels", [2, 3, 4])
def test_speeds_that_a_switch_turns_on_are_velocities(wheels):
    assert modes(mobile(wheels, True)) == ["delta"] * 6 + [None] + ["velocity"] * wheels + [None]
    with pytest.raises(ActionCodec2Error, match="velocities.*--mode 7-.+=velocity") as caught:
        modes(mobile(wheels, False))
    assert not caught.value.guess


def test_clipped_speeds_decode_within_their_clip_and_stop_exactly():
    codec, chunk = fitted(episodes := mobile(3, True)), episodes[3]
    back = codec.decode(codec.encode(chunk), 80)[0][:, 7:10]
    assert np.abs(back).max() <= 1 and not back[chunk[:, -1] < 0].any()


def test_rates_that_no_arm_accounts_for_are_asked_about():
    grip = [np.sign(FRAME - 30.5)] * 5
    assert set(modes(beside(pushes(6), grip, pushes(6, seed=1), grip))) == {"delta", None}
    with pytest.raises(ActionCodec2Error, match="velocities"):
        modes(beside(pushes(9), grip))
    with pytest.raises(ActionCodec2Error, match="4-6=velocity"):
        modes([episode[:, 3:] for episode in mobile(3, True)])
    with pytest.raises(ActionCodec2Error, match="3-4=velocity"):
        modes(pushes(5), ["dx", "dy", "dz", "base_x", "base_yaw"])


def test_padding_is_no_sign_of_increments():
    with pytest.raises(ActionCodec2Error, match="unclear"):
        modes([(episode - 3) * (FRAME < 66)[:, None] for episode in arm()])


def test_a_place_alone_makes_no_gripper():
    episodes = beside(pushes(), [np.abs(e - 3) ** 0.8 / 10 * (e > 2.2) for e in arm(1, seed=5)])
    with pytest.raises(ActionCodec2Error, match="column 3 is a gripper's position or an incr"):
        modes(episodes)
    assert modes(episodes, mode={3: "delta"}) == ["delta"] * 4


def test_small_increments_and_a_gripper_are_no_quaternion():
    episodes = beside([e / 5 for e in pushes(6)], [np.sign(FRAME - 30.5)] * 5)
    assert modes(episodes) == ["delta"] * 6 + [None]


@pytest.mark.parametrize(("joints", "wheels"), [(6, 1), (3, 2), (3, 3), (6, 5)])
def test_a_base_does_not_hide_among_an_arms_columns(joints, wheels):
    whole = mobile(wheels, True)
    order = [*range(joints), *range(7, 7 + wheels)]
    order.insert(joints if wheels == 5 else len(order), 6)
    episodes = [episode[:, [*order, -1]] for episode in whole]
    if wheels == 1:
        assert modes(episodes) == ["delta"] * 6 + ["velocity", None, None]
    else:
        with pytest.raises(ActionCodec2Error, match=f"{order.index(7)}-.+=velocity"):
            modes(episodes)


def test_two_joints_beside_their_speeds():
    places = [3 + np.sin(FRAME[:, None] / [7, 11] + episode[0]) for episode in arm(2)]
    episodes = beside(places, [np.gradient(each, axis=0) * 30 for each in places])
    assert modes(episodes) == ["absolute"] * 2 + ["velocity"] * 2


def test_three_way_grippers_side_by_side():
    grips = [three_way()] * 5, [three_way(30)] * 5
    assert modes(beside(pushes(12), *grips))[-3:] == ["delta", None, None]
    names = ["dx", "dy", "dz", "hand_l", "hand_r"]
    assert modes(beside(pushes(), *grips), names)[-3:] == ["delta", None, None]


def test_a_rotation_vector_may_flip_just_before_half_a_turn():
    vector = np.outer((3.11 + np.sin(FRAME / 9) / 50) * np.sign(FRAME - 40.5), [0.6, 0.8, 0])
    assert propose_action_space(beside(arm(), [vector] * 5)).space.owner(4).columns == (3, 4, 5)


def test_a_share_that_erases_the_motion_is_not_proposed():
    with pytest.raises(ActionCodec2Error, match="50% .* erases"):
        propose_action_space(pushes(), relative_tolerance=0.5)


def test_an_arms_names_do_not_vouch_for_its_base():
    names = ["dx", "dy", "dz", "drx", "dry", "drz", "gripper", "b0", "b1", "b2", "mode"]
    assert modes(mobile(3, True), names)[6:] == [None, *["velocity"] * 3, None]
