"""`fit` and then `eval` on a real sample of each format."""

import shlex

import pytest

from actioncodec2 import ActionSpace, Levels, Rotation
from tests.commands import run

DROID = "--column", "action.joint_position", "action.gripper_position"
# By folder: how `eval` reads it, whether `fit` must ask, (episodes, frames, columns), and what its
# source says that it holds: the mode, and the first columns of rotations and of levels.
SAMPLES = {
    "hdf5_robomimic_layout_isaaclab": ((), True, (5, 986, 8), "absolute", [3], [7]),
    "hdf5_robosuite": ((), True, (3, 1205, 7), "delta", [], [6]),
    "lerobot_v2.0_gr1": ((), False, (5, 2096, 44), "absolute", [], [29, 30, 31, 32, 33]),
    "lerobot_v2.1_g1": ((), False, (3, 1215, 26), "absolute", [], []),
    # This sample's joint field is one number a frame, with seven values in all.
    "lerobot_v3.0_droid": (DROID, True, (1, 722, 2), "absolute", [], [0]),
    "lerobot_v3.0_so101": ((), False, (4, 1492, 6), "absolute", [], []),
    "npy_robotasks": ((), True, (9, 9000, 7), "absolute", [3], []),
    "rlds_bridge": ((), True, (3, 30, 7), "delta", [], [6]),
    "zarr_v2_pusht": ((), True, (206, 25650, 2), "absolute", [], []),
}


def test_no_sample_is_left_out(test_data):
    assert {path.name for path in (test_data / "formats").iterdir() if path.is_dir()} == {*SAMPLES}


@pytest.mark.parametrize("name", SAMPLES)
def test_fit_then_eval(test_data, tmp_path, capsys, name):
    reading, asks, counts, mode, rotations, levels = SAMPLES[name]
    data = test_data / "formats" / name
    words = ["fit", data, "--out", tmp_path]
    if asks:
        words = shlex.split(run(capsys, *words, status=1)["command"])[1:]
    fitted, measured = run(capsys, *words), run(capsys, "eval", tmp_path, data, *reading)

    parts = ActionSpace.from_dict(fitted["action_space"]).components
    assert fitted["proposal"]["mode"] == mode
    assert [part.columns[0] for part in parts if isinstance(part, Rotation)] == rotations
    assert [part.columns[0] for part in parts if isinstance(part, Levels)] == levels
    assert measured["measured_on"] == "held_out"
    for result in (fitted, measured):
        assert (result["episodes"], result["frames"], result["columns"]) == counts
        assert 0 < result["worst_error_in_tolerances"] <= 1
        assert 0 < result["tokens_per_chunk"] < result["horizon"] * result["columns"]
    assert fitted["tokens_per_chunk"] == pytest.approx(measured["tokens_per_chunk"])
