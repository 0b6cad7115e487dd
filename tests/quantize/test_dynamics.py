"""Second order, selection, custom tables, limits, speed limits, smoothing and resampling."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Levels, Linear, Rotation
from tests.motion import chunks_of, episodes_of, positions, random_row, wander

TABLE = [-0.09, -0.071, -0.052, -0.035, -0.02, -0.005, 0, 0.004, 0.02, 0.039, 0.058, 0.075, 0.09]


def codec_of(*components, backend="auto", **options):
    return ActionCodec2(ActionSpace(components), backend, **options)


def in_mode(path, mode):
    for _ in range({"delta": 1, "acceleration": 2}.get(mode, 0)):
        path = np.diff(path, axis=-2, prepend=0)
    return path


@st.composite
def cases(draw):
    options = {
        "mode": draw(st.sampled_from(["absolute", "delta", "offset", "acceleration"])),
        "order": draw(st.sampled_from([1, 2])),
        "selection": draw(st.sampled_from(["nearest", "smooth"])),
        "primitives": draw(st.sampled_from(["step", TABLE])),
        "max_step": draw(st.sampled_from([None, 0.08])),
        "limits": draw(st.sampled_from([None, (-0.05, 0.07), (None, [0.02, 0.3])])),
    }
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    path = wander(random, 41, 2, speed=0.008)
    path = np.clip(path[1:] - path[0], *(options["limits"] or (-9, 9)))
    return options, in_mode(path, options["mode"])


@given(cases())
def test_the_bound_holds_with_every_option(backend, case):
    options, actions = case
    codec = codec_of(Linear([0, 1], 0.01, **options), backend=backend)
    (back,) = codec.decode(codec.encode(actions, [0, 0]), 40, [0, 0])
    assert np.abs(positions(back - actions, options["mode"])).max() <= 0.01


@given(cases())
def test_backends_agree_with_every_option(native, case):
    options, actions = case
    fast, slow = (codec_of(Linear([0, 1], 0.01, **options), backend=b) for b in ("native", "numpy"))
    start = {"current_state": [0, 0]}
    if options["mode"] != "acceleration":
        start["previous_first_order"] = [0.01, -0.003]
    (row,) = fast.encode(actions, **start)
    assert [row] == slow.encode(actions, **start)
    rows, complete = [row, row[: len(row) // 2]], [True, False]
    assert np.array_equal(*(c.decode(rows, 40, complete=complete, **start) for c in (fast, slow)))


@given(cases(), st.booleans())
def test_no_legal_row_passes_a_position_or_speed_limit(backend, case, smooth):
    options = case[0] | {"limits": (-0.5, 0.7), "max_step": 0.05, "max_first_step": 0.2}
    codec = codec_of(Linear([0, 1], 0.01, **options), backend=backend)
    row, _ = random_row(codec.grammar(12), np.random.default_rng(len(str(case))))
    state = np.array([0.69, -0.45])
    back = positions(codec.decode([row], 12, state, smooth=smooth)[0], options["mode"])
    path = back if options["mode"] == "absolute" else back + state
    assert path.min() >= -0.5 and path.max() <= 0.7
    speeds = np.abs(np.diff(path, axis=0, prepend=[state]))
    assert speeds[0].max() <= 0.2 and speeds[1:].max() <= 0.05


@pytest.mark.parametrize("order", [1, 2])
def test_no_legal_row_turns_faster_than_max_step(backend, order):
    codec = codec_of(Rotation(range(3), 0.02, "delta", order=order, max_step=0.3), backend=backend)
    rows = [random_row(codec.grammar(6), np.random.default_rng(seed))[0] for seed in range(5)]
    for smooth in (False, True):
        speeds = np.linalg.norm(codec.decode(rows, 6, smooth=smooth), axis=-1)
        assert 0.15 < speeds.max() <= 0.3


def test_max_step_is_enforced_on_both_sides(backend):
    free = codec_of(Linear([0], 0.01), backend=backend)
    limited = codec_of(Linear([0], 0.01, max_step=0.1, max_first_step=1), backend=backend)
    at_the_limit = 0.9 + 0.099 * np.arange(40.0)[:, None]
    assert limited.measure_error(at_the_limit, [0]).max() <= 1
    lunge = [[0.0], [0.0], [0.5]]
    with pytest.raises(ActionCodec2Error, match="frame 2, column 0: .* max_step of 0.1"):
        limited.encode(lunge, [0])
    with pytest.raises(ActionCodec2Error, match="frame 0, column 0: .* max_first_step of 1"):
        limited.encode([[2.0]], [0])
    with pytest.raises(ActionCodec2Error, match="column 0 faster than max_step"):
        limited.decode(free.encode(lunge, [0]), 3, [0])


def test_limits_need_a_state_and_refuse_targets_outside(backend):
    part = Linear([0], 0.01, "delta", scale=0.5, limits=(0, 1), max_step=0.3)
    codec = codec_of(part, backend=backend)
    with pytest.raises(ActionCodec2Error, match="current_state is missing"):
        codec.encode([[0.1]])
    with pytest.raises(ActionCodec2Error, match=r"frame 1, column 0: .* 1.1 is outside .*\(0, 1\)"):
        codec.encode([[0.2], [0.4]], [0.8])
    with pytest.raises(ActionCodec2Error, match="current_state is 1.0.* outside the limits"):
        codec.decode([[]], 2, [2.0])
    codec.fit([np.full((30, 1), 0.5)], horizon=10, progress=False)
    assert codec.measure_error([[0.2], [0.2]], [0.8]).max() <= 1


def test_fit_names_the_episode_and_frame_that_break_a_limit():
    episodes = [np.zeros((40, 1)), np.zeros((40, 1))]
    episodes[1][25:] = 1
    with pytest.raises(ActionCodec2Error, match="Episode 1, frame 25, column 0: .*max_step"):
        codec_of(Linear([0], 0.01, max_step=0.1)).fit(episodes, horizon=10, progress=False)


def test_smooth_selection_rests_rather_than_reverses(backend):
    actions = [[0.004], [-0.001], [0.004], [-0.001]]
    back = {}
    for selection in ("nearest", "smooth"):
        part = Linear([0], 0.01, "offset", primitives=TABLE, selection=selection)
        codec = codec_of(part, backend=backend)
        back[selection] = codec.decode(codec.encode(actions), 4).ravel()
    assert back["nearest"] == pytest.approx([0.004, -0.001, 0.003, -0.002])
    assert back["smooth"] == pytest.approx([0.004] * 4)


def test_custom_tables_are_checked_fitted_and_saved(backend, tmp_path):
    with pytest.raises(ActionCodec2Error, match="exact 0"):
        Linear([0], 0.01, primitives=[-0.005, 0.005])
    with pytest.raises(ActionCodec2Error, match="gap from 0 to 0.05"):
        Linear([0], 0.01, primitives=[0, 0.05])
    wide = np.arange(-30, 31) * 0.015
    parts = Linear([0], 0.01, primitives=wide), Rotation([1, 2, 3], 0.02, primitives=wide)
    codec, episodes = codec_of(*parts, backend=backend), episodes_of(4, count=2)
    with pytest.warns(UserWarning, match="call fit"):
        assert codec.measure_error(*chunks_of(episodes, 8)).max() <= 1
    codec.fit(episodes, horizon=8, vocab_size=300, progress=False).save_pretrained(tmp_path)
    codec = ActionCodec2.from_pretrained(tmp_path, backend=backend)
    assert codec.measure_error(*chunks_of(episodes, 8)).max() <= 1
    with pytest.raises(ActionCodec2Error, match=r"limit for a step \(-0.45 to 0.45\)"):
        codec.encode([[0.6, 0, 0, 0]], np.zeros(4))


def test_second_order_carries_its_velocity_across_chunks(backend):
    codec = codec_of(
        Linear([0], 0.01, order=2, scale=2), Rotation([1, 2, 3], 0.02, order=2), backend=backend
    )
    step = np.array([0.1, 0, 0, 0.1])
    actions, physical = step * np.arange(1, 9)[:, None], step * [2, 1, 1, 1]
    start = {"current_state": np.zeros(4), "previous_first_order": physical}
    assert codec.encode(actions, **start) == [[codec.end_token_id]]
    assert codec.decode([[codec.end_token_id]], 8, **start)[0] == pytest.approx(actions, abs=1e-6)
    rows = codec.encode([actions, actions], np.zeros(4))
    back = codec.decode(rows, 8, np.zeros(4), dtype=np.float64)
    last = codec.final_first_order(rows, 8, np.zeros(4), executed_steps=[0, 5])
    assert last[0].tolist() == [0] * 4
    assert last[1] == pytest.approx((back[1, 4] - back[1, 3]) * [2, 1, 1, 1])


@pytest.mark.parametrize("mode", ["absolute", "delta"])
def test_smoothing_lowers_the_error_and_moves_no_value_far(backend, mode):
    codec = codec_of(
        Linear([0, 1], 0.01, mode),
        Rotation([2, 3, 4], 0.02, mode),
        Levels([5], [0, 1]),
        backend=backend,
    )
    path = np.sin(np.outer(np.arange(1, 61) / 20, [0.3, 0, 0.3, 0.5, 0.2, 0])) * 0.5
    actions, state = in_mode(path, mode), np.zeros(6)
    plain, smooth = (codec.measure_error(actions, state, smooth=flag)[0] for flag in (False, True))
    assert smooth.max() <= 1.5 and np.abs(smooth - plain).max() <= 0.5
    assert (np.square(smooth).mean(axis=0) < 0.7 * np.square(plain).mean(axis=0))[[0, 2]].all()
    assert not smooth[:, [1, 5]].any()


@pytest.mark.parametrize("mode", ["absolute", "delta", "offset", "acceleration"])
@pytest.mark.parametrize(("fps", "frames"), [(50, 50), (30, 7), (10, 9), (29.97, 1), (15, 4)])
def test_resampling_returns_the_callers_frames_and_ends_within_tolerance(mode, fps, frames):
    parts = Linear([0], 0.01, mode), Rotation([1, 2, 3], 0.02, mode), Levels([4], [0, 1])
    codec = codec_of(*parts, codec_fps=15)
    times = np.arange(1, frames + 1)[:, None] / fps
    actions = np.c_[in_mode(np.sin(times) * [0.5, 0, 0, 0.7], mode), np.ones(frames)]
    errors = codec.measure_error(actions, np.zeros(5), fps=fps)
    assert errors.shape == (1, frames, 5)
    assert errors[0, -1].max() <= 1 and errors.max() < 1.2


def test_a_token_means_the_same_motion_at_every_rate():
    codec = codec_of(Linear([0], 0.01), codec_fps=10)
    slow, fast = (np.sin(np.arange(1, fps + 1)[:, None] / fps * 3) for fps in (10, 50))
    assert codec.encode(slow, [0], fps=10) == codec.encode(fast, [0], fps=50)
    spike = np.zeros((50, 1))
    spike[2] = 0.1
    assert codec.measure_error(spike, [0], fps=50).max() == pytest.approx(10)
    with pytest.raises(ActionCodec2Error, match="pass your fps"):
        codec.encode(slow, [0])
    codec.fit([np.tile(fast, (3, 1))], fps=50, progress=False)
    assert codec.measure_error(slow, [0], fps=10).max() <= 1
    plain = codec_of(Linear([0], 0.01))
    assert plain.encode(fast, [0], fps=50) == plain.encode(fast, [0])
