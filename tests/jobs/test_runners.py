"""Work that is shared out by shard gives what one reading gives, with workers or not."""

import json
import os
import pickle
import secrets
import subprocess
import sys

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error, ActionSpace, Linear, load_episodes
from actioncodec2.cli import main
from actioncodec2.jobs.runners import Runner, on_this_machine
from actioncodec2.jobs.scanning import ShardScan
from actioncodec2.proposal import survey
from actioncodec2.proposal.propose import survey_of
from actioncodec2.report.holdout import training_part
from actioncodec2.reservoir import Reservoir
from actioncodec2.spaces.episodes import Recording
from actioncodec2.windows.cutting import WindowSample
from tests.motion import joint_codec, wander
from tests.test_family import write_family_file

SHARDS = [[300, 41, 7], [900], [260], [1200, 500, 12, 333, 700, 1], [450, 450], [2100]]


class InTurn(Runner):
    is_parallel = True


class Eager(InTurn):
    """Hands out every piece before any comes back, as enough workers would."""

    def map(self, job, items):
        return iter([pickle.loads(pickle.dumps(job(item))) for item in list(items)])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("shards"), np.random.default_rng(0)
    for at, lengths in enumerate(SHARDS):
        actions = np.concatenate([wander(random, frames, 3) for frames in lengths])
        actions[:, 2] = np.arange(len(actions)) // 50 % 2 * (1 + at % 2)
        fields = {"action": actions, "state": actions + 0.02, "episode_ends": np.cumsum(lengths)}
        np.savez(folder / f"{at}.npz", **fields)
    return folder


def plain(sample):
    batches = [[np.asarray(part).tolist() for part in batch] for batch in sample.batches()]
    census = sample.census
    return batches, census.episodes, census.frames, census.low.tolist(), census.high.tolist()


@pytest.mark.parametrize("engine", [InTurn(), Eager()], ids=["in turn", "all at once"])
@pytest.mark.parametrize("room", [1, 700, 5000, 10**9])
def test_the_sample_does_not_depend_on_who_reads(data, engine, room):
    source = load_episodes(data, state_column="state")
    scan = ShardScan.of(source, engine)
    for seed in range(5):
        space = ActionSpace([Linear(range(3), 0.01)])
        whole, pieced = (WindowSample(space, 12, 3, Reservoir(seed, room)) for _ in range(2))
        for number, episode in enumerate(training_part(source)):
            whole.add(number, Recording(episode.actions, episode.states))
        scan.filled(pieced, False)
        assert plain(pieced) == plain(whole)


@pytest.mark.parametrize("engine", [InTurn(), Eager()], ids=["in turn", "all at once"])
@pytest.mark.parametrize(("stretches", "values"), [(2000, 10**6), (4, 10**6), (2000, 4000)])
def test_nor_does_the_survey(data, engine, stretches, values, monkeypatch):
    monkeypatch.setattr(survey, "_MOST_STRETCHES", stretches)
    monkeypatch.setattr(survey.Survey.__init__, "__defaults__", (0, values))
    source = load_episodes(data, state_column="state")
    for seed in range(5):
        both = survey_of(source, seed, False), ShardScan.of(source, engine).survey(seed)
        np.testing.assert_equal(*(vars(one) | {"sample": one.sample.items()} for one in both))


