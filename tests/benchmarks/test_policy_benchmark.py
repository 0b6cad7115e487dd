"""The policy benchmark's model, tokenizers, bookkeeping and quick mode, on generated motion."""

import json
from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("scipy")
pytest.importorskip("transformers")

from actioncodec2.policy.sampling import Draft  # noqa: E402
from actioncodec2.training.pose import Pose  # noqa: E402
from benchmarks.policy import __main__ as command  # noqa: E402
from benchmarks.policy import acting, closed_loop, real_time, runs, tables, tasks  # noqa: E402
from benchmarks.policy.recipes import KINDS, read_recipe  # noqa: E402
from benchmarks.policy.training import Setup  # noqa: E402


@pytest.fixture(scope="module")
def task():
    return tasks.load_task("generated")


def setup_of(task, name):
    return Setup(task.data, task.budget, read_recipe("generated", name))


def some_of(setup):
    return setup.read(setup.dataset(0), np.arange(0, 1500, 50))


def test_quick_mode_passes_and_no_row_under_a_grammar_is_malformed(capsys):
    command.main(["--quick"])
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    malformed = {line.split(" | ")[0][2:]: line.split(" | ")[6] for line in lines}
    assert malformed["step"] == malformed["bins"] == "0 of 120" != malformed["fast"]


def test_quick_mode_fails_when_nothing_is_learnt(monkeypatch):
    monkeypatch.setattr(command, "QUICK_POLICIES", ("bins,learning_rate=0",))
    with pytest.raises(SystemExit, match="The loss of generated_bins"):
        command.main(["--quick"])


@pytest.mark.parametrize("name", ["fast", "fast,features=0,decoder_state=0,output_scale=2"])
def test_cached_steps_give_the_likelihoods_of_packed_training(task, name):
    setup = setup_of(task, name)
    policy, (observations, chunks, _) = setup.new_policy(0), some_of(setup)
    policy.actions.bias[-1] = 5  # Rows then end early, and at different lengths.
    *_, drafts = policy.write(observations, chunks.anchors, 1.0, torch.Generator().manual_seed(0))
    whole = [draft.is_whole for draft in drafts]
    seen = observations[whole], chunks.anchors[whole]
    drafts = [draft for draft in drafts if draft.is_whole]
    rows = [draft.ids for draft in drafts]
    assert len(rows) > 20 and len(set(map(len, rows))) > 3
    sampled = -sum(draft.log_prob for draft in drafts) / sum(len(row) + 1 for row in rows)
    assert policy.loss(*seen, rows).item() == pytest.approx(sampled, rel=1e-4)


@pytest.mark.parametrize("kind", ["step", "fast", "bins", "adapter"])
def test_every_tokenizer_has_both_aids_unless_they_are_turned_off(task, kind):
    aided, bare = (
        setup_of(task, kind + changes).new_policy(0).actions
        for changes in ("", ",features=0,decoder_state=0")
    )
    assert aided.states is not None and not torch.equal(aided.embeddings(), aided.inputs)
    assert bare.states is None and torch.equal(bare.output_weights(), bare.outputs)
    assert torch.equal(bare.embeddings(), bare.inputs) and bare.inputs.std() > 0.01


@pytest.mark.parametrize("name", ["step", "fast"])
def test_a_policy_writes_back_rows_that_it_has_learnt(task, name):
    setup = setup_of(task, f"{name},temperature=0")
    policy, (observations, chunks, _) = setup.new_policy(0), some_of(setup)
    seen, rows = (observations[::10], chunks.anchors[::10]), setup.coder.encode(chunks)[::10]
    optimizer = torch.optim.Adam(policy.parameters(), 3e-3)
    for _ in range(100):
        optimizer.zero_grad()
        policy.loss(*seen, rows).backward()
        optimizer.step()
    *_, drafts = policy.write(*seen, 0)
    assert [draft.ids for draft in drafts] == rows
    actor = acting.PolicyActor(setup, policy, True, 0)
    finished = actor.drafts(*seen)
    assert [[draft.ids for draft in own] for own in finished] == [[row] * 3 for row in rows]

    def states(steps):
        return [[(list(d.ids), d.is_over, d.is_whole) for d in drafts] for drafts in steps]

    replayed = real_time.growing([own[0] for own in finished], not setup.coder.end_tokens)
    assert states(replayed) == states(policy.write(*seen, 0))


@pytest.mark.parametrize("name", ["step", "fast", "adapter"])
def test_a_row_that_never_ends_is_cut_and_counted(task, name):
    setup = setup_of(task, name)
    setup.max_tokens = 2
    policy, (observations, chunks, _) = setup.new_policy(0), some_of(setup)
    policy.actions.bias[-1] = -50
    actor = acting.PolicyActor(setup, policy, False, 0)
    assert np.isfinite(actor(observations, chunks.anchors, np.arange(30))).all()
    assert (actor.cut, actor.held) == (90, 30)


