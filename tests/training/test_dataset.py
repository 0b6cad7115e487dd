"""The datasets: their chunks, episode ends, noise and seeds."""

import pickle

import numpy as np
import pytest

from actioncodec2 import (
    ActionCodec2,
    ActionCodec2Error,
    ActionSpace,
    Linear,
    Rotation,
)
from actioncodec2.spaces.component import Start
from actioncodec2.training import ChunkDataset
from tests.motion import episodes_of
from tests.small_codecs import FPS, SPACES, recordings, small_codec


def dataset_of(name, **options):
    codec = small_codec(name)
    return ChunkDataset(codec, recordings(codec.action_space), **options)


def states_of(items):
    return np.array([item["current_state"] for item in items])


@pytest.mark.parametrize("name", [name for name in SPACES if "resampled" not in name])
def test_every_row_decodes_to_its_chunk_from_its_own_state(name):
    codec, dataset = small_codec(name), dataset_of(name, state_noise=3)
    assert len(dataset) == 150
    for item in dataset.__getitems__(range(0, 150, 7)):
        state, step = item["current_state"], item.get("previous_first_order")
        decoded = codec.decode([item["input_ids"]], 10, state, previous_first_order=step)
        start = Start(state[None].astype(float), None if step is None else step[None])
        assert codec.action_space.errors(item["actions"][None], decoded, start).max() <= 1


def test_a_resampling_codec_takes_the_rate_that_it_was_fitted_at():
    item = dataset_of("resampled")[5]
    rows = small_codec("resampled").encode(
        item["actions"], item["current_state"], fps=FPS, parse="merge"
    )
    assert [item["input_ids"]] == rows


def test_items_say_where_they_start_and_hold_still_past_the_end():
    episodes = recordings(small_codec("gripper").action_space)
    dataset = dataset_of("gripper", state_noise=0)
    item = dataset[97]
    assert (item["episode"], item["frame"]) == (1, 47)
    np.testing.assert_array_equal(item["actions"], episodes[1][[47, 48, *[49] * 8]])
    np.testing.assert_allclose(item["current_state"], episodes[1][46])
    assert item["action_is_pad"].tolist() == [False] * 3 + [True] * 7
    np.testing.assert_allclose(dataset[100]["current_state"], episodes[2][0])
    assert dataset[-1]["frame"] == 49 and len(list(dataset)) == 150
    increments = dataset_of("deltas")[47]["actions"]
    assert increments[2].all() and not increments[3:].any()


def test_noise_has_its_size_and_spares_levels_and_anchored_columns():
    clean = dataset_of("gripper", state_noise=0)[20]["current_state"]
    noise = states_of(dataset_of("gripper", state_noise=3).__getitems__([20] * 2000)) - clean
    second = dataset_of("gripper", state_noise=[0, 3, 3, 3])[20]["current_state"]
    assert (second != clean).tolist() == [False, True, False, False]
    # A spread that is uniform up to 3 tolerances has a mean square of 3.
    np.testing.assert_allclose(noise.std(axis=0) / 0.02, [3**0.5, 3**0.5, 0, 0], atol=0.12)


@pytest.mark.parametrize("mode", ["absolute", "offset"])
def test_rotations_and_offsets_lead_to_the_recorded_poses(mode):
    def space(mode):
        turn = Rotation([1, 2, 3], 0.02, mode)
        return ActionSpace([Linear([0], 0.02, mode, scale=2), turn])

    episodes = episodes_of(4, count=2, frames=40)
    codec = ActionCodec2(space(mode)).fit(episodes, None, 8, 200, episodes, progress=False)
    item = ChunkDataset(codec, episodes, states=episodes, state_noise=4)[11]
    start = Start(item["current_state"][None].astype(float))
    assert (np.abs(start.state - episodes[0][11]) > 1e-5).all()
    paths = space(mode).to_trajectories(codec.decode([item["input_ids"]], 8, start.state), start)
    poses = space("absolute").to_actions(paths, start)
    assert space("absolute").errors(episodes[0][None, 11:19], poses, start).max() <= 1.001


def test_noise_keeps_to_limits_and_gives_way_to_a_speed_limit():
    part = Linear([0], 0.01, limits=(0, 1), max_step=0.03)
    episode = np.linspace(0.001, 0.2, 30)[:, None]
    dataset = ChunkDataset(ActionCodec2(ActionSpace([part])), [episode], 5, state_noise=10)
    states = states_of(dataset.__getitems__([1] * 200))
    assert states.min() >= 0 and 0.02 < states.max() < 0.05
    episode[20:] += 0.5
    with pytest.raises(ActionCodec2Error, match="Episode 0, frame 20"):
        ChunkDataset(ActionCodec2(ActionSpace([part])), [episode], 5)[18]


