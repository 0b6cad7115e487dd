"""A table gives its action, its episodes and its rate, in each format that holds tables."""

import json

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error, load_episodes

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
pytestmark = pytest.mark.filterwarnings("error::actioncodec2.ActionCodec2Warning")

FRAME = np.arange(120)
MOTION = (3 + np.sin(FRAME[:, None] / [9, 13, 17] + [0, 1, 2])).round(3)
JOINTS = {f"joint_{at}": column for at, column in enumerate(MOTION.T)}
JITTER = np.random.default_rng(0).uniform(-1, 1, 120)


def write(path, columns):
    rows = list(zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True))
    frames = [dict(zip(columns, row, strict=True)) for row in rows]
    if path.suffix == ".csv":
        path.write_text("\n".join(",".join(map(str, row)) for row in [columns, *rows]))
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(frames), path, row_group_size=50)
    elif path.suffix == ".json":
        path.write_text(json.dumps(frames))
    else:
        path.write_text("\n".join(map(json.dumps, frames)))
    return path


@pytest.fixture(params=[".csv", ".parquet", ".json", ".jsonl"])
def load(request, tmp_path):
    return lambda columns: load_episodes(write(tmp_path / f"a{request.param}", columns))


def frames_of(source):
    return np.concatenate([episode.actions for episode in source]).tolist()


