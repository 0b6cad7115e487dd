"""Cases in which an anchor, resampling or rounding could hide wrong motion."""

import numpy as np
import pytest

from actioncodec2 import (
    ActionCodec2,
    ActionCodec2Error,
    ActionCodec2Warning,
    ActionSpace,
    Levels,
    Linear,
    Rotation,
)
from tests.motion import episodes_of


def codec_of(part, **options):
    return ActionCodec2(ActionSpace([part]), **options)


@pytest.mark.parametrize("rates", [{}, {"codec_fps": 10}])
def test_a_row_cut_before_its_first_frame_holds_the_state_not_the_anchor(backend, rates):
    codec, state = ActionCodec2("so101", backend, **rates), np.full(6, 80.0)
    assert (codec.decode([[]], 8, state, complete=False, fps=30) == 80).all()


def test_an_anchor_alone_is_no_position_to_hold():
    with pytest.raises(ActionCodec2Error, match="anchor is no position"):
        codec_of(Linear([0], 0.01, anchor=0)).decode([[]], 4, complete=False)
    turning = codec_of(Rotation(range(4), 0.02, representation="quat_wxyz", anchor=[1, 0, 0, 0]))
    assert (turning.decode([[]], 4, [0, 1, 0, 0], complete=False) == [0, 1, 0, 0]).all()
    with pytest.raises(ActionCodec2Error, match="zero quaternion"):
        turning.decode([[]], 4, np.zeros(4), complete=False)


@pytest.mark.parametrize("codec_fps", [10, 90])
def test_resampling_does_not_ramp_in_from_an_anchor(codec_fps):
    codec, actions = ActionCodec2("so101", codec_fps=codec_fps), np.full((9, 6), 80.0)
    assert codec.measure_error(actions, actions[0], fps=30).max() <= 1


def test_frames_that_resampling_drops_are_still_checked():
    spike = np.array([0, 5, 0, 0, 0, 0.0])[:, None]
    with pytest.raises(ActionCodec2Error, match="frame 1.*outside the limits"):
        codec_of(Linear([0], 0.005, limits=(-1, 1)), codec_fps=10).encode(spike, [0], fps=30)
    with pytest.raises(ActionCodec2Error, match="frame 1.*from every level"):
        codec_of(Levels([0], [0, 1], tolerance=0.1), codec_fps=10).encode(spike, fps=30)
    degrees = np.tile([0, 0, 0, 0, 0, 20.0, 1], (6, 1))
    with pytest.warns(ActionCodec2Warning, match="column 5"):
        ActionCodec2("single_eef_delta", codec_fps=15).encode(degrees, fps=30)


def test_limits_hold_between_the_codecs_frames():
    codec = codec_of(Linear([0], 0.005, limits=(-1, 1)), codec_fps=10)
    rows = codec.encode(np.full((6, 1), 0.99), [1.3], fps=30)
    assert codec.decode(rows, 6, [1.3], fps=30).max() <= 1


def test_a_half_turn_within_one_of_the_codecs_frames_is_refused():
    codec = codec_of(Rotation(range(3), 0.02, "delta"), codec_fps=5)
    with pytest.raises(ActionCodec2Error, match="direction is lost"):
        codec.encode(np.tile([0, 0, 0.6], (12, 1)), fps=30)
    back = codec.decode(codec.encode(np.tile([0, 0, 0.5], (12, 1)), fps=30), 12, fps=30)
    np.testing.assert_allclose(back[0, :, 2], 0.5, atol=0.01)


def test_errors_name_the_callers_frame():
    jump = np.where(np.arange(30) < 26, 0, 5.0)[:, None]
    with pytest.raises(ActionCodec2Error, match="frame 26"):
        codec_of(Linear([0], 0.01, max_step=1), codec_fps=10).encode(jump, [0], fps=30)


def test_turns_in_degrees_warn_once_fitted(backend):
    turns = [np.diff(episode, axis=0) for episode in episodes_of(3)]
    codec = codec_of(Rotation(range(3), 0.01, "delta"), backend=backend)
    codec.fit(turns, horizon=8, vocab_size=200, progress=False)
    with pytest.warns(ActionCodec2Warning, match="other units"):
        codec.encode(np.degrees(np.full((8, 3), 0.02)))


def test_joints_in_radians_warn_though_the_gripper_keeps_its_units(backend):
    episodes = [60 + 20 * episode for episode in episodes_of(6)]
    codec = codec_of(Linear(range(6), 0.5), backend=backend)
    codec.fit(episodes, horizon=8, vocab_size=300, progress=False)
    chunk = episodes[0][:8] * [*[np.pi / 180] * 5, 1]
    with pytest.warns(ActionCodec2Warning, match="far smaller"):
        codec.encode(chunk, episodes[0][0])
    with pytest.raises(ActionCodec2Error, match="far smaller"):
        codec.encode(chunk, chunk[0])


def test_smoothing_allows_for_rounding_far_from_zero():
    codec = codec_of(Linear([0], 1e-3))
    actions = 130 + np.random.default_rng(0).normal(0, 0.004, (200, 30, 1))
    rows, state = codec.encode(actions, actions[:, 0]), actions[:, 0]
    moved = codec.decode(rows, 30, state, smooth=True) - codec.decode(rows, 30, state)
    assert 0.4e-3 < abs(moved).max() <= 0.5e-3


def test_the_real_limit_of_a_custom_table_is_named():
    part = Linear([0], 0.01, "delta", max_step=0.05, primitives=np.arange(-5, 6) * 0.019)
    with pytest.raises(ActionCodec2Error, match="longest primitive is 0.038"):
        codec_of(part).encode(np.full((8, 1), 0.045))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda codec: codec.encode([np.ma.masked_less(np.eye(2), 1)], [0, 0]), "masked"),
        (lambda codec: codec(np.eye(2), [0, 0], truncation=True), "never cut"),
        (lambda codec: codec.decode([[]], 2, [0, 0], smooth=np.ones(2)), "True or False"),
        (lambda codec: codec.decode([[]], 2, [0, 0], dtype="(2,"), "dtype"),
        (lambda codec: Levels([0], [2**24, 2**24 + 1]), "float32"),
        (lambda codec: Linear([0], 0.005, "delta", limits=(0, 1e-6)), "too close"),
    ],
)
def test_odd_arguments_are_refused_by_name(call, message):
    with pytest.raises(ActionCodec2Error, match=message):
        call(ActionCodec2("pusht"))
