"""Data that could be misread is read whole, refused, or read with a word on what is left out."""

import json
import re
import warnings

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, load_episodes
from actioncodec2.storage.serialization import from_artifact, to_artifact
from tests.commands import arm, run, saved

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

QUICK = "--fps", 10, "--vocab-size", 400, "--mode", "absolute"


def table(path, values, header):
    path.parent.mkdir(exist_ok=True)
    np.savetxt(path, values, delimiter=",", header=header, comments="")
    return path


def read(path, **options):
    """The frames, and what was warned."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        frames = np.concatenate([episode.actions for episode in load_episodes(path, **options)])
    return frames, " ".join(str(warning.message) for warning in caught)


def round_trip(capsys, folder, data, *words):
    fitted = run(capsys, "fit", data, "--out", folder / "codec", *(words or QUICK))
    run(capsys, "encode", folder / "codec", data, "--out", folder / "tokens")
    run(capsys, "decode", folder / "codec", folder / "tokens", "--out", folder / "back")
    return fitted, read(folder / "back")[0]


def lerobot(root, names, fps=30):
    (root / "data").mkdir(parents=True)
    (root / "meta").mkdir()
    rows = {"action": arm(2)[0].tolist(), "episode_index": [0] * 80}
    pq.write_table(pa.table(rows), root / "data/file-000.parquet")
    info = {"fps": fps, "features": {"action": {"names": names}}}
    (root / "meta/info.json").write_text(json.dumps(info))


def test_small_degrees_come_back_and_the_advice_declares_a_rotation(capsys, tmp_path):
    pose = (arm(6, 1, 200)[0] - 3) * [9, 9, 9, 4, 3, 5]
    data = table(tmp_path / "a.csv", pose, "x,y,z,roll,pitch,yaw")
    fitted, back = round_trip(capsys, tmp_path, data)
    assert np.abs(back - pose)[:, 3:].max() < 0.11
    entry, scale = re.search(r"({.*}).*: (.*)", fitted["proposal"]["reasons"][3]).groups()
    space = fitted["action_space"]
    space["components"][3:] = [json.loads(entry) | {"scale": float(scale)}]
    (path := tmp_path / "space.json").write_text(json.dumps(space))
    _, back = round_trip(capsys, tmp_path / "again", data, *QUICK, "--action-space", path)
    assert np.abs(back - pose)[:, 3:].max() < np.degrees(0.011)


@pytest.mark.parametrize("names", [["y", "x"], ["x", "z"]])
def test_datasets_with_other_names_are_not_merged(tmp_path, names):
    lerobot(tmp_path / "a", ["x", "y"])
    lerobot(tmp_path / "b", names)
    with pytest.raises(ActionCodec2Error, match="of 'action' is '[xy]' in .*a, but '[yz]' in .*b"):
        load_episodes(tmp_path)


@pytest.mark.filterwarnings("ignore:The frame rates differ")
@pytest.mark.parametrize(("names", "fps"), [(None, 30), (("x", "y"), 15), (("x", "y"), None)])
def test_nothing_is_assumed_of_a_merged_dataset(tmp_path, names, fps):
    lerobot(tmp_path / "a", names, fps)
    lerobot(tmp_path / "b", ["x", "y"])
    source = load_episodes(tmp_path)
    assert (source.names, source.fps) == (names, 30 if fps == 30 else None)


def test_numbered_arrays_are_all_read_and_other_splits_named(tmp_path):
    episodes = arm(count=3)
    for name, episode in zip(("actions", "actions_1", "actions_2"), episodes, strict=True):
        np.save(tmp_path / f"{name}.npy", episode)
    assert np.array_equal(read(tmp_path)[0], np.concatenate(episodes))
    np.save(tmp_path / "states.npy", episodes[0])
    assert np.array_equal(read(tmp_path)[0], np.concatenate(episodes))
    np.savez(path := tmp_path / "a.npz", actions=episodes[0], actions_val=episodes[1][:9])
    assert list(load_episodes(path).left_out) == ["actions_val"]


def test_every_split_of_an_hdf5_file_is_read_once(tmp_path):
    episodes = arm()
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        for at, episode in enumerate(episodes):
            file[f"{'data' if at < 3 else 'valid'}/demo_{at % 3}/actions"] = episode
        file["best/demo_0"] = file["data/demo_1"]
        file["zoo/actions"], file["stats/actions"] = episodes[0], [1, 2, 3]
    found = sorted(episode.actions.tolist() for episode in load_episodes(tmp_path))
    assert found == sorted(episode.tolist() for episode in [*episodes, episodes[0]])


@pytest.mark.parametrize("header", ["x,y,grip_action", "x,y,act_grip", "action_x,action_y,gripper"])
def test_a_part_of_the_action_does_not_pass_for_the_whole(tmp_path, header):
    path = table(tmp_path / "a.csv", arm()[0], header)
    with pytest.raises(ActionCodec2Error, match=".*".join(["(?s)--column", *header.split(",")])):
        load_episodes(path)
    assert np.array_equal(read(path, column="*")[0], arm()[0])


def test_columns_left_out_are_named(tmp_path):
    path = table(tmp_path / "a.csv", arm()[0], "action_x,action_y,force")
    assert np.array_equal(read(path)[0], arm()[0][:, :2])
    assert list(load_episodes(path).left_out) == ["force"]


def test_outputs_inside_the_dataset_are_not_data(capsys, tmp_path):
    data = table(tmp_path / "data/a.csv", arm(2)[0], "x,y").parent
    _, back = round_trip(capsys, data, data)
    frames, said = read(data)
    assert np.array_equal(frames, arm(2)[0]) and "decode` wrote" in said
    assert run(capsys, "encode", data / "codec", data, "--out", data / "tokens")["files_kept"] == 1
    assert np.abs(back - frames).max() < 0.021
    for path in data / "back", data / "back/actions.parquet":
        assert (load_episodes(path).fps, load_episodes(path).names) == (10, ("x", "y"))
    (data / "tokens/_tokens.json").unlink()
    with pytest.raises(ActionCodec2Error, match="holds tokens"):
        load_episodes(data / "tokens")


def test_outputs_inside_lerobot_data_are_not_data(capsys, tmp_path):
    lerobot(tmp_path, ["x", "y"], 10)
    round_trip(capsys, tmp_path / "data", tmp_path)
    assert np.array_equal(read(tmp_path)[0], arm(2)[0])


@pytest.mark.parametrize("verb", ["eval", "encode"])
def test_other_names_and_anchors_are_noticed(capsys, tmp_path, verb):
    values, state = np.tile(arm(2)[0], 2), ("--state-column", "state_*")

    def use(header, *more, status=0):
        folder = tmp_path / f"{header}{len(more)}"
        data = table(folder / "a.csv", values, f"{header},state_0,state_1")
        out = ("--out", folder / "tokens") if verb == "encode" else ()
        return run(capsys, verb, codec, data, *out, *more, "--column", header, status=status)

    data, codec = table(tmp_path / "a.csv", values, "x,y,state_0,state_1"), tmp_path / "codec"
    run(capsys, "fit", data, "--out", codec, *QUICK, *state, "--column", "x,y")
    assert use("X,Y", *state)["warnings"] == []
    assert "column 0 is 'y', not 'x'" in use("y,z", *state)["warnings"][0]
    assert "another order" in use("y,x", *state, status=1)["error"]
    assert "Add --state-column" in use("x,y", status=1)["error"]


def test_the_anchor_is_optional_in_a_saved_codec():
    codec = ActionCodec2(ActionSpace.infer(arm())).fit(arm(), 10, vocab_size=300, progress=False)
    artifact = to_artifact(codec.engine.definition)
    assert artifact.description["fit"].pop("anchored_on") == "action"
    older = from_artifact(artifact)
    assert older.fit.anchored_on is None
    assert to_artifact(older).description == artifact.description


@pytest.mark.parametrize(("offset", "swing", "dtype"), [(5.2e6, 3, "f8"), (2e9, 300, "i8")])
def test_motion_far_from_zero_is_kept(capsys, tmp_path, offset, swing, dtype):
    episodes = [((episode - 3) * swing + offset).astype(dtype) for episode in arm(2)]
    _, back = round_trip(capsys, tmp_path, data := saved(tmp_path / "data", episodes))
    assert np.abs(back - np.concatenate(episodes)).max() < 0.021 * swing
    assert run(capsys, "eval", tmp_path / "codec", data)["worst_error_in_tolerances"] <= 1
    assert ActionSpace.infer(episodes).tolerances == pytest.approx(0.02 * swing, rel=0.02)


def test_motion_that_float32_blurs_is_named(capsys, tmp_path):
    episodes = [(3 * episode + [0, 5.2e6]).astype("f4") for episode in arm(2)]
    fitted = run(capsys, "fit", saved(tmp_path / "data", episodes), "--out", tmp_path, *QUICK)
    assert re.match("Column 1 .* float64", fitted["warnings"][0])
    with pytest.warns(UserWarning, match="Column 1 .* float64"):
        ActionSpace.infer(episodes)


def test_a_failed_fit_changes_nothing(capsys, tmp_path):
    words = "fit", saved(tmp_path / "data", arm()), "--out", (out := tmp_path / "codec"), *QUICK
    run(capsys, *words)
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    failed = run(capsys, *words, "--tolerance", 0.001, "--vocab-size", 3, status=1)
    assert "Proposed action space" in failed["said"]
    assert {file: file.read_bytes() for file in out.rglob("*") if file.is_file()} == before
