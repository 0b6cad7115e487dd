"""The observed state is taken where it matches the action, and nowhere else."""

import json

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Linear, evaluate
from actioncodec2 import load_episodes as load
from actioncodec2.cli import main
from actioncodec2.jobs.synthetic import synthetic_episode
from actioncodec2.spaces.episodes import suited
from actioncodec2.training import ChunkDataset

RNG = np.random.default_rng(0)
ACTIONS = [synthetic_episode(RNG, 3) for _ in range(6)]
FIT = "--fps", 30, "--horizon", 10, "--vocab-size", 400, "--mode", "absolute"


def trailing(actions):
    return np.concatenate([actions[:1], actions[:1], actions[:-2]]) + 0.004


def times(column, factor):
    return lambda actions: trailing(actions) * np.where(np.arange(7) == column, factor, 1)


def saved(folder, state=trailing, action=lambda actions: actions):
    folder.mkdir(exist_ok=True)
    for at, own in enumerate(ACTIONS):
        np.savez(folder / f"episode_{at}.npz", action=action(own), state=state(own))
    return folder


def run(capsys, *words):
    assert main([*map(str, words), "--json"]) == 0
    output = capsys.readouterr()
    return json.loads(output.out), output.err


def test_a_state_that_follows_the_action_is_read_unless_declined(tmp_path):
    source = load(saved(tmp_path))
    assert source.state_column == "state" and "state" not in source.left_out
    assert np.array_equal(next(iter(source)).states, trailing(ACTIONS[0]))
    declined = load(tmp_path, state_column=False)
    assert declined.state_column is None and next(iter(declined)).states is None


@pytest.mark.parametrize(
    ("state", "action"),
    [
        (lambda a: np.degrees(trailing(a)), lambda a: a),
        (lambda a: trailing(a) / 2, lambda a: a),
        (lambda a: trailing(a) + 1, lambda a: a),
        (lambda a: trailing(a)[:, [1, 0, 2, 3, 4, 5, 6]], lambda a: a),
        (times(2, -1), lambda a: a),
        (times(2, 0.05), lambda a: a),
        (trailing, lambda a: np.gradient(a, axis=0)),
        (trailing, lambda a: 30 * np.gradient(a, axis=0)),
        (lambda a: a, lambda a: a),
        (lambda a: trailing(a)[1:], lambda a: a),
        (lambda a: a * np.nan, lambda a: a),
    ],
)
def test_another_meaning_is_refused_with_a_reason(tmp_path, state, action):
    source = load(saved(tmp_path, state, action))
    assert source.state_column is None and list(source.unmatched_states) == ["state"]
    assert [episode.states for episode in source] == [None] * len(ACTIONS)


def test_an_idle_joint_may_sag_but_not_lie_elsewhere(tmp_path):
    def idle(actions):
        return actions * (np.arange(7) != 1)

    assert load(saved(tmp_path, lambda a: trailing(idle(a)), idle)).has_states
    far = saved(tmp_path, lambda a: trailing(idle(a)) + (np.arange(7) == 1), idle)
    assert not load(far).has_states


def test_a_finger_that_an_object_stops_still_follows(tmp_path):
    def blocked(actions):
        states = trailing(actions)
        states[:, 5] = np.maximum(states[:, 5], np.median(np.concatenate(ACTIONS)[:, 5]))
        return states

    assert load(saved(tmp_path, blocked)).has_states


def test_a_switch_in_another_unit_suits_only_a_space_that_gives_it_levels(tmp_path, capsys):
    data = saved(tmp_path / "data", times(6, 0.08))
    assert run(capsys, "fit", data, "--out", tmp_path / "a", *FIT)[0]["anchored_on"] == "state"
    linear = ActionSpace([Linear(range(7), 0.01, "absolute")])
    assert not suited(load(data), linear).has_states
    assert suited(load(data, state_column="state"), linear).has_states


def test_a_measured_speed_is_no_position_for_limits(tmp_path):
    fenced = ActionSpace([Linear(range(7), 0.01, "delta", limits=(-9, 9))])
    assert not suited(load(saved(tmp_path)), fenced).has_states


