"""A shell script written against a release finds its flags, exit statuses and `--json` keys."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from scripts.pin_release.flags import describe_verb
from scripts.pin_release.outputs import describe_output, prepare_commands
from tests.loopback_hub import TOKEN, USER, LoopbackHub
from tests.release.breaks import interface_breaks
from tests.release.pins import RELEASES, cases, pins


@pytest.mark.parametrize(("release", "verb", "pinned"), cases("flags"))
def test_a_verb_keeps_its_flags(release, verb, pinned):
    assert interface_breaks(pinned, describe_verb(verb)) == []


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Each release's commands run once and in order, since some read what others wrote."""
    found = {}
    for release in RELEASES:
        scratch = tmp_path_factory.mktemp(release.name)
        prepare_commands(scratch)
        for name, pinned in pins(release, "outputs").items():
            command = pinned["command"]
            if command.startswith(("encode", "decode")) and not find_spec("pyarrow"):
                continue
            output = describe_output(command, scratch)
            found[release, name] = {"command": command} | output
    return found


@pytest.mark.parametrize(("release", "name", "pinned"), cases("outputs"))
def test_a_command_keeps_its_json_keys(outputs, release, name, pinned):
    if (release, name) not in outputs:
        pytest.skip("token files need pyarrow")
    assert interface_breaks(pinned, outputs[release, name]) == []


def test_a_fit_that_pushes_gives_the_commit_url(tmp_path):
    """No fixture holds this key, since it takes a Hub."""
    prepare_commands(tmp_path)
    command = "fit data --out codec --fps 8 --action-space space.json --vocab-size 200 --json"
    with LoopbackHub() as hub:
        done = subprocess.run(
            [sys.executable, "-m", "actioncodec2", *command.split(), "--push", f"{USER}/codec"],
            cwd=tmp_path,
            env=hub.environment(tmp_path / "home") | {"HF_TOKEN": TOKEN},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    assert f"/{USER}/codec/commit/" in json.loads(done.stdout)["commit_url"]
