"""No save deletes a family's robots, and a family within the limits saves and loads."""

import json

import numpy as np
import pytest

from actioncodec2 import (
    ActionCodec2,
    ActionCodec2Error,
    ActionSpace,
    CodecFamily,
    FastAdapter,
    Levels,
    Linear,
)
from actioncodec2.cli import main
from actioncodec2.limits import MAX_FAMILY_COLUMNS, MAX_ROBOTS
from actioncodec2.storage import save_artifact
from actioncodec2.storage.families import joined
from actioncodec2.storage.sealing import sealed
from tests.hub_clients import Client, files_in, small_codec
from tests.loopback_hub import LoopbackHub
from tests.test_family import family

PLACES = [{}, {"variant": "all"}, {"subfolder": "a/b"}, {"subfolder": "a", "variant": "all"}]


def lesser():
    """Everything that can be saved, and that lacks one of the family's robots."""
    arm = family("numpy")["arm"]
    return [arm, small_codec(0.01), FastAdapter(), CodecFamily({"arm": arm, "leg": arm})]


def robot(space):
    episode = np.sin(np.arange(16)[:, None] / 5 + np.arange(space.width)) / 7
    return {"action_space": space, "episodes": [episode], "fps": 5}


@pytest.mark.parametrize("place", PLACES)
def test_nothing_that_lacks_a_robot_is_saved_over_a_family(tmp_path, place):
    family("numpy").save_pretrained(tmp_path, **place)
    before = files_in(tmp_path)
    for other in lesser():
        with pytest.raises(ActionCodec2Error, match="would delete its robots .*'wide'"):
            other.save_pretrained(tmp_path, **place)
    assert files_in(tmp_path) == before


def test_a_family_is_replaced_by_a_larger_one_and_has_room_for_variants(tmp_path):
    whole = family("numpy")
    CodecFamily({"arm": whole["arm"]}).save_pretrained(tmp_path, code=False)
    whole.save_pretrained(tmp_path, code=False)
    whole["arm"].save_pretrained(tmp_path, variant="alone", code=False)
    assert list(CodecFamily.from_pretrained(tmp_path)) == ["arm", "wide"]


def test_a_family_of_a_later_release_is_not_replaced(tmp_path):
    family("numpy").save_pretrained(tmp_path, code=False)
    path = tmp_path / "processor_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    with pytest.raises(ActionCodec2Error, match="holds a family .* later release"):
        small_codec(0.01).save_pretrained(tmp_path, code=False)


@pytest.mark.parametrize(
    "words",
    ["fit absent", "fit-adapter absent --stats=absent --horizon=5", "fit-family robots.json"],
)
def test_a_command_refuses_a_family_s_folder_before_it_reads_data(
    tmp_path, monkeypatch, capsys, words
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "robots.json").write_text('{"arm": {"data": "."}}')
    family("numpy").save_pretrained("out", code=False)
    assert main([*words.split(), "--out=out"]) == 1
    assert "would delete its robots" in capsys.readouterr().err


def test_nothing_that_lacks_a_robot_is_pushed_over_a_family(tmp_path):
    (tmp_path / "robots.json").write_text('{"arm": {"data": "."}}')
    for place in PLACES[0], PLACES[-1]:
        family("numpy").save_pretrained(tmp_path / "saved", **place)
    with LoopbackHub() as hub:
        repo = hub.add("tester/robots", tmp_path / "saved")
        Client(hub, tmp_path).python(
            """
            import contextlib, io
            from actioncodec2 import ActionCodec2Error
            from actioncodec2.cli import main
            os.environ["HF_TOKEN"] = TOKEN
            for place in places:
                for other in others:
                    with pytest.raises(ActionCodec2Error, match="would delete its robots"):
                        other.push_to_hub("tester/robots", **place)
            for words in ["fit", "absent"], ["fit-family", "robots.json"]:
                with contextlib.redirect_stderr(io.StringIO()) as said:
                    assert main([*words, "--out=new", "--push=tester/robots"]) == 1
                assert "would delete its robots" in said.getvalue()
            """,
            others=lesser(),
            places=[PLACES[0], PLACES[-1]],
        )
    assert repo.messages == ["initial commit"]


def one_by_one(width):
    """A component and a name for each column, which takes the most room."""
    parts = [Linear([at], 0.01, unit="rad", limits=(-1, 1)) for at in range(width)]
    return ActionSpace(parts, [f"joint number {at}" for at in range(width)])


def test_a_family_of_128_robots_saves_and_loads(tmp_path, native):
    codec = CodecFamily.fit({"one": robot(one_by_one(2))}, 450, progress=False)["one"]
    names = [f"arm_{at}" for at in range(MAX_ROBOTS)]
    CodecFamily(dict.fromkeys(names, codec)).save_pretrained(tmp_path, code=False)
    loaded = CodecFamily.from_pretrained(tmp_path)
    assert list(loaded) == names and loaded[names[-1]].fingerprint == codec.fingerprint


def test_the_files_of_the_largest_family_load(tmp_path, native):
    own = robot(one_by_one(MAX_FAMILY_COLUMNS // MAX_ROBOTS))
    codec = CodecFamily.fit({"one": own}, 600, progress=False)["one"]
    names = [f"{at:064}" for at in range(MAX_ROBOTS)]
    figures = dict.fromkeys(names, codec.evaluate(own["episodes"]))
    # Sealing each robot again would take most of the time.
    save_artifact(joined(dict.fromkeys(names, sealed(codec.engine)), figures), tmp_path, code=False)
    last = ActionCodec2.from_pretrained(tmp_path, robot=names[-1])
    assert last.fingerprint == codec.fingerprint


def test_a_robot_with_too_many_tracks_for_its_ids_is_refused_before_training():
    space = ActionSpace([Levels(range(100), [0, 1])])
    buttons = {"action_space": space, "episodes": [np.eye(100)[:8]], "fps": 4}
    with pytest.raises(ActionCodec2Error, match="100 tracks.*vocab_size of at most 41,943"):
        CodecFamily.fit({"buttons": buttons}, 65_536, progress=False)


@pytest.mark.parametrize(
    ("space", "count", "message"),
    [
        (ActionSpace([Linear(range(1024), 0.01)]), 9, "9,216 columns in all.*8,192"),
        (ActionSpace([Levels(range(65), range(16_384))]), 1, "levels and listed steps.*1,048,576"),
        (ActionSpace([Linear(range(600), 1)], ["x" * 1000] * 600), 1, "space of '0'.*524,288"),
        (
            ActionSpace([Linear(range(60), 1)], ["x" * 1000] * 60),
            70,
            "all action spaces.*4,194,304",
        ),
    ],
)
def test_a_family_that_could_not_be_saved_is_refused_before_its_data_is_read(space, count, message):
    robots = {str(at): {"action_space": space, "episodes": None} for at in range(count)}
    with pytest.raises(ActionCodec2Error, match=message):
        CodecFamily.fit(robots)


def test_a_robot_does_not_join_a_family_that_has_no_room():
    wide = ActionSpace([Levels(range(65), range(16_384))])
    with pytest.raises(ActionCodec2Error, match="cannot be saved"):
        CodecFamily({"arm": family()["arm"]}).join("wide", action_space=wide, episodes=None)
