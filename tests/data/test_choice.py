"""A column is the action only on evidence, and the file says where its episodes are."""

import json

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error, load_episodes

pytestmark = pytest.mark.filterwarnings("error")

LENGTHS = [41, 66, 53]
RANDOM = np.random.default_rng(3)
EPISODES = [
    (2 + at + np.sin(np.arange(n)[:, None] / [11, 17, 23, 29] + RANDOM.uniform(0, 6, 4))).round(4)
    for at, n in enumerate(LENGTHS)
]
MOTION = np.concatenate(EPISODES)
NUMBER = np.repeat(range(3), LENGTHS)
FRAME = np.concatenate([np.arange(n) for n in LENGTHS])
IS_LAST = np.roll(FRAME == 0, -1)
FLAG = (FRAME > 20) & (FRAME < 35)
NOISE = RANDOM.normal(size=len(FRAME))
WAVE = np.cos(np.arange(len(FRAME)) / 13).round(4)
NAMINGS = ["j1 j2 j3 j4", "shoulder elbow wrist thumb", "schulter arm_oben knick dreh"]


def sheet(folder, names, extra, motion=MOTION):
    columns = dict(zip(names.split(), motion.T, strict=True)) | extra
    rows = np.column_stack([*columns.values()])
    np.savetxt(folder / "a.csv", rows, "%.10g", ",", header=",".join(columns), comments="")
    return folder / "a.csv"


def arrays(folder, suffix=".npz", **named):
    if suffix == ".npz":
        np.savez(folder / "a.npz", **named)
    else:
        with pytest.importorskip("h5py").File(folder / "a.h5", "w") as file:
            file.update(named)
    return folder / f"a{suffix}"


def read(path, **options):
    return [episode.actions.tolist() for episode in load_episodes(path, **options)]


def listed(episodes):
    return [episode.tolist() for episode in episodes]


@pytest.mark.parametrize("names", NAMINGS)
@pytest.mark.parametrize(
    "extra",
    [
        {"first": FRAME == 0},
        {"neu": FRAME == 0},
        {"not_done": ~IS_LAST},
        {"alive": ~IS_LAST},
        {"fin": IS_LAST},
        {"take": NUMBER + 7},
        {"versuch": NUMBER},
        {"began": 12.5 + 31.25 * NUMBER},
        {"k": FRAME},
        {"frame": FRAME},
        {"time": FRAME / 30},
        {"time": FRAME / 30 + 60 * NUMBER},
        {"session": 0 * NUMBER, "done": IS_LAST},
    ],
    ids=lambda extra: "+".join(extra),
)
def test_whatever_marks_the_episodes_cuts_them(tmp_path, names, extra):
    path = sheet(tmp_path, names, extra)
    assert read(path) == read(path, column=names.split()) == listed(EPISODES)


def test_marks_cut_beside_a_named_action(tmp_path):
    assert read(arrays(tmp_path, actions=MOTION, neu=FRAME == 0)) == listed(EPISODES)
    assert read(arrays(tmp_path, actions=MOTION, traj_lens=LENGTHS)) == listed(EPISODES)
    assert read(sheet(tmp_path, "act0 act1 act2 act3", {"nr": NUMBER})) == listed(EPISODES)


