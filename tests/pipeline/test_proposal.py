import json

import numpy as np
import pytest

from actioncodec2 import (
    ActionCodec2Error,
    ActionCodec2Warning,
    Levels,
    Linear,
    Rotation,
    propose_action_space,
)
from actioncodec2.cli.common import parse_tolerance
from actioncodec2.pipeline.proposal.clues import from_state
from actioncodec2.pipeline.proposal.survey import Survey
from actioncodec2.spaces.episodes import recordings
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
    with pytest.warns(ActionCodec2Warning, match="column 6 is a gripper"):
        guessed = propose(episodes)
    assert guessed.space.components[6] == gripper


def test_few_valued_increments_are_not_levels():
    keys = [np.sign(episode) / 100 for episode in pushes()]
    assert {type(part) for part in propose(keys, mode="delta").space.components} == {Linear}


def test_tolerances_are_shares_and_never_under_the_quantum():
    ticks = [np.round(episode[:, 0] * 10) / 10 for episode in arm()]
    proposal = propose(beside(arm(1), ticks, switch(90, 90.25)))
    assert proposal.space.tolerances == pytest.approx([0.02, 0.1, 0.25], rel=0.011)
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