def test_a_spreadsheets_state_is_paired_by_name(tmp_path):
    actions = ACTIONS[0][:, :2]
    rows = np.column_stack([actions, trailing(actions)[:, ::-1]])
    header = "action_x,action_y,state_y,state_x"
    np.savetxt(tmp_path / "arm.csv", rows, delimiter=",", header=header, comments="")
    assert load(tmp_path / "arm.csv").state_column == "state_x,state_y"


@pytest.mark.parametrize(("names", "is_taken"), [("abcdefg", True), ("bacdefg", False)])
def test_names_must_agree(tmp_path, names, is_taken):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    actions, frames = ACTIONS[0], len(ACTIONS[0])
    (tmp_path / "meta").mkdir()
    (tmp_path / "data/chunk-000").mkdir(parents=True)
    table = {"action": actions.tolist(), "observation.state": trailing(actions).tolist()}
    table |= {"episode_index": [0] * frames, "frame_index": list(range(frames))}
    pq.write_table(pa.table(table), tmp_path / "data/chunk-000/file-000.parquet")
    features = {
        key: {"dtype": "float64", "shape": [7], "names": list(own)}
        for key, own in (("action", "abcdefg"), ("observation.state", names))
    }
    info = {"codebase_version": "v3.0", "fps": 30, "features": features}
    (tmp_path / "meta/info.json").write_text(json.dumps(info))
    assert load(tmp_path).has_states == is_taken


def test_a_fault_late_in_a_found_state_names_the_way_out(tmp_path):
    source = load(saved(tmp_path))
    np.savez(tmp_path / "episode_5.npz", action=ACTIONS[5], state=ACTIONS[5] * np.nan)
    with pytest.raises(ActionCodec2Error, match="--no-state"):
        list(source)
    np.savez(tmp_path / "episode_5.npz", action=ACTIONS[5] * np.nan, state=ACTIONS[5])
    with pytest.raises(ActionCodec2Error, match="'action' of episode") as caught:
        list(source)
    assert "--no-state" not in str(caught.value)


@pytest.mark.parametrize("anchor", ["state", "action"])
def test_every_use_of_a_codec_follows_its_fit(tmp_path, capsys, anchor):
    data, out, field = saved(tmp_path / "data"), tmp_path / "codec", anchor == "state" and "state"
    fit, said = run(capsys, "fit", data, "--out", out, *FIT, *["--no-state"] * (not field))
    assert ("the observed state (state)" in said) == bool(field) and "as ramps of" in said
    codec = ActionCodec2.from_pretrained(out)
    assert codec.fit_summary.anchored_on == fit["anchored_on"] == anchor
    found, named = load(data), load(data, state_column=field)
    assert codec.evaluate(found) == codec.evaluate(named)
    assert evaluate(codec, found) == evaluate(codec, named)
    assert run(capsys, "eval", out, data)[0]["tokens_per_chunk"] == fit["tokens_per_chunk"]
    start = ChunkDataset(codec, found, state_noise=0)[40]["current_state"]
    assert np.allclose(start, trailing(ACTIONS[0])[40] if field else ACTIONS[0][39])
    run(capsys, "encode", out, data, "--out", tmp_path / "tokens")
    assert json.loads((tmp_path / "tokens/_tokens.json").read_text())["anchored_on"] == anchor


def test_a_folder_begun_without_the_state_is_refused_with_remedies_that_work(tmp_path, capsys):
    data, out, tokens = saved(tmp_path / "data"), tmp_path / "codec", tmp_path / "tokens"
    run(capsys, "fit", data, "--out", out, *FIT)

    def refusal(*words):
        assert main([*map(str, ["encode", out, data, "--out", tokens, *words]), "--json"]) == 1
        return json.loads(capsys.readouterr().out)["error"]

    assert "Add --state-column, in place of any --no-state" in refusal("--no-state")
    run(capsys, "encode", out, data, "--out", tokens, "--state-column", "state")
    # Version 0.1 wrote such a folder, with only a warning.
    listing = json.loads((tokens / "_tokens.json").read_text())
    listing |= {"anchored_on": "action", "state_column": None}
    (tokens / "_tokens.json").write_text(json.dumps(listing))
    assert "Choose another --out" in refusal()
    run(capsys, "encode", out, data, "--out", tmp_path / "other")
