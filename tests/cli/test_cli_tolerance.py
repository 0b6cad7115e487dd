"""Errors are given in the robot's units, and a fit that would move it wrongly is refused."""

import numpy as np
import pytest

from actioncodec2 import (
    ActionCodec2,
    ActionCodec2Error,
    ActionSpace,
    FastAdapter,
    Levels,
    Linear,
    Rotation,
)
from tests.commands import arm, pushes, run, saved

QUICK = "--fps", 10, "--vocab-size", 400


@pytest.fixture
def fit(capsys, tmp_path):
    def fit(episodes, *words, status=0):
        data, out = saved(tmp_path / "data", episodes), tmp_path / "codec"
        result = run(capsys, "fit", data, "--out", out, *QUICK, *words, status=status)
        assert out.exists() != status
        return result

    return fit


def test_errors_are_in_each_columns_unit(fit, capsys, tmp_path):
    fitted = fit([episode * [1, 100] for episode in arm(2)])
    page = tmp_path / "report.html"
    measured = run(capsys, "eval", tmp_path / "codec", tmp_path / "data", "--report", page)
    for result in fitted, measured:
        small, large = result["column_errors"]
        assert 0.01 < small["worst_error"] <= 0.0201 and 1 < large["worst_error"] <= 2.01
        assert f"{large['rmse']:.3g}  {large['worst_error']:>10.3g}" in result["said"]
    assert fitted["column_errors"][1] == pytest.approx(measured["column_errors"][1])
    errors = [point["column_errors"][1] for point in measured["curve"]]
    assert [e["tolerance"] / large["tolerance"] for e in errors] == [0.25, 0.5, 1, 2, 4]
    for error in errors:
        assert error["tolerance"] / 2 < error["worst_error"] <= error["tolerance"]
        assert f"<td>{error['rmse']:.3g}</td>" in page.read_text()
        assert f"RMSE {error['rmse']:.3g}" in measured["said"]


@pytest.mark.parametrize("motion", [arm, pushes])
@pytest.mark.parametrize("tolerance", ["50%", "30%", "2", "2,2,2"])
def test_a_tolerance_that_erases_the_motion_is_refused(fit, motion, tolerance):
    assert "erase" in fit(motion(), "--tolerance", tolerance, status=1)["error"]


def test_one_value_must_suit_every_column_that_works(fit):
    episodes = [np.column_stack([e[:, :2] * 50, (e[:, 2] - 2) / 50]) for e in arm()]
    assert "column 2, whose range is 0.04" in fit(episodes, "--tolerance", 0.5, status=1)["error"]
    fit(episodes, "--tolerance", "0.5,0.5,0.5", "--primitives=step")
    fit([np.add(episode, [0, 0, 1]) for episode in episodes], "--tolerance", 0.5)


@pytest.mark.parametrize(
    ("part", "size"),
    [
        (Linear(range(3), 0.7), 1),
        (Linear(range(3), 0.1, scale=0.1), 1),
        (Rotation(range(3), 0.5, "absolute"), 0.1),
    ],
)
def test_python_refuses_it_too(part, size):
    with pytest.raises(ActionCodec2Error, match="erase the motion.*its range is"):
        ActionCodec2(ActionSpace([part])).fit([e * size for e in arm()], 10, progress=False)


def test_slow_motion_that_no_chunk_would_show_is_refused():
    slow, space = [np.linspace([0, 0], [1, 2], 2000)], ActionSpace([Linear([0, 1], 0.05)])
    with pytest.raises(ActionCodec2Error, match="a chunk moves it by at most 0.02"):
        ActionCodec2(space).fit(slow, 20, progress=False)


@pytest.mark.parametrize("rows", [slice(30, 31), slice(30, 36), slice(70, 80), slice(5, 80, 9)])
def test_rows_of_zeros_never_set_the_top_speed(capsys, tmp_path, rows):
    episodes = arm(count=7)
    episodes[5][rows] = 0
    words = "fit", saved(tmp_path / "data", episodes), "--out", tmp_path / "codec", *QUICK
    if rows == slice(30, 31):
        run(capsys, *words)
        assert max(ActionCodec2.from_pretrained(tmp_path / "codec").fit_summary.top_speed) < 0.07
    else:
        error = run(capsys, *words, "--mode=absolute", status=1)["error"]
        assert (
            "episode_005.npy" in error and f"0 for every position at frame {rows.start}." in error
        )


def test_a_home_at_zero_is_no_stray_row(fit):
    fit([np.maximum(episode[:, :1] - 3, 0) * [1, 2] for episode in arm()], "--mode=absolute")


def fitted(episodes, *parts):
    return ActionCodec2(ActionSpace(parts)).fit(episodes, 10, vocab_size=300, progress=False)


@pytest.mark.parametrize(("width", "lost"), [(1, 1), (4, 3), (6, 3)])
def test_zeros_in_one_arm_are_refused_too(width, lost):
    episodes = arm(width)
    episodes[2][30:34, :lost] = 0
    with pytest.raises(ActionCodec2Error, match="Episode 2 has 0 .* at frame 30"):
        fitted(episodes, Linear(range(width), 0.02))


def test_what_snaps_to_zero_by_habit_is_fitted():
    is_shut = np.arange(80)[:, None] // 16 % 2
    fitted([episode * is_shut for episode in arm()], Linear(range(3), 0.05))
    once = [episode * (np.arange(80)[:, None] > 40) for episode in arm(2)]
    both = [np.hstack(pair) for pair in zip(pushes(), once, strict=True)]
    fitted(both, Linear(range(3), 0.01, "delta"), Linear([3, 4], 0.05))


def test_a_robot_that_mostly_waits_is_fitted():
    waits = [np.pad(episode[:20], [(0, 400), (0, 0)], "edge") for episode in arm(count=2)]
    noise = np.random.default_rng(0).normal(0, 1e-4, (420, 3))
    fitted([episode + noise for episode in waits], Linear(range(3), 0.02))
    grips = np.column_stack([1 + noise, np.arange(420) // 50 % 2])
    fitted([grips], Linear(range(3), 0.02), Levels([3], [0, 1]))


def test_an_adapter_takes_slow_chunks_and_padded_ones():
    chunks = np.stack(arm(count=20, frames=12)) - 3
    for each in chunks[:, :1] + chunks / 100, chunks * (np.arange(12) < 9)[:, None]:
        FastAdapter.fit(each, vocab_size=512, progress=False)
