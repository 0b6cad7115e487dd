from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation as Oracle

from actioncodec2 import (
    ActionCodec2,
    ActionCodec2Error,
    ActionCodec2Warning,
    ActionSpace,
    Levels,
    Linear,
    Rotation,
)
from actioncodec2.engine import token_effects
from actioncodec2.training import DecoderState
from tests.motion import chunks_of, episodes_of, positions, random_row, wander

MODES = ["absolute", "offset", "delta", "acceleration", "velocity"]


def both(*parts):
    return [
        ActionCodec2(ActionSpace(parts), name, primitives="ramp") for name in ("native", "numpy")
    ]


def ramp(columns, tolerance, mode="absolute", spacing=None, kind=Linear, **options):
    return kind(columns, tolerance, mode, primitives="ramp", knot_spacing=spacing, **options)


def rough(random, frames, width):
    """Smooth motion with jumps and a stretch of noise, which need corrections."""
    path = wander(random, frames, width) + (random.random((frames, width)) < 0.05).cumsum(axis=0)
    path[frames // 2 :][:6] += random.normal(0, 0.1, path[frames // 2 :][:6].shape)
    return path


@pytest.mark.parametrize("spacing", [1, 2, 5, 8, 32])
@pytest.mark.parametrize("mode", MODES)
def test_any_motion_keeps_the_bound_with_the_same_ids_on_both_backends(native, mode, spacing):
    fast, slow = both(ramp([0, 1], [0.01, 0.02], mode, spacing, scale=[1, 0.5]))
    random, order = np.random.default_rng(spacing), {"delta": 1, "acceleration": 2}.get(mode, 0)
    for horizon in (1, 2, spacing + 1, spacing + 2, 45):
        paths = np.array([rough(random, horizon, 2) for _ in range(4)]) * (
            random.random((4, horizon, 2)) < 0.9
        )
        actions, state = (
            np.diff(paths, order, axis=1, prepend=np.zeros((4, order, 2))),
            paths[:, 0] + 0.3,
        )
        rows = fast.encode(actions, state, parse="merge")
        assert rows == slow.encode(actions, state, parse="merge")
        decoded = fast.decode(rows, horizon, state)
        assert np.array_equal(decoded, slow.decode(rows, horizon, state))
        assert (np.abs(positions(decoded, mode) - paths) * [1, 0.5] <= [0.01, 0.02]).all()
        assert mode != "velocity" or not decoded[actions == 0].any()


@pytest.mark.parametrize("spacing", [1, 3, 8])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("mode", ["absolute", "delta"])
def test_any_rotation_keeps_the_bound(native, mode, side, spacing):
    fast, slow = both(
        ramp(range(4), 0.01, mode, spacing, Rotation, representation="quat_xyzw", side=side)
    )
    random = np.random.default_rng(spacing)
    path = Oracle.concatenate(
        [Oracle.from_rotvec(3 * rough(random, 30, 3)), Oracle.random(5, random)]
    )
    before = Oracle.concatenate([Oracle.identity(), path[:-1]])
    steps = path * before.inv() if side == "left" else before.inv() * path
    actions, state = (steps if mode == "delta" else path).as_quat(), [0, 0, 0, 1]
    rows = fast.encode(actions, state)
    assert rows == slow.encode(actions, state)
    for codec in (fast, slow):
        reached = Oracle.identity()
        for turn, wanted in zip(
            Oracle.from_quat(codec.decode(rows, 35, state)[0]), path, strict=True
        ):
            reached = (
                turn if mode == "absolute" else turn * reached if side == "left" else reached * turn
            )
            assert (wanted.inv() * reached).magnitude() <= 0.01


@pytest.mark.parametrize("portable", ["", "1"])
@pytest.mark.parametrize("spacing", [1, 5])
def test_columns_that_share_a_pack_keep_their_own_settings(native, monkeypatch, portable, spacing):
    monkeypatch.setenv("ACTIONCODEC2_PORTABLE", portable)
    tolerances = np.linspace(0.01, 0.03, 7).tolist()
    fast, slow = both(
        ramp([6, 0, 5, 1, 4, 2, 3], tolerances, "absolute", spacing),
        ramp([7, 8, 9], tolerances[:3], "delta", spacing, max_step=[3.0, 4.0, 5.0]),
        ramp([10, 11, 12], 0.01, "offset", spacing, Rotation),
    )
    random = np.random.default_rng(spacing)
    actions, state = np.array([rough(random, 23, 13) for _ in range(3)]) / 3, np.zeros((3, 13))
    rows = fast.encode(actions, state, parse="merge")
    assert rows == slow.encode(actions, state, parse="merge")
    ours, twins = (codec.decode(rows, 23, state, dtype="float64") for codec in (fast, slow))
    assert np.array_equal(ours[..., :10], twins[..., :10])
    np.testing.assert_allclose(ours[..., 10:], twins[..., 10:], atol=1e-12)


def test_a_turn_that_float32_cannot_return_within_its_tolerance_is_refused(backend):
    part = ramp(range(3), 0.01, "absolute", 4, Rotation, representation="euler_xyz")
    state = np.array([1e6 + 0.03, 0, 0])
    with pytest.raises(ActionCodec2Error, match="(?i)chunk 0"):
        ActionCodec2(ActionSpace([part]), backend).encode(np.tile(state, (5, 1)), state)


@pytest.mark.parametrize("kind", [Linear, Rotation])
def test_steady_motion_is_straight_between_the_knots(backend, kind):
    codec = ActionCodec2(ActionSpace([ramp(range(3), 0.01, "delta", 4, kind)]), backend)
    decoded = codec.decode(codec.encode(np.tile([0.031, -0.007, 0.052], (13, 1))), 13, dtype=float)[
        0
    ]
    assert np.ptp(decoded[1:].reshape(3, 4, 3), axis=1).max() < 1e-12 < np.abs(decoded[1:]).min()


@pytest.mark.parametrize("spacing", [2, 5, 16])
def test_a_joint_at_rest_stays_at_rest_wherever_it_stopped(backend, spacing):
    codec = ActionCodec2(ActionSpace([ramp([0], 0.01, "offset", spacing)]), backend)
    chunks = np.linspace(0, 0.03, 61)[:, None, None].repeat(50, axis=1)
    rows = codec.encode(chunks, parse="merge")
    assert rows[0] == [codec.end_token_id]
    assert not np.ptp(codec.decode(rows, 50)[:, spacing:], axis=1).any()


def test_ramps_are_smoother_and_closer_than_steps():
    actions, states = chunks_of(episodes_of(3, frames=200), 30)
    actions = actions.cumsum(axis=1) / 10
    space, figures = ActionSpace([Linear(range(3), 0.01, "offset")]), []
    for primitives in ("ramp", "step"):
        codec = ActionCodec2(space, primitives=primitives)
        errors = (codec.decode(codec.encode(actions, states), 30, states) - actions) / 0.01
        figures.append([np.square(errors).mean() ** 0.5, np.diff(errors, 2, axis=1).std()])
    assert figures[0][0] < 0.42 < figures[1][0] and figures[0][1] < figures[1][1] / 3


def test_a_stream_releases_whole_segments_and_levels_switch_on_their_frame(backend):
    codec = ActionCodec2(ActionSpace([ramp([0], 0.01, spacing=4), Levels([1], [0, 1])]), backend)
    actions = np.c_[np.arange(15) / 7, np.arange(15) > 6]
    stream, (row,) = codec.stream(15, [0.5, 0]), codec.encode(actions, [0.5, 0], parse="merge")
    released = {len(stream.push(token)) and stream.released for token in row[:-1]}
    assert {1, 5} <= released <= {0, 1, 5, 9, 13}
    stream.push(row[-1])
    assert stream.released == 15
    stream.finish()
    assert (stream.frames[:, 1] == actions[:, 1]).all()


@pytest.mark.parametrize("mode", ["absolute", "delta"])
def test_no_row_passes_the_limits_and_motion_near_them_is_coded(native, mode):
    fast, slow = both(
        ramp([0], 0.01, mode, 4, limits=(-1, 1), max_step=0.1),
        ramp([1, 2, 3], 0.02, "delta", 3, Rotation, max_step=0.2),
    )
    random = np.random.default_rng(0)
    rows = [random_row(fast.grammar(30), random, stop=0.02)[0] for _ in range(20)]
    for complete in (True, False):
        decoded = fast.decode(rows, 30, np.zeros(4), complete=complete)
        assert decoded == pytest.approx(
            slow.decode(rows, 30, np.zeros(4), complete=complete), abs=1e-6
        )
        places = positions(decoded[..., :1], mode)
        assert (
            0.9 < np.abs(places).max() <= 1
            and np.abs(np.diff(places, axis=1, prepend=0)).max() <= 0.1
        )
        assert 0.19 < np.linalg.norm(decoded[..., 1:], axis=2).max() <= 0.2
    steps = np.repeat([[0.099, 0.1, 0.1, 0.1], [-0.099, 0, -0.17, 0]], 10, axis=0)
    actions = np.c_[
        steps[:, :1].cumsum(axis=0) if mode == "absolute" else steps[:, :1], steps[:, 1:]
    ]
    assert fast.measure_error(actions, np.zeros(4)).max() <= 1
    for codec in (fast, slow):
        with pytest.raises(ActionCodec2Error, match="max_(first_)?step"):
            codec.encode(actions * [1, 2, 2, 2], np.zeros(4))


def test_ramps_keep_a_controllers_bound(backend):
    codec, random = ActionCodec2("libero_v2", backend, primitives="ramp"), np.random.default_rng(0)
    rows = [random_row(codec.grammar(10), random, stop=0.02)[0] for _ in range(10)]
    assert 0.99 < np.abs(codec.decode(rows, 10, dtype="float64")[..., :6]).max() <= 1
    assert codec.measure_error(np.tile([1, -1, 0.3, 1, 0, 0, 1], (40, 1))).max() <= 1


@pytest.mark.parametrize("value", [1e6, 1e30, np.nan])
def test_a_jump_out_of_reach_is_refused(backend, value):
    actions = np.zeros((9, 1))
    actions[3] = value
    with pytest.raises(ActionCodec2Error, match="frame 3, column 0"):
        ActionCodec2(ActionSpace([ramp([0], 0.01)]), backend).encode(actions, [0])


def test_fit_chooses_the_knots_from_the_rate_and_saves_them(tmp_path):
    episodes = [np.sin(np.arange(300)[:, None] / [40, 55] + at) for at in range(4)]
    codec, chosen = ActionCodec2(ActionSpace([Linear([0, 1], 0.01)]), primitives="ramp"), []
    for fps in (4, 10, 50):
        codec.fit(episodes, fps, 25, 200, progress=False)
        chosen.append(codec.action_space.components[0].knot_spacing)
    assert chosen[0] == 1 < chosen[1] <= 3 < chosen[2]
    codec.save_pretrained(tmp_path, code=False)
    loaded = ActionCodec2.from_pretrained(tmp_path)
    assert loaded.action_space == codec.action_space
    other = loaded.for_action_space(ActionSpace([Linear([0], 0.1)]), primitives="ramp")
    assert other.action_space.components[0].knot_spacing == chosen[2]
    given = ActionCodec2(ActionSpace([ramp([0, 1], 0.01, spacing=7)]))
    assert (
        given.fit(episodes, 4, 25, 200, progress=False).action_space.components[0].knot_spacing == 7
    )


def test_the_bundled_vocabulary_for_ramps_is_chosen_and_never_changes(tmp_path):
    codec = ActionCodec2("aloha", primitives="ramp")
    ActionCodec2("pusht").save_pretrained(tmp_path, code=False)
    loaded = ActionCodec2.from_pretrained(tmp_path, action_space="aloha", primitives="ramp")
    assert loaded.fingerprint == codec.fingerprint and codec.vocab_size == 2048
    unended = codec.with_definition(replace(codec.engine.definition, ends_rows=False))
    assert unended.fingerprint.startswith("598523efe9f22790") and unended.vocab_size == 2047


def test_a_row_says_which_cells_are_knots_and_a_policy_is_told_the_last_knot():
    codec = ActionCodec2(ActionSpace([ramp([0], 0.01, "offset", 4)]))
    actions = np.array([0.2, 0.2, 0.5, 0.2, 0.2])[:, None]
    (row,) = codec.encode(actions)
    tokens, _ = token_effects.in_row(codec.engine.definition, row, 5)
    kinds = {(t["frame"] + e["offset"], e["kind"]) for t in tokens for e in t["effects"]}
    assert kinds == {(0, "knot"), (2, "correction"), (3, "correction"), (4, "correction")}
    state = DecoderState(codec, 5)
    place = state.start(1)
    for token in row:
        state.step(place, [token])
    assert place[0, -1] == pytest.approx(20, abs=1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Linear([0], 0.1, knot_spacing=3), 'is for primitives="ramp"'),
        (lambda: ramp([0], 0.1, spacing=0), "knot_spacing"),
        (lambda: ramp([0], 0.1, spacing=33), "knot_spacing"),
        (lambda: ramp([0], 0.1, order=2), "no second order"),
        (lambda: ActionCodec2("aloha", primitives="ramps"), "primitives is 'ramps'"),
    ],
)
def test_bad_options_are_named(make, message):
    with pytest.raises(ActionCodec2Error, match=message):
        make()


