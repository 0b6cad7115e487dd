"""Work that is shared out by shard gives what one reading gives, on Ray or not."""

import ipaddress
import json
import pickle
import sys

import numpy as np
import pytest

from actioncodec2 import ActionSpace, Linear, load_episodes
from actioncodec2.cli import main
from actioncodec2.data.holdout import training_part
from actioncodec2.jobs.runners import Runner, running
from actioncodec2.jobs.scanning import ShardScan
from actioncodec2.proposal import survey
from actioncodec2.proposal.propose import survey_of
from actioncodec2.reservoir import Reservoir
from actioncodec2.spaces.episodes import Recording
from actioncodec2.windows.cutting import WindowSample
from tests.motion import joint_codec, wander
from tests.test_family import write_family_file

SHARDS = [[300, 41, 7], [900], [260], [1200, 500, 12, 333, 700, 1], [450, 450], [2100]]


class Eager(Runner):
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


@pytest.mark.parametrize("engine", [Runner(), Eager()], ids=["in turn", "all at once"])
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


@pytest.mark.parametrize("engine", [Runner(), Eager()], ids=["in turn", "all at once"])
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
    result = run("fit", data, "--out", tmp_path, "--fps", 10, "--engine", "ray")
    assert "pip install ray" in result["error"]


@pytest.fixture(scope="module")
def ray():
    module = pytest.importorskip("ray")
    pytest.importorskip("pyarrow")
    with running("ray", workers=2):
        yield module


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_ray_gives_the_same_codec_and_files(ray, run, data, tmp_path):
    results = []
    for engine in ("local", "ray"):
        codec, shared = tmp_path / engine, ["--state-column", "state", "--engine", engine]
        settings = "--fps=12", "--mode=absolute", "--vocab-size=300", "--max-memory=2MB", "--seed=3"
        fit = run("fit", data, "--out", codec, *settings, *shared)
        # At another rate, for a warning that both must give.
        tokens = run("encode", codec, data, "--out", f"{codec}-tokens", "--fps", 6, *shared)
        assert "error" not in fit | tokens
        results.append(
            [{k: v for k, v in r.items() if k not in ("out", "proposal")} for r in (fit, tokens)]
        )
    assert results[0] == results[1]
    assert contents(tmp_path / "ray-tokens") == contents(tmp_path / "local-tokens")


def test_ray_gives_the_same_family(ray, run, tmp_path):
    words = [
        "fit-family",
        write_family_file(tmp_path),
        "--out",
        tmp_path / "out",
        "--vocab-size=450",
    ]
    local, shared = (run(*words, "--engine", engine) for engine in ("local", "ray"))
    assert "error" not in local and local == shared


def test_ray_words_refusals_and_warnings_alike(ray, run, tmp_path):
    joint_codec().save_pretrained(tmp_path / "codec", code=False)
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data" / "0.npy", np.full((20, 3), 25.0))
    np.save(tmp_path / "data" / "1.npy", np.arange(60.0).reshape(20, 3) * 500)
    local, remote = (
        run("encode", tmp_path / "codec", tmp_path / "data", "--out", tmp_path / e, "--engine", e)
        for e in ("local", "ray")
    )
    assert "1.npy" in local["error"] and "far outside" in local["warnings"][0]
    assert remote == local


def test_the_private_ray_stays_on_loopback(ray):
    psutil = pytest.importorskip("psutil")
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    hosts = set()
    for process in psutil.Process().children(recursive=True):
        try:
            # The script that asks which cloud this is.
            assert not any(word.endswith("dashboard.py") for word in process.cmdline()[:3])
            hosts |= {
                end.ip for c in process.net_connections() for end in (c.laddr, c.raddr) if end
            }
        except psutil.NoSuchProcess:
            continue
    assert hosts
    assert all(ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)
