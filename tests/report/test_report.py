"""The `eval` verb and its page."""

import json
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionSpace, Levels, Linear, Rotation
from actioncodec2.cli import main
from actioncodec2.jobs import measuring
from actioncodec2.report import fast, motion
from actioncodec2.report.baselines import fast_baseline
from actioncodec2.spaces.component import Start
from actioncodec2.windows.window_coder import WindowCoder
from tests.motion import episodes_of

JOINTS = ActionSpace([Linear(range(3), 0.01, unit="rad")])


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [v for k, v in attributes if k in ("src", "href") or k.startswith("on")]

    def handle_data(self, data):
        self.texts.append(data)


def training(episodes):
    return [episode for at, episode in enumerate(episodes) if at % 5 != 4]


def fitted(episodes, space=JOINTS, horizon=10, **options):
    return ActionCodec2(space, **options).fit(episodes, 20, horizon, 600, progress=False)


@pytest.fixture
def run(tmp_path, capsys):
    def run(codec, episodes, *flags, report=False, status=0):
        codec.save_pretrained(tmp_path / "codec", code=False)
        (tmp_path / "data").mkdir(exist_ok=True)
        for at, episode in enumerate(episodes):
            np.save(tmp_path / "data" / f"episode_{at:02}.npy", episode)
        flags += ("--report", tmp_path / "report.html") * report
        words = ["eval", tmp_path / "codec", tmp_path / "data", "--json", *flags]
        got = main([str(word) for word in words])
        result = json.loads(capsys.readouterr().out)
        assert got == status, result
        return (result, Page(tmp_path / "report.html")) if report else result

    return run


def test_figures_are_those_of_the_held_out_episodes(run):
    episodes = episodes_of(3, count=10)
    codec = fitted(training(episodes))
    result = run(codec, episodes)
    assert (result["episodes"], result["frames"], result["columns"]) == (10, 600, 3)
    assert (result["measured_on"], result["measured_frames"]) == ("held_out", 120)
    rows, errors, waits = [], [], []
    for episode in episodes[4::5]:
        for at in range(51):
            chunk, state = episode[at : at + 10], episode[max(at - 1, 0)]
            rows += codec.encode(chunk, state)
            errors.append(codec.decode(rows[-1:], 10, state)[0] - chunk.astype(float))
            counts = range(1, len(rows[-1]) + 1)
            ready = (n for n in counts if len(codec.decode_prefix(rows[-1][:n], 10, state)))
            waits.append(next(ready))
    assert result["tokens_per_chunk"] == pytest.approx(np.mean([len(row) for row in rows]))
    assert result["tokens_until_first_action"] == pytest.approx(np.mean(waits))
    assert result["ids_used"] == len({token for row in rows for token in row})
    worst = np.abs(errors).max(axis=(0, 1))
    assert [c["worst_error"] for c in result["column_errors"]] == pytest.approx(worst)
    assert result["worst_error_in_tolerances"] == pytest.approx(worst.max() / 0.01)
    stream = codec.stream(10, episodes[0][0], max_tokens=result["length_limit"])
    for token in max(rows, key=len):
        stream.push(token)
    assert not stream.truncated


@pytest.mark.parametrize(
    ("seen", "standing"),
    [(slice(None), "training"), (slice(8), "unknown"), (slice(4, 5), "unknown")],
)
def test_training_data_is_never_called_held_out(run, seen, standing):
    episodes = episodes_of(3, count=10)
    # Every subset then has the same range, as with clipped actions.
    for episode in episodes:
        episode[:2] = [[-4], [4]]
    result, page = run(fitted(episodes[seen]), episodes, report=True)
    assert (result["measured_on"], result["measured_frames"]) == (standing, 600)
    assert "held-out" not in " ".join(page.texts)


def test_one_episode_is_measured_on_a_stretch_of_time(run):
    (episode,) = episodes_of(3, count=1, frames=300)
    result, page = run(fitted([episode[:240]]), [episode], report=True)
    assert (result["episodes"], result["measured_frames"]) == (1, 60)
    assert "held-out data: a stretch of time" in " ".join(page.texts)


def test_a_chunk_that_cannot_be_coded_is_named(run):
    (episode,) = episodes_of(3, count=1, frames=300)
    episode[270, 1] = 1e6
    error = run(fitted([episode[:240]]), [episode], status=1)["error"]
    assert "episode_00" in error
    assert "frame 270, column 1" in error


def test_a_value_between_levels_is_named(run):
    episodes = [np.tile([[0.0], [1.0]], (15, 1)) for _ in range(5)]
    episodes[4][7] = 0.5
    codec = fitted(episodes[:4], ActionSpace([Levels(0, [0, 1])]))
    assert "frame 7, column 0: 0.5 is more than" in run(codec, episodes, status=1)["error"]


