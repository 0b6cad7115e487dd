import json
import subprocess
import sys

import pytest

from actioncodec2 import ActionCodec2
from actioncodec2.cli import main


def test_the_demo_keeps_the_bound_and_its_codec(tmp_path, capsys):
    assert main(["demo", "--json", "--tolerance", "0.02", "--output", str(tmp_path)]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["data"] == "synthetic"
    assert 0.01 < figures["worst_error"] <= 0.02
    assert figures["gripper_errors"] == 0
    assert 1 < figures["tokens_per_chunk"] < figures["values_per_chunk"] / 4
    codec = ActionCodec2.from_pretrained(tmp_path)
    assert codec.vocab_size == figures["vocab_size"]
    assert codec.action_space.moving[0].primitives == "ramp"


def test_the_demo_fails_if_the_bound_is_broken(monkeypatch, capsys):
    decode = ActionCodec2.decode

    def drifting(self, rows, **options):
        return decode(self, rows, **options) + (0.02 if len(rows) > 50 else 0)

    monkeypatch.setattr(ActionCodec2, "decode", drifting)
    assert main(["demo", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["within_tolerance"] is False


def test_the_module_runs_and_leaves_nothing_behind(tmp_path):
    command = [sys.executable, "-m", "actioncodec2", "demo"]
    output = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    for phrase in ("synthetic", "Tokens per chunk", "Worst error"):
        assert phrase in output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("option", "value", "name"),
    [("--tolerance", "-1", "tolerance"), ("--vocab-size", "3", "vocab_size")],
)
def test_bad_input_is_one_line_and_a_failure(capsys, option, value, name):
    assert main(["demo", option, value]) == 1
    output = capsys.readouterr()
    assert output.out == ""
    (line,) = output.err.splitlines()
    assert line.startswith("actioncodec2: error: ")
    assert name in line
