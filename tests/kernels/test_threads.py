"""Several threads give what one does. The batches are large, since a small one gets only one."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tqdm.auto import tqdm

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Linear
from tests.motion import chunks_of, episodes_of

HORIZON, WIDTH = 10, 9
EPISODES = episodes_of(WIDTH, count=30, frames=200)
ACTIONS, STATE = chunks_of(EPISODES, HORIZON, stride=1)


def fit(episodes=EPISODES, **options):
    codec = ActionCodec2(ActionSpace([Linear(range(WIDTH), 0.01)]), "native")
    return codec.fit(episodes, horizon=HORIZON, vocab_size=700, progress=False, **options)


@pytest.fixture(scope="module")
def codec(native):
    return fit()


@pytest.fixture
def rows(codec):
    return codec.encode(ACTIONS, STATE)


@pytest.mark.parametrize("threads", [2, 3, 40])
def test_they_fit_the_same_codec(codec, threads):
    assert fit(threads=threads).fingerprint == codec.fingerprint


def test_they_fit_the_same_codec_from_uneven_episodes(native):
    uneven = [episode[: 3 + 6 * index] for index, episode in enumerate(EPISODES)]
    assert fit(uneven, threads=3).fingerprint == fit(uneven).fingerprint


@pytest.mark.parametrize("threads", [2, 5, -1])
@pytest.mark.parametrize("parse", ["shortest", "merge"])
def test_they_give_the_same_rows_and_motion(codec, threads, parse):
    rows = codec.encode(ACTIONS, STATE, parse=parse)
    assert codec.encode(ACTIONS, STATE, parse=parse, threads=threads) == rows
    back = codec.decode(rows, HORIZON, STATE)
    assert np.array_equal(codec.decode(rows, HORIZON, STATE, threads=threads), back)


@pytest.mark.parametrize("at", [0, 2500, len(ACTIONS) - 2])
def test_the_first_bad_chunk_or_row_is_named(codec, rows, at):
    actions = ACTIONS.copy()
    actions[[at, -1], 3, 2] = 1e6
    with pytest.raises(ActionCodec2Error, match=f"(?i)chunk {at},"):
        codec.encode(actions, STATE, threads=4)
    rows[at], rows[-1] = [5000], [5000]
    with pytest.raises(ActionCodec2Error, match=f"Row {at} "):
        codec.decode(rows, HORIZON, STATE, threads=4)


@pytest.mark.parametrize("at", [0, 2500, len(ACTIONS) - 1])
def test_ids_of_another_type_are_read_wherever_they_stand(codec, rows, at):
    back = codec.decode(rows, HORIZON, STATE)
    rows[at] = list(np.array(rows[at]))
    assert np.array_equal(codec.decode(rows, HORIZON, STATE, threads=4), back)
    rows[at] = [0.5]
    with pytest.raises(ActionCodec2Error, match=f"Row {at}"):
        codec.decode(rows, HORIZON, STATE, threads=4)


def test_python_threads_may_each_use_several(codec, rows):
    def round_trip(_):
        return codec.decode(codec.encode(ACTIONS, STATE, threads=3), HORIZON, STATE, threads=3)

    back = codec.decode(rows, HORIZON, STATE)
    with ThreadPoolExecutor(3) as pool:
        assert all(np.array_equal(each, back) for each in pool.map(round_trip, range(6)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_they_work_after_a_fork(codec):
    rows = codec.encode(ACTIONS, STATE, threads=3)
    if (child := os.fork()) == 0:
        os._exit(int(codec.encode(ACTIONS, STATE, threads=3) != rows))
    assert os.waitpid(child, 0)[1] == 0


DAEMONS = """
import threading
import numpy as np
from actioncodec2 import ActionCodec2, ActionSpace, Linear

space = ActionSpace([Linear(range(7), 0.025, anchor=0.0)])
codec = ActionCodec2(space, "native")
actions = np.random.default_rng(0).uniform(-1, 1, (512, 20, 7))
rows = codec.encode(actions)
jobs = [
    lambda: codec.encode(actions[:8]),
    lambda: codec.encode(actions, threads=2),
    lambda: codec.decode(rows, 20, threads=2),
    lambda: ActionCodec2(space, "native").fit(list(actions), horizon=20, progress=False),
]
begun = threading.Barrier(len(jobs) + 1)


def repeat(job):
    job()
    begun.wait()
    while True:
        job()


for job in jobs:
    threading.Thread(target=repeat, args=[job], daemon=True).start()
begun.wait(60)
codec.encode(actions)
"""


def test_a_process_ends_cleanly_while_daemon_threads_are_in_the_kernels(native):
    ended = subprocess.run([sys.executable, "-c", DAEMONS], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.parametrize("threads", [1, 3])
def test_an_interrupt_between_merges_ends_the_fit_and_spoils_nothing(codec, monkeypatch, threads):
    def interrupt(bar, merges):
        if bar.total:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tqdm, "update", interrupt)
        fit(threads=threads)
    assert fit(threads=threads).fingerprint == codec.fingerprint
