import json

import numpy as np
import pytest

from actioncodec2 import (
    ActionCodec2,
    ActionCodec2Error,
    ActionCodec2Warning,
    ActionSpace,
    Levels,
    Linear,
    Rotation,
    propose_action_space,
)
from actioncodec2.cli.common import parse_tolerance
from actioncodec2.proposal.clues import from_state
from actioncodec2.proposal.space_file import read_space, save_proposal
from actioncodec2.proposal.survey import Survey
from actioncodec2.spaces import so3
from actioncodec2.spaces.episodes import recordings
from actioncodec2.spaces.representations import REPRESENTATIONS
from tests.commands import arm, pushes


def propose(episodes, names=None, mode=None, tolerance="1%"):
    share, values = parse_tolerance(tolerance)
    wanted = {"relative_tolerance": share} if share else {"tolerance": values}
    return propose_action_space(episodes, names=names, mode=mode, **wanted)


def beside(*blocks):
    return [np.column_stack(parts) for parts in zip(*blocks, strict=True)]


def switch(low=-1.0, high=1.0):
    return [np.where(np.arange(80) < 30, low, high)] * 5


def test_plain_modes_are_found():
    assert propose(arm()).mode == "absolute"
    assert propose(pushes()).mode == "delta"
    assert propose(np.random.default_rng(0).normal(size=(5, 80, 3))).mode == "delta"


@pytest.mark.parametrize(
    "episodes",
    [
        [episode - 3 for episode in arm()],  # Joints about zero, or their velocities.
        beside(arm(5), pushes(2)),  # An arm on a mobile base.
        beside(pushes(3), arm(2), pushes(3)),
        [episode[:4] for episode in arm()],
    ],
)
def test_doubt_asks_for_the_mode(episodes):
    with pytest.raises(ActionCodec2Error, match="(?s)unclear.*--mode absolute.*drifts.*column 0"):
        propose(episodes)


@pytest.mark.filterwarnings("error")
def test_a_mode_that_the_data_contradicts_is_followed_and_doubted():
    with pytest.warns(ActionCodec2Warning, match="look delta"):
        proposal = propose(pushes(), mode="absolute")
    assert {part.mode for part in proposal.space.components} == {"absolute"}
    with pytest.warns(ActionCodec2Warning, match="look absolute"):
        propose(arm(), mode="delta")
    assert propose(pushes(), mode="delta").mode == "delta"


def test_states_settle_a_mode_that_the_actions_leave_open():
    about_zero = [episode - 3 for episode in arm()]
    lagging = [np.roll(episode, 1, axis=0) for episode in about_zero]
    proposal = propose_action_space(iter(about_zero), states=iter(lagging))
    assert proposal.mode == "absolute"
    assert all("the state follows it" in reason for reason in proposal.reasons)


def test_every_column_has_a_reason():
    quaternions = [e / np.linalg.norm(e, axis=1, keepdims=True) for e in arm(4, seed=1)]
    reasons = propose(beside(arm(), quaternions, switch())).reasons
    assert ["four values of length 1" in reason for reason in reasons] == [0, 0, 0, 1, 1, 1, 1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "fast"}, "mode is 'fast'"),
        ({"names": ["a"]}, "3 short texts"),
        ({"tolerance": [1, 2]}, "2 values"),
        ({"tolerance": -1}, "tolerance is -1"),
        ({"relative_tolerance": 0}, "relative_tolerance is 0"),
        ({"relative_tolerance": 5}, "pass 0.01 for 1%"),
        ({"states": arm()[:2]}, "differ at episode 2"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ActionCodec2Error, match=message):
        propose_action_space(arm(), **options)


def test_the_state_tells_positions_from_increments():
    path = np.random.default_rng(0).normal(size=2000).cumsum()
    assert from_state([(path[1:], path[:-1])], "s").mode == "absolute"
    assert from_state([(np.diff(path), path[:-1])], "s").mode == "delta"
    assert from_state([(path, path)], "s") is None


@pytest.mark.filterwarnings("error")
def test_grippers_and_constants_among_deltas():
    opening = [np.clip(episode[:, 0] - 3, 0, 0.8) for episode in arm()]
    episodes = beside(pushes(), switch(), switch(0, 0), switch(2, 2), opening)
    named = propose(episodes, [*"xyz", "suction", "idle", "fixed", "leftGripper"])
    _, _, _, suction, idle, fixed, gripper = named.space.components
    assert suction == Levels([3], [-1, 1], tolerance=0.02)
    assert (idle.mode, fixed.mode, fixed.anchor) == ("delta", "absolute", (2,))
    assert (gripper.mode, gripper.anchor) == ("absolute", (0,))
    assert propose(episodes).space.components[6] == gripper


def test_few_valued_increments_are_not_levels():
    keys = [np.sign(episode) / 100 for episode in pushes()]
    assert {type(part) for part in propose(keys, mode="delta").space.components} == {Linear}


