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
    monkeypatch.setattr(speed, "MEMORY_FRAMES", 1000)

    def run(*arguments):
        path = tmp_path / "figures.json"
        status = speed.main([f"--data={tmp_path}", f"--json={path}", "--repeats=1", *arguments])
        return status, [table["rows"] for table in json.loads(path.read_text())["tables"].values()]

    return run


def test_one_run_judges_every_target(run):
    status, (ratios, ours, theirs, *others, cold, verdicts) = run("--skip-first-build")
    for job in ("encode", "decode", "encode_one", "decode_one", "fit"):
        assert ratios[0][job] == theirs[0][f"fast_{job}"] / ours[0][job]
    assert ratios[0]["encode_merge"] == theirs[0]["fast_encode"] / ours[0]["encode_merge"]

    floors, ceilings = "at least {}".format, "at most {}".format
    assert [row["target"] for row in verdicts] == [
        *map(floors, [6, 10, 20, 3, 3, 1]),
        *map(ceilings, [15, 1]),
        *map(floors, [1.7] * 4),
        *map(ceilings, [12] * 7 + [400]),
    ]
    figures = [value for (row,) in (ratios, *others) for value in list(row.values())[2:]]
    assert [row["measured"] for row in verdicts[:-1]] == pytest.approx(figures)
    # Python alone holds far more than 400 bytes for each of so few frames.
    assert (verdicts[-1]["verdict"], status) == ("missed", 1)
    assert [row["case"] for row in cold] == ["as installed", "as installed, NumPy backend"]


def test_one_section_runs_alone_with_waypoints(run):
    _, tables = run("--section", "fast", "--setup", "waypoints")
    assert [len(rows) for rows in tables] == [1, 1, 1, 6]


@pytest.mark.parametrize("section", ["numpy", "threads"])
def test_another_result_fails_the_run(run, monkeypatch, section):
    decode = ActionCodec2.decode

    def faulty(codec, *arguments, threads=1):
        return decode(codec, *arguments) + (codec.backend == "numpy" or threads == 2)

    monkeypatch.setattr(ActionCodec2, "decode", faulty)
    with pytest.raises(SystemExit, match="decode gives another result"):
        run("--section", section)


@pytest.mark.parametrize(
    ("bound", "is_ceiling", "worst", "verdict"),
    [
        (3, False, 2, "met"),
        (4.5, False, 2, "missed"),
        (4.5, True, 8, "met"),
        (3, True, 8, "missed"),
    ],
)
def test_verdicts_go_by_the_geometric_mean(bound, is_ceiling, worst, verdict):
    row = timing.Target("key", "job", bound, is_ceiling).verdict("title", [2, 8])
    assert (row["measured"], row["worst"], row["verdict"]) == (pytest.approx(4), worst, verdict)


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
