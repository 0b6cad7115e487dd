"""Saves that are really killed, or run out of room, in a forked process."""

import errno
import itertools
import os
import shutil
import signal
import sys
from dataclasses import replace

import pytest

from actioncodec2.errors import ActionCodec2Error
from actioncodec2.storage import load_artifact, save_artifact, saving
from tests.storage.test_storage import artifact, contents, plain, write

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

REFUSED = 3
FILE_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"}


def codec(number):
    """Later ones have fewer vocabularies, so a save must also delete."""
    return replace(artifact(number, 4 - number), card=f"Codec {number}")


@pytest.fixture(autouse=True)
def small_library(tmp_path, monkeypatch):
    write(tmp_path, {"a.py": b"#" * 3000})
    monkeypatch.setattr(saving, "code_files", lambda: {"runtime/a.py": tmp_path / "a.py"})
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # It matters only to a power cut.


def save_in_child(folder, prepare):
    if not (child := os.fork()):
        status = 1
        try:
            prepare()
            save_artifact(codec(2), folder)
            status = 0
        except ActionCodec2Error as error:
            status = REFUSED if "free space" in str(error) else 1
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def killed_at(step):
    steps = itertools.count()

    def hook(event, arguments):
        if event in FILE_EVENTS and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    return lambda: sys.addaudithook(hook)


def full_from(step):
    """The disk stays full, so the clearing up cannot create or rename anything either."""
    steps = itertools.count()

    def hook(event, arguments):
        writes = event == "open" and arguments[2] & os.O_CREAT
        if (writes or event in ("os.mkdir", "os.rename")) and next(steps) >= step:
            raise OSError(errno.ENOSPC, "No space left on device")

    return lambda: sys.addaudithook(hook)


def cut_short_at(step):
    """The kernel itself stops a write part of the way through a file."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4**step, 4**step))


@pytest.mark.parametrize("old", [None, 1], ids=["first save", "over another codec"])
@pytest.mark.parametrize(
    ("fault", "status"),
    [(killed_at, -signal.SIGKILL), (full_from, REFUSED), (cut_short_at, REFUSED)],
)
def test_every_stop_leaves_the_old_codec_or_the_new(tmp_path, fault, status, old):
    save_artifact(codec(3), tmp_path / "clean")
    folder, outcomes = tmp_path / "codec", []
    for step in itertools.count():
        shutil.rmtree(folder, ignore_errors=True)
        if old:
            save_artifact(codec(old), folder)
        ended = save_in_child(folder, fault(step))
        assert ended in (0, status)
        if (folder / "processor_config.json").exists():
            outcomes.append(load_artifact(folder).description["number"])
            assert plain(load_artifact(folder)) == plain(codec(outcomes[-1]))
        else:
            outcomes.append(None)
        save_artifact(codec(3), folder)
        # A vocabulary that no manifest names any more is left alone, since it may be the user's.
        kept = {
            name: data for name, data in contents(folder).items() if name != "sparse_bpe.2.json"
        }
        assert kept == contents(tmp_path / "clean"), step
        if ended == 0:
            break
    assert len(outcomes) > 5
    assert [number for number, _ in itertools.groupby(outcomes)] == [old, 2]


def test_a_card_written_after_a_killed_save_outlives_the_next(tmp_path):
    for step in itertools.count():
        folder = tmp_path / str(step)
        assert save_in_child(folder, killed_at(step)) == -signal.SIGKILL
        if (folder / "processor_config.json").exists():
            break
    assert list(folder.glob(".*/README.md"))
    write(folder, {"README.md": b"Mine"})
    save_artifact(codec(3), folder)
    assert contents(folder)["README.md"] == b"Mine"