def test_tolerances_are_shares_and_never_under_the_quantum():
    # A servo's ticks, saved with too few digits to lie on their grid exactly.
    ticks = [np.round(np.rint(episode[:, 0] / 0.0879) * 0.0879, 3) for episode in arm()]
    proposal = propose(beside(arm(1), ticks))
    assert proposal.space.tolerances == pytest.approx([0.02, 0.088], rel=0.011)
    assert "its quantum" in proposal.reasons[1]
    assert propose(arm(), tolerance="5 %").space.tolerances == pytest.approx(0.1, rel=0.011)
    assert propose(arm(), tolerance="0.3").space.tolerances.tolist() == [0.3] * 3
    assert propose(arm(), tolerance="1,2,3").space.tolerances.tolist() == [1, 2, 3]


def test_rotations_are_found_only_where_plain():
    quaternions = [e / np.linalg.norm(e, axis=1, keepdims=True) for e in arm(4, seed=1)]
    part = propose(beside(arm(), quaternions)).space.owner(3)
    assert (type(part), part.columns) == (Rotation, (3, 4, 5, 6))
    names = [*"xyz", "qw", "qx", "qy", "qz"]
    assert propose(beside(arm(), quaternions), names).space.owner(3).representation == "quat_wxyz"
    pose, in_radians = ([*"xyz", f"roll{u}", f"pitch{u}", f"yaw{u}"] for u in ("", " (rad)"))
    assert propose(arm(6), in_radians).space.owner(3).representation == "euler_xyz"
    wrist = [*"abc", "WristRoll", "WristPitch", "WristYaw"]
    for space in propose(arm(6), wrist).space, propose(arm(6), pose).space:
        assert {type(part) for part in space.components} == {Linear}


def test_the_sample_is_bounded_and_seeded_but_levels_cover_every_frame():
    episodes = beside(arm(1, 200), [np.zeros(80)] * 200)
    episodes[137][5, 1] = 1
    first, again, other = (Survey(2, seed, 1000).read(recordings(episodes)) for seed in (0, 0, 1))
    assert 800 < first.values.size <= 1000
    assert (first.values == again.values).all() and (first.values != other.values).any()
    assert (first.episodes, first.frames, first.values[:, 1].max()) == (200, 16_000, 0)
    assert first.levels[1].tolist() == [0, 1]


def test_no_real_corpus_is_given_the_wrong_mode(test_data):
    decided = 0
    for path in sorted((test_data / "corpora").glob("*.npz")):
        facts, arrays = json.loads(path.with_suffix(".json").read_text()), np.load(path)
        episodes = np.split(arrays["actions"], arrays["episode_ends"][:-1])
        for names in (None, facts["column_names"]):
            try:
                mode = propose(episodes, names).mode
            except ActionCodec2Error as error:
                assert "unclear" in str(error)
                continue
            # The one corpus that has columns of both kinds must be asked about.
            assert {mode} == {m for m in ("absolute", "delta") if m in facts["absolute_or_delta"]}
            decided += 1
    assert decided >= 16


def fitted(space, episodes):
    return ActionCodec2(space, "numpy").fit(episodes, 10, vocab_size=400, progress=False)


def mixed(motion):
    quaternions = [e / np.linalg.norm(e, axis=1, keepdims=True) for e in arm(4, seed=1)]
    return beside(motion, quaternions, switch(), switch(2, 2))


@pytest.mark.parametrize("mode", ["absolute", "offset", "delta", "velocity", "acceleration"])
def test_infer_gives_the_proposed_space(mode):
    episodes = mixed(arm() if mode in ("absolute", "offset") else pushes())
    names = [*"xyz", "qx", "qy", "qz", "qw", "gripper", "fixed"]
    space = ActionSpace.infer(iter(episodes), mode, 0.02, names)
    proposal = propose_action_space(episodes, names=names, mode=mode, relative_tolerance=0.02)
    assert space.to_dict() == proposal.space.to_dict()
    assert {type(part) for part in space.components} == {Linear, Rotation, Levels}


def test_a_proposal_has_steps_until_it_is_fitted_and_its_file_says_what_was_fitted(tmp_path):
    episodes = beside([np.rint((each - 3) * 10) / 20 for each in arm(1)], arm(2))
    space = ActionSpace.infer(episodes)
    assert {part.primitives for part in ActionCodec2(space).action_space.moving} == {"step"}
    path = save_proposal(fitted(space, episodes).action_space, tmp_path)
    entries = json.loads(path.read_text())["components"]
    assert [entry["primitives"] for entry in entries] == ["step", "ramp", "ramp"]
    assert read_space(str(path)) == fitted(space, episodes).action_space


