"""Moves that the fitted data never made, and what is said of those that cannot be coded."""

import re

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Linear
from tests.motion import chunks_of, episodes_of

pytestmark = pytest.mark.filterwarnings("ignore:.*other units")


@pytest.mark.parametrize("primitives", [None, "step", "waypoint"])
@pytest.mark.parametrize("options", [{}, {"max_step": 0.2}, {"mode": "delta"}])
@pytest.mark.parametrize("idle_tolerance", [0.004, 0.0003])
def test_a_joint_that_was_idle_moves_as_far_as_the_others(primitives, options, idle_tolerance):
    episodes, move = episodes_of(3), np.zeros((12, 3))
    move[:, 2] = np.linspace(0.1, 1.2, 12)
    if "mode" in options:
        episodes = [np.diff(episode, axis=0) for episode in episodes]
        move = np.diff(move, axis=0, prepend=0) / 2
    for episode in episodes:
        episode[:, 2] = 0
    space = ActionSpace([Linear(range(3), [0.004, 0.004, idle_tolerance], **options)])
    codec = ActionCodec2(space, primitives=primitives)
    codec.fit(episodes, horizon=12, vocab_size=512, progress=False)
    assert codec.measure_error(move, np.zeros(3)).max() <= 1


def test_a_robot_that_never_moved_still_can():
    codec = ActionCodec2(ActionSpace([Linear([0], 0.004)]))
    codec.fit([np.zeros((40, 1))], horizon=12, vocab_size=256, progress=False)
    assert codec.measure_error(np.linspace(0.1, 1.2, 12)[:, None], [0]).max() <= 1


def test_a_real_wrist_that_is_idle_in_the_first_episodes(test_data):
    corpus = np.load(test_data / "corpora/cr5_joints.npz")
    episodes = np.split(corpus["actions"], corpus["episode_ends"][:-1])
    assert np.ptp(np.concatenate(episodes[:8])[:, 5]) < 0.001
    for space in ActionSpace.infer(episodes[:8], "absolute"), ActionSpace([Linear(range(6), 4e-3)]):
        codec = ActionCodec2(space).fit(episodes[:8], fps=10, progress=False)
        assert codec.measure_error(*chunks_of(episodes[8:], 10)).max() <= 1


@pytest.mark.parametrize("primitives", ["ramp", "step"])
def test_a_refusal_names_a_move_that_is_past_its_limit(primitives):
    codec = ActionCodec2(ActionSpace([Linear([0], 0.01)]), primitives=primitives)
    reach, random = codec.engine.definition.tables[0].reach[1], np.random.default_rng(0)
    refusals = 0
    for _ in range(150):
        # One stretch is within a few steps of the reach, and the rest of the chunk is slow.
        moves, frames = random.normal(size=16) * 0.004, random.choice([1, 5])
        moves[1 : 1 + frames] = (reach + random.uniform(-0.02, 0.04)) / frames
        try:
            assert codec.measure_error(moves.cumsum()[:, None], [0]).max() <= 1
        except ActionCodec2Error as error:
            said = re.search(
                r"(?:move of|move|bend) (\S+) .* (?:limit of|to) ([\d.]+\d)", str(error)
            )
            assert abs(float(said[1])) > float(said[2]) == pytest.approx(reach, rel=1e-5)
            refusals += 1
    assert 30 < refusals < 150
