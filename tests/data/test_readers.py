"""Each format gives back the arrays that were written, or a message that names the fault."""

import gzip
import json
import os
import pickle
import shutil
import struct
import subprocess
import sys
import tracemalloc
import warnings
import zlib

import numpy as np
import pytest

from actioncodec2 import (
    ActionCodec2,
    ActionCodec2Error,
    ActionCodec2Warning,
    ActionSpace,
    load_episodes,
)
from tests.loopback_hub import TOKEN, LoopbackHub

pytestmark = pytest.mark.filterwarnings("error::actioncodec2.ActionCodec2Warning")

LENGTHS = [5, 9, 4, 7, 6, 3, 8, 5, 4, 6, 7]
ENDS = np.cumsum(LENGTHS)
FLAT = np.random.default_rng(0).normal(size=(ENDS[-1], 3)).astype(np.float32)
EPISODES = np.split(FLAT, ENDS[:-1])


def check(path, expected=EPISODES, **options):
    source = load_episodes(path, **options)
    episodes = [episode for shard in source.shards for episode in pickle.loads(pickle.dumps(shard))]
    assert [episode.actions.tolist() for episode in episodes] == [e.tolist() for e in expected]
    assert len({episode.name for episode in source}) == len(expected)
    return source


def refused(path, message, **options):
    with pytest.raises(ActionCodec2Error, match=message):
        list(load_episodes(path, **options))


def frames():
    return [
        {
            "action": action.tolist(),
            "observation.state": (action + 1).tolist(),
            "episode_index": episode,
            "frame_index": frame,
            "picture": b"\xff",
        }
        for episode, actions in enumerate(EPISODES)
        for frame, action in enumerate(actions)
    ]


def lerobot(root, *files, names=None):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    (root / "data/chunk-000").mkdir(parents=True)
    (root / "meta").mkdir()
    for index, rows in enumerate(files):
        path = root / f"data/chunk-000/file-{index:03}.parquet"
        parquet.write_table(arrow.Table.from_pylist(rows), path, row_group_size=7)
    info = {"fps": 30, "total_episodes": 11, "features": {"action": {"names": names}}}
    (root / "meta/info.json").write_text(json.dumps(info))
    lines = (json.dumps({"episode_index": i, "length": n}) for i, n in enumerate(LENGTHS))
    (root / "meta/episodes.jsonl").write_text("\n".join(lines))
    return root


@pytest.mark.parametrize(
    "names",
    [["a", "b", "c"], [["a", "b", "c"]], {"arm": ["a", "b", "c"]}, {"c": 2, "a": 0, "b": 1}],
)
def test_lerobot_gives_rate_names_and_states(tmp_path, names):
    source = check(lerobot(tmp_path, frames(), names=names))
    assert (source.format, source.fps, source.names) == ("lerobot", 30, ("a", "b", "c"))
    assert (source.has_states, source.state_candidates) == (False, ("observation.state",))
    first = next(iter(load_episodes(tmp_path, state_column="observation.state")))
    assert first.states.tolist() == (EPISODES[0] + 1).tolist()
    assert check(tmp_path / "data/chunk-000/file-000.parquet").fps == 30


def test_timestamps_that_contradict_the_declared_rate_are_named(tmp_path):
    def stamped(fps):
        return [row | {"timestamp": row["frame_index"] / fps} for row in frames()]

    check(lerobot(tmp_path / "right", stamped(30)))
    with pytest.warns(ActionCodec2Warning, match="30 in the metadata.*15 in its timestamps"):
        assert check(lerobot(tmp_path / "wrong", stamped(15))).fps is None


def test_episodes_are_joined_across_files_and_put_in_order(tmp_path):
    rows = frames()
    source = check(lerobot(tmp_path / "split", rows[:7], rows[7:9], rows[9:40], rows[40:]))
    assert len(source.shards) == 3
    stamps = [shard.stamp for shard in source.shards]
    os.utime(tmp_path / "split/data/chunk-000/file-001.parquet", (1, 1))
    after = load_episodes(tmp_path / "split").shards
    assert [shard.stamp in stamps for shard in after] == [False, True, True]
    np.random.default_rng(1).shuffle(rows)
    check(lerobot(tmp_path / "shuffled", rows))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frame_index": 0}, "episode_1 has 'frame_index' 0 twice"),
        ({"frame_index": None}, "no 'frame_index' in row 2"),
        ({"episode_index": None}, "no 'episode_index'"),
        ({"action": [0.0, float("nan"), 0.0]}, "episode_1 holds nan at frame 2, column 1"),
        ({"action": [0.0, None, 0.0]}, "episode_1 holds nan at frame 2, column 1"),
        ({"action": [0.0, 1.0]}, "2 values in row 7"),
        ({"action": None}, "0 values in row 7"),
    ],
)
def test_a_bad_row_is_named(tmp_path, change, message):
    rows = frames()
    rows[7].update(change)
    refused(lerobot(tmp_path, rows), message)