@pytest.mark.parametrize("primitives", ["step", "ramp"])
def test_a_smooth_selection_says_when_it_has_no_effect(primitives):
    with pytest.warns(ActionCodec2Warning, match="has no effect on columns"):
        Linear([0], 0.1, selection="smooth", primitives=primitives)


@pytest.mark.parametrize(
    ("part", "moves", "message"),
    [
        (ramp([0], 0.01), [0, 0, 0, 0, 90, 0], "frame 4.*a move of 90 in one frame"),
        (ramp([0], 0.01, max_step=0.1), [0, 0, 0, 0, 3, 0], "frame 4.*max_step"),
        (
            ramp([0], 0.01),
            [0, 20, 20, 20, 20, 20],
            "move 99.9964 between two knots, over frames 1 to 5",
        ),
        (
            ramp(range(3), 0.01, kind=Rotation, max_step=0.05),
            [0, 0, 0, 0, 3, 0],
            "frame 4.*max_step",
        ),
    ],
)
def test_a_refusal_names_the_move_that_is_to_blame(backend, part, moves, message):
    actions = np.zeros((6, len(part.columns)))
    actions[:, 0] = np.cumsum(moves)
    with pytest.raises(ActionCodec2Error, match=message):
        ActionCodec2(ActionSpace([part]), backend).encode(actions, actions[0])


