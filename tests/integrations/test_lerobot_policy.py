"""A `Policy` under the real LeRobot, as the policy type `actioncodec2`."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Warning, ActionSpace, Linear
from actioncodec2.keys import ANCHOR, STATE
from tests.adapter.adapters import refused
from tests.integrations.lerobot_hosting import served, snapshot
from tests.motion import episodes_of
from tests.small_codecs import recordings, small_codec

pytest.importorskip("lerobot")

import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.inference import ExecutionMode, supports_rtc_inference
from lerobot.policies import RTCConfig, make_policy, make_policy_config, make_pre_post_processors
from lerobot.utils.constants import ACTION

from actioncodec2.integrations.lerobot import relay
from actioncodec2.integrations.lerobot.modeling_actioncodec2 import ActionCodec2Policy
from actioncodec2.policy import Policy
from tests.policy.backbones import backbone, new_policy

TOLERANCE, HORIZON = 0.02, 10
# Far from zero, as an arm in degrees is.
EPISODES = [episode + 40 for episode in episodes_of(3, count=3, frames=50)]
# Two chunks that start from one state, and part ways.
START = EPISODES[0][4]
TAUGHT = {"a": EPISODES[0][5:15], "b": 2 * START - EPISODES[0][5:15]}
META = SimpleNamespace(
    features={
        key: {"dtype": "float32", "shape": (3,), "names": list("xyz")} for key in (ACTION, STATE)
    },
    fps=30,
)


def batch_of(*tasks, state=START):
    return {STATE: torch.tensor(np.array([state] * len(tasks))).float(), "task": list(tasks)}


def assert_near(actions, expected):
    np.testing.assert_allclose(actions, expected, rtol=0, atol=TOLERANCE)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    for part in backbone("llama"):
        part.save_pretrained(root / "backbone")
    episodes = [*EPISODES, 2 * START - EPISODES[0]]
    codec = ActionCodec2(ActionSpace([Linear(range(3), TOLERANCE)], ["x", "y", "z"]))
    actions, states = [own[1:] for own in episodes], [own[:-1] for own in episodes]
    codec.fit(actions, 30, HORIZON, 200, states=states, progress=False)
    codec.save_pretrained(root / "codec")
    return {name: str(root / name) for name in ("backbone", "codec")}


def config_for(**settings):
    return make_policy_config("actioncodec2", device="cpu", **settings)


@pytest.fixture(scope="module")
def checkpoint(sources, tmp_path_factory):
    """LeRobot's, of a policy that has learnt TAUGHT."""
    torch.manual_seed(0)
    config = config_for(**sources, state_noise=0, samples=4, temperature=0.3)
    policy, (before, after) = make_policy(config, META), make_pre_post_processors(config)
    chunks = np.array([[START, *chunk] for chunk in TAUGHT.values()], np.float32)
    assert chunks.shape[1] == len(config.action_delta_indices)
    batch = before(batch_of(*TAUGHT) | {ACTION: torch.from_numpy(chunks)})
    optimizer = torch.optim.Adam(policy.get_optim_params(), 5e-3)
    for _ in range(80):
        optimizer.zero_grad()
        policy(batch)[0].backward()
        optimizer.step()
    folder = tmp_path_factory.mktemp("trained")
    for part in (policy, before, after):
        part.save_pretrained(folder)
    return folder


@pytest.fixture
def policy(checkpoint):
    torch.manual_seed(0)
    return ActionCodec2Policy.from_pretrained(checkpoint)


def test_each_robot_of_a_batch_is_sent_what_was_taught(policy):
    batch = batch_of(*TAUGHT) | {"observation.images.spare": torch.ones(2, 3, 16, 16)}
    sent = torch.stack([policy.select_action(batch) for _ in range(HORIZON - 1)], 1)
    assert_near(sent, np.array([*TAUGHT.values()])[:, :-1])
    assert policy.count_queued_actions() == 1
    policy.drop_queued_actions()
    leap = (policy.select_action(batch) - sent[:, -1]).abs().amax(0).numpy()
    bounds = policy.policy.codec.executor(HORIZON, START).bounds
    assert policy.count_queued_actions() == HORIZON - 1
    assert (leap <= bounds.top_speed + 1e-5).all() and leap.max() > TOLERANCE


def test_a_checkpoint_holds_a_policy_and_a_policy_is_a_checkpoint(checkpoint, tmp_path):
    own = Policy.from_pretrained(checkpoint, subfolder="policy")
    assert_near(own.act({STATE: START, "task": "b"}, temperature=0), TAUGHT["b"])
    own.save_pretrained(tmp_path / "own")
    config = config_for(pretrained_path=tmp_path / "own", temperature=0)
    assert (config.chunk_size, config.action_feature.shape) == (HORIZON, (3,))
    assert config.action_feature_names == list("xyz")
    overrides = {"rename_observations_processor": {"rename_map": {"observation.arm": STATE}}}
    overrides |= {"device_processor": {"device": "cpu"}}
    before, after = make_pre_post_processors(
        config, config.pretrained_path, preprocessor_overrides=overrides
    )
    policy = ActionCodec2Policy.from_pretrained(config.pretrained_path, config=config)
    seen = before({"observation.arm": torch.tensor(START), "task": "b"})
    assert_near(after(policy.predict_action_chunk(seen))[0], TAUGHT["b"])

    for part in (policy, *make_pre_post_processors(config)):
        part.save_pretrained(tmp_path / "served")
    robot = replace(config, input_features={STATE: PolicyFeature(FeatureType.STATE, (3,))})
    chunk = served(tmp_path / "served", robot).predict(snapshot({STATE: START}, "a"))
    assert_near(chunk.canonical_actions, TAUGHT["a"])


