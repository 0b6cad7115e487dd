import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionSpace, Levels, Linear
from tests.commands import run
from tests.motion import episodes_of

NAMES = [*(f"joint_{at}" for at in range(11)), "grip\x1b[2J\n"]


@pytest.fixture(scope="module")
def coded(tmp_path_factory):
    episodes = episodes_of(12)
    for episode in episodes:
        episode[:, 11] = np.arange(60) % 10 < 5
    joints = Linear(range(11), 0.02, scale=2, unit="rad", primitives="step")
    codec = ActionCodec2(ActionSpace([joints, Levels([11], [0, 1])], NAMES))
    codec.fit(episodes, horizon=12, vocab_size=600, progress=False)
    codec.save_pretrained(folder := tmp_path_factory.mktemp("codec"), code=False)
    # Far from the chunk, so that the first step needs the coarse digits too.
    state = episodes[0][:1] + 1
    (row,) = codec.encode(episodes[0][1:13], state)
    return folder, codec, row, codec.decode([row], 12, state)[0], state[0]


def test_the_meanings_of_a_row_add_up_to_its_motion(coded, capsys):
    folder, _, row, decoded, state = coded
    result = run(capsys, "inspect", folder, row)
    assert result["is_row"] and result["is_whole"]
    assert [token["id"] for token in result["tokens"]] == row
    assert len({token["track"] for token in result["tokens"]}) > 1
    steps, levels = np.zeros((12, 11)), np.zeros(12)
    for token in result["tokens"]:
        for effect in token["effects"]:
            frame, (column,) = token["frame"] + effect["offset"], effect["columns"]
            assert effect["name"] == NAMES[column]
            if effect["kind"] == "level":
                levels[frame:] = effect["value"]
            else:
                assert effect["unit"] == "rad"
                steps[frame, column] += effect["value"]
    assert state[:11] + steps.cumsum(axis=0) / 2 == pytest.approx(decoded[:, :11], abs=1e-5)
    assert levels.tolist() == decoded[:, 11].tolist()
    assert " rad" in result["said"] and "\x1b" not in result["said"]
    assert not run(capsys, "inspect", folder, "--horizon=12", *row[:2])["is_whole"]


def test_every_id_can_be_explained_alone(coded, capsys):
    folder, codec, *_ = coded
    result = run(capsys, "inspect", folder, *range(codec.vocab_size))
    assert "not a row" in result["warnings"][0]
    assert {token["id"] for token in result["tokens"]} == set(range(codec.vocab_size))
    assert not any("frame" in token for token in result["tokens"])


def test_the_summary(coded, capsys):
    folder, codec, *_ = coded
    result = run(capsys, "inspect", folder)
    assert (result["fingerprint"], result["fit"]["horizon"]) == (codec.fingerprint, 12)
    assert sorted(c for track in result["tracks"] for c in track["columns"]) == list(range(12))
    assert "absolute within 0.02 rad" in result["said"]
    assert r"grip\x1b[2J\n" in result["said"]


@pytest.mark.parametrize(("word", "message"), [("1.5", "not an id"), ("-1", "-1"), ("600", "600")])
def test_bad_ids(coded, capsys, word, message):
    assert message in run(capsys, "inspect", coded[0], word, status=1)["error"]