def test_a_broken_bound_fails_and_is_on_the_page(run, monkeypatch):
    episodes = [np.tile([[0.0], [1.0]], (15, 1)) for _ in range(5)]
    codec, decoded = fitted(episodes[:4], ActionSpace([Levels(0, [0, 1])])), WindowCoder.decoded
    monkeypatch.setattr(WindowCoder, "decoded", lambda *given: 1 - decoded(*given))
    result, page = run(codec, episodes, report=True, status=1)
    assert result["worst_error_in_tolerances"] == pytest.approx(4, rel=1e-4)
    assert result["error"] in page.texts


def test_data_of_another_width_is_refused(run):
    error = run(fitted(episodes_of(3)), episodes_of(2), status=1)["error"]
    assert "2 columns, but the codec has 3" in error


def test_a_report_never_replaces_another_kind_of_file(run, tmp_path):
    target = tmp_path / "data" / "episode_00.npy"
    assert (
        ".html"
        in run(fitted(episodes_of(3)), episodes_of(3), "--report", target, status=1)["error"]
    )
    assert np.load(target).shape == (60, 3)


def test_an_unfitted_codec_needs_a_horizon(run):
    assert "--horizon" in run(ActionCodec2(JOINTS), episodes_of(3), status=1)["error"]
    assert run(ActionCodec2(JOINTS), episodes_of(3), "--fps", 8)["horizon"] == 8


def test_a_large_dataset_is_sampled_by_the_seed(run, monkeypatch):
    monkeypatch.setattr(measuring, "MEASURED_VALUES", {"native": 4000, "numpy": 4000})
    episodes = episodes_of(3, count=20)
    codec = fitted(training(episodes))
    result, page = run(codec, episodes, report=True)
    assert result["sampled"]
    assert f"(seed 0) of {result['measured_chunks']} out of 204 chunks" in " ".join(page.texts)
    means = [run(codec, episodes, "--seed", seed)["tokens_per_chunk"] for seed in (0, 1)]
    assert means[0] == result["tokens_per_chunk"] != means[1]


def test_names_stay_text_and_nothing_is_fetched(run):
    names = ["<script>alert(1)</script>", '"><img src=x onerror=f()>', r"$\frac{$ &amp; 腕"]
    space = ActionSpace([Linear(range(3), 0.01, unit="<iframe>")], names)
    episodes = episodes_of(3, count=5)
    _, page = run(fitted(episodes[:4], space), episodes, report=True)
    assert set(names) <= set(page.texts)
    assert "svg" in page.tags
    assert not page.tags & {"script", "img", "iframe"}
    assert page.links == ["data:,"]


@pytest.mark.parametrize("module", ["scipy.fft", "tokenizers"])
def test_a_missing_library_is_named_on_the_page(run, monkeypatch, module):
    pytest.importorskip("scipy.fft")
    monkeypatch.setitem(sys.modules, module, None)
    episodes = episodes_of(3, count=5)
    result, page = run(fitted(episodes[:4]), episodes, report=True)
    assert [row["name"] for row in result["baselines"]] == ["ActionCodec2", "256 bins"]
    assert f"needs {module}" in " ".join(page.texts)


def test_a_velocity_is_plotted_as_one(run):
    episodes = episodes_of(1, count=10, frames=30)
    codec = fitted(training(episodes), ActionSpace([Linear(0, 0.01, "velocity", unit="m/s")]))
    text = " ".join(run(codec, episodes, report=True)[1].texts)
    assert "velocity, in m/s" in text and "distance from the start" not in text


def mixed(mode):
    return [
        Linear([0, 5], 0.01, mode, scale=0.5),
        Rotation([1, 2, 3], 0.03, mode),
        Levels(4, [0, 1]),
    ]