def test_missing_frames_and_files_are_named(tmp_path):
    rows = frames()
    with pytest.warns(ActionCodec2Warning) as caught:
        expected = [np.delete(EPISODES[0], 2, 0), *EPISODES[1:-1]]
        check(lerobot(tmp_path, rows[:2] + rows[3:-7]), expected)
    text = " ".join(str(warning.message) for warning in caught)
    for part in "declares 11 episodes", "10 are missing", "0 has 4, not 5", "jumps from 1 to 3":
        assert part in text


def test_unreadable_files_are_named(tmp_path):
    file = lerobot(tmp_path, frames()[:5], frames()[5:]) / "data/chunk-000/file-001.parquet"
    for data, message in [
        (file.read_bytes()[:-20], "file-001.parquet .*not found in footer"),
        (b"", "file-001.parquet is empty"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"nonsense", "Cannot read .*file-001.parquet"),
    ]:
        file.write_bytes(data)
        refused(tmp_path, message)


def test_several_candidates_need_a_choice(tmp_path):
    rows = frames()
    for row in rows:
        *row["action.arm"], row["action.hand"] = row.pop("action")
    lerobot(tmp_path, rows)
    refused(tmp_path, r"(?s)column= or --column.*'action.arm': shape \(frames, 2\).*'action.hand'")
    for column in ["action.arm", "action.hand"], "Action.Arm, action.hand", "action.*":
        names = check(tmp_path, column=column).names
        assert names == ("action.arm[0]", "action.arm[1]", "action.hand")
    refused(tmp_path, "'picture'.*Choose from", column="picture")
    refused(tmp_path, "3 columns and the action has 2", column="action.arm", state_column="obs*")


def test_saved_datasets(tmp_path):
    datasets = pytest.importorskip("datasets")
    datasets.Dataset.from_list(frames()).save_to_disk(tmp_path, num_shards=3)
    assert check(tmp_path).format == "datasets"
    (tmp_path / "data-00001-of-00003.arrow").unlink()
    refused(tmp_path, "lacks the shards data-00001")


def test_the_hub_gives_only_tables_from_one_commit(tmp_path):
    root = lerobot(tmp_path / "data", frames()[:20], frames()[20:])
    (root / "videos").mkdir()
    (root / "videos/file-000.mp4").write_bytes(b"video")
    script = f"""
import actioncodec2 as a
print(sum(len(e.actions) for e in a.load_episodes("tester/arm", token="{TOKEN}")))
for name in "tester/absent", "tester/videos":
    try:
        a.load_episodes(name)
    except a.ActionCodec2Error as error:
        print(error)
"""
    with LoopbackHub() as hub:
        repo = hub.add("tester/arm", root, kind="dataset", private=True)
        hub.add("tester/videos", {"a.mp4": b"video"}, kind="dataset")
        commit = repo.resolve()

        def move_the_branch(method, path):
            if "/resolve/" in path:
                repo.commit({"data/chunk-000/file-001.parquet": b"newer"})

        hub.before_request = move_the_branch
        environment = hub.environment(tmp_path / "home")
        output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    count, absent, videos = output.splitlines()
    assert int(count) == len(FLAT)
    assert "not a folder, nor a Hub repository" in absent and "no parquet or CSV" in videos
    assert {sent for _, sent, _ in hub.downloads} == {commit}
    assert sorted(name.split(".")[-1] for *_, name in hub.downloads) == [
        "json",
        "jsonl",
        "parquet",
        "parquet",
    ]


