"""Fitting, encoding and decoding linear columns and levels."""

import json
import pickle
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Levels, Linear
from tests.motion import chunks_of, episodes_of, joint_codec, positions, wander

MODES = ["absolute", "delta", "offset"]
pytestmark = pytest.mark.filterwarnings("ignore:Values of:actioncodec2.ActionCodec2Warning")


def with_gripper(episodes, mode):
    steps = [np.diff(e, axis=0, prepend=e[:1]) if mode == "delta" else e for e in episodes]
    return [np.c_[step, e[:, 0] > e[:, 0].mean()] for step, e in zip(steps, episodes, strict=True)]


@cache
def fitted(mode, width, backend):
    tolerance = np.linspace(0.004, 0.02, width)
    space = ActionSpace([Linear(range(width), tolerance, mode, scale=0.5), Levels([width], [0, 1])])
    episodes = with_gripper(episodes_of(width, count=3, frames=50), mode)
    return ActionCodec2(space, backend).fit(episodes, horizon=10, vocab_size=600, progress=False)


@st.composite
def batches(draw):
    mode, width = draw(st.sampled_from(MODES)), draw(st.sampled_from([1, 3, 12]))
    frames = draw(st.sampled_from([1, 2, 7, 30, 57, 64, 65, 130]))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    speed = draw(st.sampled_from([0, 0.003, 0.02, 0.03]))
    paths = np.stack(
        with_gripper([wander(random, frames + 1, width, speed) for _ in range(3)], mode)
    )
    if mode == "offset":
        paths[:, :, :width] -= paths[:, :1, :width]
    if draw(st.booleans()):
        paths = paths.round(2)
    paths = paths.astype(draw(st.sampled_from([np.float32, np.float64])))
    return mode, width, paths[:, 1:], paths[:, 0], draw(st.sampled_from(["shortest", "merge"]))


@given(batches())
def test_every_frame_is_within_its_tolerance(backend, batch):
    mode, width, actions, state, parse = batch
    codec = fitted(mode, width, backend)
    back = codec.decode(codec.encode(actions, state, parse=parse), actions.shape[1], state)
    assert (back.shape, back.dtype) == (actions.shape, np.float32)
    error = np.abs(positions(back, mode) - positions(actions, mode))[..., :width] * 0.5
    assert (error <= np.linspace(0.004, 0.02, width)).all()
    assert (back[..., width] == actions[..., width]).all()


@given(batches())
def test_a_batch_equals_its_chunks(backend, batch):
    mode, width, actions, state, parse = batch
    codec = fitted(mode, width, backend)
    rows = codec.encode(actions, state, parse=parse)
    back = codec.decode(rows, actions.shape[1], state)
    for at, row in enumerate(rows):
        assert codec.encode(actions[at], state[at], parse=parse) == [row]
        assert np.array_equal(codec.decode(row or [row], actions.shape[1], state[at])[0], back[at])


@given(batches())
def test_backends_give_the_same_ids_and_values(native, batch):
    mode, width, actions, state, parse = batch
    fast, slow = fitted(mode, width, "native"), fitted(mode, width, "numpy")
    assert fast.fingerprint == slow.fingerprint
    rows = fast.encode(actions, state, parse=parse)
    assert rows == slow.encode(actions, state, parse=parse)
    values = [codec.decode(rows, actions.shape[1], state) for codec in (fast, slow)]
    assert np.array_equal(*values)


def test_the_search_is_shorter_than_merge_order_and_means_the_same():
    codec = joint_codec(6, vocab_size=800)
    actions, state = chunks_of(episodes_of(6, seed=1), 20)
    short, merged = (codec.encode(actions, state, parse=parse) for parse in ("shortest", "merge"))
    assert all(len(a) <= len(b) for a, b in zip(short, merged, strict=True))
    assert sum(map(len, short)) < 0.97 * sum(map(len, merged))
    assert np.array_equal(codec.decode(short, 20, state), codec.decode(merged, 20, state))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("tolerance", [0.05, 1e-4])
def test_a_jump_of_twice_the_range_is_coded(backend, mode, tolerance):
    episodes = episodes_of(2, count=2, frames=30)
    space = ActionSpace([Linear([0, 1], tolerance, mode)])
    codec = ActionCodec2(space, backend).fit(episodes, horizon=5, vocab_size=300, progress=False)
    jump = 2 * np.ptp(np.concatenate(episodes), axis=0)
    actions = np.array([[0 * jump, jump, 0 * jump, -jump]])
    back = codec.decode(codec.encode(actions, np.zeros(2)), 4, np.zeros(2))
    assert np.abs(positions(back, mode) - positions(actions, mode)).max() <= tolerance


def test_a_jump_past_the_tables_is_refused_by_name(backend):
    codec = joint_codec(backend=backend)
    actions = np.zeros((3, 6, 3))
    actions[2, 4:, 1] = 100
    with pytest.raises(
        ActionCodec2Error, match=r"Chunk 2, frame 4, column 1: a move of 100 .*limit"
    ):
        codec.encode(actions, np.zeros(3))


