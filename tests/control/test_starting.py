"""An executor's first ticks, and bounds that fit the demonstrations."""

from functools import cache

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Levels, Linear, Rotation
from tests.control.test_executor import with_summary

HORIZON, GRASP, SHUT, BLOCKED = 10, 70, 0.2, 0.75
GRIPPERS = {"continuous": Linear([1], 0.005), "levels": Levels([1], [SHUT, 0.9])}
CORPORA = [
    "aloha_cube",
    "bimanual_delta",
    "bridge_delta",
    "cr5_joints",
    "droid_joints",
    "droid_pose",
    "franka_pose",
    "g1_humanoid",
    "pusht",
    "robosuite_delta",
    "so101_cup",
    "so101_leader",
]


def grasp(phase):
    """A joint that starts below its commands and lags them, and a gripper that an object blocks."""
    time = np.arange(100)
    joint = 1 + np.sin(time / 20 + phase) / 2
    actions = np.stack([joint, np.clip(0.9 - (time - 30) / 25, SHUT, 0.9)], axis=1)
    states = [np.array([joint[0] - 0.3, 0.9])]
    for action in actions[:-1]:
        states.append(np.maximum((states[-1] + action) / 2, [0, BLOCKED]))
    return actions, np.array(states)


@cache
def grasping(gripper="continuous", backend="auto"):
    episodes, states = zip(*map(grasp, (0, 2, 4)), strict=True)
    for episode in episodes if gripper == "levels" else ():
        episode[:, 1] = np.where(episode[:, 1] < 0.5, SHUT, 0.9)
    codec = ActionCodec2(ActionSpace([Linear([0], 0.005), GRIPPERS[gripper]]), backend)
    return codec.fit(episodes, 30, HORIZON, 200, states, progress=False), episodes, states


@cache
def corpus_codec(path):
    corpus = np.load(path)
    episodes = np.split(corpus["actions"], corpus["episode_ends"][:-1])
    states = np.split(corpus["state"], corpus["episode_ends"][:-1]) if "state" in corpus else None
    codec = ActionCodec2(ActionSpace.infer(episodes))
    codec.fit(episodes, 30, HORIZON, 1024, states, stride=200, progress=False)
    return codec, episodes, states


def clamps_in_replay(codec, actions, states, **options):
    """Without states, the robot is where it was last told to be."""
    seen = np.concatenate([actions[:1], actions]) if states is None else states
    horizon = min(100, len(actions))
    executor = codec.executor(horizon, seen[0], **options)
    for first in [*range(0, len(actions) - horizon, horizon), len(actions) - horizon]:
        while executor.ticks < first:
            executor.next_frame()
        executor.begin(seen[first]).play(actions[first : first + horizon])
    while executor.ticks < len(actions):
        executor.next_frame()
    return executor.clamped_ticks


@pytest.mark.parametrize("gripper", GRIPPERS)
def test_a_grip_is_kept_or_the_last_command_is_asked_for(gripper, backend):
    codec, (actions, *_), (states, *_) = grasping(gripper, backend)
    executor = codec.executor(HORIZON, states[GRASP])
    plan = executor.begin(states[GRASP])
    with pytest.raises(ActionCodec2Error, match="column 1 is at 0.75.*last_command"):
        executor.next_frame()
    plan.play(actions[GRASP : GRASP + HORIZON])
    assert [executor.next_frame()[1] for _ in range(HORIZON + 2)] == pytest.approx([SHUT] * 12)
    told = codec.executor(HORIZON, states[GRASP], last_command=actions[GRASP - 1])
    assert told.next_frame()[1] == pytest.approx(SHUT)
    for free in (states[0], states[20]):
        assert codec.executor(HORIZON, free).next_frame() == pytest.approx(free)


def test_episodes_that_begin_with_an_object_in_hand_are_no_free_start():
    actions, states = grasp(0)
    codec = ActionCodec2(ActionSpace([Linear([0, 1], 0.005)]))
    codec.fit([actions[60:]], 30, HORIZON, 200, [states[60:]], progress=False)
    with pytest.raises(ActionCodec2Error, match="would let go"):
        codec.executor(HORIZON, states[60]).next_frame()