@pytest.mark.parametrize(
    ("parts", "options"),
    [
        *((mixed(mode), {}) for mode in ("absolute", "delta", "offset", "acceleration")),
        (mixed("absolute"), {"codec_fps": 10}),
        (mixed("absolute"), {"horizon": 1}),
        ([Linear(0, 0.01, order=2)], {}),
        ([Linear(range(128), 0.05)], {"horizon": 3}),
    ],
)
def test_every_kind_of_space_gets_a_curve_and_baselines(run, parts, options):
    pytest.importorskip("scipy")
    pytest.importorskip("tokenizers")
    space = ActionSpace(parts)
    size = {"delta": 0.05, "acceleration": 0.01}.get(parts[0].mode, 1)
    episodes = [size * e for e in episodes_of(space.width, count=10, frames=30)]
    episodes[4], episodes[5] = episodes[4][:7], episodes[5][:4]
    for episode in episodes * (space.width == 6):
        episode[:, 4] = np.arange(len(episode)) // 9 % 2
    result, page = run(fitted(training(episodes), space, **options), episodes, report=True)
    assert (result["measured_on"], result["not_compared"]) == ("held_out", [])
    assert (result["worst_error_in_tolerances"] > 1) == ("codec_fps" in options)
    curve = [point["tokens_per_chunk"] for point in result["curve"]]
    assert curve[0] >= curve[2] >= curve[4]
    ours, _, equal_rmse, bins = result["baselines"]
    assert ours["tokens_per_chunk"] == pytest.approx(result["tokens_per_chunk"] - 1, rel=0.05)
    assert equal_rmse["rmse_in_tolerances"] == pytest.approx(ours["rmse_in_tolerances"], rel=0.03)
    assert bins["tokens_per_chunk"] == pytest.approx(space.width * result["horizon"], rel=0.02)
    assert not any("nan" in text.split() for text in page.texts)


@pytest.mark.parametrize("equal_rmse", [False, True])
def test_fast_on_joints_is_the_benchmarks(equal_rmse):
    pytest.importorskip("scipy")
    pytest.importorskip("tokenizers")
    windows = np.stack(episodes_of(3, count=200, frames=11)).astype(float)
    chunks, states = windows[:, 1:], windows[:, 0]
    known, tested = ([(chunks[at], Start(states[at]))] for at in (slice(150), slice(150, None)))
    got = fast_baseline(JOINTS, known, tested, [np.full((50, 10, 3), 0.5)], 400, equal_rmse)
    paths = fast.anchored(chunks, states, 0.01)
    scale = (
        fast.scale_for_rmse(paths[150:], 0.5)
        if equal_rmse
        else fast.scale_for_tolerance(paths[150:])
    )
    assert got.mean_tokens == fast.row_lengths(paths[:150], paths[150:], scale, 400).mean()


@pytest.mark.parametrize("count", [2, 6])
def test_eval_recognises_what_the_fit_verb_held_out(tmp_path, capsys, count):
    data, codec = tmp_path / "data", str(tmp_path / "codec")
    data.mkdir()
    for at, episode in enumerate(episodes_of(3, count)):
        np.save(data / f"episode_{at}.npy", episode)
    flags = ["--out", codec, "--fps", "10", "--mode", "absolute", "--json"]
    assert main(["fit", str(data), *flags]) == 0
    at_fit = json.loads(capsys.readouterr().out)
    assert main(["eval", codec, str(data), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["measured_on"] == "held_out"
    for key in ("episodes", "frames", "columns", "tokens_per_chunk", "worst_error_in_tolerances"):
        assert result[key] == at_fit[key]


def test_smoothness_and_stability_are_measured_for_each_tokenizer(run):
    pytest.importorskip("tokenizers")
    episodes = [np.sin(np.arange(60)[:, None] / [17, 23, 31] + at) for at in range(5)]
    figures = {}
    for primitives in ("step", "ramp"):
        codec = fitted(training(episodes), primitives=primitives)
        result, page = run(codec, episodes, report=True)
        figures[primitives] = {entry["name"]: entry for entry in result["baselines"]}
        assert "Smoothness and stability" in page.texts
    steps, ramps = (figures[name]["ActionCodec2"] for name in ("step", "ramp"))
    assert ramps["acceleration_ratio"] < steps["acceleration_ratio"] / 2
    assert ramps["velocity_error_in_tolerances"] < steps["velocity_error_in_tolerances"] / 2
    assert 0 < figures["ramp"]["FAST at equal RMSE"]["share_changed_by_a_nudge"] < 1


def test_the_measures_of_motion_have_their_stated_values():
    zigzag, still = np.array([[[1.0], [-1], [1]]]), np.zeros((1, 3, 1))
    assert motion.acceleration_ratio([3 * zigzag], [zigzag]) == pytest.approx(3)
    assert motion.acceleration_ratio([zigzag], [still]) is None
    assert motion.changed_share([[1, 2, 3, 4], []], [[1, 9, 3, 4], []]) == 0.25
    chunks, start = np.zeros((50, 4, 3)), Start(np.zeros((50, 3)))
    moved = motion.nudged(JOINTS, chunks, start)[0]
    assert (
        np.unique(moved.round(9)).tolist() == [-0.002, 0, 0.002] and not np.ptp(moved, axis=1).any()
    )
