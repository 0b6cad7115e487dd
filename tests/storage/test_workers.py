"""Codecs in other processes and threads: installed, and loaded as remote code."""

import importlib.util
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np
import pytest

from actioncodec2 import ActionCodec2
from tests.motion import chunks_of, episodes_of, joint_codec

SCRIPT = """
import copy, pickle, sys
from functools import partial
from pathlib import Path

kind, job = sys.argv[1:]
if kind == "remote":
    sys.modules["actioncodec2"] = None
actions, states, rows = pickle.loads(Path("case.pickle").read_bytes())


def load():
    if kind == "remote":
        from transformers import AutoProcessor
        return AutoProcessor.from_pretrained("codec", trust_remote_code=True)
    from actioncodec2 import ActionCodec2
    return ActionCodec2.from_pretrained("codec")


def tokenize(codec, example):
    return {"ids": codec.encode(actions[example["at"]], states[example["at"]])[0]}


def dump():
    codec = load()
    assert copy.copy(codec).encode(actions, states) == rows
    assert copy.deepcopy(codec).encode(actions, states) == rows
    Path(kind + ".pickle").write_bytes(pickle.dumps(codec))


def reopen():
    codec = pickle.loads(Path(kind + ".pickle").read_bytes())
    assert pickle.loads(pickle.dumps(codec)).encode(actions, states) == rows
    assert "transformers" not in sys.modules


def loader():
    from torch.utils.data import DataLoader
    codec = load()
    # A thread pool that lived on would hang a fork. Only a large batch gets a second thread.
    codec.encode(actions.repeat(200, axis=0), states.repeat(200, axis=0), threads=2)
    examples = [{"at": at} for at in range(len(rows))]
    for method, workers in ("fork", 2), ("spawn", 1):
        batches = DataLoader(examples, batch_size=None, collate_fn=partial(tokenize, codec),
                             num_workers=workers, multiprocessing_context=method)
        assert [batch["ids"] for batch in batches] == rows


def mapped():
    from datasets import Dataset
    from datasets.fingerprint import Hasher
    codec = load()
    before = Hasher.hash(codec)
    table = Dataset.from_dict({"at": range(len(rows))}).map(partial(tokenize, codec), num_proc=2)
    assert list(table["ids"]) == rows
    codec.encode(actions, states)
    assert Hasher.hash(codec) == before
    print(table._fingerprint)


if __name__ == "__main__":
    globals()[job]()
"""


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


KINDS = pytest.mark.parametrize(
    "kind", ["installed", pytest.param("remote", marks=needs("transformers"))]
)


@pytest.fixture(scope="module")
def codec():
    return joint_codec()


@pytest.fixture(scope="module")
def run(codec, tmp_path_factory):
    root = tmp_path_factory.mktemp("workers")
    codec.save_pretrained(root / "codec")
    actions, states = chunks_of(episodes_of(3, count=1, seed=1), 12)
    case = actions, states, codec.encode(actions, states)
    (root / "case.pickle").write_bytes(pickle.dumps(case))
    (root / "script.py").write_text(SCRIPT)
    hub = {"HF_HOME": root / "hf", "HF_MODULES_CACHE": root / "hf/modules", "HF_HUB_OFFLINE": "1"}

    def run_job(kind, job):
        result = subprocess.run(
            [sys.executable, "script.py", kind, job],
            cwd=root,
            env={**os.environ, **hub, "PYTHONHASHSEED": "random"},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run_job


@KINDS
def test_a_pickle_opens_in_an_unrelated_process(run, kind):
    run(kind, "dump")
    run(kind, "reopen")


@KINDS
@needs("torch")
def test_forked_and_spawned_data_loader_workers(run, kind):
    run(kind, "loader")


@KINDS
@needs("datasets")
def test_datasets_maps_in_parallel_and_finds_its_cache_in_the_next_run(run, kind):
    assert run(kind, "mapped") == run(kind, "mapped") != ""


def test_equal_codecs_have_equal_pickles(codec, tmp_path):
    codec.save_pretrained(tmp_path)
    assert pickle.dumps(codec) == pickle.dumps(ActionCodec2.from_pretrained(tmp_path))
    assert pickle.dumps(codec) != pickle.dumps(joint_codec(tolerance=0.02))


def test_threads_share_a_codec_from_its_first_use(codec, backend):
    def work(shared, seed):
        actions, states = chunks_of(episodes_of(3, count=1, frames=30, seed=seed), 8)
        rows, grammar = shared.encode(actions, states), shared.grammar(8)
        state = reduce(grammar.advance, rows[0][:2], grammar.initial())
        allowed = np.flatnonzero(grammar.mask(state))
        return rows, shared.decode(rows, 8, states).tolist(), allowed.tolist()

    alone, shared = (ActionCodec2(codec.action_space, backend) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, [shared] * 16, range(16)))
    assert results == [work(alone, seed) for seed in range(16)]