def test_a_real_grip_is_kept(test_data):
    codec, episodes, states = corpus_codec(test_data / "corpora/aloha_cube.npz")
    for actions, seen in zip(episodes[:16], states, strict=False):
        # The hardest squeeze on the cube, and not the lag of a gripper that is still closing.
        is_still = np.abs(seen[20:, 13] - seen[:-20, 13]) < 0.02
        at = 10 + int(((seen - actions)[10:-10, 13] * is_still).argmax())
        executor = codec.executor(HORIZON, seen[at])
        with pytest.raises(ActionCodec2Error, match="would let go"):
            executor.next_frame()
        executor.begin(seen[at]).play(actions[at : at + HORIZON])
        assert executor.next_frame() == pytest.approx(actions[at])
    wide_open = np.where(np.arange(14) % 7 == 6, 1, states[0][0])
    assert codec.executor(HORIZON, wide_open).next_frame() == pytest.approx(wide_open)


def test_a_plan_needs_the_state_if_the_fit_had_states():
    codec, _, states = grasping()
    with pytest.raises(ActionCodec2Error, match=r"begin\(\).*current_state"):
        codec.executor(HORIZON, states[0][0]).begin()


def test_a_replay_is_not_clamped_and_only_its_first_move_may_be_long(backend):
    codec, episodes, states = grasping(backend=backend)
    for actions, seen in zip(episodes, states, strict=True):
        for last in (None, seen[0], actions[0]):
            assert not clamps_in_replay(codec, actions, seen, last_command=last)
    executor = codec.executor(HORIZON, [0.5, 0.9])
    executor.begin([0.5, 0.9]).play([[1.5, 0.9]] * HORIZON)
    moves = np.diff([0.5, *(executor.next_frame()[0] for _ in range(3))])
    assert moves == pytest.approx([0.34, 0.0375, 0.0375], abs=1e-4)


def test_an_orientation_may_close_its_gap_at_the_first_move(backend):
    actions = np.linspace([0, 0, 0.5], [0, 0, 1], 50)
    states = actions - [0, 0, 0.3]
    codec = ActionCodec2(ActionSpace([Rotation(range(3), 0.005)]), backend)
    codec.fit([actions], 30, HORIZON, 400, [states], progress=False)
    assert not clamps_in_replay(codec, actions, states)


@pytest.mark.filterwarnings("ignore::actioncodec2.ActionCodec2Warning")
@pytest.mark.parametrize("name", CORPORA)
def test_no_real_episode_is_clamped_or_refused(name, test_data):
    codec, episodes, states = corpus_codec(test_data / f"corpora/{name}.npz")
    for actions, seen in zip(episodes, states or [None] * len(episodes), strict=True):
        assert not clamps_in_replay(codec, actions, seen)
        if seen is not None:
            assert not clamps_in_replay(codec, actions[:20], seen, last_command=seen[0])
            assert np.isfinite(codec.executor(HORIZON, seen[0]).next_frame()).all()


def test_a_start_a_little_outside_stays_put_and_one_far_outside_is_refused():
    codec = grasping()[0]
    executor = codec.executor(HORIZON, [1.8, 0.9])
    executor.begin([1.8, 0.9]).play([[1.8, 0.9]] * 5 + [[1.9, 0.9]] * 5)
    assert [executor.next_frame()[0] for _ in range(HORIZON)] == pytest.approx([1.8] * HORIZON)
    assert executor.clamped_ticks == 5
    for state, last in (([57, 0.9], None), ([1, 0.9], [57, 0.9])):
        with pytest.raises(ActionCodec2Error, match="57.*outside"):
            codec.executor(HORIZON, state, last_command=last)


def test_no_first_command_leaps_to_a_declared_limit():
    codec = ActionCodec2(ActionSpace([Linear([0], 0.005, limits=(-1, 1))]))
    assert codec.executor(HORIZON, [1.05], top_speed=0.1).next_frame() == pytest.approx(1)
    with pytest.raises(ActionCodec2Error, match="starts at 2 in column 0"):
        codec.executor(HORIZON, [2], top_speed=0.1)


def test_the_envelope_is_saved_and_decides_no_id(tmp_path):
    codec = grasping()[0]
    codec.save_pretrained(tmp_path, code=False)
    loaded = ActionCodec2.from_pretrained(tmp_path)
    assert loaded.fit_summary == codec.fit_summary and loaded.fit_summary.envelope.grips
    assert with_summary(codec, envelope=None).fingerprint == codec.fingerprint
