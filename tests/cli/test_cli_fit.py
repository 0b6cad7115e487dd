import shlex
from pathlib import Path

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Levels, Linear
from actioncodec2.cli import main
from actioncodec2.cli.common import byte_size
from actioncodec2.errors import TooFewIdsError
from actioncodec2.proposal.space_file import read_space, space_text
from actioncodec2.spaces.presets import PRESETS
from tests.commands import arm, pushes, run, saved
from tests.hub_clients import Client
from tests.loopback_hub import LoopbackHub

QUICK = "--fps", 10, "--vocab-size", 400
SHARED = "episodes", "frames", "columns", "tokens_per_chunk", "worst_error_in_tolerances"


@pytest.fixture
def fit(capsys, tmp_path):
    saved(tmp_path / "data", arm())
    words = "fit", tmp_path / "data", "--out", tmp_path / "codec", *QUICK
    return lambda *more, **options: run(capsys, *words, *more, **options)


def test_fit_agrees_with_eval(fit, capsys, tmp_path):
    fitted = fit("--progress")
    measured = run(capsys, "eval", tmp_path / "codec", tmp_path / "data")
    assert [fitted[key] for key in SHARED[:3]] == [5, 400, 3]
    assert [fitted[key] for key in SHARED] == pytest.approx([measured[key] for key in SHARED])
    assert measured["measured_on"] == "held_out"
    assert 0.5 < fitted["worst_error_in_tolerances"] <= 1
    for phrase in ("Reading", "Fitting", "stays away from 0", "the previous action"):
        assert phrase in fitted["said"]
    codec = ActionCodec2.from_pretrained(tmp_path / "codec")
    assert codec.fit_summary.frames == 320
    assert read_space(fitted["proposal"]["file"]) == codec.action_space


def test_ramps_are_the_default_unless_a_file_or_a_small_vocabulary_rules_them_out(fit, tmp_path):
    def drawn(*words):
        fit(*words)
        return ActionCodec2.from_pretrained(tmp_path / "codec").action_space.moving[0].primitives

    steps = ActionSpace([Linear(range(3), 0.02, primitives="step")])
    (tmp_path / "steps.json").write_text(space_text(steps))
    assert drawn() == "ramp"
    assert drawn("--primitives", "step") == "step"
    assert drawn("--action-space", tmp_path / "steps.json") == "step"
    with pytest.raises(TooFewIdsError) as refusal:
        ActionCodec2(steps).fit(arm(), fps=10, vocab_size=8)
    few = "--vocab-size", refusal.value.needed
    assert drawn(*few) == "step"
    fallen = fit(*few)
    assert "too few ids for ramps" in fallen["said"] and "as ramps" not in fallen["said"]
    assert read_space(fallen["proposal"]["file"]).moving[0].primitives == "step"
    assert "Raise vocab_size" in fit(*few, "--primitives", "ramp", status=1)["error"]


def test_a_proposal_can_be_edited_to_other_primitives(fit, tmp_path):
    text = Path(fit()["proposal"]["file"]).read_text()
    edited = tmp_path / "edited.json"
    edited.write_text(text.replace('"ramp"', '"step", "order": 2'))
    parts = fit("--action-space", edited)["action_space"]["components"]
    assert {(part["primitives"], part["order"]) for part in parts} == {("step", 2)}
    edited.write_text(text.replace('"ramp"', '"ramp", "order": 2'))
    assert 'set primitives to "step"' in fit("--action-space", edited, status=1)["error"]


def test_the_tables_reach_what_only_the_held_out_part_does(fit, capsys, tmp_path):
    episodes = arm()
    episodes[4][40:, 0] += 300
    saved(tmp_path / "data", episodes)
    assert fit("--mode", "absolute", "--tolerance", 0.01)["worst_error_in_tolerances"] <= 1
    assert run(capsys, "eval", tmp_path / "codec", tmp_path / "data")["measured_on"] == "held_out"


def test_the_observed_state_anchors_unless_declined(capsys, tmp_path):
    actions = arm(frames=200, count=1)[0]
    np.savez(tmp_path / "a.npz", actions=actions, state=actions + 0.2)
    words = "fit", tmp_path / "a.npz", "--out", tmp_path / "codec", *QUICK
    plain, stated = run(capsys, *words, "--no-state"), run(capsys, *words)
    named = run(capsys, *words, "--state-column", "state")
    assert named["fingerprint"] == stated["fingerprint"] and stated["state_column"] == "state"
    assert (plain["anchored_on"], stated["anchored_on"]) == ("action", "state")
    assert "--state-column state" in plain["said"] and "--no-state" in plain["said"]
    assert plain["fingerprint"] != stated["fingerprint"]


def test_an_edited_proposal_is_used_on_request_and_never_replaced(fit, tmp_path):
    path = tmp_path / "codec" / "action_space.json"
    fit("--tolerance", 0.5)
    assert fit("--tolerance", 0.25)["proposal"]["file"] == str(path)
    path.write_text(edited := path.read_text().replace("0.25", "0.125"))
    assert fit("--action-space", path)["action_space"]["components"][0]["tolerance"] == [0.125]
    for _ in range(2):
        again = fit()
        assert again["proposal"]["file"].endswith("action_space.2.json")
        assert "NOT used" in again["warnings"][0]
    assert path.read_text() == edited