def test_cut_rows_are_left_out_while_half_are_whole(task):
    setup = setup_of(task, "step,samples=4")
    _, chunks, rows = some_of(setup)
    index = np.ptp(chunks.actions, axis=1).sum(axis=1).argmax()
    whole, cut = Draft(rows[index], is_whole=True), Draft([])
    anchors, actor = chunks.anchors[[index] * 2], acting.PolicyActor(setup, None, False, 0)
    moved, held = actor.agreed([cut, cut, whole, whole, cut, cut, cut, whole], anchors)
    decoded = setup.coder.decode([whole.ids], [True], anchors[:1]).actions[0]
    np.testing.assert_allclose(moved, decoded, atol=1e-5)
    assert np.allclose(held, anchors[0]) and not np.allclose(moved, held)
    assert (actor.cut, actor.held) == (5, 1)


@pytest.mark.parametrize("name", [kind for kind in KINDS if kind != "regression"])
def test_every_tokenizer_gives_its_training_chunks_back(task, name):
    setup = setup_of(task, name)
    _, chunks, _ = some_of(setup)
    rows = setup.coder.encode(chunks)
    actions, malformed = setup.coder.decode(rows, [True] * len(rows), chunks.anchors)
    unit, most = task.data.space.tolerances, 0.7
    if name == "hosted_fast":  # Its error is that of rounding to tenths of half the range.
        unit, most = np.ptp(chunks.actions, axis=(0, 1)) / 2, 0.1 / np.sqrt(12)
    errors = (actions - chunks.actions) / unit
    assert not malformed.any() and np.sqrt(np.square(errors).mean()) < most


def test_all_policies_learn_from_the_same_noisy_chunks(task):
    names = ["step,state_noise=2", "fast,state_noise=2,coarseness=2", "step,state_noise=0"]
    ours, theirs, clean = (some_of(setup_of(task, name))[0] for name in names)
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert np.abs(ours - clean).max() > 1


def test_a_long_fast_row_holds_still_as_shipped_and_is_cut_when_padded(task):
    setups = [setup_of(task, f"fast,padded={flag}") for flag in (0, 1)]
    _, chunks, _ = some_of(setups[0])
    index = np.ptp(chunks.actions, axis=1).sum(axis=1).argmax()
    row, anchors = setups[0].coder.encode(chunks)[index], chunks.anchors[index, None]
    whole = setups[0].coder.decode([row], [True], anchors)
    shipped, padded = (setup.coder.decode([[*row, 0]], [True], anchors) for setup in setups)
    assert shipped.malformed[0] and padded.malformed[0]
    assert (shipped.actions == anchors).all() and (whole.actions != anchors).any()
    np.testing.assert_array_equal(padded.actions, whole.actions)


def test_fasts_decoder_state_counts_the_coefficients_of_a_row(task):
    setup = setup_of(task, "fast")
    row = max(setup.rows, key=len)
    module, anchor = setup.coder.action_module(8, len(row)), some_of(setup)[1].anchors[0]
    (states,) = module.batch([row], current_state=anchor)["states"][:, 1:]
    is_full = states[:, 11]
    assert is_full.tolist() == [0] * (len(row) - 1) + [1]


@pytest.mark.parametrize("name", ["fast", "hosted_fast"])
def test_fast_is_told_the_pose_too(task, name):
    setup = setup_of(task, name)
    _, chunks, _ = some_of(setup)
    module, pose = setup.coder.action_module(8, 200), Pose(setup.codec)
    batch = module.batch(setup.coder.encode(chunks), current_state=chunks.anchors)
    last = (batch["labels"] >= 0).sum(1) - 1
    told = batch["states"][range(len(last)), last, -len(pose.columns) :]
    # Hosted rows hold the positions themselves, and anchored ones the chunk's mean move.
    places = chunks.actions.mean(axis=1) if name == "fast" else chunks.anchors
    np.testing.assert_allclose(told, pose(places, 0 * places), atol=0.05)


class Follower:
    """A robot that goes where it is told, and succeeds if it ends where the episode does."""

    def __init__(self, episode, tolerance):
        self.episode, self.tolerance, self.visited, self.succeeded = episode, tolerance, [], False

    def sense(self):
        return np.zeros(1), [self.episode[0], *self.visited][-1]

    def step(self, action):
        self.visited.append(action)
        is_near = (np.abs(action - self.episode[-1]) < 2 * self.tolerance).all()
        self.succeeded = is_near and len(self.visited) == len(self.episode)


@pytest.mark.parametrize("name", ["step,executed=4", "fast"])
def test_a_replay_follows_each_episode_in_closed_loop(task, name):
    episodes = [episode.actions[:40] for episode in task.data.episodes[:2]]
    robots = [Follower(episode, task.data.space.tolerances) for episode in episodes]
    actor = acting.ReplayActor(setup_of(task, name), episodes)
    assert closed_loop.roll_out(actor, robots, 50) == [1, 1]
    assert not np.array_equal(robots[0].visited, episodes[0])


