"""The benchmark protocol, and a quick run of each command on generated corpora."""

import json
import math

import numpy as np
import pytest

from actioncodec2 import ActionCodec2
from benchmarks import family, motion, protocol, tokens
from benchmarks.command import Column, Table

pytest.importorskip("scipy")
pytest.importorskip("tokenizers")

EPISODES, FRAMES, FPS = 10, 30, 10


def write_corpus(folder, name, width=2, state=False, episodes=EPISODES, **card):
    steps = np.random.default_rng(width).normal(size=(episodes, FRAMES, width))
    actions = steps.cumsum(axis=1).cumsum(axis=1).reshape(-1, width).astype(np.float32)
    arrays = {"actions": actions, "episode_ends": FRAMES * np.arange(1, episodes + 1)}
    np.savez(folder / f"{name}.npz", **arrays, **({"state": actions - 2} if state else {}))
    (folder / f"{name}.json").write_text(json.dumps({"fps": FPS, "benchmark": True} | card))
    return actions.reshape(episodes, FRAMES, width)


@pytest.fixture
def data(tmp_path):
    write_corpus(tmp_path, "arm")
    write_corpus(tmp_path, "wide", width=9, state=True)
    write_corpus(tmp_path, "unmarked", benchmark=False)
    return tmp_path


def run(command, data, *arguments):
    path = data / "out" / "figures.json"
    command.main(["--data", str(data), "--json", str(path), *arguments])
    return list(json.loads(path.read_text())["tables"].values())


@pytest.mark.parametrize(
    ("validation", "training", "test"),
    [(False, [0, 1, 2, 3, 5, 6, 7, 8], [4, 9]), (True, [0, 1, 2, 3, 6, 7, 8], [5])],
)
def test_held_out_episodes_reach_neither_training_nor_tuning(tmp_path, validation, training, test):
    actions = write_corpus(tmp_path, "arm")
    split = protocol.load_split(tmp_path, "arm", validation=validation)
    np.testing.assert_array_equal([e.actions for e in split.training], actions[training])
    np.testing.assert_array_equal([e.actions for e in split.test], actions[test])
    np.testing.assert_array_equal(split.tolerance, protocol.tolerances(split.training))


@pytest.mark.parametrize(
    ("first", "state", "starts", "anchors"),
    [
        (1, False, [1, 4, 7], [0, 3, 6]),
        (0, False, [0, 3, 6], [0, 2, 5]),
        (1, True, [1, 4, 7], [-1, -4, -7]),
    ],
)
def test_chunks_and_their_anchors(first, state, starts, anchors):
    ramp = np.arange(11.0)[:, None]
    episodes = [protocol.Episode(a, -a if state else None) for a in (ramp, ramp[:3])]
    chunks = protocol.cut_chunks(episodes, horizon=4, first=first, stride=3)
    assert chunks.actions[..., 0].tolist() == [list(range(s, s + 4)) for s in starts]
    assert chunks.anchors[:, 0].tolist() == anchors


def test_columns_that_barely_move_get_a_floor():
    actions = np.linspace(0, 1, 101)[:, None] * [0, 1, 100, 400]
    found = protocol.tolerances([protocol.Episode(actions, None)])
    np.testing.assert_allclose(found, [0.245, 0.245, 0.98, 3.92])


def test_means_are_geometric_and_only_of_full_columns():
    columns = [Column("name", "name"), *(Column(key, key, ".1f", True) for key in "abc")]
    table = Table("title", columns, [{"name": "x", "a": 2, "b": 1}, {"name": "y", "a": 8}])
    assert table.markdown().splitlines()[-3:] == [
        "| x | 2.0 | 1.0 |",
        "| y | 8.0 |  |",
        "| geometric mean | 4.0 |  |",
    ]


def test_protocol_command_counts_the_marked_corpora(data):
    (table,) = run(protocol, data)
    counts = [(r["corpus"], r["training_chunks"], r["test_chunks"]) for r in table["rows"]]
    assert counts == [("arm", 8 * 21, 2 * 7), ("wide", 8 * 21, 2 * 7)]


@pytest.mark.parametrize(
    ("corpus", "name", "message"),
    [
        ({}, "leg", "Choose from: arm"),
        ({"episodes": 4}, "arm", "needs 5 episodes, and there are 4"),
        ({"fps": None}, "arm", "gives fps None"),
        ({"fps": 30}, "arm", "No episode has the 31 frames"),
        ({"benchmark": False}, "leg", "holds no NAME.npz"),
    ],
)
def test_an_unusable_corpus_is_named(tmp_path, corpus, name, message):
    write_corpus(tmp_path, "arm", **corpus)
    with pytest.raises(SystemExit, match=message):
        run(protocol, tmp_path, "--corpus", name)