def test_a_lerobot_dataset_on_the_hub_is_read_at_its_tag(tmp_path):
    root = lerobot(tmp_path / "data", frames()[:20], frames()[20:])
    (root / "meta/info.json").write_text('{"fps": 30, "codebase_version": "v3.0"}')
    script = """
import actioncodec2 as a
for name, at in ("tester/tagged", None), ("tester/tagged", "main"), ("tester/plain", None):
    print(a.load_episodes(name, revision=at).fps)
"""
    with LoopbackHub() as hub:
        hub.add("tester/plain", root, kind="dataset")
        repo = hub.add("tester/tagged", root, kind="dataset")
        repo.refs["v3.0"] = repo.resolve()
        repo.commit({"meta/info.json": b'{"fps": 15, "codebase_version": "v3.0"}'})
        environment = hub.environment(tmp_path / "home")
        words = [sys.executable, "-c", script]
        done = subprocess.run(words, env=environment, text=True, capture_output=True)
    offline = subprocess.check_output(words, env=environment | {"HF_HUB_OFFLINE": "1"}, text=True)
    assert done.stdout.split() == offline.split() == ["30.0", "15.0", "30.0"]
    assert done.stderr.count("at its tag v3.0") == 1


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_layouts(tmp_path, save):
    path = tmp_path / "a.npz"
    save(path, *EPISODES)
    check(path)
    for marks in (
        {"episode_ends": ENDS},
        {"episode_lengths": LENGTHS},
        {"episode_starts": ENDS - LENGTHS},
        {"episode_index": np.repeat(range(11), LENGTHS)},
        {"terminals": np.isin(range(len(FLAT)), ENDS - 1)},
    ):
        save(path, actions=np.asfortranarray(FLAT), states=FLAT, fps=20, **marks)
        source = check(path)
        assert (source.fps, source.state_candidates) == (20, ("states",))
    save(path, actions=FLAT, episode_ends=ENDS[:-1])
    refused(path, "does not divide its 64 frames")
    save(path, FLAT, FLAT[:, :2])
    refused(path, "arr_1 has shape .*3 columns")
    save(path, FLAT[:0], FLAT)
    with pytest.warns(ActionCodec2Warning, match="arr_0 has no frames"):
        check(path, [FLAT])


def test_npy_layouts(tmp_path):
    for index, episode in enumerate(EPISODES):
        np.save(tmp_path / f"run_{index}.npy", episode)
    check(tmp_path)
    np.save(tmp_path / "run_11.npy", FLAT[:, :2])
    refused(tmp_path, "width 3 in .*run_0.npy, but width 2 in .*run_11.npy")
    path, stack = tmp_path / "run_0.npy", FLAT.reshape(4, 16, 3)
    for array in stack, np.asfortranarray(stack), stack.astype(">f8"):
        np.save(path, array)
        check(path, stack)
    path.write_bytes(path.read_bytes()[:-1])
    refused(path, "run_0.npy .* unfinished")
    (folder := tmp_path / "fields").mkdir()
    for name, array in {"actions": FLAT, "states": FLAT + 1, "episode_ends": ENDS}.items():
        np.save(folder / f"{name}.npy", array)
    check(folder)


def test_a_large_array_is_not_held_whole(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((1000, 1000, 4), np.float32))
    tracemalloc.start()
    total = sum(episode.actions.sum() for episode in load_episodes(tmp_path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 4e6 and peak < 6e6


class Trap:
    def __reduce__(self):
        return pytest.fail, ("A pickle was loaded.",)


def test_no_pickle_is_loaded(tmp_path):
    trap = np.array([Trap()])
    np.save(tmp_path / "a.npy", trap)
    np.savez(tmp_path / "a.npz", actions=trap, other=FLAT)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(Trap()))
    for name in "a.npy", "a.npz", "a.pkl":
        refused(tmp_path / name, "pickle")
    np.savez(tmp_path / "a.npz", actions=FLAT, notes=trap)
    check(tmp_path / "a.npz", [FLAT])


def test_robomimic_and_libero(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        for index, episode in enumerate(EPISODES):
            file[f"data/demo_{index}/actions"] = episode
            file[f"data/demo_{index}/obs/joint_states"] = episode
        file["mask/train"] = [b"demo_0"]
        file["data"].attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
    source = check(tmp_path)
    assert (source.fps, source.state_candidates) == (20, ("obs/joint_states",))
    with h5py.File(tmp_path / "a.hdf5", "a") as file:
        del file["data/demo_3/actions"]
    refused(tmp_path, "demo_3 in .* has no 'actions'")


def test_aloha(tmp_path):
    h5py = pytest.importorskip("h5py")
    for index, episode in enumerate(EPISODES):
        with h5py.File(tmp_path / f"episode_{index}.hdf5", "w") as file:
            file["action"] = file["observations/qpos"] = file["observations/qvel"] = episode
            file["observations/images/top"] = np.zeros((len(episode), 2, 2, 3), np.uint8)
    assert check(tmp_path).state_candidates == ("observations/qpos",)
    os.truncate(tmp_path / "episode_4.hdf5", 900)
    refused(tmp_path, "Cannot read .*episode_4.hdf5")


@pytest.mark.parametrize("version", [2, 3])
def test_zarr(tmp_path, version):
    zarr = pytest.importorskip("zarr", minversion="3")
    store = tmp_path / "a.zarr"
    root = zarr.open_group(store, mode="w", zarr_format=version)
    root.create_array("data/action", data=FLAT, chunks=(10, 3))
    root.create_array("meta/episode_ends", data=ENDS)
    check(store)
    check(shutil.make_archive(tmp_path / "inside", "zip", store))
    check(shutil.make_archive(tmp_path / "around", "zip", tmp_path, "a.zarr"))
    (store / "data/action" / {2: "1.0", 3: "c/1/0"}[version]).unlink()
    refused(store, "only 6 of its 7 chunks")
    root["data/action"][8:23] = 0  # Zarr leaves out the chunk that lies inside this rest.
    with pytest.warns(ActionCodec2Warning, match="6 of its 7 chunks"):
        list(load_episodes(store))


def test_a_picture_whose_codec_is_missing_is_never_opened(tmp_path):
    zarr = pytest.importorskip("zarr", minversion="3")
    root = zarr.open_group(store := tmp_path / "a.zarr", mode="w", zarr_format=2)
    arrays = {"data/action": FLAT, "data/timestamp": np.arange(64) / 10, "meta/episode_ends": ENDS}
    for name, values in (arrays | {"data/depth": np.ones((64, 4, 4), np.uint16)}).items():
        root.create_array(name, data=values)
    file = store / "data/depth/.zarray"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"compressor": {"id": "jpegxl"}}))
    assert check(store).fps == 10


