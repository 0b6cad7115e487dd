"""A table gives its action, its episodes and its rate, in each format that holds tables."""

import json

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error, ActionCodec2Warning, load_episodes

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
        table = pytest.importorskip("pyarrow").Table.from_pylist(frames)
        pytest.importorskip("pyarrow.parquet").write_table(table, path, row_group_size=50)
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
        ({"t": FRAME, "index": FRAME + 500}, None),
        ({"action_is_pad": FRAME > 110, "loop_counter": FRAME * 4}, None),
    ],
)
def test_clocks_counters_and_masks_are_left_out(load, extra, fps):
    source = load(extra | JOINTS)
    assert (frames_of(source), source.fps) == (MOTION.tolist(), fps)
    assert set(source.left_out) == set(extra)


def test_what_only_the_values_suggest_is_said(load):
    with pytest.warns(ActionCodec2Warning, match="Leaving out 'zeit'"):
        assert frames_of(load({"zeit": FRAME / 20} | JOINTS)) == MOTION.tolist()
    with pytest.warns(ActionCodec2Warning, match="milliseconds"):
        assert load({"time": FRAME * 20} | JOINTS).fps == 50


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("index", MOTION[:, 0]),
        ("index", np.rint(MOTION[:, 0] * 1000)),
        ("index", np.rint(1000 * np.sin(FRAME / 80))),
        ("index", FRAME // 60),
        ("T", MOTION[:, 1]),
        ("step", MOTION[:, 2]),
        ("lift", np.sin(FRAME / 80)),
        ("x", FRAME / 100),
        ("joint_3", FRAME / 100),
    ],
)
def test_motion_is_kept_in_its_order_whatever_its_name(load, name, values):
    assert frames_of(load(JOINTS | {name: values})) == np.column_stack([MOTION, values]).tolist()


def test_only_a_counter_reorders_rows(load):
    rows = np.random.default_rng(1).permutation(120)
    shuffled = {name: values[rows] for name, values in ({"index": FRAME} | JOINTS).items()}
    assert frames_of(load(shuffled)) == MOTION.tolist()
    reset = (FRAME + 0.1 * JITTER - 10.4 * (FRAME >= 70)) / 30
    for name in ("timestamp", "sim_time"):
        with pytest.warns(ActionCodec2Warning, match="goes back after row 70"):
            assert frames_of(load({name: reset} | JOINTS)) == MOTION.tolist()


@pytest.mark.parametrize(
    "flags",
    [
        {"done": np.isin(FRAME, [49, 119]).astype(int)},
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
    with pytest.raises(ActionCodec2Error, match="Frame 7 of"):
        list(load_episodes(path))
    with pytest.raises(ActionCodec2Error, match="not a list of frames"):
        load_episodes(tmp_path / "notes.json")


def test_files_whose_clocks_jitter_share_a_rate(tmp_path):
    for at, rate in enumerate([29.7, 30, 30.4]):
        write(tmp_path / f"{at}.csv", {"time": FRAME / rate} | JOINTS)
    assert load_episodes(tmp_path).fps == 30


def test_arrow_times_and_repeated_names(tmp_path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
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