def test_printed_commands_run_as_printed(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = saved(tmp_path / "Ann's $data; 1", pushes())
    first = run(capsys, "fit", data, "--out=-my codec", *QUICK)
    lines = [line[10:] for line in first["said"].splitlines() if line[10:].startswith("actionc")]
    report, refit = (shlex.split(line, comments=True)[1:] for line in lines)
    assert run(capsys, *report[:-1])["fingerprint"] == first["fingerprint"]
    assert run(capsys, *refit)["fingerprint"] == first["fingerprint"]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--tolerance", "0,5"], 2, "decimals take a point"),
        (["--tolerance", "nan"], 2, "not a positive value"),
        (["--tolerance", "1,2"], 1, "2 values, and the data has 3 columns"),
        (["--max-memory", "lots"], 2, "500MB"),
        (["--max-memory", "2"], 1, "--max-memory"),
        (["--horizon", "0"], 1, "--horizon is 0"),
        (["--seed", "-1"], 1, "--seed"),
        (["--vocab"], 2, "unrecognized"),
        (["--private"], 1, "--push"),
        (["--action-space", "so-101"], 1, "nearest names are so101"),
        (["--action-space", "so101"], 1, "has 6 columns, and the data has 3"),
        (["--action-space", "so101", "--mode", "delta"], 1, "its own modes"),
        (["--action-space", "none.json"], 1, "missing"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(fit, tmp_path, words, status, message):
    assert message in fit(*words, status=status)["error"]
    assert not (tmp_path / "codec").exists()


def test_questions(fit, capsys, tmp_path):
    words = "fit", tmp_path / "data", "--out", tmp_path / "codec"
    assert "--fps" in run(capsys, *words, status=1)["error"]
    saved(tmp_path / "data", [episode - 3 for episode in arm()])
    assert "--mode" in fit(status=1)["error"]
    assert not (tmp_path / "codec").exists()


@pytest.mark.parametrize(("out", "message"), [("taken/x", "not a folder"), (".", "is taken")])
def test_out_is_checked_before_the_data_is_opened(capsys, tmp_path, out, message):
    (tmp_path / "taken").write_text("mine")
    (tmp_path / "primitives.safetensors").write_text("mine")
    refused = run(capsys, "fit", tmp_path / "absent", "--out", tmp_path / out, status=1)
    assert message in refused["error"]


def test_levels_that_miss_the_data_fail(fit, tmp_path):
    path = tmp_path / "space.json"
    path.write_text(space_text(ActionSpace([Linear([0, 1], 0.1), Levels([2], [2, 4])])))
    error = fit("--action-space", path, status=1)["error"]
    assert "frame 0, column 2" in error and "from every level" in error


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_the_file_reads_back_however_it_was_saved(tmp_path, encoding):
    for name in PRESETS:
        text = space_text(read_space(name)).replace("\n", " \r\n").replace("  ", "\t")
        (tmp_path / "s.json").write_bytes(text.encode(encoding))
        assert read_space(str(tmp_path / "s.json")) == read_space(name)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3.0", "3,0", "decimal comma"),
        ('"px"}', '"px",}', "comma before a closing"),
        ('"px"', "“px”", "curly quotes"),
        ('"px"}', '"px"}  // pixels', "a comment"),
        ("{", "```json\n{", "Markdown fence"),
        ("tolerance", "tolerence", "tolerence"),
    ],
)
def test_slips_in_the_file_are_named(fit, tmp_path, old, new, message):
    path = tmp_path / "s.json"
    path.write_text(space_text(read_space("pusht")).replace(old, new), encoding="utf-8")
    error = fit("--action-space", path, status=1)["error"]
    assert message in error and "s.json" in error


@pytest.mark.parametrize("verb", ["fit", "eval", "encode", "decode", "inspect", "demo"])
def test_every_verb_has_help_and_json(capsys, verb):
    with pytest.raises(SystemExit, match="0"):
        main([verb, "--help"])
    assert "--json" in capsys.readouterr().out
    assert "--help" in run(capsys, verb, "--no-such-flag", status=2)["error"]


def test_plain_spellings_are_read_and_a_missing_mode_is_refused(tmp_path):
    path = tmp_path / "s.json"
    entry = '{"components": [{"type": "Linear", "columns": [0.0], "tolerance": 1%s}]}'
    path.write_text(entry % ', "mode": " DELTA "')
    assert read_space(str(path)) == ActionSpace([Linear([0], 1, "delta")])
    path.write_text(entry % "")
    with pytest.raises(ActionCodec2Error, match="given no mode"):
        read_space(str(path))


def test_sizes():
    assert list(map(byte_size, ["2GB", "1.5 MiB", "7"])) == [2 * 10**9, 3 * 2**19, 7]


def test_push(tmp_path):
    saved(tmp_path / "data", arm())
    with LoopbackHub() as hub:
        Client(hub, tmp_path).python(
            """
            from actioncodec2.cli import main
            words = ["fit", "data", "--out=codec", "--fps=10", "--vocab-size=400"]
            assert main([*words, "--push=tester/arm"]) == 1
            os.environ["HF_TOKEN"] = TOKEN
            assert main([*words, "--push=not a name"]) == 1
            assert not os.path.exists("codec")
            assert main([*words, "--push=tester/arm", "--private"]) == 0
            """
        )
        repo = hub.repo("tester/arm")
    tables = "primitives.safetensors"
    assert repo.private and repo.files()[tables] == (tmp_path / "codec" / tables).read_bytes()
