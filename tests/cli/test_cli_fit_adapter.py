"""`actioncodec2 fit-adapter`, with each host's statistics."""

import json

import numpy as np
import pytest

from actioncodec2 import FastAdapter, load_episodes
from actioncodec2.adapter.host_data import HostChunks
from actioncodec2.adapter.normalising import Statistics
from tests.commands import run
from tests.host_datasets import (
    chunks_with_states,
    normalised,
    recordings,
    save_dataset,
    save_statistics,
)

HORIZON, EPISODES, STATE = 10, recordings(), ("--state-column", "observation.state")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return save_dataset(tmp_path_factory.mktemp("host") / "arm", EPISODES)


@pytest.fixture
def fit(capsys, data, tmp_path):
    def command(*words, host="LeRobot", relative=(), edit=None, status=0, folder=data):
        chunks = chunks_with_states(EPISODES, HORIZON, relative)
        path = save_statistics(tmp_path / "stats.json", host, *chunks)
        if edit is not None:
            saved = json.loads(path.read_text())
            edit(saved.get("norm_stats", saved))
            path.write_text(json.dumps(saved))
        given = "--stats", path, "--horizon", HORIZON, "--out", tmp_path / "out"
        result = run(
            capsys, "fit-adapter", folder, *given, "--vocab-size", 300, *words, status=status
        )
        assert (tmp_path / "out").exists() == (not status)
        return result

    return command


@pytest.mark.parametrize(
    ("host", "mode", "words", "relative"),
    [
        ("LeRobot", "mean-std", STATE, ()),
        ("LeRobot", "min-max", ("--normalization", "min-max", "--primitives", "step"), ()),
        ("LeRobot", "quantile10", (*STATE, "--normalization", "quantile10"), ()),
        ("LeRobot", "identity", (*STATE, "--normalization", "identity"), ()),
        ("openpi", "quantiles", (*STATE, "--relative", "0-1,3"), (0, 1, 3)),
        ("openpi", "quantiles", (*STATE, "--relative", "0-2", "--no-anchor"), (0, 1, 2)),
    ],
)
def test_it_fits_and_measures_the_chunks_that_the_host_will_pass(fit, host, mode, words, relative):
    result = fit(*words, host=host, relative=relative)
    is_anchored = "--state-column" in words and "--no-anchor" not in words
    assert (result["host"], result["normalization"], result["warnings"]) == (host, mode, [])
    assert result["state_dim"] == (4 if is_anchored else None)

    adapter = FastAdapter.from_pretrained(result["out"], fingerprint=result["fingerprint"])
    chunks, states = (normalised(v, mode) for v in chunks_with_states(EPISODES, HORIZON, relative))
    rows = adapter(chunks, state=states)
    lengths = [len(row) for row in rows]
    assert (result["chunks"], result["over_budget"]) == (len(chunks), 0)
    assert result["mean_tokens"] == pytest.approx(np.mean(lengths), abs=0.05)
    assert result["max_tokens"] == max(lengths)
    assert np.abs(adapter.decode(rows, state=states) - chunks).max() <= adapter.tolerance
    assert 0 < result["worst_error"] <= result["tolerance"] == adapter.tolerance


@pytest.mark.parametrize("host", ["openpi", "LeRobot"])
@pytest.mark.parametrize("mode", ["quantiles", "mean-std"])
def test_the_chunks_are_the_hosts_own(data, tmp_path, host, mode):
    expected = chunks_with_states(EPISODES, HORIZON, [1, 2])
    statistics = Statistics(save_statistics(tmp_path / "stats.json", host, *expected), mode)
    sources = load_episodes(data), load_episodes(data, "observation.state")
    _, *made = zip(*HostChunks(*sources, statistics, HORIZON, [2, 1]), strict=True)
    for batches, values in zip(made, expected, strict=True):
        np.testing.assert_allclose(np.concatenate(batches), normalised(values, mode), atol=1e-4)


