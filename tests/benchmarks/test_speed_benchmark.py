"""The speed benchmark on a tiny corpus: its structure and its arithmetic, never its times."""

import json

import numpy as np
import pytest

from actioncodec2 import ActionCodec2
from benchmarks import growth, protocol, timing
from tests.benchmarks.test_benchmarks import FPS, write_corpus

speed = pytest.importorskip("benchmarks.speed")


@pytest.fixture
def run(tmp_path, native, monkeypatch):
    write_corpus(tmp_path, "arm")
    monkeypatch.setattr(growth, "THREADED_BATCH", 64)
    monkeypatch.setattr(growth, "SMALL_BATCH", 10)

    def run(*arguments):
        path = tmp_path / "figures.json"
        speed.main([f"--data={tmp_path}", f"--json={path}", "--repeats=1", *arguments])
        return [table["rows"] for table in json.loads(path.read_text())["tables"].values()]

    return run


def test_one_run_reports_every_ratio(run):
    (theirs,), (ours,), (ratios,), (summary,), *others, cold = run("--skip-first-build")
    for job in ("encode", "encode_merge", "decode", "encode_one", "decode_one", "fit"):
        assert ratios[job] == theirs[job.removesuffix("_merge")] / ours[job]
        assert summary[job] == f"{ratios[job]:.1f} ({ratios[job]:.1f})"
    assert [len(row) - len(timing.LABELS) for (row,) in others] == [2, 4, 7]
    assert [row["case"] for row in cold] == ["as installed", "as installed, NumPy backend"]


def test_one_section_runs_alone_with_a_row_for_each_setup(run, monkeypatch):
    monkeypatch.setattr(speed, "END_EFFECTOR_CORPORA", ["arm"])
    *_, summary = run("--section", "fast", "--setup", "steps", "waypoints", "--end-effectors")
    assert [row["primitives"] for row in summary] == ["steps", "waypoints", "steps, end effectors"]


@pytest.mark.parametrize("section", ["numpy", "threads"])
def test_another_result_fails_the_run(run, monkeypatch, section):
    decode = ActionCodec2.decode

    def faulty(codec, *arguments, threads=1):
        return decode(codec, *arguments) + (codec.backend == "numpy" or threads == 2)

    monkeypatch.setattr(ActionCodec2, "decode", faulty)
    with pytest.raises(SystemExit, match="decode gives another result"):
        run("--section", section)


def test_the_summary_has_the_geometric_mean_and_the_worst():
    def row(seconds):
        return {"corpus": "arm", "shape": "1 x 1"} | dict.fromkeys(speed.against_fast.JOBS, seconds)

    times = [{"FAST": row(8), "ramps": row(seconds)} for seconds in (1, 4)]
    assert speed.against_fast.native_tables({"": times})[-1].rows[0]["fit"] == "4.0 (2.0)"


def test_the_larger_inputs_are_ten_times_the_smaller():
    ramp = np.arange(25.0)[:, None]
    episodes = [protocol.Episode(ramp, None)] * 14
    split = protocol.Split("ramp", FPS, episodes, episodes, np.ones(1))
    assert [len(e.actions) for e in growth.first_tenth(split).training] == [25, 10]

    long, short = growth.long_and_short(split, 20)
    assert (long.actions.shape, short.actions.shape) == ((20, 10 * FPS, 1), (20, FPS, 1))
    np.testing.assert_array_equal(short.actions[13], long.actions[13, 3 * FPS : 4 * FPS])
    for chunks in (long, short):
        steps = np.diff(chunks.actions, axis=1, prepend=chunks.anchors[:, None])
        assert (np.abs(steps) == 1).all()

    np.testing.assert_array_equal(timing.resized(short, 4).actions, short.actions[::5])
    tenfold = timing.resized(short, 200).anchors
    np.testing.assert_array_equal(tenfold, np.tile(short.anchors, (10, 1)))
