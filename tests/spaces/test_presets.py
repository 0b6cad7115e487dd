"""Presets, the bundled vocabulary, and warnings about units and levels."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation as Oracle

from actioncodec2 import (
    ActionCodec2,
    ActionCodec2Error,
    ActionSpace,
    Levels,
    Linear,
    Rotation,
    print_action_spaces,
)
from tests.motion import chunks_of, episodes_of, random_row

WIDTHS = {
    f"{count}_{arm}_{mode}": arms * width
    for count, arms in (("single", 1), ("dual", 2))
    for arm, width in (("eef", 7), ("joint6", 7), ("joint7", 8))
    for mode in ("abs", "delta")
} | {
    "single_joint6_abs_no_gripper": 6,
    "libero": 7,
    "libero_v2": 7,
    "bridge": 7,
    "lekiwi": 9,
    "so101": 6,
    "aloha": 14,
    "droid_joint": 8,
    "droid_joint_velocity": 8,
    "pusht": 2,
}


@pytest.mark.parametrize("name", WIDTHS)
def test_every_preset_works_without_fitting(backend, name, capsys):
    codec = ActionCodec2(name, backend)
    actions, state = chunks_of(episodes_of(WIDTHS[name], count=1, frames=24), 10)
    for part in codec.action_space.components:
        if isinstance(part, Levels):
            actions[..., part.columns] = np.resize(part.values, (10, 1))
    assert codec.measure_error(actions, state).max() <= 1
    assert codec.vocab_size <= 2048
    print_action_spaces()
    assert f"{name}: {WIDTHS[name]} columns" in capsys.readouterr().out


def test_preset_conventions():
    assert ActionCodec2("libero").action_space.components == (
        Linear([0, 1, 2], 0.005, "delta", scale=0.05, unit="m"),
        Rotation([3, 4, 5], 0.02, "delta", scale=0.5, side="left"),
        Levels([6], [-1, 1]),
    )
    dual = ActionCodec2("dual_eef_abs").action_space
    assert dual.components[4] == Rotation([10, 11, 12], 0.02, "absolute", side="right")
    assert (dual.names[0], dual.names[-1]) == ("left_x", "right_gripper")


@pytest.mark.parametrize(
    ("gripper", "decoded"), [("binary", 0), ("multilevel", 0.15), ("continuous", 0.157)]
)
def test_grippers(gripper, decoded):
    codec = ActionCodec2("single_eef_delta", gripper=gripper)
    back = codec.decode(codec.encode([[0, 0, 0, 0, 0, 0, 0.16]]), 1)
    assert back[0, 0, 6] == pytest.approx(decoded, abs=0.001)


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(ActionCodec2Error, match="nearest names are single_eef_delta"):
        ActionCodec2("single_ee_delta")


def test_the_bundled_tables_reach_2000_tolerances(backend):
    space = ActionSpace([Linear(range(11), 0.5), Rotation([11, 12, 13], 0.001)])
    jump = np.r_[np.full(11, 1000), 2, 0, 0]
    assert ActionCodec2(space, backend).measure_error([jump, 0 * jump], 0 * jump).max() <= 1


def test_the_repository_is_a_codec_for_any_action_space():
    loaded = ActionCodec2.from_pretrained(Path(__file__).parents[2], action_space="aloha")
    assert loaded.fingerprint == ActionCodec2("aloha").fingerprint
    assert loaded.for_action_space("pusht").fingerprint == ActionCodec2("pusht").fingerprint
    assert loaded.action_space.width == 14


def test_a_fitted_vocabulary_serves_another_space_if_it_has_the_slots():
    episodes = episodes_of(2)
    codec = ActionCodec2(ActionSpace([Linear([0, 1], 0.01)])).fit(episodes, 10, progress=False)
    wider = codec.for_action_space(ActionSpace([Linear(range(5), 0.02)]))
    assert wider.measure_error(*chunks_of(episodes_of(5), 10)).max() <= 1
    with pytest.raises(ActionCodec2Error, match="no slots"):
        codec.for_action_space("libero")


def test_a_value_far_from_every_level(backend):
    space = ActionSpace([Linear([0], 0.1, "delta"), Levels([1], [0, 1])], names=["x", "grip"])
    with pytest.raises(ActionCodec2Error, match="column 1: -1 is more than 0.25 from every level"):
        ActionCodec2(space, backend).encode([[0, -1]])
    strict = ActionCodec2(ActionSpace([Levels([0], [0, 1], tolerance=0.1)]), backend)
    with pytest.raises(ActionCodec2Error, match="frame 1, column 0: 0.8 is more than"):
        strict.encode([[0.95], [0.8]])


def test_other_units_are_refused_and_ordinary_data_is_not(backend):
    radians = [episode + 1 for episode in episodes_of(3, count=8)]
    degrees = [np.degrees(episode) for episode in radians]
    for fitted_on, other, tolerance in [(radians, degrees, 0.05), (degrees, radians, 1)]:
        codec = ActionCodec2(ActionSpace([Linear(range(3), tolerance)]), backend, primitives="step")
        codec.fit(fitted_on[:6], horizon=5, vocab_size=200, progress=False)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            codec.encode(*chunks_of(fitted_on[6:], 5))
        with pytest.raises(ActionCodec2Error, match="current_state holds .* other units"):
            codec.encode(*chunks_of(other[:1], 5))
    with pytest.raises(ActionCodec2Error, match="holds 90, .* degrees for radians"):
        ActionCodec2("single_joint6_abs_no_gripper", backend).encode([[90] * 6], [90] * 6)


def test_libero_v2_never_passes_the_controllers_bound(backend):
    codec, random = ActionCodec2("libero_v2", backend), np.random.default_rng(0)
    rows = [random_row(codec.grammar(10), random, stop=0.01)[0] for _ in range(20)]
    for options in ({}, {"dtype": "float64"}, {"smooth": True}):
        assert 0.9 < np.abs(codec.decode(rows, 10, **options)[..., :6]).max() <= 1


@pytest.mark.parametrize("axis", range(6))
def test_libero_v2_follows_a_command_that_stays_at_the_bound(backend, axis):
    codec, actions = ActionCodec2("libero_v2", backend), np.zeros((200, 7))
    actions[:, 6], actions[0, axis], actions[1:, axis] = 1, 0.013, -1
    assert codec.measure_error(actions).max() <= 1
    assert codec.decode(codec.encode(actions), 200).min() == -1
    actions[1:, axis] = -1.2
    with pytest.raises(ActionCodec2Error, match="max_action of 1.*Clip the actions"):
        codec.encode(actions)


def test_libero_v2_keeps_the_small_commands_of_real_demonstrations(test_data):
    actions = np.load(test_data / "corpora/robosuite_delta.npz")["actions"][:3720].reshape(
        -1, 10, 7
    )
    codec = ActionCodec2("libero_v2")
    moves, decoded = actions[..., :6], codec.decode(codec.encode(actions), 10)[..., :6]
    assert np.mean(decoded[moves != 0] == 0) < 0.15


def test_bridge_composes_its_euler_increments_on_the_left():
    codec, actions = ActionCodec2("bridge"), np.zeros((20, 7))
    actions[:, 3:6] = np.random.default_rng(0).normal(scale=0.2, size=(20, 3))
    decoded = codec.decode(codec.encode(actions), 20)[0]
    wanted = got = Oracle.identity()
    for one, other in zip(actions, decoded, strict=True):
        wanted = Oracle.from_euler("xyz", one[3:6]) * wanted
        got = Oracle.from_euler("xyz", other[3:6]) * got
        assert (wanted.inv() * got).magnitude() <= 0.01


@pytest.mark.parametrize("gripper", [None, "binary", "multilevel", "continuous"])
@pytest.mark.parametrize(("name", "column", "full"), [("bridge", 6, 1), ("lekiwi", 5, 100)])
def test_a_gripper_may_overshoot_its_range(name, column, full, gripper):
    codec = ActionCodec2(name, gripper=gripper)
    actions = np.zeros((2, WIDTHS[name]))
    actions[:, column] = np.array([-0.17, 1.17]) * full
    decoded = codec.decode(codec.encode(actions, actions[0]), 2, actions[0])[0, :, column] / full
    assert decoded == pytest.approx([0, 1] if gripper == "binary" else [-0.17, 1.17], abs=0.03)


@pytest.mark.parametrize("primitives", ["step", "ramp"])
def test_droids_velocities_stay_where_its_environment_takes_them(backend, primitives):
    codec = ActionCodec2("droid_joint_velocity", backend, primitives=primitives)
    random = np.random.default_rng(0)
    rows = [random_row(codec.grammar(10), random, stop=0.01)[0] for _ in range(20)]
    assert 0.9 < np.abs(codec.decode(rows, 10)).max() <= 1
    actions = np.repeat([[1.0] * 8, [-1] * 7 + [0], [0.3] * 8, [0] * 8], 3, axis=0)
    (decoded,) = codec.decode(codec.encode(actions), 12)
    assert 0.2 * np.abs(decoded - actions)[:, :7].max() <= 0.004 and not decoded[9:, :7].any()


def test_lekiwi_stops_its_base_when_a_row_is_cut():
    codec, actions = ActionCodec2("lekiwi"), np.tile([10, 20, 30, 40, 50, 60, 0.1, 0, 30], (9, 1))
    actions[:, 0] += 3 * np.arange(9)
    cut = codec.batch_decode(
        [codec.encode(actions, actions[0])[0][:-2]], 9, actions[0], complete=False
    )
    (moved,) = cut.frames
    assert 0 < moved < 9 and (cut.actions[0, moved:, :6] == cut.actions[0, moved - 1, :6]).all()
    assert cut.actions[0, :moved, 6].all() and not cut.actions[0, moved:, 6:].any()