def test_a_vocabulary_that_is_taken_to_another_primitive_says_so():
    with pytest.warns(ActionCodec2Warning, match="other motion. Leave its primitives out"):
        steps = ActionSpace([Linear([0], 0.01, primitives="step")])
        ActionCodec2("aloha", primitives="ramp").for_action_space(steps)
    with pytest.warns(ActionCodec2Warning, match="has no ramps"):
        ActionCodec2("aloha").for_action_space(ActionSpace([ramp([0], 0.01)]))


@pytest.mark.parametrize("sizes", [[0.1, 0.1, 1.5], [0.3, 0.3, 1.5], [2, 2, 2]])
def test_a_turn_that_the_controller_clips_is_followed(native, sizes):
    """With the cheapest cells alone, up to one such chunk in forty breaks the tolerance."""
    fast, slow = both(Rotation(range(3), 0.005, "delta", scale=0.5, side="left", max_action=1))
    speeds, phases = np.random.default_rng(0).uniform(0, 6, (2, 400, 1, 3))
    actions = np.clip(sizes * np.sin(np.arange(20)[:, None] / 20 * speeds + phases), -1, 1)
    rows = fast.encode(actions)
    assert rows == slow.encode(actions)
    assert fast.measure_error(actions).max() <= 1
    assert np.abs(fast.decode(rows, 20)).max() <= 1