def test_tokens_command(data, capsys):
    ramps, table, waypoints = run(tokens, data, "--vocab-size", "512")
    for lines in (ramps, waypoints):
        assert lines["geometric_mean"]["rmse"] < table["geometric_mean"]["rmse"]
    arm, wide = table["rows"]
    for row in (arm, wide):
        assert row["frames_outside"] == 0
        assert 0.4 < row["rmse"] < row["worst_error"] <= 1
        assert 1 < row["shortest"] <= row["merge"]
        assert row["fast_rmse"] < row["fast_tolerance"]
        assert row["to_fast_rmse"] == row["shortest"] / row["fast_rmse"]
    mean = math.sqrt(arm["to_fast_rmse"] * wide["to_fast_rmse"])
    assert table["geometric_mean"]["to_fast_rmse"] == pytest.approx(mean)
    printed = capsys.readouterr().out
    assert f"numpy: {np.__version__}" in printed
    assert f"| wide | 10 x 9 | 14 | 512 | {wide['shortest']:.2f} |" in printed


@pytest.mark.parametrize("fault", [1000, np.nan])
def test_a_frame_outside_its_tolerance_fails_the_run(data, monkeypatch, fault):
    decode = ActionCodec2.decode

    def faulty(*arguments, **keywords):
        actions = decode(*arguments, **keywords)
        actions[0, :3] += fault
        return actions

    monkeypatch.setattr(ActionCodec2, "decode", faulty)
    with pytest.raises(SystemExit, match=r"^3 frames"):
        run(tokens, data, "--corpus", "arm", "--skip-fast", "--setup", "steps")


def test_the_reference_is_quoted_only_for_the_chunks_it_was_recorded_on(data, monkeypatch):
    def row(*arguments):
        return run(tokens, data, "--corpus", "arm", "--skip-fast", *arguments)[0]["rows"][0]

    monkeypatch.setitem(tokens.REFERENCE, "arm", tokens.Recorded(14, 8.0))
    quoted = row()
    assert quoted["to_reference"] == quoted["shortest"] / 8
    assert "fast_rmse" not in quoted
    assert "reference" not in row("--validation") | row("--vocab-size", "512")
    monkeypatch.setitem(tokens.REFERENCE, "arm", tokens.Recorded(15, 8.0))
    with pytest.raises(SystemExit, match="has 14 test chunks"):
        row()


def test_shipped_fast_round_trips(data):
    speed = pytest.importorskip("benchmarks.against_fast")
    split = protocol.load_split(data, "wide")
    chunks = speed.normalised(split.training_chunks(), split)
    tokenizer = speed.ShippedFast.fit(chunks, vocab_size=512)
    rows = tokenizer.encode(chunks)
    errors = tokenizer.decode(rows, FPS, 9) - chunks
    np.testing.assert_allclose(errors, tokens.fast.errors(chunks, 10), atol=1e-9)
    assert max(map(len, rows)) < FPS * 9 / 2


def test_real_corpora_give_the_recorded_test_chunks(test_data):
    splits = [protocol.load_split(test_data, name) for name in protocol.corpus_names(test_data)]
    assert {split.name: len(split.test_chunks()) for split in splits} == {
        name: recorded.test_chunks for name, recorded in tokens.REFERENCE.items()
    }


def test_the_adapter_is_scored_on_normalised_chunks(data):
    adapter = pytest.importorskip("benchmarks.adapter")
    split = protocol.load_split(data, "arm")
    for relative in (False, True):
        ends = np.quantile(adapter.host_chunks(split, relative)[0].actions, [0.01, 0.99], (0, 1))
        np.testing.assert_allclose(ends, [[-1, -1], [1, 1]], atol=1e-6)
    (table,) = run(adapter, data, "--corpus", "arm")
    (row,) = table["rows"]
    assert 0 < max(row[f"{name}_rmse"] for name in ("ramps", "state")) <= row["fast_rmse"]
    assert row["steps_worst"] <= 0.025 < row["fast_worst"]
    assert 1 < row["state_tokens"] < row["ramps_tokens"] < row["unfitted_tokens"]


def test_the_motion_benchmark_sets_ramps_beside_fast(data, native):
    pytest.importorskip("transformers")
    options = ["--corpus", "arm", "--setup", "ramps", "--vocab-size", "400", "--plots", str(data)]
    ((row,), _) = (table["rows"] for table in run(motion, data, *options))
    assert 1 <= row["knots"] <= 3 and row["rmse"] < row["worst"] <= 1
    assert 0 < row["changed"] < 1 and 0 < row["fast_changed"] < 1
    assert row["acceleration"] == pytest.approx(1, abs=0.5)
    assert (data / "ramps_arm.svg").read_text().count("<polyline") > 6


def test_the_family_benchmark_joins_each_corpus_to_the_others(data, native):
    (table,) = run(family, data, "--vocab-size", "600", "--frames", "0")
    assert [row["corpus"] for row in table["rows"]] == ["arm", "wide"]
    assert all(row["worst"] <= 1 < row["joined"] and row["fast"] > 0 for row in table["rows"])