@pytest.mark.parametrize("part", [Linear([0], 1), Rotation(range(3), 1, "absolute")])
def test_a_file_must_give_each_mode(tmp_path, part):
    payload, path = ActionSpace([part]).to_dict(), tmp_path / "space.json"
    del payload["components"][0]["mode"]
    path.write_text(json.dumps(payload))
    with pytest.raises(ActionCodec2Error, match='space.json: Columns .* no mode. Add "mode"'):
        read_space(str(path))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("turn", "low", "mode"),
    [(2 * np.pi, -np.pi, "absolute"), (360, 0, "absolute"), (2 * np.pi, -np.pi, "delta")],
)
def test_an_angle_that_wraps_keeps_a_fine_tolerance(turn, low, mode):
    angles = [(episode[:, :1] - 3) * turn / 60 % turn + low for episode in arm()]
    episodes = [np.diff(each, axis=0) for each in angles] if mode == "delta" else angles
    space = propose(episodes, mode=mode).space
    assert space.owner(0).period == turn and space.tolerances[0] < turn / 2000
    assert fitted(space, episodes).measure_error(episodes[0][1:], episodes[0][0]).max() <= 1


def test_a_jump_that_is_no_wrap_gives_no_period():
    resets = [np.vstack([episode, episode + 4]) for episode in arm(1)]
    assert propose(resets, mode="absolute").space.owner(0).period is None
    keys = [np.sign(episode) * 6.3 for episode in pushes(1)]
    assert propose(keys, mode="delta").space.owner(0).period is None


@pytest.mark.parametrize(
    ("mode", "step", "most"),
    [("delta", 0.01, 1), ("delta", 0.125, 3), ("velocity", 0.1, 3), ("absolute", 0.05, 10)],
)
def test_values_on_a_coarse_grid_come_back_exactly(mode, step, most):
    keys = [np.float32(np.rint((episode - 3) * most) * step) for episode in arm()]
    space = propose(keys, mode=mode).space
    codec, state = fitted(space, keys), keys[0][0].astype(float).round(6)
    back = codec.decode(codec.encode(keys[1], state), 80, state)[0]
    assert np.abs(back - keys[1]).max() <= (1e-10 if mode == "absolute" else 0)


@pytest.mark.filterwarnings("ignore:These columns look delta")
@pytest.mark.parametrize("rest", [0, 1.3])
@pytest.mark.parametrize("is_counted", [False, True])
def test_an_idle_joint_can_move_later(rest, is_counted):
    noise = np.random.default_rng(0).normal(size=(5, 80))
    episodes = beside(arm(), rest + 1e-4 * (np.rint(noise) if is_counted else noise))
    later = episodes[0] + np.outer(np.arange(80), [0, 0, 0, 0.01])
    space = propose(episodes, mode="absolute").space
    assert space.tolerances[3] == pytest.approx(0.005, rel=0.02)
    assert fitted(space, episodes).measure_error(later[1:20], later[0]).max() <= 1


def test_a_joint_that_creeps_is_idle_but_keeps_to_its_own_size():
    creeping = [0.5 + episode / 1000 for episode in arm(1, seed=1)]
    for unit in (1, 50):
        proposal = propose(beside([episode * unit for episode in arm()], creeping))
        assert proposal.space.tolerances[3] == pytest.approx(0.005, rel=0.02)
        assert "idle" in proposal.reasons[3]


def test_a_small_motion_in_another_unit_is_not_idle():
    in_metres = [episode / 100 for episode in arm(1, seed=1)]
    space = propose(beside([episode * 50 for episode in arm()], in_metres)).space
    assert space.tolerances[3] == pytest.approx(0.0002, rel=0.02)


@pytest.mark.parametrize("size", [0.002, 0.02, 0.05])
def test_a_rot6d_increment_is_found_in_its_own_columns(size):
    turns = [so3.exp((episode - 3) * size) for episode in arm(seed=1)]
    axes = [REPRESENTATIONS["rot6d"].write(each, np.zeros((80, 6))) for each in turns]
    space = propose(beside([e / 10 for e in pushes()], axes, switch()), mode="delta").space
    assert (space.owner(3).columns, space.owner(3).mode) == ((3, 4, 5, 6, 7, 8), "delta")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("base", [["x.vel", "theta.vel"], ["base_vx", "angular.z"]])
def test_each_column_gets_its_own_mode(base):
    steady = [np.where(np.arange(80) < 70, 30.0, 0.0)] * 5
    space = propose(beside(arm(), pushes(1), steady), [*"abc", *base]).space
    assert [part.mode for part in space.components] == ["absolute"] * 3 + ["velocity"] * 2
    space = propose(beside(pushes(2), arm()), ["dx", "dy", *"abc"]).space
    assert [part.mode for part in space.components] == ["delta"] * 2 + ["absolute"] * 3
    space = propose(beside(arm(2), pushes(1)), mode={"*": "absolute", 2: "velocity"}).space
    assert [part.mode for part in space.components] == ["absolute"] * 2 + ["velocity"]