def test_noise_is_new_at_each_reading_and_follows_the_seed():
    first, again, other = (dataset_of("joints", seed=seed) for seed in (1, 1, 2))
    read = states_of([first[3], first[3]])
    assert (read[0] != read[1]).all() and (read[0] != other[3]["current_state"]).all()
    np.testing.assert_array_equal(states_of([again[3], again[3]]), read)
    assert pickle.loads(pickle.dumps(first))[9]["input_ids"] == first[9]["input_ids"]


def test_workers_draw_different_noise_in_each_epoch_and_the_same_for_a_seed():
    torch = pytest.importorskip("torch")

    def epochs(context, workers, count):
        options = {"num_workers": workers, "collate_fn": list, "multiprocessing_context": context}
        generator = torch.Generator().manual_seed(0)
        loader = torch.utils.data.DataLoader(
            dataset_of("joints"), sampler=[3, 3], generator=generator, **options
        )
        return np.concatenate([states_of(batch) for _ in range(count) for batch in loader])

    forked = epochs("fork", 2, 2)
    assert len(np.unique(forked, axis=0)) == 4
    np.testing.assert_array_equal(epochs("spawn", 1, 1)[0], forked[0])


def lerobot_item(codec):
    episode = recordings(codec.action_space)[0].astype(np.float32)
    return {
        "action": episode[5:15].copy(),
        "action_is_pad": np.arange(10) >= 6,
        "observation.state": episode[3:5].copy(),
        "episode_index": np.int64(4),
        "frame_index": np.int64(5),
        "task": "wave",
    }


def test_a_wrapped_item_keeps_its_fields_and_shows_the_noisy_state():
    torch = pytest.importorskip("torch")
    codec = small_codec("joints")
    plain = lerobot_item(codec)
    given = {k: v if k == "task" else torch.tensor(v) for k, v in plain.items()}
    (item,) = ChunkDataset.wrap(codec, [given], state_is_command=True)
    assert (item["task"], item["episode"], item["frame"]) == ("wave", 4, 5)
    older, latest = item["observation.state"].numpy()
    assert (latest == item["current_state"]).all() and (
        latest != plain["observation.state"][1]
    ).all()
    assert (older == plain["observation.state"][0]).all()
    assert (given["observation.state"].numpy() == plain["observation.state"]).all()
    decoded = codec.decode([item["input_ids"]], 10, latest)[0]
    np.testing.assert_allclose(decoded, plain["action"][np.minimum(range(10), 5)], atol=0.02)


def test_padded_increments_do_not_move_the_robot():
    codec = small_codec("deltas")
    item = ChunkDataset.wrap(codec, [lerobot_item(codec)], state_key=None)[0]
    assert item["action"][6:].any(axis=1).all() and not item["actions"][6:].any()
    assert np.abs(codec.decode([item["input_ids"]], 10)[0, 6:]).max() < 1e-6


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"action_key": "actions"}, "set action_key"),
        ({}, {"state_key": None}, "pass state_key"),
        ({}, {"state_noise": -1}, "0 or more"),
        ({}, {"state_noise": [1, 2]}, "each of the 3 columns"),
        ({}, {"parse": "random"}, "choose one of"),
        ({"action": np.zeros(3)}, {}, "delta_timestamps"),
        ({"action_is_pad": [True]}, {}, r"must be \(10,\)"),
        ({"observation.state": np.zeros(7)}, {}, r"must be \(3,\)"),
        ({"action": np.full((10, 3), np.nan)}, {}, "finite"),
    ],
)
def test_bad_input_is_named(changes, options, message):
    codec = small_codec("joints")
    with pytest.raises(ActionCodec2Error, match=message):
        ChunkDataset.wrap(codec, [lerobot_item(codec) | changes], state_is_command=True, **options)[
            0
        ]


def test_a_dataset_that_knows_its_rate_is_resampled_from_that():
    class Timed(list):
        fps = 2 * FPS

    codec = small_codec("resampled")
    episodes = Timed(recordings(codec.action_space))
    frames = Timed([{"action": episodes[0][5:15], "observation.state": episodes[0][4]}])
    for item in (
        ChunkDataset(codec, episodes)[5],
        ChunkDataset.wrap(codec, frames, state_is_command=True)[0],
    ):
        rows = codec.encode(item["actions"], item["current_state"], fps=2 * FPS, parse="merge")
        assert [item["input_ids"]] == rows