@pytest.mark.parametrize(
    ("extra", "fps"),
    [
        ({"seq": 4711 + FRAME, "sim_time": 12 + FRAME / 20}, 20),
        ({"ts": 1.7e9 + FRAME / 30}, 30),
        ({"timestamp": (FRAME / 30).astype(np.float32)}, 30),
        ({"timestamp": 1 + (FRAME + 0.25 * JITTER) / 30}, 30),
        ({"t": FRAME / 29.97}, 29.97),
        ({"%time": 17 * 10**17 + FRAME * 2 * 10**7, "field.header.seq": FRAME}, 50),
        ({"header.stamp.sec": 5 + FRAME // 50, "header.stamp.nanosec": FRAME % 50 * 2e7}, 50),
        ({"time": FRAME * 33_333_333}, 30),
        ({"time (ms)": FRAME * 100 // 3}, 30),
        ({"recv_time": 17 * 10**11 + FRAME * 40}, 25),
        ({"action_time": FRAME / 10}, 10),
        ({"wall": 1.7e9 + FRAME / 30}, 30),
        ({"sec": 5 + FRAME // 25, "nanosec": FRAME % 25 * 4e7}, 25),
        ({"action_id": FRAME, "frame_id": 0 * FRAME, "not_done": FRAME < 119}, None),
        ({"t": FRAME, "index": FRAME + 500}, None),
        ({"action_is_pad": FRAME > 110, "loop_counter": FRAME * 4}, None),
    ],
)
def test_clocks_counters_and_masks_are_left_out(load, extra, fps):
    source = load(extra | JOINTS)
    assert (frames_of(source), source.fps) == (MOTION.tolist(), fps)
    assert set(source.left_out) == set(extra)


def test_values_show_a_clock_but_not_its_unit(load):
    assert frames_of(load({"zeit": FRAME / 20} | JOINTS)) == MOTION.tolist()
    assert load({"time": FRAME * 20} | JOINTS).fps is None


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("index", MOTION[:, 0]),
        ("index", np.rint(MOTION[:, 0] * 1000)),
        ("index", np.rint(1000 * np.sin(FRAME / 80))),
        ("index", FRAME // 60),
        ("lift", np.sin(FRAME / 80)),
        ("servo_us", 1000 + FRAME**2 // 20),
        ("x", FRAME / 100),
        ("joint_3", FRAME / 100),
    ],
)
def test_motion_is_kept_in_its_order(load, name, values):
    assert frames_of(load(JOINTS | {name: values})) == np.column_stack([MOTION, values]).tolist()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("T", MOTION[:, 1]),
        ("T", 1 - FRAME / 200),
        ("T", (FRAME / 50) ** 2),
        ("T", 320 - np.abs(320 - np.arange(480))),
        ("step", 320 - np.abs(320 - np.arange(480))),
        ("step", MOTION[:, 2]),
        ("step", np.rint(MOTION[:, 0] * 1000)),
        ("pad", MOTION[:, 0]),
        ("header_height", MOTION[:, 0]),
    ],
)
def test_motion_under_a_doubtful_name_is_asked_about(tmp_path, name, values):
    columns = {key: np.resize(own, len(values)) for key, own in JOINTS.items()} | {name: values}
    with pytest.raises(ActionCodec2Error, match=f"includes '{name}'"):
        load_episodes(path := write(tmp_path / "a.csv", columns))
    assert frames_of(load_episodes(path, "*")) == np.column_stack([*columns.values()]).tolist()


@pytest.mark.parametrize("name", ["index", "encoder_count"])
def test_a_counter_that_turns_round_late_is_motion(load, name):
    columns = {"x": np.sin(np.arange(480) / 9), name: 320 - np.abs(320 - np.arange(480))}
    assert frames_of(load(columns)) == np.column_stack([*columns.values()]).tolist()


def test_a_long_move_at_constant_speed_is_no_clock(load):
    lift = np.minimum(np.arange(800), 400) / 100
    assert load({"lift": lift, "turn": np.sin(lift)}).names == ("lift", "turn")


def test_only_a_counter_reorders_rows(load):
    rows = np.random.default_rng(1).permutation(120)
    shuffled = {name: values[rows] for name, values in ({"index": FRAME} | JOINTS).items()}
    assert frames_of(load(shuffled)) == MOTION.tolist()
    reset = (FRAME + 0.1 * JITTER - 10.4 * (FRAME >= 70)) / 30
    for name in ("timestamp", "sim_time"):
        source = load({name: reset} | JOINTS)
        assert frames_of(source) == MOTION.tolist()
        assert [len(episode.actions) for episode in source] == [70, 50]


@pytest.mark.parametrize(
    "flags",
    [
        {"done": np.isin(FRAME, [49, 119]).astype(int)},
        {"isDone": FRAME == 49, "timeout": FRAME == 119},
        {"steps/is_first": FRAME == 50},
        {"next.done": (FRAME > 45) & (FRAME < 50)},
        {"is_first": np.isin(FRAME, [0, 50]), "step": FRAME - 50 * (FRAME >= 50)},
        {"terminated": FRAME == 119, "truncated": FRAME == 49, "is_first": FRAME == 50},
    ],
)
def test_flags_cut_episodes(load, flags):
    source = load(JOINTS | flags)
    assert [len(episode.actions) for episode in source] == [50, 70]
    assert frames_of(source) == MOTION.tolist()


def test_a_list_of_frames_has_a_rate_and_names_a_bad_frame(tmp_path):
    frames = [{"timestamp": t / 10, "action": row} for t, row in enumerate(MOTION.tolist())]
    (path := tmp_path / "a.json").write_text(json.dumps(frames), encoding="utf-16")
    (tmp_path / "notes.json").write_text('{"robot": "arm"}')
    assert (frames_of(load_episodes(tmp_path)), load_episodes(path).fps) == (MOTION.tolist(), 10)
    nested = [{"action": dict(zip("xyz", row, strict=True))} for row in MOTION.tolist()]
    path.write_text(json.dumps({"fps": 15, "steps": nested}))
    assert (frames_of(load_episodes(path)), load_episodes(path).fps) == (MOTION.tolist(), 15)
    frames[7]["action"] = [1, None, 2]
    path.write_text(json.dumps(frames))
    with pytest.raises(ActionCodec2Error, match="nan at frame 7"):
        list(load_episodes(path))
    path.write_text(json.dumps([{"action": ["1", "two"], "state": [1, 2]}]))
    with pytest.raises(ActionCodec2Error, match="'action' holds text"):
        list(load_episodes(path))
    with pytest.raises(ActionCodec2Error, match="not a list of frames"):
        load_episodes(tmp_path / "notes.json")


def test_json_lines_in_any_file_with_dates_and_untidy_notes(tmp_path):
    frames = [
        {"time": f"2024-01-01T00:00:{t / 10:06.3f}Z", "action": row, "note": t or "start"}
        for t, row in enumerate(MOTION.tolist())
    ]
    (path := tmp_path / "a.json").write_text("\n".join(map(json.dumps, frames)))
    assert (frames_of(load_episodes(path)), load_episodes(path).fps) == (MOTION.tolist(), 10)
    path.write_text(json.dumps([*frames, {"action": "stop"}]))
    with pytest.raises(ActionCodec2Error, match="'action' holds text.*frame 120 is 'stop'"):
        load_episodes(path)


@pytest.mark.parametrize(
    ("name", "cell"),
    [("action", {"x": 1.0}), ("actions.arm", [[1.0], [2.0]]), ("frames", [{"action": [1.0]}])],
)
def test_no_other_field_stands_in_for_a_nested_action(tmp_path, name, cell):
    pq.write_table(pa.table({name: [cell] * 3, "length": [4, 2, 5]}), tmp_path / "a.parquet")
    with pytest.raises(ActionCodec2Error, match=f"'{name}.*' holds .* one row of numbers"):
        load_episodes(tmp_path)
    assert frames_of(load_episodes(tmp_path, "length")) == [[4], [2], [5]]


@pytest.mark.parametrize("name", ["a.arrow", "a.feather"])
def test_an_arrow_file_reads_like_a_stream(tmp_path, name):
    table = pa.table({"timestamp": FRAME / 30, "action": MOTION.tolist()})
    pytest.importorskip("pyarrow.feather").write_feather(table, tmp_path / name, chunksize=50)
    source = load_episodes(tmp_path / name)
    assert (frames_of(source), source.fps) == (MOTION.tolist(), 30)


def test_the_axes_of_arrays_are_told_apart(tmp_path):
    def shapes(**arrays):
        np.savez(tmp_path / "a.npz", **arrays)
        return [episode.actions.shape for episode in load_episodes(tmp_path)]

    assert shapes(action=MOTION, episode_id=[3], done=[True]) == [(120, 3)]
    assert shapes(action=np.stack([MOTION[:20]] * 40)) == [(20, 3)] * 40
    assert shapes(action=MOTION[:, None] + np.arange(2)[:, None]) == [(120, 6)]
    with pytest.raises(ActionCodec2Error, match="transpose"):
        shapes(action=MOTION.T)
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file["action"], file["qpos"] = MOTION.reshape(20, 2, 3, 3), MOTION[:20]
    with pytest.raises(ActionCodec2Error, match=r"'action' holds .* \(20, 2, 3, 3\)"):
        load_episodes(tmp_path / "a.h5")


def test_files_whose_clocks_jitter_share_a_rate(tmp_path):
    for at, rate in enumerate([29.7, 30, 30.4]):
        write(tmp_path / f"{at}.csv", {"time": FRAME / rate} | JOINTS)
    assert load_episodes(tmp_path).fps == 30


def test_arrow_times_and_repeated_names(tmp_path):
    stamps = pa.array(17 * 10**17 + FRAME * 4 * 10**7, pa.timestamp("ns", "UTC"))
    columns = [stamps, pa.array(FRAME * 0), pa.array(MOTION.tolist()), pa.array(FRAME * 0)]
    pq.write_table(
        pa.table(columns, ["stamp", "reward", "action", "reward"]), tmp_path / "a.parquet"
    )
    assert (frames_of(load_episodes(tmp_path)), load_episodes(tmp_path).fps) == (
        MOTION.tolist(),
        25,
    )


@pytest.mark.parametrize(
    ("name", "shapes", "fps"),
    [
        ("comma_and_space.csv", [(120, 3)], None),
        ("comma_and_space_plain.csv", [(120, 6)], None),
        ("index_finger.csv", [(120, 4)], None),
        ("clocks.csv", [(120, 3)], 20),
        ("ros_header.csv", [(120, 3)], 50),
        ("pad_mask.csv", [(120, 3)], None),
        ("done_column.csv", [(50, 3), (70, 3)], None),
        ("repeated_name.csv", [(120, 3)], None),
        ("jittery_clock.csv", [(120, 3)], 30),
        ("timestamp_column.parquet", [(120, 4)], 30),
        ("frame_list.json", [(120, 3)], 10),
        ("with_images.zarr", [(50, 3), (70, 3)], None),
    ],
)
def test_recordings_that_were_once_misread(test_data, name, shapes, fps):
    source = load_episodes(test_data / "cases" / name)
    assert [episode.actions.shape for episode in source] == shapes
    assert source.fps == (fps and pytest.approx(fps, rel=0.02))
    assert np.abs(frames_of(source)).max() < 100
