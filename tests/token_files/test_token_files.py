"""The `encode` and `decode` verbs, and the files between them."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from actioncodec2 import (
    ActionCodec2,
    ActionCodec2Error,
    ActionSpace,
    Linear,
    Rotation,
    load_episodes,
)
from actioncodec2.cli import main
from actioncodec2.windows.accelerations import is_bounded_acceleration
from tests.motion import episodes_of, joint_codec, positions

pq = pytest.importorskip("pyarrow.parquet")

FIXTURES = Path(__file__).parents[1] / "fixtures"
LENGTHS = (60, 37, 5, 1)


@pytest.fixture
def run(capsys):
    def run(*words):
        status = main([*map(str, words), "--json"])
        result = json.loads(capsys.readouterr().out)
        assert status == ("error" in result)
        return result

    return run


@pytest.fixture(scope="module")
def codec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("codec")
    joint_codec().save_pretrained(folder, code=False)
    return folder


def recorded():
    return [e[:n] for e, n in zip(episodes_of(3), LENGTHS, strict=True)]


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    for at, actions in enumerate(recorded()):
        np.savez(tmp_path / "data" / f"{at}.npz", action=actions, state=actions + 0.03)
    return tmp_path / "data"


def saved_with_states(folder):
    states = [actions + 0.03 for actions in recorded()]
    codec = ActionCodec2(ActionSpace([Linear(range(3), 0.01)]), primitives="step")
    codec.fit(recorded(), None, 12, 300, states, progress=False).save_pretrained(folder, code=False)
    return folder


@pytest.mark.parametrize("verb", ["encode", "eval"])
def test_the_other_anchor_is_refused(run, codec, data, tmp_path, verb):
    out = ["--out", tmp_path / "t"] * (verb == "encode")
    error = run(verb, codec, data, *out, "--state-column", "state")["error"]
    assert "Leave out --state-column" in error
    error = run(verb, saved_with_states(tmp_path / "c"), data, *out, "--no-state")["error"]
    assert "Add --state-column" in error and not (tmp_path / "t").exists()


def test_a_state_of_several_fields_is_recorded_as_given(run, tmp_path):
    codec = saved_with_states(tmp_path / "c")
    data, out, actions = tmp_path / "data.npz", tmp_path / "out", recorded()[0]
    np.savez(data, action=actions, arm=actions[:, :2], hand=actions[:, 2], other=actions[:, 2] + 1)
    encode = "encode", codec, data, "--out", out, "--state-column"
    assert "error" not in run(*encode, "arm,hand")
    assert json.loads((out / "_tokens.json").read_text())["state_column"] == "arm,hand"
    assert "was encoded with state_column" in run(*encode, "arm,other")["error"]


@pytest.fixture
def tokens(run, codec, data, tmp_path):
    assert "error" not in run("encode", codec, data, "--out", tmp_path / "tokens")
    return tmp_path / "tokens"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("stride", [12, 5, 1])
def test_every_frame_comes_back(run, codec, data, tmp_path, stride):
    more = [] if stride == 12 else ["--stride", stride]
    result = run("encode", codec, data, "--out", tmp_path / "t", *more)
    rows = pq.read_table(tmp_path / "t").to_pylist()
    assert [(r["episode"], r["start_frame"], r["frames"]) for r in rows] == [
        (f"{at}.npz/episode_0", start, min(12, n - start))
        for at, n in enumerate(LENGTHS)
        for start in range(0, n, stride)
    ]
    assert (result["episodes"], result["frames"], result["chunks"]) == (4, sum(LENGTHS), len(rows))
    assert result["tokens"] == sum(len(row["ids"]) for row in rows)
    assert run("decode", codec, tmp_path / "t", "--out", tmp_path / "back")["warnings"] == []
    for back, actions in zip(load_episodes(tmp_path / "back"), recorded(), strict=True):
        assert np.abs(back.actions - actions).max() <= 0.01
    names = pq.read_table(tmp_path / "back")["episode"].to_pylist()
    assert names == [f"{at}.npz/episode_0" for at, n in enumerate(LENGTHS) for _ in range(n)]


def test_blocks_do_not_change_the_rows(run, codec, data, tokens, tmp_path, monkeypatch):
    monkeypatch.setattr("actioncodec2.token_files.chunks._BLOCK_VALUES", 72)
    monkeypatch.setattr("actioncodec2.token_files.parquet._READ_VALUES", 108)
    run("encode", codec, data, "--out", tmp_path / "small")
    assert pq.ParquetFile(tmp_path / "small" / "part-000000.parquet").num_row_groups == 3
    assert pq.read_table(tmp_path / "small") == pq.read_table(tokens)
    run("decode", codec, tmp_path / "small", "--out", tmp_path / "back")
    assert tuple(len(e.actions) for e in load_episodes(tmp_path / "back")) == LENGTHS


@pytest.mark.parametrize("with_states", [False, True])
@pytest.mark.parametrize(
    ("mode", "order"),
    [
        ("absolute", 1),
        ("absolute", 2),
        ("delta", 2),
        ("offset", 1),
        ("offset", 2),
        ("acceleration", 1),
    ],
)
def test_a_row_is_what_the_codec_gives(run, data, tmp_path, mode, order, with_states):
    codec = ActionCodec2(ActionSpace([Linear(range(3), 0.01, mode, order=order)]))
    states = [actions + 0.03 for actions in recorded()] if with_states else None
    codec.fit(recorded(), horizon=12, vocab_size=300, states=states, progress=False)
    codec.save_pretrained(tmp_path / "c", code=False)
    more = ["--state-column", "state"] if with_states else []
    run("encode", tmp_path / "c", data, "--out", tmp_path / "t", *more)
    run("decode", tmp_path / "c", tmp_path / "t", "--out", tmp_path / "back")
    back = [episode.actions for episode in load_episodes(tmp_path / "back")]
    for row in pq.read_table(tmp_path / "t").to_pylist():
        at, start = int(row["episode"][0]), row["start_frame"]
        actions, frames = recorded()[at], slice(start, start + row["frames"])
        earlier, before = (actions[max(0, start - n)].astype(float) for n in (2, 1))
        anchor = actions[start] + 0.03 if with_states else before
        assert row["anchor"] == anchor.tolist()
        step = row.get("previous_first_order")
        assert (step is not None) == (order == 2 or mode == "acceleration")
        if mode == "acceleration" and not with_states:
            np.testing.assert_allclose(step, actions[:start].sum(axis=0, dtype=float), atol=1e-9)
        if order == 2:
            np.testing.assert_allclose(step, before - earlier * (mode != "delta"), atol=1e-12)
        chunk = actions[frames] - anchor.astype(float) * (mode == "offset")
        assert [row["ids"]] == codec.encode(chunk, anchor, previous_first_order=step)
        error = positions(back[at][frames], mode) - positions(actions[frames], mode)
        assert np.abs(error).max() <= 0.01


def test_offset_rotations_come_back_absolute(run, data, tmp_path):
    rotation = pytest.importorskip("scipy.spatial.transform").Rotation.from_rotvec
    codec = ActionCodec2(ActionSpace([Rotation(range(3), 0.02, "offset")]))
    codec.save_pretrained(tmp_path / "c", code=False)
    assert "--horizon" in run("encode", tmp_path / "c", data, "--out", tmp_path / "t")["error"]
    assert (
        run("encode", tmp_path / "c", data, "--out", tmp_path / "t", "--fps", 10)["horizon"] == 10
    )
    run("decode", tmp_path / "c", tmp_path / "t", "--out", tmp_path / "back")
    for back, actions in zip(load_episodes(tmp_path / "back"), recorded(), strict=True):
        assert (rotation(back.actions).inv() * rotation(actions)).magnitude().max() <= 0.02


def test_limits_on_a_sum_get_no_made_up_position(run, data, tmp_path):
    codec = joint_codec(mode="delta", limits=(-0.5, 0.5))
    codec.save_pretrained(tmp_path / "c", code=False)
    assert "NaN" in run("encode", tmp_path / "c", data, "--out", tmp_path / "t")["warnings"][0]
    row = pq.read_table(tmp_path / "t").to_pylist()[0]
    with pytest.raises(ActionCodec2Error, match="current_state"):
        codec.decode([row["ids"]], 12, row["anchor"])
    run("decode", tmp_path / "c", tmp_path / "t", "--out", tmp_path / "back")
    back = next(iter(load_episodes(tmp_path / "back"))).actions
    assert np.abs((back - recorded()[0])[:12].cumsum(axis=0)).max() <= 0.0101


def test_a_value_that_cannot_be_coded_is_named_and_can_be_repaired(run, codec, data, tmp_path):
    actions = recorded()[1][:30]
    actions[27, 2] = 500
    np.savez(data / "1.npz", action=actions)
    error = run("encode", codec, data, "--out", tmp_path / "t")["error"]
    assert error.startswith("Episode '1.npz/episode_0', frame 27, column 2")
    assert sorted(os.listdir(tmp_path / "t")) == ["_tokens.json", "part-000000.parquet"]
    np.savez(data / "1.npz", action=recorded()[1])
    assert run("encode", codec, data, "--out", tmp_path / "t")["files_kept"] == 1
    assert run("decode", codec, tmp_path / "t", "--out", tmp_path / "b")["frames"] == sum(LENGTHS)


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names of any bytes")
def test_a_file_name_that_is_not_utf8(run, codec, data, tmp_path):
    (data / "3.npz").rename(data / os.fsdecode(b"caf\xe9.npz"))
    assert run("encode", codec, data, "--out", tmp_path / "t")["episodes"] == 4
    assert run("decode", codec, tmp_path / "t", "--out", tmp_path / "b")["episodes"] == 4


def test_mistakes_leave_no_folder(run, codec, data, tmp_path):
    words = "encode", codec, data, "--out", tmp_path / "t"
    assert "skip frames" in run(*words, "--stride", 13)["error"]
    assert "has 6 columns" in run(*words, "--column", "action", "state")["error"]
    assert "--workers" in run(*words, "--workers", 0)["error"]
    assert not (tmp_path / "t").exists()


KILLED_WHILE_WRITING = """
import os, signal, sys
from actioncodec2.cli import main
from actioncodec2.token_files.chunks import ChunkCoder
encode = ChunkCoder.encode
def dying(self, shard):
    yield from encode(self, shard)
    if shard.name == "2.npz":
        os.kill(os.getpid(), signal.SIGKILL)