@pytest.mark.parametrize("name", ["step", "regression"])
def test_an_error_fails_only_its_own_rollout(task, name):
    episodes = [episode.actions[:40] for episode in task.data.episodes[:2]]
    robots = [Follower(episode, task.data.space.tolerances) for episode in episodes]
    robots[0].sense = lambda: (np.zeros(1), np.full(3, np.nan))
    actor = acting.ReplayActor(setup_of(task, name), episodes)
    assert closed_loop.roll_out(actor, robots, 50) == [0, 1]
    assert list(actor.errors) == [0] and not robots[0].visited


def test_one_seed_can_be_run_alone(task, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "load_task", lambda *_: task)
    folders = ["--data", str(tmp_path), "--output", str(tmp_path)]
    command.main([*folders, "--task", "reach", "--policy", "regression", "--seed", "2"])
    assert [path.name for path in tmp_path.glob("reach*")] == ["reach_regression_2.json"]


def test_a_run_resumes_from_its_weights_and_refuses_results_of_another_budget(
    task, tmp_path, monkeypatch
):
    arguments = task, ("generated", "bins"), [0], tmp_path
    runs.run(*arguments)
    (result,) = tmp_path.glob("*.json")
    first = json.loads(result.read_bytes())
    assert (first["tokens"] / first["rows"], first["first_action"]) == (18, 3)
    result.unlink()
    monkeypatch.delattr(Setup, "train")
    runs.run(*arguments)
    assert json.loads(result.read_bytes()) == first
    runs.run(task, ("generated", "bins,samples=1"), [0], tmp_path)
    monkeypatch.setattr(task, "budget", replace(task.budget, steps=3))
    with pytest.raises(SystemExit, match="another recipe or budget"):
        runs.run(*arguments)


@pytest.mark.parametrize("name", ["dct", "step,size=3", "step,samples=many"])
def test_a_bad_policy_name_is_explained(name):
    with pytest.raises(SystemExit, match=name):
        read_recipe("pusht", name)


@pytest.mark.parametrize(("own_starts", "error"), [(True, (20 / 3) ** 0.5 / 2), (False, 1)])
def test_errors_count_shared_episodes_once(own_starts, error):
    shared = {"own_starts": own_starts, "rows": 10, "tokens": 40, "first_action": 1, "malformed": 1}
    shared |= {"held": 2, "errors": ["why"]}
    row = tables.summary("fast", [{**shared, "scores": scores} for scores in ([0, 2], [4, 6])])
    assert (row["score"], row["error"], row["tokens"]) == pytest.approx((3, error, 4))
    assert (row["seeds"], row["malformed"]) == ("1.00, 5.00", "2 of 20")
    assert (row["held"], row["errors"]) == (4, 2)


def test_yardsticks_are_scored_like_policies_and_join_the_table(task, tmp_path, capsys):
    def hold(observations, anchors, rollouts):
        return anchors[:, None].repeat(task.budget.horizon, axis=1)

    held, line = task.yardsticks().values()
    # Generated motion has no states, so its anchor is the last action.
    assert held == pytest.approx(task.score(hold, range(0))) and np.mean(line) < np.mean(held)
    runs.run(task, ("generated", "bins"), [0], tmp_path)
    runs.write_yardsticks(task, "generated", [], tmp_path)
    command.main(["--output", str(tmp_path)])
    assert f"| (hold the last action) | {np.mean(held):.3f} |" in capsys.readouterr().out


def test_on_the_clock_only_rows_that_stream_start_before_they_end(task):
    class Still:
        """It succeeds at its first command, so a rollout takes as long as the first frame."""

        succeeded = False

        def sense(self):
            return features[0], chunks.anchors[0]

        def step(self, command):
            self.succeeded = True

    waits = {}
    for name in ("ramp", "fast", "regression"):
        setup = setup_of(task, f"{name},samples=1")
        features, chunks, _ = setup.read(setup.dataset(0), np.array([10]))
        actor = acting.PolicyActor(setup, setup.new_policy(0), True, 0)
        if setup.coder:
            (row,) = setup.coder.encode(chunks)
            ids = row + [setup.coder.vocab_size] * setup.coder.end_tokens
            actor.drafts = lambda *_, row=row: [[Draft(row, 0, True, True)]]
        (result,) = real_time.roll_out(setup, actor, [Still()], 5, 15, "overlap")
        waits[name] = result["seconds"] - 1 / task.data.fps
        if name == "ramp":
            assert 0.08 < waits[name] < 0.08 + 0.015 * (len(ids) - 1)
        else:
            assert waits[name] == pytest.approx(0.08 + 0.015 * len(ids) if setup.coder else 0.1)
