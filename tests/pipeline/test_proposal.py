import json

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error, Levels, Linear, Rotation
from actioncodec2.pipeline.proposal.clues import from_state
from actioncodec2.pipeline.proposal.propose import Columns
from actioncodec2.pipeline.proposal.survey import Survey
from actioncodec2.pipeline.proposal.tolerances import parse_tolerance
from actioncodec2.spaces.space import owner
from tests.commands import arm, pushes


def propose(episodes, names=None, mode=None, tolerance="1%"):
    return Columns(Survey(episodes), names, {}).propose(mode, parse_tolerance(tolerance))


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


def test_a_mode_that_the_data_contradicts_is_followed_and_doubted():
    proposal = propose(pushes(), mode="absolute")
    assert {part.mode for part in proposal.space.components} == {"absolute"}
    assert "look delta" in proposal.doubts[0]
    assert "look absolute" in propose(arm(), mode="delta").doubts[0]
    assert not propose(pushes(), mode="delta").doubts


def test_the_state_tells_positions_from_increments():
    path = np.random.default_rng(0).normal(size=2000).cumsum()
    assert from_state([(path[1:], path[:-1])], "s").mode == "absolute"
    assert from_state([(np.diff(path), path[:-1])], "s").mode == "delta"
    assert from_state([(path, path)], "s") is None


def test_grippers_and_constants_among_deltas():
    opening = [np.clip(episode[:, 0] - 3, 0, 0.8) for episode in arm()]
    episodes = beside(pushes(), switch(), switch(0, 0), switch(2, 2), opening)
    named = propose(episodes, [*"xyz", "suction", "idle", "fixed", "leftGripper"])
    _, _, _, suction, idle, fixed, gripper = named.space.components
    assert suction == Levels([3], [-1, 1], tolerance=0.02)
    assert (idle.mode, fixed.mode, fixed.anchor) == ("delta", "absolute", (2,))
    assert (gripper.mode, gripper.anchor) == ("absolute", (0,))
    assert not named.doubts
    guessed = propose(episodes)
    assert guessed.space.components[6] == gripper
    assert "column 6 is a gripper" in guessed.doubts[0]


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
    part = owner(propose(beside(arm(), quaternions)).space, 3)
    assert (type(part), part.columns) == (Rotation, (3, 4, 5, 6))
    names = [*"xyz", "qw", "qx", "qy", "qz"]
    assert owner(propose(beside(arm(), quaternions), names).space, 3).representation == "quat_wxyz"
    pose, in_radians = ([*"xyz", f"roll{u}", f"pitch{u}", f"yaw{u}"] for u in ("", " (rad)"))
    assert owner(propose(arm(6), in_radians).space, 3).representation == "euler_xyz"
    wrist = [*"abc", "WristRoll", "WristPitch", "WristYaw"]
    for space in propose(arm(6), wrist).space, propose(arm(6), pose).space:
        assert {type(part) for part in space.components} == {Linear}


def test_the_sample_is_bounded_and_seeded_but_levels_cover_every_frame():
    episodes = beside(arm(1, 200), [np.zeros(80)] * 200)
    episodes[137][5, 1] = 1
    first, again, other = (Survey(iter(episodes), seed, 1000) for seed in (0, 0, 1))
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