ChunkCoder.encode = dying
main(sys.argv[1:])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_resumes_after_a_kill(run, codec, data, tokens, tmp_path):
    out = tmp_path / "killed"
    words = ["encode", codec, data, "--out", out]
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, *words], timeout=300)
    assert killed.returncode == -signal.SIGKILL
    assert len(list(out.glob(".*.tmp"))) == 1
    finished = {path: path.stat().st_ino for path in out.glob("*.parquet")}
    assert "unfinished" in run("decode", codec, out, "--out", tmp_path / "back")["error"]
    first = out / "part-000000.parquet"
    first.write_bytes(first.read_bytes()[:-9])
    assert "damaged" in run(*words)["error"]
    first.write_bytes((tokens / first.name).read_bytes())
    assert run(*words)["files_kept"] == len(finished) == 2
    assert {path: path.stat().st_ino for path in finished} == finished
    assert contents(out) == contents(tokens)


def test_never_mixes_runs(run, codec, data, tokens, tmp_path):
    before, out = contents(tokens), ("--out", tokens)
    other = tmp_path / "other"
    joint_codec(tolerance=0.02).save_pretrained(other, code=False)
    assert "another codec" in run("encode", other, data, *out)["error"]
    assert "another codec" in run("decode", other, tokens, "--out", tmp_path / "back")["error"]
    for flag, value in {"--horizon": 6, "--stride": 6, "--fps": 6, "--column": "state"}.items():
        error = run("encode", codec, data, *out, flag, value)["error"]
        assert f"encoded with {flag[2:].replace('-', '_')}" in error
    assert run("encode", codec, data, *out)["files_kept"] == 4
    shutil.copy(data / "0.npz", data / "4.npz")
    assert "'4.npz' is new" in run("encode", codec, data, *out)["error"]
    np.savez(data / "1.npz", action=recorded()[0])
    assert "'1.npz' has changed" in run("encode", codec, data, *out)["error"]
    (data / "0.npz").unlink()
    assert "'0.npz' is gone" in run("encode", codec, data, *out)["error"]
    assert contents(tokens) == before