@pytest.mark.parametrize("width", [1, 8, 9, 26, 128])
def test_any_width_with_constant_columns(width):
    episodes = episodes_of(width, count=2, frames=40)
    for episode in episodes:
        episode[:, ::3] = 1.25
    codec = ActionCodec2(ActionSpace.infer(episodes)).fit(episodes, fps=10, progress=False)
    actions, state = chunks_of(episodes, 10)
    rows = codec.encode(actions, state)
    back = codec.decode(rows, 10, state)
    assert (np.abs(back.astype(float) - actions) <= codec.action_space.tolerances).all()
    assert (back[..., ::3] == 1.25).all()
    assert max(max(row, default=0) for row in rows) < codec.vocab_size <= 2048


def test_tracks_with_many_levels_and_a_small_vocabulary(backend):
    random = np.random.default_rng(0)
    space = ActionSpace([Levels(range(9), [0, 0.5, 1]), Linear(range(9, 20), 0.01)])
    episodes = [np.c_[random.integers(0, 3, (60, 9)) / 2, e] for e in episodes_of(11, count=2)]
    codec = ActionCodec2(space, backend).fit(episodes, horizon=6, vocab_size=256, progress=False)
    assert codec.vocab_size == 256
    assert codec.measure_error(*chunks_of(episodes, 6)).max() <= 1


def test_saving_and_pickling_keep_ids_and_values(backend, tmp_path):
    codec = fitted("absolute", 12, backend)
    actions, state = chunks_of(with_gripper(episodes_of(12, seed=3), "absolute"), 10)
    rows = codec.encode(actions, state)
    codec.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "sparse_bpe.json").read_text())["format_version"] == 1
    for copy in (ActionCodec2.from_pretrained(tmp_path), pickle.loads(pickle.dumps(codec))):
        assert (copy.fingerprint, copy.fit_summary) == (codec.fingerprint, codec.fit_summary)
        assert copy.encode(actions, state) == rows
        assert np.array_equal(copy.decode(rows, 10, state), codec.decode(rows, 10, state))


def test_fit_reads_generators_and_short_episodes_and_shows_progress(capsys):
    episodes = [*episodes_of(2, frames=30), *episodes_of(2, frames=4), np.zeros((0, 2))]
    codec = ActionCodec2(ActionSpace([Linear([0, 1], 0.01)]))
    assert codec.fit(iter(episodes), fps=20, states=iter(episodes), vocab_size=200) is codec
    summary = codec.fit_summary
    assert (summary.episodes, summary.frames, summary.windows) == (9, 136, 4 * 6 + 4)
    assert "Fitting" in capsys.readouterr().err


def test_a_sample_is_seeded_and_the_tables_still_reach_all_the_data():
    episodes = episodes_of(2, count=40, frames=300)
    episodes[17][150] = 40
    space = ActionSpace([Linear([0, 1], 0.01)])
    first, again, other = (
        ActionCodec2(space).fit(
            episodes, 10, None, 300, max_memory=2**20, seed=seed, progress=False
        )
        for seed in (0, 0, 1)
    )
    assert first.fingerprint == again.fingerprint != other.fingerprint
    assert first.fit_summary.windows < first.fit_summary.frames / 5
    assert first.measure_error(episodes[17][145:155], episodes[17][144]).max() <= 1


def test_float64_data_may_have_a_tolerance_that_float32_cannot_keep(backend):
    episodes = [1e4 + episode.astype(float) for episode in episodes_of(2, count=2)]
    codec = ActionCodec2(ActionSpace([Linear([0, 1], 1e-4)]), backend)
    with pytest.raises(ActionCodec2Error, match="column 0 .* finer than float32"):
        codec.fit([episode.astype(np.float32) for episode in episodes], 10, progress=False)
    with pytest.warns(UserWarning, match="float64"):
        codec.fit(episodes, 10, vocab_size=300, progress=False)
    actions, state = chunks_of(episodes, 10)
    rows = codec.encode(actions, state)
    assert np.abs(codec.decode(rows, 10, state, dtype=np.float64) - actions).max() <= 1e-4
    with pytest.raises(ActionCodec2Error, match="cannot keep"):
        codec.decode(rows, 10, state)


def test_inferred_tolerances_follow_each_column():
    ramp = np.linspace(0, 1, 5001)
    ticks = np.round(ramp * 20) / 2
    space = ActionSpace.infer([np.c_[200 * ramp, 0.04 * ramp, ticks, 0 * ramp]])
    assert space.tolerances[:3] == pytest.approx([1.96, 0.000392, 0.255])
    assert space.owner(2).quantum == 0.5
    assert space.tolerances[3] > 0


@pytest.mark.parametrize("horizon", [1, 9, 64, 130])
def test_the_portable_search_gives_the_same_ids(native, monkeypatch, horizon):
    actions, states = chunks_of(episodes_of(8, frames=150, seed=3), horizon, stride=19)
    usual = joint_codec(8, "native", 900).encode(actions, states)
    monkeypatch.setenv("ACTIONCODEC2_PORTABLE", "1")
    assert joint_codec(8, "native", 900).encode(actions, states) == usual