@pytest.mark.parametrize("names", NAMINGS)
@pytest.mark.parametrize(
    "extra",
    [
        {"dt": 0.03 + NOISE / 1000},
        {"humanIntervention": FLAG},
        {"is_teleop": FLAG},
        {"subtask_id": FRAME // 15},
        {"max_joint_speed": 0 * FRAME + 1.5},
        {"battery_voltage": 12 + WAVE},
        {"obs_0": WAVE, "obs_1": -WAVE},
        {"zaehler": np.arange(len(FRAME)) * 3 + 900},
    ],
    ids=lambda extra: "+".join(extra),
)
def test_what_is_plainly_no_action_is_left_out(tmp_path, names, extra):
    path = sheet(tmp_path, names, {"episode": NUMBER} | extra)
    assert read(path) == listed(EPISODES) and set(extra) < set(load_episodes(path).left_out)


@pytest.mark.parametrize(
    ("names", "extra"),
    [
        *((names, {"taste": FLAG}) for names in NAMINGS),
        *((names, {"abstand": 0.03 + NOISE / 1000}) for names in NAMINGS),
        (NAMINGS[0], {"humidity": WAVE}),
        (NAMINGS[0], {"left_button": FLAG}),
        (NAMINGS[2], {"belt": np.arange(len(FRAME)) / 80}),
        (NAMINGS[1], {"progress": WAVE}),
        (NAMINGS[2], {"fest": 0 * FRAME + 3}),
        (NAMINGS[0], {"tau1": WAVE, "tau2": -WAVE}),
        (NAMINGS[0], {"j1_target": WAVE, "j2_target": -WAVE}),
        # It opens only between episodes, as a flag of success would fall.
        (NAMINGS[0], {"g": FRAME > 30}),
        ("action_0 action_1 action_2 action_3", {"action_norm": WAVE}),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else value[:3],
)
def test_a_doubt_names_the_column_and_suggests_nothing(tmp_path, names, extra):
    path, name = sheet(tmp_path, names, extra), next(iter(extra))
    shown = rf"(?s)includes '{name}'.*--column.*'{name}': shape \(frames, 1\), from"
    with pytest.raises(ActionCodec2Error, match=shown) as caught:
        load_episodes(path)
    assert not caught.value.guess["column"]
    assert load_episodes(path, [*names.split(), name]).width == 5


@pytest.mark.parametrize("names", NAMINGS)
@pytest.mark.parametrize(
    "extra",
    [
        {"gripper": FLAG},
        {"gripper_state": FRAME > 30},
        {"is_grasping": FLAG},
        {"z": 0 * FRAME},
        {"grip_goal": FLAG},
    ],
    ids=lambda extra: "+".join(extra),
)
def test_a_part_of_the_robot_is_kept_however_little_it_moves(tmp_path, names, extra):
    assert load_episodes(sheet(tmp_path, names, extra)).columns == (*names.split(), *extra)


def test_a_gripper_in_words_is_not_dropped(tmp_path):
    rows = "".join(f"{x},{y},{'open' if x > 2 else 'shut'},cup\n" for x, y, *_ in EPISODES[0])
    (path := tmp_path / "a.csv").write_text("x,y,gripper,task\n" + rows)
    with pytest.raises(ActionCodec2Error, match="'gripper' holds text"):
        load_episodes(path)


@pytest.mark.parametrize(
    "named",
    [
        {"time": FRAME / 10, "frame": FRAME},
        {"observations": MOTION, "rewards": WAVE},
        {"robot_state": MOTION, "lucky": FLAG},
        {"k": np.arange(len(FRAME)), "lucky": FLAG},
    ],
)
def test_a_file_with_no_action_says_so(tmp_path, named):
    with pytest.raises(ActionCodec2Error, match="holds no action") as caught:
        load_episodes(arrays(tmp_path, **named))
    assert not hasattr(caught.value, "guess")


def test_settings_and_observations_do_not_get_in_the_way(tmp_path):
    notes = {"max_action": 2.0, "action_low": -np.ones(4), "action_names": np.array([*"abcd"])}
    for key in "actions", "expert_actions":
        assert read(arrays(tmp_path, **{key: MOTION}, **notes)) == [MOTION.tolist()]
    path = arrays(tmp_path, ".h5", demo_action=WAVE, demo_obs=MOTION, features=MOTION)
    assert read(path) == [WAVE[:, None].tolist()]


def padded(episodes, fill=0.0, frames=70, dtype="f8"):
    stack = np.full((len(episodes), frames, episodes[0].shape[1]), fill, dtype)
    for row, episode in zip(stack, episodes, strict=True):
        row[: len(episode)] = episode
    return stack


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
def test_padding_is_dropped(tmp_path, suffix):
    mask = np.arange(70) < np.array(LENGTHS)[:, None]
    held = np.stack([np.pad(e, [(0, 70 - len(e)), (0, 0)], "edge") for e in EPISODES])
    for named in (
        *({"actions": padded(EPISODES, fill)} for fill in (0, np.nan, -999)),
        {"padded_actions": padded(EPISODES, frames=66)},
        {"actions": held, "seq_len": np.int32(LENGTHS)},
        {"actions": held, "episode_lengths": LENGTHS},
        {"actions": held, "valid": mask},
        {"actions": held, "is_pad": ~mask},
    ):
        assert read(arrays(tmp_path, suffix, **named)) == listed(EPISODES)


def test_a_rest_at_zero_is_no_padding(tmp_path):
    slowing = [(e - e.mean()) * np.linspace(1, 0, len(e))[:, None] for e in EPISODES]
    pausing = [e * (np.arange(len(e)) % 20 < 15)[:, None] for e in EPISODES]
    for stack in padded(slowing), padded(pausing):
        assert read(arrays(tmp_path, actions=stack)) == stack.tolist()


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
@pytest.mark.parametrize("form", ["{}_{}", "{}{:03}", "ep{1}_{0}", "episode_{1}/{0}"])
def test_numbered_arrays_are_episodes(tmp_path, suffix, form):
    named = {
        form.format(field, 9 + at): episode + (field == "states")
        for at, episode in enumerate(EPISODES)
        for field in ("states", "actions")
    }
    assert read(arrays(tmp_path, suffix, **named)) == listed(EPISODES)


def test_a_base_that_is_kept_apart_is_not_forgotten(tmp_path):
    with pytest.raises(ActionCodec2Error, match="includes 'base_action'") as caught:
        load_episodes(arrays(tmp_path, action=MOTION, base_action=MOTION[:, :2]))
    assert caught.value.guess == {"column": ["action", "base_action"]}


def test_numbered_arms_and_splits_are_not_joined_on_a_guess(tmp_path):
    for named in (
        {"action_0": MOTION, "action_1": MOTION, "time": FRAME / 10},
        {"actions_raw": MOTION, "actions_scaled": MOTION},
    ):
        with pytest.raises(ActionCodec2Error, match="which field is the action") as caught:
            load_episodes(arrays(tmp_path, **named))
        assert not caught.value.guess["column"]


@pytest.mark.parametrize("frames", [2, 3])
@pytest.mark.parametrize("stride", [1, 3])
def test_short_chunks_are_not_read_side_by_side(tmp_path, frames, stride):
    chunks = np.stack([EPISODES[1][at : at + frames] for at in range(0, 60, stride)])
    with pytest.raises(ActionCodec2Error, match=rf"shape \(\d+, {frames}, 4\)"):
        load_episodes(arrays(tmp_path, actions=chunks))


def test_a_chunk_for_each_frame_of_an_episode_is_refused(tmp_path):
    chunks = np.stack([EPISODES[1][at : at + 8] for at in range(50)])
    with pytest.raises(ActionCodec2Error, match=r"shape \(50, 8, 4\)"):
        load_episodes(arrays(tmp_path, ".h5", **{"data/demo_0/actions": chunks}))


@pytest.mark.parametrize("quoted", [False, True])
def test_a_json_object_for_each_episode(tmp_path, quoted):
    for name, episode in zip("abc", EPISODES, strict=True):
        actions = (episode.astype(str) if quoted else episode).tolist()
        seen = {"qpos": (episode + 9).tolist(), "size": [640, 480]}
        document = {"ok": True, "fps": 15, "obs": seen, "actions": actions, "tags": [{"a": 1}]}
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
    (tmp_path / "notes.json").write_text('{"robot": "arm", "home": [0, 1]}')
    assert (read(tmp_path), load_episodes(tmp_path).fps) == (listed(EPISODES), 15)


@pytest.mark.parametrize(
    ("text", "near"), [("```json\n[]", "```"), ("// arm\n[]", "//"), ('[{"action": [1],}]', ",}")]
)
def test_a_slip_in_json_is_shown(tmp_path, text, near):
    (path := tmp_path / "a.json").write_text(text)
    with pytest.raises(ActionCodec2Error, match=f"line 1, near .*{near}.*comments, code fences"):
        load_episodes(path)


def test_a_small_note_is_not_read_in_place_of_the_recordings(tmp_path):
    sheet(tmp_path, NAMINGS[0], {})
    np.save(tmp_path / "calibration.npy", np.eye(4))
    with pytest.raises(ActionCodec2Error, match="more data in a.csv"):
        load_episodes(tmp_path)


@pytest.mark.parametrize(
    "extra",
    [{"neu": FRAME == 0}, {"discount": ~IS_LAST}, {"done_flag": IS_LAST}, {"log_id": NUMBER}],
    ids=lambda extra: "+".join(extra),
)
def test_episodes_are_cut_where_the_motion_does_not_leap(tmp_path, extra):
    smooth = np.sin(np.arange(len(FRAME))[:, None] / [11, 17, 23, 29])
    assert list(map(len, read(sheet(tmp_path, NAMINGS[0], extra, smooth)))) == LENGTHS


def test_a_joint_that_only_rises_in_each_episode_marks_nothing(tmp_path):
    path = sheet(tmp_path, NAMINGS[2], {"hub": (FRAME / 50) ** 2})
    assert load_episodes(path).width == 5


def test_a_grippers_status_is_not_a_gripper(tmp_path):
    path = sheet(tmp_path, NAMINGS[0], {"grasp_success": FLAG, "gripper_fault": ~FLAG})
    assert load_episodes(path).width == 4


def test_a_flag_or_a_lone_measurement_is_not_taken_for_the_action(tmp_path):
    with pytest.raises(ActionCodec2Error, match="includes 'j1'"):
        load_episodes(sheet(tmp_path, NAMINGS[0], {"is_expert_action": FLAG}))
    with pytest.raises(ActionCodec2Error, match="includes 'humidity'"):
        load_episodes(sheet(tmp_path, "humidity", {"time": FRAME / 10}, WAVE[:, None]))


def test_bounds_are_not_taken_for_the_action(tmp_path):
    path = arrays(tmp_path, targets=MOTION, action_space=np.ones((2, 4)), action_repeat=[2])
    assert read(path) == [MOTION.tolist()]


def test_lengths_are_told_by_the_frames_after_them(tmp_path):
    held = np.stack([np.pad(e, [(0, 70 - len(e)), (0, 0)], "edge") for e in EPISODES])
    assert read(arrays(tmp_path, actions=held, task=[5, 7, 9], T=LENGTHS)) == listed(EPISODES)


def test_frames_along_the_first_axis_are_not_taken_for_episodes(tmp_path):
    side_by_side = np.sin(np.arange(50)[:, None, None] / 9 + RANDOM.uniform(0, 6, (64, 3)))
    with pytest.raises(ActionCodec2Error, match=r"shape \(50, 64, 3\)"):
        load_episodes(arrays(tmp_path, actions=side_by_side))


def test_a_state_for_each_chunk_does_not_get_in_the_way(tmp_path):
    chunks = MOTION[:40].reshape(10, 4, 4)
    assert read(arrays(tmp_path, actions=chunks, states=chunks[:, 0])) == chunks.tolist()


def test_a_trajectory_in_json_is_no_episode_number(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps({"trajectory": MOTION.tolist()}))
    assert read(path) == [MOTION.tolist()]