@pytest.mark.parametrize("key", ["action", "data/demo_0/actions"])
@pytest.mark.parametrize("parts", [1, 2, 5])
def test_a_frame_with_several_arms_is_one_frame(tmp_path, key, parts):
    motion = np.sin(np.arange(60)[:, None] / 20 + np.arange(parts * 3))
    with pytest.importorskip("h5py").File(tmp_path / "a.hdf5", "w") as file:
        file[key] = motion.reshape(60, parts, 3)
    if parts > 2:  # They may as well be five simulators that ran side by side.
        refused(tmp_path, r"shape \(60, 5, 3\)")
        with pytest.importorskip("h5py").File(tmp_path / "a.hdf5", "a") as file:
            file[key.replace("action", "state")] = motion
    check(tmp_path, [motion])


def test_many_short_episodes_are_still_episodes(tmp_path):
    stack = np.random.default_rng(0).normal(size=(100, 8, 3)).cumsum(axis=1)
    np.save(tmp_path / "a.npy", stack)
    check(tmp_path, stack)


def test_a_pickled_zarr_array_is_not_opened(tmp_path):
    pytest.importorskip("zarr")
    metadata = {"zarr_format": 2, "shape": [1], "chunks": [1], "dtype": "<f8", "order": "C"}
    metadata |= {"fill_value": 0, "filters": None, "compressor": {"id": "pickle"}}
    (tmp_path / ".zarray").write_text(json.dumps(metadata))
    (tmp_path / "0").write_bytes(pickle.dumps(Trap()))
    with pytest.warns(ActionCodec2Warning, match="pickled"):
        refused(tmp_path, "no zarr array")


