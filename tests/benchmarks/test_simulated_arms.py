"""The MuJoCo tasks, where their simulators are installed."""

from importlib.util import find_spec

import numpy as np
import pytest

pytest.importorskip("mujoco")

from benchmarks.policy.closed_loop import roll_out


@pytest.mark.skipif(not find_spec("gym_aloha"), reason="needs gym-aloha")
def test_a_demonstration_hands_the_cube_over_only_from_where_it_lay(test_data):
    from benchmarks.policy import aloha
    from benchmarks.policy.aloha_simulator import Workcell
    from benchmarks.protocol import corpus_folder, read_episodes

    recorded = read_episodes(corpus_folder(test_data) / aloha.CORPUS)[0]
    states = aloha.replayed(recorded)
    assert np.abs(states[:, :6] - recorded.states[:, :6]).mean() < 0.005
    cells = [Workcell(states[0, 14:17] + np.array([0, shift, 0])) for shift in (0, -0.1)]
    assert roll_out(lambda *_: np.array([recorded.actions] * 2), cells, aloha.FRAMES) == [1, 0]


def test_the_expert_picks_and_places_and_its_start_can_be_repeated():
    pytest.importorskip("metaworld")
    from benchmarks.policy import sawyer

    name, start = "pick-place-v3", sawyer.DEMONSTRATED[0]
    actions, _, succeeded = sawyer.demonstrate(name, start)
    assert succeeded
    for played, score in ((actions, 1), (actions * [1, 1, 1, 0], 0)):
        arms = [sawyer.Arm(name, start, 0)]
        assert roll_out(lambda *_, chunk=played: chunk[None], arms, len(played)) == [score]
