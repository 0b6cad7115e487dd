"""The policy benchmark's model, tokenizers, bookkeeping and quick mode, on generated motion."""

import json
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("scipy")
pytest.importorskip("tokenizers")

from benchmarks.policy import __main__ as command  # noqa: E402
from benchmarks.policy import coders, runs, tables, tasks, training  # noqa: E402
from benchmarks.policy.generating import generate  # noqa: E402


@pytest.fixture(scope="module")
def task():
    return tasks.load_task("generated", Path())


def test_quick_mode_passes_and_no_row_under_a_grammar_is_malformed(capsys):
    command.main(["--quick"])
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    malformed = {line.split(" | ")[0][2:]: line.split(" | ")[-1] for line in lines}
    assert malformed["first-order"] == malformed["bins"] == "0 of 40 |"
    assert malformed["fast, shipped"] == malformed["fast, padded"]


def test_quick_mode_fails_when_nothing_is_learnt(monkeypatch):
    monkeypatch.setattr(training, "LEARNING_RATE", 0.0)
    monkeypatch.setattr(command, "QUICK_TOKENIZERS", ("bins",))
    with pytest.raises(SystemExit, match="The loss of generated_bins"):
        command.main(["--quick"])


def test_cached_steps_give_the_likelihoods_of_packed_training():
    observations, rows = torch.arange(12.0).view(3, 4).sin(), [[5, 700, 2], [], [299]]
    policy = training.new_policy(observations, rows, 800, seed=0)
    targets = torch.tensor([[*row, 800] + [-1] * (3 - len(row)) for row in rows])
    with torch.no_grad():
        context, cache = policy.observe(observations), policy.new_cache(3)
        before, losses = torch.full((3,), 800), []
        for position, column in enumerate(targets.clamp(min=0).T):
            losses.append(-policy.step(context, before, cache, position)[range(3), column])
            before = column
        expected = policy(observations, targets)
    torch.testing.assert_close(torch.stack(losses, 1)[targets >= 0], expected)


@pytest.mark.parametrize("temperature", [0, 0.1])
def test_a_policy_writes_back_rows_that_it_has_learnt(temperature):
    observations, rows = np.eye(3), [[1, 2, 3, 1], [], [4, 4]]
    policy = training.new_policy(observations, rows, 5, seed=0)
    training.train(policy, observations, rows, steps=40, batch_size=3, seed=0)
    random = np.random.default_rng(0)
    assert generate(policy, observations, None, temperature, random) == (rows, [True] * 3)


@pytest.mark.parametrize("name", coders.CODERS)
def test_every_tokenizer_gives_its_training_chunks_back(task, name):
    data, coder = task.data, coders.CODERS[name](task.data)
    rows = coder.encode(data.chunks)
    for how in coder.decodings:
        actions, malformed = coder.decode(rows, [True] * len(rows), data.chunks.anchors, how)
        assert not malformed.any()
        assert np.sqrt(np.square((actions - data.chunks.actions) / data.tolerance).mean()) < 0.6


def test_a_long_fast_row_holds_still_as_shipped_and_is_cut_when_padded(task):
    coder, chunks = coders.Fast(task.data), task.data.chunks
    index = np.ptp(chunks.actions, axis=1).sum(axis=1).argmax()
    row, anchors = coder.encode(chunks)[index], chunks.anchors[index, None]
    whole = coder.decode([row], [True], anchors, "shipped")
    shipped, padded = (coder.decode([[*row, 0]], [True], anchors, how) for how in coder.decodings)
    assert shipped.malformed[0] and padded.malformed[0]
    assert (shipped.actions == anchors).all() and (whole.actions != anchors).any()
    np.testing.assert_array_equal(padded.actions, whole.actions)


def test_a_run_resumes_from_its_weights_and_refuses_those_of_other_rows(
    task, tmp_path, monkeypatch
):
    arguments = task, ("generated", "bins"), [0], 0.5, tmp_path
    runs.run(*arguments)
    (result,) = tmp_path.glob("*.json")
    first = json.loads(result.read_bytes())
    assert (first["tokens"], first["first_action"]) == (18, 3)
    result.unlink()
    monkeypatch.delattr(runs, "train")
    runs.run(*arguments)
    assert json.loads(result.read_bytes()) == first
    monkeypatch.setattr(coders.Bins, "vocab_size", 128)
    with pytest.raises(SystemExit, match="other rows"):
        runs.run(*arguments)


@pytest.mark.parametrize(("name", "error"), [("pusht", (20 / 3) ** 0.5 / 2), ("g1_humanoid", 1)])
def test_errors_count_shared_episodes_once(name, error):
    shared = {"task": name, "rows": 10, "tokens": 4, "first_action": 1, "malformed": 1}
    row = tables.summary("fast", [{**shared, "scores": scores} for scores in ([0, 2], [4, 6])])
    assert (row["score"], row["error"], row["seed_error"]) == pytest.approx((3, error, 2))
    assert row["malformed"] == "2 of 20"


def test_yardsticks_are_scored_like_policies_and_join_the_table(task, tmp_path, capsys):
    def hold(observations, anchors):
        return anchors[:, None].repeat(task.budget.horizon, axis=1)

    held, line = task.yardsticks().values()
    # Generated motion has no states, so its anchor is the last action.
    assert held == pytest.approx(task.score(hold, 0)) and np.mean(line) < np.mean(held)
    runs.run(task, ("generated", "bins"), [0], 0, tmp_path)
    runs.write_yardsticks(task, "generated", tmp_path)
    command.main(["--output", str(tmp_path)])
    assert f"| (hold the last action) |  | {np.mean(held):.3f} |" in capsys.readouterr().out
