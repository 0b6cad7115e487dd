"""Presets, the bundled vocabulary, and warnings about units and levels."""

import warnings
from pathlib import Path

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
    print_action_spaces,
)
from tests.motion import chunks_of, episodes_of

WIDTHS = {
    f"{count}_{arm}_{mode}": arms * width
    for count, arms in (("single", 1), ("dual", 2))
    for arm, width in (("eef", 7), ("joint6", 7), ("joint7", 8))
    for mode in ("abs", "delta")
} | {
    "single_joint6_abs_no_gripper": 6,
    "libero": 7,
    "so101": 6,
    "aloha": 14,
    "droid_joint": 8,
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
    assert codec.vocab_size < 2048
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
    with pytest.warns(ActionCodec2Warning, match=r"column 1 \('grip'\) lie more than 0.25"):
        ActionCodec2(space, backend).encode([[0, -1]])
    strict = ActionCodec2(ActionSpace([Levels([0], [0, 1], tolerance=0.1)]), backend)
    with pytest.raises(ActionCodec2Error, match="frame 1, column 0: 0.8 is more than"):
        strict.encode([[0.95], [0.8]])


def test_other_units_get_a_warning_and_ordinary_data_none(backend):
    radians = [episode + 1 for episode in episodes_of(3, count=8)]
    degrees = [np.degrees(episode) for episode in radians]
    for fitted_on, other, tolerance in [(radians, degrees, 0.05), (degrees, radians, 1)]:
        codec = ActionCodec2(ActionSpace([Linear(range(3), tolerance)]), backend)
        codec.fit(fitted_on[:6], horizon=5, vocab_size=200, progress=False)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            codec.encode(*chunks_of(fitted_on[6:], 5))
        with pytest.warns(ActionCodec2Warning, match="column 0 .* other units"):
            codec.encode(*chunks_of(other[:1], 5))
    with pytest.warns(ActionCodec2Warning, match="joint_1.* degrees for radians"):
        ActionCodec2("single_joint6_abs_no_gripper", backend).encode([[90] * 6], [90] * 6)