@pytest.mark.parametrize("unit", [1e-4, 1e3])
def test_raw_values_in_any_unit_are_coded_as_finely_as_standardised_ones(tmp_path, unit):
    episodes = [(unit * actions, unit * states) for actions, states in EPISODES]
    chunks, states = chunks_with_states(episodes, HORIZON)
    path = save_statistics(tmp_path / "stats.json", "LeRobot", chunks, states)
    source = load_episodes(save_dataset(tmp_path / "raw", episodes))
    raw = HostChunks(source, None, Statistics(path, "identity"), HORIZON)
    adapter = raw.fit(False, vocab_size=300, progress=False)
    assert adapter.tolerance == pytest.approx(0.04 * chunks.std(axis=(0, 1)).min(), rel=0.06)
    assert raw.fit(False, vocab_size=300, progress=False, tolerance=unit).tolerance == unit


def test_rows_over_the_budget_warn_and_name_the_setting_that_is_enough(fit):
    result = fit("--max-tokens", 15, host="openpi")
    needed = result["max_tokens"] + 6
    (warning,) = result["warnings"]
    assert 0 < result["over_budget"] < result["chunks"]
    assert f"max_token_len of {needed} plus" in warning
    assert fit("--max-tokens", needed, host="openpi")["warnings"] == []


def test_statistics_of_padded_data_are_accepted(fit):
    def pad(entries):
        for entry in entries.values():
            entry.update({name: [*values, 0, 0] for name, values in entry.items()})

    assert fit(*STATE, host="openpi", edit=pad)["state_dim"] == 4


def test_statistics_of_relative_actions_warn_if_relative_is_left_out(fit):
    result = fit("--vocab-size", 2048, host="openpi", relative=[0])
    assert "Column 0" in result["warnings"][0] and "--relative" in result["warnings"][0]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda saved: saved.pop("action"), "no statistics for 'action'"),
        (lambda saved: saved.pop("observation.state"), "no statistics for 'observation.state'"),
        (lambda saved: saved["action"].pop("std"), "lacks mean or std"),
        (lambda saved: saved["action"]["mean"].pop(), "has 3 columns, and the data has 4"),
        (lambda saved: saved["action"]["mean"].append(1), "has 5 columns, and the data has 4"),
        (lambda saved: saved["action"].update(std=[1, 0, 1, 1]), "Column 1 of action normalises"),
        (
            lambda saved: saved["action"].update(std=[1, 1, -1, 1]),
            "column 2 of 'action' a negative",
        ),
        (lambda saved: saved["action"].update(std="wide"), "must hold real numbers"),
    ],
)
def test_statistics_that_do_not_suit_the_data_are_refused(fit, edit, message):
    assert message in fit(*STATE, edit=edit, status=1)["error"]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (("--relative", "0-2"), 1, "--state-column"),
        ((*STATE, "--relative", "4"), 1, "A relative column is 4"),
        (("--relative", "3-1"), 2, "no list of columns"),
        (("--horizon", 0), 1, "The horizon is 0"),
        (("--scale", 5, "--tolerance", 0.1), 1, "not both"),
        (("--vocab-size", 5), 1, "vocab_size is 5"),
        (("--max-tokens", 0), 1, "--max-tokens is 0"),
        (("--state-column", "pose"), 1, "pose"),
        (("--stats", "absent.json"), 1, "absent.json is missing"),
        (("--stats", __file__), 1, "JSON"),
        (("--out", __file__), 1, "not a folder"),
    ],
)
def test_bad_arguments_are_named(fit, words, status, message):
    assert message in fit(*words, status=status)["error"]


def test_states_that_do_not_pair_with_the_actions_are_refused(fit, tmp_path):
    folder = save_dataset(tmp_path / "short", [(a, s[1:]) for a, s in EPISODES])
    assert "a state for each action" in fit(*STATE, folder=folder, status=1)["error"]


def test_a_real_lerobot_dataset_and_its_own_statistics(capsys, test_data, tmp_path):
    pytest.importorskip("pyarrow")
    folder = test_data / "formats" / "lerobot_v3.0_so101"
    words = "fit-adapter", folder, "--stats", folder / "meta" / "stats.json", "--horizon", 10
    result = run(capsys, *words, *STATE, "--vocab-size", 600, "--out", tmp_path)
    assert (result["chunks"], result["state_dim"], result["warnings"]) == (1492, 6, [])
    assert result["worst_error"] <= result["tolerance"]
