"""What is sent when no frame is there: in `decode` and in streams."""

import pickle
from functools import cache

import numpy as np
import pytest

from actioncodec2 import (
    ActionCodec2,
    ActionCodec2Error,
    ActionSpace,
    Levels,
    Linear,
    Rotation,
)
from tests.motion import episodes_of, random_row
from tests.small_codecs import FPS, SPACES, chunk_of, small_codec

GRIPPERS = {
    "plain": Linear([0], 0.001),
    "anchored": Linear([0], 0.001, anchor=0),
    "waypoints": Linear([0], 0.001, primitives="waypoint"),
    "offset": Linear([0], 0.001, "offset"),
    "levels": Levels([0], [0.22, 1]),
    "anchored levels": Levels([0], [0.22, 1], anchor=1),
}
COMMANDED, BLOCKED = 0.22, 0.6


@pytest.mark.parametrize("rates", [{}, {"codec_fps": 10}])
@pytest.mark.parametrize("name", GRIPPERS)
def test_a_blocked_gripper_is_never_told_its_observed_position(backend, name, rates):
    codec = ActionCodec2(ActionSpace([GRIPPERS[name]]), backend, **rates)
    base = BLOCKED if name == "offset" else 0
    cut = codec.decode([[]], 6, [BLOCKED], complete=False, last_command=[COMMANDED], fps=30)
    assert cut + base == pytest.approx(COMMANDED)
    stream = codec.stream(6, [1.0], fps=30)
    for token in codec.encode(np.full((6, 1), COMMANDED - (name == "offset")), [1.0], fps=30)[0]:
        stream.push(token)
    stream.finish()
    # A plan that is dropped before it starts passes the last command on.
    following = stream.replan(6, current_state=[0.7]).replan(0, current_state=[BLOCKED])
    assert following.abort() + base == pytest.approx(COMMANDED, abs=0.001)


@pytest.mark.parametrize("mode", ["absolute", "offset"])
def test_an_orientation_holds_its_last_command(mode):
    codec = ActionCodec2(ActionSpace([Rotation(range(3), 0.01, mode)]))
    cut = codec.decode([[]], 2, [0, 0, 0.5], complete=False, last_command=[0, 0, 0.7])
    assert cut[0, 1] == pytest.approx([0, 0, 0.7 if mode == "absolute" else 0.2])


def test_only_rows_with_no_frame_take_the_last_command():
    codec = small_codec("gripper")
    chunk, state = chunk_of(codec)
    rows, last = [codec.encode(chunk, state)[0], []], [4, 3, 1, 2]
    batch = codec.batch_decode(rows, 10, state, complete=False, last_command=last)
    assert (batch.actions[0] == codec.decode(rows[:1], 10, state, complete=False)).all()
    assert (batch.actions[1] == last).all()
    with pytest.raises(ActionCodec2Error, match="last_command.*nan"):
        codec.decode(rows, 10, state, complete=False, last_command=[np.nan] * 4)


@pytest.mark.parametrize("name", ["resampled", "resampled turns"])
def test_a_resampled_row_holds_from_its_first_open_frame(name):
    codec = small_codec(name)
    chunk, state = chunk_of(codec, 20)
    (row,) = codec.encode(chunk, state, fps=FPS)
    batch = codec.batch_decode(
        [row[:n] for n in range(len(row))], 20, state, complete=False, fps=FPS
    )
    for actions, moved in zip(batch.actions[..., :3], batch.frames, strict=True):
        assert actions[moved:] - (actions[moved - 1] if moved else state[:3]) == pytest.approx(
            0, abs=1e-6
        )


@cache
def fitted_on_states():
    episodes = episodes_of(2)
    codec = ActionCodec2(ActionSpace([Linear([0, 1], 0.01)]))
    return codec.fit(episodes, 30, 5, 100, [e - 0.1 for e in episodes], progress=False)


@pytest.mark.filterwarnings("error")
def test_anchored_columns_need_no_state_to_replan():
    episodes, codec = episodes_of(2), ActionCodec2(ActionSpace([Linear([0, 1], 0.01, anchor=0)]))
    codec.fit(episodes, 30, 5, 100, [e - 0.1 for e in episodes], progress=False)
    codec.executor(5, episodes[0][0], last_command=episodes[0][0]).begin()
    codec.stream(5).replan(0)


def test_a_codec_fitted_on_states_does_not_guess():
    codec = fitted_on_states()
    stream = codec.stream(5, [0, 0])
    stream.finish(complete=True)
    with pytest.raises(ActionCodec2Error, match="add up from chunk to chunk. Pass current_state"):
        stream.replan(5)
    with pytest.raises(ActionCodec2Error, match=r"begin\(\) has no current_state"):
        codec.executor(5, [0, 0], last_command=[0, 0]).begin()
    with pytest.raises(ActionCodec2Error, match="Pass last_command"):
        codec.decode([[]], 5, [0, 0], complete=False)
    stream.replan(5, current_state=[1, 1]).abort()


@pytest.mark.parametrize("codec_fps", [10, 20, 45])
@pytest.mark.parametrize("part", [Linear(range(3), 0.01), Rotation(range(3), 0.01)])
@pytest.mark.parametrize("lag", [0, 8])
def test_a_lagging_state_does_not_drag_the_first_resampled_frames(part, codec_fps, lag):
    codec, step = ActionCodec2(ActionSpace([part]), codec_fps=codec_fps), np.array([0.04, 0, 0])
    actions = np.arange(1, 31)[:, None] * step
    assert codec.measure_error(actions, -lag * step, fps=30).max() < 2.5


@pytest.mark.parametrize("name", SPACES)
def test_grammars_states_and_streams_reach_a_worker(name, backend):
    codec, random = small_codec(name, backend), np.random.default_rng(1)
    grammar, state = codec.grammar(10, fps=FPS, max_tokens=60), chunk_of(codec)[1]
    row, place = random_row(grammar, random, stop=0.02)
    copy, moved = (pickle.loads(pickle.dumps(each)) for each in (grammar, place))
    assert np.array_equal(copy.mask(moved), grammar.mask(place))
    assert copy.is_truncated(place) == grammar.is_truncated(moved) == grammar.is_truncated(place)
    stream = codec.stream(10, state, fps=FPS, max_tokens=60, last_command=state)
    for token in row:
        stream.push(token)
    twin = pickle.loads(pickle.dumps(stream))
    assert np.array_equal(twin.frames, stream.frames) and twin.tokens == row
    assert np.array_equal(twin.finish(), stream.finish())
    assert pickle.loads(pickle.dumps(stream)).ended


def test_a_state_moves_between_backends(native):
    fast, slow = (small_codec("tracks", backend).grammar(10) for backend in ("native", "numpy"))
    row, place = random_row(fast, np.random.default_rng(0))
    assert np.array_equal(slow.mask(place), fast.mask(place))
    earlier = slow.advance(slow.initial(), row[0])
    assert fast.advance(earlier, row[1]).tokens == row[:2]
