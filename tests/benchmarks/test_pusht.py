"""The Push-T loop against gym-pusht itself and the demonstrations, and the example."""

import numpy as np
import pytest

pytest.importorskip("gym_pusht")

from gym_pusht.envs.pusht import PushTEnv

from benchmarks.policy import pusht
from benchmarks.policy.simulator import Table, rewards


def shove(observations, anchors, rollouts):
    """Head for the block, whose place is the third and fourth feature."""
    ahead = np.linspace(0.1, 1, 10)[:, None] * (observations[:, 2:4] - anchors)[:, None]
    return anchors[:, None] + ahead


def replay(actions, first):
    table = Table(0)
    # The angle goes first: gym-pusht's own reset_to_state would move the block as it turns it.
    table.env.block.angle = float(first[4])
    table.env.block.position = first[2:4].tolist()
    table.env.agent.position = first[:2].tolist()
    return np.array([table.push(*action) for action in actions.tolist()])


def test_a_rollout_has_the_states_and_rewards_of_gym_pusht(monkeypatch):
    monkeypatch.setattr(pusht, "MAX_STEPS", 44)
    sent = []

    def actor(observations, anchors, rollouts):
        sent.append(shove(observations, anchors, rollouts)[:, :8].clip(0, 512))
        return sent[-1]

    scores, states = pusht.roll_out(actor, range(4))
    assert scores.max() > 0.1 and np.ptp(states[:, :, 2], axis=1).max() > 10
    for start, actions in enumerate(np.hstack(sent)):
        env = PushTEnv()
        env.reset(seed=start)
        steps = [env.step(action) for action in actions[:44]]
        np.testing.assert_allclose(states[start, 1:], [step[0] for step in steps], atol=1e-4)
        assert scores[start] == pytest.approx(max(step[1] for step in steps), abs=1e-6)


@pytest.mark.parametrize("failing", [[0, 2], [0, 1, 2, 3]])
def test_a_rollout_whose_actor_fails_scores_nothing(monkeypatch, failing):
    monkeypatch.setattr(pusht, "MAX_STEPS", 50)
    asked = []

    def actor(observations, anchors, rollouts):
        asked.append(rollouts)
        chunks = shove(observations, anchors, rollouts)
        chunks[np.isin(rollouts, failing) & (len(asked) == 4)] = np.nan
        return chunks

    expected = pusht.roll_out(shove, range(4))[0]
    assert expected[failing].any()
    expected[failing] = 0
    assert pusht.roll_out(actor, range(4))[0] == pytest.approx(expected)


def test_demonstrations_and_their_mirror_images_replay_in_the_simulator(test_data):
    pytest.importorskip("zarr")
    recorded = pusht.read(test_data)[:10]
    for episodes in (recorded, [pusht.mirrored(*episode) for episode in recorded]):
        errors, scores = [], []
        for actions, states in episodes:
            replayed = replay(actions[:-1], states[0])
            errors.append(np.abs(replayed - states[1:])[:, :4].max())
            scores.append(rewards(replayed[:, 2:]).max())
        assert np.median(errors) < 2 and np.median(scores) > 0.85


def test_the_example_runs_from_an_archive_to_a_picture(tmp_path, monkeypatch, capsys):
    zarr = pytest.importorskip("zarr")
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    image = pytest.importorskip("PIL.Image")
    from examples import pusht_policy

    monkeypatch.setattr(pusht, "MAX_STEPS", 40)
    monkeypatch.setattr(pusht_policy, "FRAMES", 20)
    states = pusht.roll_out(shove, range(6))[1]
    archive = zarr.open_group(str(tmp_path / pusht.ARCHIVE), mode="w")
    archive["data/state"] = states[:, :-1].reshape(-1, 5)
    archive["data/action"] = states[:, 1:, :2].reshape(-1, 2)
    archive["meta/episode_ends"] = 40 * np.arange(1, 7)
    picture = tmp_path / "rollout.png"
    scores = pusht_policy.main(
        [str(tmp_path / pusht.ARCHIVE), "--steps", "5", "--starts", "3", "--picture", str(picture)]
    )
    assert scores.shape == (3,) and f"coverage {scores.mean():.2f}" in capsys.readouterr().out
    with image.open(picture) as strip:
        assert len(strip.getcolors(2**16)) > 5


def test_a_folder_without_the_archive_is_named(tmp_path):
    with pytest.raises(SystemExit, match="holds no pusht_cchi_v7_replay.zarr"):
        pusht.read(tmp_path)