def test_the_server_warms_it_up_and_runs_it_in_real_time(checkpoint, monkeypatch):
    monkeypatch.setattr(relay, "perf_counter", lambda: 0.0)
    runner, mode = served(checkpoint), ExecutionMode.RTC_GUIDED
    assert supports_rtc_inference(runner.policy)
    with refused("far outside"):  # A robot that reads zeros is no warm-up.
        runner.predict(snapshot({STATE: np.zeros(3)}, "a"))
    runner.reset()
    first = runner.predict(snapshot({STATE: START}, "a"), mode=mode).model_actions
    assert_near(first, TAUGHT["a"])
    old = {"model_continuation": first[4:], "inference_delay": 2}
    second = runner.predict(snapshot({STATE: START}, "b"), mode=mode, **old).model_actions
    top_speed = runner.policy.policy.codec.executor(HORIZON, START).bounds.top_speed
    assert torch.equal(second[:2], first[4:6])
    assert (second.diff(dim=0).abs().numpy() <= top_speed + 1e-5).all()
    assert np.abs(second[2].numpy() - TAUGHT["b"][2]).max() > 2 * TOLERANCE
    assert_near(second[-1], TAUGHT["b"][-1])


def test_lerobot_is_asked_for_all_that_is_left_over(policy):
    policy.config.rtc_config = engines = RTCConfig(execution_horizon=3)
    policy.init_rtc_processor()
    assert engines.execution_horizon == HORIZON


def cutting(policy, monkeypatch, generations, rows):
    """In so many generations, so many rows run into their limit."""
    write, left = policy.policy.write, [generations]

    def cut(*arguments, **options):
        *_, drafts = write(*arguments, **options)
        left[0] -= 1
        for draft in drafts[: rows * (left[0] >= 0)]:
            draft.ids, draft.is_whole = draft.ids[:1], False
        yield drafts

    monkeypatch.setattr(policy.policy, "write", cut)


def test_a_bad_row_is_outvoted_a_bad_plan_is_replaced_aloud_and_three_raise(policy, monkeypatch):
    for generations, rows, outcome in [
        (1, 1, nullcontext()),
        (2, 4, pytest.warns(ActionCodec2Warning, match="generated again.*4 of 4 rows")),
        (3, 4, refused("4 of 4 rows")),
    ]:
        policy.reset()
        with monkeypatch.context() as patcher, outcome:
            cutting(policy, patcher, generations, rows)
            assert_near(policy.select_action(batch_of("a"))[0], TAUGHT["a"][0])


def test_a_codec_without_states_counts_from_the_last_command(tmp_path):
    own = new_policy(codec=(codec := small_codec("joints")))
    own.save_pretrained(tmp_path)
    config = config_for(pretrained_path=tmp_path, state_noise=0, samples=1, temperature=0)
    policy = make_policy(config, META).train()
    commands = torch.from_numpy(recordings(codec.action_space)[0][4:25]).float()
    chunks = torch.stack([commands[:11], commands[10:]])
    lagging = chunks[:, 0] - torch.tensor([[0.0], [0.2]])
    optimizer = torch.optim.Adam(policy.get_optim_params(), 5e-3)
    for _ in range(80):
        optimizer.zero_grad()
        policy({STATE: lagging, ACTION: chunks, "task": ["a", "b"]})[0].backward()
        optimizer.step()
    assert policy.policy.settings.inputs[""].starts_from == ANCHOR
    policy.save_pretrained(tmp_path / "trained")
    policy = ActionCodec2Policy.from_pretrained(tmp_path / "trained")
    seen = [batch_of(task, state=state) for task, state in zip("ab", lagging.numpy(), strict=True)]
    sent = torch.cat([policy.select_action(seen[tick // 10]) for tick in range(20)])
    # The second chunk counts from a command that had an error of its own.
    np.testing.assert_allclose(sent, commands[1:], rtol=0, atol=2 * TOLERANCE)
    assert policy.chunk_inference_spec().modes == (ExecutionMode.RTC_GUIDED,)
    policy.predict_action_chunk(seen[0])
    with refused("count from the commands"):
        policy.predict_action_chunk(seen[1])


def test_settings_that_do_not_suit_the_policy_raise(checkpoint, sources, policy):
    slower = SimpleNamespace(features=META.features, fps=10)
    turned = {key: own | {"names": list("zyx")} for key, own in META.features.items()}
    for call, message in [
        (lambda: make_policy(config_for(**sources), SimpleNamespace(features=turned)), "order"),
        (config_for, "--policy.codec"),
        (lambda: config_for(pretrained_path=sources["backbone"]), "holds 'llama'"),
        (lambda: config_for(pretrained_path=checkpoint, robot="arm"), "robots are"),
        (lambda: config_for(**sources, n_action_steps=11), "n_action_steps"),
        (lambda: make_policy(config_for(pretrained_path=checkpoint), slower), "fps is 10"),
        (lambda: make_policy(replace(policy.config, chunk_size=12), META), "chunk_size is 12"),
        (policy.wrap_with_peft, "add_adapter"),
    ]:
        with refused(message):
            call()
