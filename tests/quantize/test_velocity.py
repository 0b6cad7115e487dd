import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Linear, Rotation
from tests.motion import random_row, wander


def driving(frames=300):
    random = np.random.default_rng(0)
    is_moving = np.repeat(random.random((frames // 10, 2)) < 0.6, 10, axis=0)
    return np.clip(wander(random, frames, 2), -0.5, 0.7) * is_moving


@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.parametrize("limits", [None, (-1.0, 1.4)])
def test_each_value_keeps_the_tolerance_and_zero_is_exact(backend, limits, fitted):
    space = ActionSpace([Linear([0, 1], 0.013, "velocity", scale=2, limits=limits)])
    codec, chunks = ActionCodec2(space, backend), driving().reshape(-1, 30, 2)
    if fitted:
        codec.fit(chunks, horizon=30, vocab_size=200, progress=False)
    rows = codec.encode(chunks)
    decoded = codec.decode(rows, 30)
    assert np.abs(decoded - chunks).max() * 2 <= 0.013
    assert (chunks == 0).any() and not decoded[chunks == 0].any()
    assert not codec.decode(rows, 30, smooth=True)[chunks == 0].any()
    assert rows == codec.with_definition(codec.engine.definition).encode(chunks, chunks[:, 0] + 9)
    assert rows == ActionCodec2.from_definition(codec.engine.definition, "numpy").encode(chunks)


def test_a_steady_speed_decodes_steadily():
    codec = ActionCodec2(ActionSpace([Linear([0], 0.01, "velocity")]))
    decoded = codec.decode(codec.encode(np.full((30, 1), 0.05)), 30)
    assert np.ptp(decoded) == 0 and decoded[0, 0, 0] == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("rates", [{}, {"codec_fps": 10}, {"codec_fps": 45}])
def test_random_rows_keep_the_limits_and_stop_when_cut(backend, rates):
    space = ActionSpace([Linear([0, 1], 0.01, "velocity", limits=([-0.3, 0], 0.3))])
    codec, random = ActionCodec2(space, backend, **rates), np.random.default_rng(0)
    rows = [random_row(codec.grammar(20, fps=30), random)[0] for _ in range(20)]
    batch = codec.batch_decode(rows, 20, complete=False, fps=30, dtype="float64")
    assert batch.actions.max() == pytest.approx(0.3) and batch.actions.max() <= 0.3
    assert (batch.actions.min(axis=(0, 1)) >= [-0.3, 0]).all()
    assert not batch.actions[np.arange(20) >= batch.frames[:, None]].any()


def test_it_is_saved(tmp_path):
    codec = ActionCodec2(ActionSpace.infer([driving()], "velocity"))
    codec.save_pretrained(tmp_path, code=False)
    loaded = ActionCodec2.from_pretrained(tmp_path)
    assert loaded.action_space.components[0].mode == "velocity"
    assert loaded.encode(driving()) == codec.encode(driving())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Linear([0], 0.1, "velocity", order=2), "takes only scale, unit, limits"),
        (lambda: Linear([0], 0.1, "velocity", anchor=1), "takes only"),
        (lambda: Linear([0], 0.1, "velocity", primitives="waypoint"), "takes only"),
        (lambda: Linear([0], 0.1, "velocity", limits=(1, 2)), "could never stop"),
        (lambda: Rotation([0, 1, 2], 0.1, "velocity"), "three independent numbers"),
        (lambda: Linear([0], 0.1, max_action=1), 'is for mode="delta"'),
        (lambda: Linear([0], 0.1, "delta", max_action=1, max_step=1), "no max_step"),
        (lambda: Rotation([0, 1, 2], 0.1, "delta", max_action=3), "at most 1.8 rad"),
    ],
)
def test_options_that_cannot_keep_their_promise_are_refused(make, message):
    with pytest.raises(ActionCodec2Error, match=message):
        make()


@pytest.mark.parametrize("fps", [10, 30])
def test_max_action_is_refused_where_resampling_would_break_it(fps, backend):
    codec, chunk = ActionCodec2("libero_v2", backend, codec_fps=20), np.ones((4, 7))
    chunk[:, 3:6] = 0
    rows = codec.encode(chunk, fps=20)
    assert codec.decode(rows, 4, fps=20).max() <= 1
    for call in (
        lambda: codec.encode(chunk, fps=fps),
        lambda: codec.decode(rows, 4, fps=fps),
        lambda: codec.stream(4, fps=fps),
        lambda: codec.executor(4, fps=fps),
    ):
        with pytest.raises(ActionCodec2Error, match=f"max_action .* cannot be kept at fps={fps}"):
            call()
