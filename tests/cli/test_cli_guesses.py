"""`fit` works at the first try, or prints one command that does."""

import os
import shlex
import subprocess
import sys

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace
from actioncodec2.files import write_atomically
from tests.commands import arm, pushes, run, saved


def modes(result):
    space = ActionSpace.from_dict(result["action_space"])
    return [space.owner(column).mode for column in range(space.width)]


def copied(capsys, *words):
    """What the first try said, and the result of the command that it printed."""
    first = run(capsys, *words, "--vocab-size", 400, status=1)
    assert first["said"].splitlines()[-1].strip() == first["command"]
    return first["error"], run(capsys, *shlex.split(first["command"])[1:])


def test_one_command_answers_every_question(capsys, tmp_path):
    joints = arm(3, 1, 200)[0] - [0, 3, 3]
    parts = {"action_grip": arm(1, 1, 200)[0], "action_ann's arm": joints}
    np.savez(tmp_path / "my data.npz", **parts)
    said, fitted = copied(capsys, "fit", tmp_path / "my data.npz", "--out", tmp_path / "codec")
    for evidence in ("which field is the action", "frame rate", "unclear whether", "no clue"):
        assert evidence in said
    assert (modes(fitted), fitted["horizon"]) == (["absolute"] * 4, 20)
    assert fitted["action_space"]["names"][-1] == "action_grip"


def test_no_command_is_suggested_without_evidence(capsys, tmp_path):
    data = saved(tmp_path / "data", [episode - 3 for episode in arm()])
    asked = run(capsys, "fit", data, "--out", tmp_path / "codec", status=1)
    assert "frame rate" in asked["error"] and "--mode" in asked["error"] and "command" not in asked


def test_no_command_is_suggested_that_fails(capsys, tmp_path):
    words = "fit", saved(tmp_path / "data", arm()), "--out", tmp_path / "codec", "--vocab-size=3"
    asked = run(capsys, *words, status=1)
    assert "Raise vocab_size" in asked["error"] and "command" not in asked


def test_nothing_is_fitted_on_a_guess(capsys, tmp_path):
    run(capsys, "fit", saved(tmp_path / "data", arm()), "--out", tmp_path / "codec", status=1)
    assert not (tmp_path / "codec").exists()


def test_nameless_columns_get_a_guess_each(capsys, tmp_path):
    data = saved(tmp_path / "data", map(np.hstack, zip(arm(4), pushes(2), strict=True)))
    said, fitted = copied(capsys, "fit", data, "--out", tmp_path / "codec", "--fps", 10)
    assert "--mode=absolute --mode=4-5=velocity" in said
    assert modes(fitted) == ["absolute"] * 4 + ["velocity"] * 2


def test_nameless_arms_and_hands_are_guessed_as_runs_of_columns(capsys, tmp_path):
    noise = np.random.default_rng(0).normal(size=(5, 80, 6))
    slow = np.stack(arm(3)) - 3 + 0.15 * noise[..., :3]
    hand = np.maximum(np.stack(arm(4, seed=1)) - 3, 0)
    side = np.concatenate([slow, noise[..., 3:], hand], axis=2)
    data = saved(tmp_path / "data", np.concatenate([side, side], axis=2))
    _, fitted = copied(capsys, "fit", data, "--out", tmp_path / "codec", "--fps=10", "--horizon=4")
    assert modes(fitted) == (["delta"] * 6 + ["absolute"] * 4) * 2


def test_a_joint_that_idles_about_zero_is_not_guessed_to_be_a_velocity(capsys, tmp_path):
    noise = np.random.default_rng(0).normal(0, 1e-4, (5, 80, 1))
    data = saved(tmp_path / "data", np.concatenate([arm(), noise], axis=2))
    _, fitted = copied(capsys, "fit", data, "--out", tmp_path / "codec", "--fps=10")
    assert modes(fitted) == ["absolute"] * 4


def test_modes_by_name_and_what_is_left_out(capsys, tmp_path):
    values = np.column_stack([np.arange(200), arm(2, 1, 200)[0], pushes(2, 1, 200)[0]])
    header = "seq,lift,elbow,base_a,base_b"
    np.savetxt(tmp_path / "a.csv", values, delimiter=",", header=header, comments="")
    words = "fit", tmp_path / "a.csv", "--out", tmp_path / "codec", "--fps=10", "--vocab-size=400"
    fitted = run(capsys, *words, "--mode", "base_*=velocity", "--mode", "base_b=delta")
    assert modes(fitted) == ["absolute", "absolute", "velocity", "delta"]
    assert list(fitted["left_out"]) == ["seq"] and "seq (its name" in fitted["said"]
    assert "'wheel', which is no" in run(capsys, *words, "--mode=wheel=delta", status=1)["error"]
    assert "COLUMNS=MODE" in run(capsys, *words, "--mode=lift=fast", status=2)["error"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_stdout_is_an_error_and_no_traceback(tmp_path):
    ActionCodec2("pusht", "numpy").save_pretrained(tmp_path, code=False)
    words = sys.executable, "-m", "actioncodec2", "inspect", tmp_path, "--backend=numpy", "--json"
    with open("/dev/full", "w") as full:
        done = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert "Cannot write to stdout" in done.stderr and "Traceback" not in done.stderr


def test_a_file_that_is_too_large_is_named(tmp_path):
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, usual[1]))
    try:
        with pytest.raises(OSError, match="report.html"):
            write_atomically(tmp_path / "report.html", bytes(2000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def test_a_huge_array_is_refused_by_its_shape():
    codec, huge = ActionCodec2("pusht", "numpy"), np.broadcast_to(np.int8(0), (10**7, 10**7))
    for call in (
        lambda: codec.encode(huge, [0, 0]),
        lambda: codec.encode([[0, 0]], huge),
        lambda: codec.fit([huge], fps=10),
    ):
        with pytest.raises(ActionCodec2Error, match="has shape"):
            call()