@pytest.mark.parametrize("name", ["notes.txt", "part-000000.parquet", "_tokens.json"])
def test_leaves_other_files_alone(run, codec, data, tokens, tmp_path, name):
    mine = tmp_path / "mine"
    mine.mkdir()
    (mine / name).write_text("{}")
    for out in (mine, mine / name):
        assert str(out) in run("encode", codec, data, "--out", out)["error"]
        assert str(out) in run("decode", codec, tokens, "--out", out)["error"]
    assert contents(mine) == {name: b"{}"}


def test_damage_is_refused_and_mended(run, codec, data, tokens, tmp_path):
    def refusal():
        return run("decode", codec, tokens, "--out", tmp_path / "back")["error"]

    before, part = contents(tokens), tokens / "part-000001.parquet"
    flipped = bytearray(before[part.name])
    flipped[len(flipped) // 4] ^= 1
    for damaged in (flipped, before[part.name][:-1], before["part-000000.parquet"]):
        part.write_bytes(damaged)
        assert f"{part} is damaged" in refusal()
        assert f"{part} is damaged" in run("encode", codec, data, "--out", tokens)["error"]
    part.rename(tokens / "part-000009.parquet")
    assert "not listed" in refusal()
    (tokens / "part-000009.parquet").unlink()
    assert f"{part} is missing" in refusal()
    assert run("encode", codec, data, "--out", tokens)["files_kept"] == 3
    assert contents(tokens) == before
    manifest = json.loads(before["_tokens.json"])
    for change, words in [
        ({"format_version": 2, "new": 1}, "upgrade actioncodec2"),
        ({"stride": 6}, "its stride is 12, not 6"),
        ({"parts": manifest["parts"][:2]}, "not listed"),
        ({"parts": [3]}, "A part in"),
    ]:
        (tokens / "_tokens.json").write_text(json.dumps(manifest | change))
        assert words in refusal()
    assert not list((tmp_path / "back").glob("*"))


def start_accelerations_from_rest(monkeypatch):
    """As version 0.1 did. A file holds the speeds that its rows count from, whichever they are."""
    for module in ("windows.accelerations", "windows.window_coder"):
        monkeypatch.setattr(f"actioncodec2.{module}.needs_gained_speed", is_bounded_acceleration)


def test_format_1_is_read_and_written_for_ever(run, tmp_path, monkeypatch):
    codec, tokens = FIXTURES / "format_1", FIXTURES / "tokens_format_1"
    actions = np.array(json.loads((codec / "expected.json").read_text())["actions"])
    run("decode", codec, tokens, "--out", tmp_path / "back")
    back = [episode.actions for episode in load_episodes(tmp_path / "back")]
    np.testing.assert_allclose(back, np.load(FIXTURES / "tokens_format_1.npy"), atol=1e-9)
    assert np.abs(np.array(back) - actions)[:, :, [0, 3, 5]].max() <= 0.01
    np.save(tmp_path / "actions.npy", actions)
    start_accelerations_from_rest(monkeypatch)
    run("encode", codec, tmp_path / "actions.npy", "--out", tmp_path / "t", "--horizon", 6)
    new, old = pq.read_table(tmp_path / "t"), pq.read_table(tokens)
    assert new.column_names == old.column_names
    for name in ("start_frame", "frames", "anchor", "previous_first_order", "ids"):
        assert new[name].to_pylist() == old[name].to_pylist()


@pytest.mark.parametrize("order", [1, 2])
def test_accelerations_from_rest_decode_but_are_not_resumed(run, tmp_path, monkeypatch, order):
    parts = [Linear([0], 0.001, "acceleration"), Linear([1], 0.001, order=order)]
    ActionCodec2(ActionSpace(parts)).save_pretrained(tmp_path / "c", code=False)
    actions = 0.004 * np.cos(np.arange(60)[:, None] / [20, 20])
    np.savez(tmp_path / "data.npz", action=actions)
    encode = "encode", tmp_path / "c", tmp_path / "data.npz", "--horizon", 10, "--out"
    with monkeypatch.context() as earlier:
        start_accelerations_from_rest(earlier)
        assert "error" not in run(*encode, tmp_path / "old")
    assert "from rest" in run(*encode, tmp_path / "old")["error"]
    run("decode", tmp_path / "c", tmp_path / "old", "--out", tmp_path / "back")
    (back,) = load_episodes(tmp_path / "back")
    assert np.abs(positions((back.actions - actions)[30:40, :1], "acceleration")).max() <= 0.001
    run(*encode, tmp_path / "new")
    assert run(*encode, tmp_path / "new")["files_kept"] == 1