@pytest.fixture
def run(capsys):
    def run(*words):
        main([*map(str, words), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


def test_a_missing_ray_is_named(run, data, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    words = "fit", data, "--out", tmp_path, "--fps=10", "--engine=ray", "--ray-address=127.0.0.1:1"
    assert "pip install ray" in run(*words)["error"]


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--engine=ray"], "leave out --engine ray, and pass --workers N"),
        (["--engine=ray", "--workers=2"], "needs --ray-address"),
        (["--engine=ray", "--ray-address=local"], "pass only --workers N"),
        (["--ray-address=127.0.0.1:1"], "needs --engine ray"),
        (["--workers=0"], "-1 for all cores"),
    ],
)
def test_flags_that_name_no_workers_are_refused(run, data, tmp_path, monkeypatch, flags, remedy):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert remedy in run("fit", data, "--out", tmp_path / "out", "--fps=10", *flags)["error"]
    assert not (tmp_path / "out").exists()


def test_a_pool_keeps_the_order_and_takes_items_lazily():
    numbers = iter(range(0, -100, -1))
    with on_this_machine(2) as runner:
        results = runner.map(abs, numbers)
        assert [next(results) for _ in range(10)] == list(range(10))
    assert next(numbers) > -15


def test_a_worker_that_dies_is_named():
    with pytest.raises(ActionCodec2Error, match="Lower --workers"), on_this_machine(2) as runner:
        list(runner.map(os._exit, [1]))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def fitted_and_encoded(run, data, folder, *flags):
    pytest.importorskip("pyarrow")
    codec, tokens, flags = folder / "codec", folder / "tokens", ["--state-column=state", *flags]
    settings = "--fps=12", "--mode=absolute", "--vocab-size=300", "--max-memory=2MB", "--seed=3"
    fit = run("fit", data, "--out", codec, *settings, *flags)
    # At another rate, for a warning that every engine must give.
    encoded = run("encode", codec, data, "--out", tokens, "--fps", 6, *flags)
    assert "error" not in fit | encoded
    said = [{k: v for k, v in r.items() if k not in ("out", "proposal")} for r in (fit, encoded)]
    return said, contents(tokens)


@pytest.fixture
def scans(monkeypatch):
    """The surveys that were shared out."""
    seen, survey = [], ShardScan.survey
    monkeypatch.setattr(ShardScan, "survey", lambda *given: seen.append(1) or survey(*given))
    return seen


def test_workers_give_the_same_codec_and_files(run, data, tmp_path, scans):
    alone = fitted_and_encoded(run, data, tmp_path / "alone")
    assert not scans
    assert fitted_and_encoded(run, data, tmp_path / "pool", "--workers=2") == alone
    assert scans


def test_workers_give_the_same_family(run, tmp_path, scans):
    words = "fit-family", write_family_file(tmp_path), "--out", tmp_path / "out", "--vocab-size=450"
    alone = run(*words)
    assert "error" not in alone and not scans
    assert run(*words, "--workers=2") == alone and scans


def test_workers_word_refusals_and_warnings_alike(run, tmp_path):
    pytest.importorskip("pyarrow")
    joint_codec().save_pretrained(tmp_path / "codec", code=False)
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data" / "0.npy", np.linspace(np.zeros(3), 12.0, 12))
    np.save(tmp_path / "data" / "1.npy", np.arange(60.0).reshape(20, 3) * 500)
    alone, shared = (
        run("encode", tmp_path / "codec", tmp_path / "data", "--out", tmp_path / n, "--workers", n)
        for n in "12"
    )
    assert "1.npy" in alone["error"] and "far outside" in alone["warnings"][0]
    assert shared == alone


# Describing a TPU would take a query to a cloud's metadata address.
HEAD = """
import ray
how = {"num_cpus": 2, "num_gpus": 0, "resources": {"TPU": 0}, "object_store_memory": 2**27}
head = ray.init("local", include_dashboard=False, log_to_driver=False, **how)
print(head.address_info["gcs_address"], flush=True)
input()
"""


@pytest.fixture
def on_cluster(tmp_path):
    """Runs the command on a Ray cluster of its own, which speaks only on loopback."""
    pytest.importorskip("ray")
    (home := tmp_path / "home").mkdir()
    # Without this file, Ray asks the providers' metadata addresses which cloud it is on.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    # Ray reads these when it is imported, so the command too gets a process of its own.
    env = {"XDG_CACHE_HOME": os.path.expanduser("~/.cache")} | os.environ
    env |= {
        "HOME": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Despite its name, it holds on Linux too, and keeps Ray from seeking an outside address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}
    with subprocess.Popen([sys.executable, "-c", HEAD], **pipes) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")

        def run(*words):
            flags = "--engine=ray", f"--ray-address={address}", "--json"
            command = [sys.executable, "-m", "actioncodec2", *map(str, words), *flags]
            return json.loads(subprocess.run(command, **pipes, timeout=300, check=False).stdout)

        yield run
        head.communicate("\n")


def test_a_ray_cluster_gives_the_same_codec_and_files(on_cluster, run, data, tmp_path):
    alone = fitted_and_encoded(run, data, tmp_path / "alone")
    assert fitted_and_encoded(on_cluster, data, tmp_path / "ray") == alone
