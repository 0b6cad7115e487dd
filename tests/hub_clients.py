"""Runs the real Hub clients, each in a process that knows only the loopback Hub."""

import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from actioncodec2 import ActionCodec2, ActionSpace, Linear
from actioncodec2.jobs.synthetic import synthetic_episode
from tests.loopback_hub import TOKEN

EPISODE = synthetic_episode(np.random.default_rng(0))[:, :3]

_PRELUDE = """
import sys
sys.modules.update(dict.fromkeys({hidden}))
import os, pickle
from pathlib import Path
import pytest
TOKEN = {token!r}
globals().update(pickle.loads(Path("given.pickle").read_bytes()))
"""


def small_codec(tolerance):
    space = ActionSpace([Linear(columns=range(3), tolerance=tolerance, mode="absolute")])
    return ActionCodec2(space, "numpy").fit([EPISODE], horizon=5, vocab_size=300, progress=False)


def files_in(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


class Client:
    """A user who works in `folder`."""

    def __init__(self, hub, folder):
        self._environment, self._folder = hub.environment(folder / "hf"), folder

    def python(self, *parts, hidden=(), environment=None, **given):
        """Run a script that has the variables `given`, and cannot import the packages `hidden`."""
        (self._folder / "given.pickle").write_bytes(pickle.dumps(given))
        script = _PRELUDE.format(hidden=list(hidden), token=TOKEN)
        (self._folder / "script.py").write_text(script + "".join(map(textwrap.dedent, parts)))
        self._run([sys.executable, "script.py"], environment or {})

    def hf(self, *arguments):
        self._run([Path(sys.executable).with_name("hf"), *arguments], {"HF_TOKEN": TOKEN})

    def _run(self, command, environment):
        result = subprocess.run(
            command,
            cwd=self._folder,
            env={**self._environment, **environment},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == 0, result.stdout + result.stderr