@pytest.mark.parametrize("mode", ["absolute", "offset"])
def test_chunks_start_from_the_kind_of_state_that_was_fitted(mode):
    episodes = episodes_of(2, count=2, frames=30)
    items = [{"action": episodes[0][5:13], "observation.state": episodes[0][4]}]
    codec = ActionCodec2(ActionSpace([Linear([0, 1], 0.02, mode)]))
    codec.fit(episodes, horizon=8, vocab_size=200, states=episodes, progress=False)
    with pytest.raises(ActionCodec2Error, match="Pass states="):
        ChunkDataset(codec, episodes)
    with pytest.raises(ActionCodec2Error, match="leave out state_is_command"):
        ChunkDataset.wrap(codec, items, state_is_command=True)
    assert ChunkDataset.wrap(codec, items)[0]["input_ids"]
    codec.fit(episodes, horizon=8, vocab_size=200, progress=False)
    with pytest.raises(ActionCodec2Error, match="Leave out states="):
        ChunkDataset(codec, episodes, states=episodes)
    with pytest.raises(ActionCodec2Error, match="state_is_command=True"):
        ChunkDataset.wrap(codec, items)


def test_states_in_other_units_are_refused_with_their_episode():
    episodes = [episode + 1 for episode in episodes_of(2, count=2, frames=30)]
    codec = ActionCodec2(ActionSpace([Linear([0, 1], 0.02)]))
    codec.fit(episodes, horizon=8, vocab_size=200, states=episodes, progress=False)
    with pytest.raises(ActionCodec2Error, match="Episode 1, frame 3.* other units"):
        ChunkDataset(codec, episodes, states=np.degrees(episodes))[33]


@pytest.mark.parametrize(
    "part", [Linear([0], 0.001, "acceleration"), Rotation(range(3), 0.001, "acceleration")]
)
def test_accelerations_are_coded_from_the_speed_that_the_robot_has(part):
    episode = 0.004 * np.cos(np.arange(120)[:, None] / 20) * np.eye(1, len(part.columns))
    codec = ActionCodec2(ActionSpace([part])).fit([episode], 10, vocab_size=200, progress=False)
    dataset = ChunkDataset(codec, [episode])
    for frame in range(10, 110, 10):
        speed, row = episode[:frame].sum(axis=0), dataset[frame]["input_ids"]
        played = codec.decode([row], 10, previous_first_order=speed)[0]
        assert np.abs((played - episode[frame:][:10]).cumsum(0).cumsum(0)).max() <= 0.001


@pytest.mark.parametrize(
    ("part", "actions"),
    [
        (Linear([0], 0.005, "acceleration"), np.zeros((8, 1))),
        (Linear([0], 0.005, order=2), 0.05 * np.arange(1, 9)[:, None]),
    ],
)
def test_a_wrapped_item_must_bring_the_speed_that_its_row_counts_from(part, actions):
    codec, given = ActionCodec2(ActionSpace([part])), {"action": actions, "observation.state": [0]}
    with pytest.raises(ActionCodec2Error, match="has no 'previous_first_order'"):
        ChunkDataset.wrap(codec, [given])[0]
    (item,) = ChunkDataset.wrap(codec, [given | {"previous_first_order": [0.05]}], state_noise=0)
    rows = codec.encode(actions, [0], previous_first_order=[0.05], parse="merge")
    assert [item["input_ids"]] == rows and item["previous_first_order"] == 0.05


def test_with_no_state_an_item_does_not_give_its_first_action_away():
    codec, actions = ActionCodec2("libero_v2"), np.tile([0.1, 0, 0, 0, 0, 0, 1], (5, 1))
    items = [{"action": sign * actions, "observation.state": np.zeros(8)} for sign in (1, -1)]
    assert not states_of(ChunkDataset.wrap(codec, items, state_key=None)).any()
    with pytest.raises(ActionCodec2Error, match="pass state_key=None"):
        ChunkDataset.wrap(codec, items)[0]


@pytest.mark.parametrize("dtype", ["int64", "bfloat16"])
def test_a_coarse_state_is_shown_as_it_was_used(dtype):
    torch = pytest.importorskip("torch")
    state = torch.tensor([300, 400], dtype=getattr(torch, dtype))
    given = {"action": np.tile([310.0, 390.0], (4, 1)), "observation.state": state}
    (item,) = ChunkDataset.wrap(ActionCodec2("pusht"), [given])
    assert (item["observation.state"].numpy() == item["current_state"]).all()