def rlds(folder, encoding):
    crc32c = pytest.importorskip("google_crc32c")
    pytest.importorskip("google.protobuf")

    def member(number, data):
        size = len(data)
        return bytes([number << 3 | 2, size & 127 | 128, size >> 7]) + data

    def checked(data):
        crc = crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    def record(actions):
        pack = zlib.compress if encoding == "zlib" else bytes
        feature = member(1, b"".join(member(1, pack(row.tobytes())) for row in actions))
        if encoding == "none":
            feature = member(2, member(1, actions.tobytes()))
        example = member(1, member(1, member(1, b"steps/action") + member(2, feature)))
        return checked(struct.pack("<Q", len(example))) + checked(example)

    tensor = {"shape": {"dimensions": ["3"]}, "dtype": "float32", "encoding": encoding}
    step = {"featuresDict": {"features": {"action": {"tensor": tensor}}}}
    features = {"featuresDict": {"features": {"steps": {"sequence": {"feature": step}}}}}
    (folder / "features.json").write_text(json.dumps(features))
    info = {"splits": [{"name": "train", "shardLengths": ["4", "7"]}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    files = [folder / f"arm-train.tfrecord-0000{index}-of-00002" for index in range(2)]
    for file, episodes in zip(files, (EPISODES[:4], EPISODES[4:]), strict=True):
        file.write_bytes(b"".join(map(record, episodes)))
    return files


@pytest.mark.parametrize("encoding", ["none", "bytes", "zlib"])
def test_rlds(tmp_path, encoding):
    first, second = rlds(tmp_path, encoding)
    check(tmp_path)
    check(first, EPISODES[:4])
    data = second.read_bytes()
    second.write_bytes(data[:-9])
    refused(tmp_path, "Record 6 of .* is cut short")
    second.write_bytes(data[:60] + bytes([data[60] ^ 1]) + data[61:])
    refused(tmp_path, "Record 0 of .* fails its checksum")
    second.unlink()
    with pytest.warns(ActionCodec2Warning, match="lacks shards: train 1"):
        check(tmp_path, EPISODES[:4])


def test_older_and_gzipped_rlds(tmp_path):
    for file in rlds(tmp_path, "none"):
        file.write_bytes(gzip.compress(file.read_bytes()))

    def old(kind, content):
        return {"type": f"tensorflow_datasets.core.features.{kind}", "content": content}

    step = {
        "action": old("Tensor", {"shape": [3], "dtype": "float32", "encoding": "none"}),
        "image": old("Image", {"shape": [None, None, 3], "dtype": "uint8"}),
    }
    steps = old("Dataset", {"feature": old("FeaturesDict", step), "length": None})
    (tmp_path / "features.json").write_text(json.dumps(old("FeaturesDict", {"steps": steps})))
    check(tmp_path)


def test_only_the_newest_rlds_version_is_read(tmp_path):
    for version in ("1.9.0", "1.10.0"):
        (tmp_path / version).mkdir()
        rlds(tmp_path / version, "none")
    with pytest.warns(ActionCodec2Warning, match=r"one version .* not .*1\.9\.0"):
        check(tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a-train.array_record-00000-of-00001", "ArrayRecord.*tfrecord"),
        ("a.lance", "Lance.*parquet"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"data")
    refused(tmp_path, message)
    refused(tmp_path / name, message)
    for file in rlds(tmp_path, "none"):
        file.unlink()
    refused(tmp_path, message)


def test_paths_that_hold_no_dataset(tmp_path, monkeypatch):
    refused(tmp_path, "Found no dataset")
    refused(tmp_path / "absent", "does not exist")
    (tmp_path / "a.h5").write_bytes(b"data")
    monkeypatch.setitem(sys.modules, "h5py", None)
    refused(tmp_path, "pip install h5py")


def test_fit_takes_episodes_and_their_states(tmp_path):
    np.savez(tmp_path / "a.npz", actions=FLAT, states=FLAT + 1, episode_ends=ENDS)
    source = load_episodes(tmp_path, state_column="states")
    with pytest.warns(ActionCodec2Warning, match="look delta"):
        space = ActionSpace.infer(source, mode="absolute", relative_tolerance=0.05)

    def fitted(episodes, states):
        codec = ActionCodec2(space, backend="numpy")
        return codec.fit(episodes, 30, 3, 256, states, progress=False).fingerprint

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ActionCodec2Warning)
        assert fitted(source, source) == fitted(EPISODES, [e + 1 for e in EPISODES])
        with pytest.raises(ActionCodec2Error, match="state_column="):
            fitted(source, load_episodes(tmp_path))


@pytest.mark.parametrize(
    ("folder", "column", "counts"),
    [
        ("hdf5_robomimic_layout_isaaclab", None, (5, 986, 8)),
        ("hdf5_robosuite", None, (3, 1205, 7)),
        ("lerobot_v2.0_gr1", None, (5, 2096, 44)),
        ("lerobot_v2.1_g1", None, (3, 1215, 26)),
        ("lerobot_v3.0_droid", "action.*", (1, 722, 2)),
        ("lerobot_v3.0_so101", None, (4, 1492, 6)),
        ("npy_robotasks", None, (9, 9000, 7)),
        ("rlds_bridge", None, (3, 30, 7)),
        ("zarr_v2_pusht", None, (206, 25650, 2)),
    ],
)
def test_published_samples(test_data, folder, column, counts):
    warnings.simplefilter("ignore", ActionCodec2Warning)  # Two of them are cut short.
    episodes = [e.actions for e in load_episodes(test_data / "formats" / folder, column)]
    assert (len(episodes), *np.concatenate(episodes).shape) == counts
