"""The LeRobot policy under the grammar, with the state and with the kit's embeddings."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Warning, FastAdapter
from actioncodec2.adapter.normalising import MODES, Statistics
from actioncodec2.cli import main
from tests.adapter.adapters import refused
from tests.integrations.lerobot_hosting import runner_for, served, snapshot
from tests.integrations.pages import snippet
from tests.integrations.test_lerobot import (  # It skips this module without LeRobot.
    ACTIONS,
    CAMERA,
    NORMALISED,
    SPREAD,
    STATS,
    TEXT_SIZE,
    TOLERANCE,
    Policy,
    assert_near,
    config_for,
    load,
    observation,
    run_against,
    step_for,
    tiny_network,  # noqa: F401
)
from tests.loopback_hub import LoopbackHub
from tests.motion import episodes_of
from tests.text_tokenizers import transformers_tokenizer

# isort: split
import torch
from lerobot.configs import FeatureType, NormalizationMode, PolicyFeature
from lerobot.inference import ExecutionMode, supports_rtc_inference
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.processor import DataProcessorPipeline, NormalizerProcessorStep
from lerobot.utils.constants import ACTION_CODE_TOKEN_MASK, ACTION_TOKENS, OBS_STATE

# The arm is where its chunk starts. Its state is normalised unlike its actions.
SEEN = {OBS_STATE: ACTIONS[:, 0]}
STATE_STATS = STATS | {OBS_STATE: {"mean": torch.full((3,), 4.0), "std": torch.full((3,), 2.0)}}
STATES = (NORMALISED[:, 0] * SPREAD + 5 - 4) / 2


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    root = tmp_path_factory.mktemp("tokenizers")
    transformers_tokenizer(TEXT_SIZE).save_pretrained(root / "text")
    options = {"tolerance": TOLERANCE, "primitives": "ramp"}
    adapter = FastAdapter.fit(NORMALISED, None, 300, states=STATES, progress=False, **options)
    adapter.save_pretrained(root / "adapter")
    FastAdapter(**options).save_pretrained(root / "unfitted")
    return {name: str(root / name) for name in ("text", "adapter", "unfitted")}


def trained(config, folder):
    torch.manual_seed(0)
    policy = Policy(config).train()
    before, after = make_pre_post_processors(config, dataset_stats=STATE_STATS)
    batch = before(observation() | SEEN | {"action": ACTIONS})
    optimizer = torch.optim.Adam(policy.get_optim_params(), 5e-3)
    for _ in range(120):
        optimizer.zero_grad()
        policy(batch)[0].backward()
        optimizer.step()
    for part in (policy, before, after):
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def checkpoint(names, tmp_path_factory):
    return trained(config_for(names, token_features=True), tmp_path_factory.mktemp("trained"))


def head_of(policy):
    return policy._language_model.get_output_embeddings()


@pytest.mark.parametrize(
    "settings",
    [{}, {"use_kv_cache": False}, {"temperature": 0.01}, {"dtype": torch.bfloat16}],
    ids=str,
)
def test_it_sends_what_was_taught_and_stops_at_the_last_terminator(checkpoint, settings):
    policy, before, after = load(checkpoint, **settings)
    steps = []
    head_of(policy).register_forward_hook(lambda *_: steps.append(1))
    assert_near(after(policy.predict_action_chunk(before(observation() | SEEN))), ACTIONS)
    is_code = before(observation() | SEEN | {"action": ACTIONS})[ACTION_CODE_TOKEN_MASK]
    assert len(steps) == int(is_code.nonzero()[:, 1].max())  # BOS, at 0, is not generated.


def test_an_unfitted_adapter_of_one_track_is_generated_to_its_terminator(names, tmp_path):
    config = config_for(names | {"adapter": names["unfitted"]}, token_features=True)
    policy, before, after = load(trained(config, tmp_path))
    assert_near(after(policy.predict_action_chunk(before(observation() | SEEN))), ACTIONS)


@pytest.mark.parametrize("use_kv_cache", [True, False])
def test_random_logits_give_chunks_only_under_the_grammar(checkpoint, use_kv_cache):
    policy, before, _ = load(checkpoint, use_kv_cache=use_kv_cache, max_decoding_steps=120)
    batch, text = before(observation() | SEEN), policy._paligemma_tokenizer
    lead, steps = len(text.encode("Action: ", add_special_tokens=False)), []

    def scramble(module, inputs, logits):
        steps.append(1)
        noise = torch.rand_like(logits)
        noise[..., text.convert_tokens_to_ids("|")] = -1
        return noise if len(steps) > lead else logits

    head_of(policy).register_forward_hook(scramble)
    torch.manual_seed(0)
    for _ in range(5):
        steps.clear()
        chunks = policy.predict_action_chunk(batch)
        assert chunks.shape == (2, 8, 3) and chunks.isfinite().all()
    steps.clear()
    with refused("no terminator|no 'Action: '"):
        get_policy_class("pi0_fast").predict_action_chunk(policy, batch)


def endless(policy, rows):
    """For so many generations, it makes the first robot's row run into the step limit."""
    head, last = head_of(policy), TEXT_SIZE - 1 - 128
    grammar = policy.action_tokenizer.grammar(8, 3)

    def longest_from(token):
        state = grammar.advance(grammar.initial(), token)
        return -grammar.front(state), -token

    allowed = np.flatnonzero(grammar.mask(grammar.initial())).tolist()
    slowest, left = max(allowed, key=longest_from), [rows * policy.config.max_decoding_steps]

    def dawdle(module, inputs, logits):
        if left[0] > 0:
            left[0] -= 1
            logits[0] = -torch.arange(TEXT_SIZE).flip(0)
            logits[0, :, last - slowest] = 1
            logits[0, :, last - policy.action_tokenizer.terminator_id] = -1e4

    return head.register_forward_hook(dawdle)


def short_of_steps(checkpoint):
    """With just the steps that the taught rows need."""
    batch = load(checkpoint)[1](observation() | SEEN | {"action": ACTIONS})
    steps = int(batch[ACTION_CODE_TOKEN_MASK].nonzero()[:, 1].max())
    return load(checkpoint, max_decoding_steps=steps, max_action_tokens=steps + 3)


@pytest.mark.filterwarnings("ignore:max_decoding_steps")
def test_a_bad_row_is_replaced_aloud_by_what_was_taught_and_three_raise(checkpoint):
    policy, before, after = short_of_steps(checkpoint)
    batch = before(observation() | SEEN)
    torch.manual_seed(0)
    for number in (1, 2):
        # The batch, and then the robot alone.
        said = pytest.warns(ActionCodec2Warning, match=f"number {number} .*no terminator")
        with endless(policy, 2), said:
            assert_near(after(policy.predict_action_chunk(batch)), ACTIONS)
    with endless(policy, 4), refused("no terminator"):
        policy.predict_action_chunk(batch)
    assert_near(after(policy.predict_action_chunk(batch)), ACTIONS)


def test_a_policy_that_was_taught_the_adapter_need_not_write_the_rows_frame(checkpoint):
    policy, before, after = load(checkpoint)
    text = policy._paligemma_tokenizer

    def garble(module, inputs, logits):
        logits[..., text.convert_tokens_to_ids("|")] = 1e4

    head_of(policy).register_forward_hook(garble)
    assert_near(after(policy.predict_action_chunk(before(observation() | SEEN))), ACTIONS)


@pytest.mark.filterwarnings("ignore:max_decoding_steps")
def test_a_bad_row_is_no_fault_in_a_warm_up_but_is_with_a_dead_camera(checkpoint):
    parts = short_of_steps(checkpoint)
    runner, blank = runner_for(*parts), {CAMERA: np.zeros((28, 28, 3)), OBS_STATE: np.zeros(3)}
    with endless(parts[0], 9):
        runner.predict(snapshot(blank, "warmup"))
        with refused("no terminator"):
            runner.predict(snapshot(blank, "left"))


@pytest.mark.parametrize("is_relative", [False, True])
def test_real_time_chunking_blends_into_what_was_taught(checkpoint, is_relative):
    policy = served(checkpoint).policy
    assert supports_rtc_inference(policy)
    config = replace(policy.config, use_relative_actions=is_relative, relative_exclude_joints=[])
    runner = runner_for(policy, *make_pre_post_processors(config, dataset_stats=STATE_STATS))
    chunks = []
    for at, task in enumerate(observation()["task"]):
        seen = {CAMERA: np.full((28, 28, 3), 255 * at), OBS_STATE: SEEN[OBS_STATE][at]}
        old = {}
        if chunks:
            old = {"model_continuation": chunks[0].model_actions[3:], "inference_delay": 2}
            old["canonical_continuation"] = chunks[0].canonical_actions[3:]
        chunks.append(runner.predict(snapshot(seen, task), mode=ExecutionMode.RTC_GUIDED, **old))
    first, second = (chunk.canonical_actions for chunk in chunks)
    taught = ACTIONS + is_relative * SEEN[OBS_STATE][:, None]
    assert_near(first, taught[0])
    torch.testing.assert_close(second[:2], first[3:5])
    assert_near(second[6:], taught[1, 6:])
    leap, steps = (taught[1, 2] - first[4]).abs().max(), second.diff(dim=0).abs().max()
    assert leap > 20 * TOLERANCE * SPREAD and steps < leap / 2


def test_logits_that_are_nan_raise_and_leave_no_hook_behind(checkpoint):
    policy, before, after = load(checkpoint)
    batch = before(observation() | SEEN)
    spoiling = head_of(policy).register_forward_hook(lambda _, __, logits: logits * torch.nan)
    with spoiling, refused("NaN or infinite"):
        policy.predict_action_chunk(batch)
    assert_near(after(policy.predict_action_chunk(batch)), ACTIONS)


@pytest.mark.parametrize("is_relative", [False, True])
def test_the_step_and_the_policy_count_from_the_same_normalised_state(names, is_relative):
    config = config_for(names, use_relative_actions=is_relative)
    before, after = make_pre_post_processors(config, dataset_stats=STATE_STATS)
    actions = ACTIONS + is_relative * SEEN[OBS_STATE][:, None]
    taught = before(observation() | SEEN | {"action": actions})
    policy = Policy(config)
    rows = policy.action_tokenizer(NORMALISED[[0, -1]], state=STATES[[0, -1]])
    codes = TEXT_SIZE - 1 - 128 - taught[ACTION_TOKENS][taught[ACTION_CODE_TOKEN_MASK]]
    assert codes.tolist() == rows[0] + rows[1]
    state = before(observation() | SEEN)[OBS_STATE]
    assert_near(after(policy.detokenize_actions(taught[ACTION_TOKENS], 8, 3, state)), actions)
    with refused("fitted with states"):
        policy.detokenize_actions(taught[ACTION_TOKENS], 8, 3)


def test_the_step_never_counts_from_an_earlier_batchs_state(names):
    step, chunks = step_for(names), torch.from_numpy(NORMALISED[:2])
    pipeline = DataProcessorPipeline([step])
    assert ACTION_TOKENS in pipeline({"action": chunks, OBS_STATE: torch.from_numpy(STATES[:2])})
    with refused("fitted with states"):
        step.action(chunks)
    with refused("fitted with states"):
        pipeline({"action": chunks})


def test_with_no_opening_settings_that_would_misread_a_row_raise_at_once(checkpoint):
    for settings, message in [
        ({"chunk_size": 9}, "chunks of 8 frames, and cannot code 9"),
        ({"fast_skip_tokens": 127}, "trained with 128"),
        ({"token_features": False}, "did not load"),
    ]:
        with refused(message):
            load(checkpoint, **settings)


def test_the_embeddings_start_as_nothing_and_are_trained_and_saved(checkpoint, names, tmp_path):
    plain = Policy(config := config_for(names)).eval()
    plain.save_pretrained(tmp_path)
    plain = Policy.from_pretrained(tmp_path, config=config)
    aided = Policy.from_pretrained(tmp_path, config=replace(config, token_features=True))
    policy, before, _ = load(checkpoint)
    batch = before(observation() | SEEN | {"action": ACTIONS})
    assert torch.equal(plain(batch)[0], aided(batch)[0])

    aids, loss = policy.model.actioncodec2_aids, policy(batch)[0]
    for network in (aids.inputs, aids.outputs):
        for parameter in network[-1].parameters():
            assert parameter.any()
            torch.nn.init.zeros_(parameter)
        assert not torch.equal(loss, loss := policy(batch)[0])


@pytest.mark.parametrize("mode", MODES)
def test_fit_adapter_normalises_as_lerobot_does(mode, tmp_path):
    figures = {"mean": [1, 2], "std": [3, 0], "min": [-4, 2], "max": [5, 2]}
    figures |= {"q01": [-3, 2], "q99": [4, 2], "q10": [-1, 2], "q90": [3, 2]}
    (tmp_path / "stats.json").write_text(json.dumps({"action": figures}))
    theirs = NormalizerProcessorStep(
        {"action": PolicyFeature(FeatureType.ACTION, (2,))},
        {FeatureType.ACTION: NormalizationMode[mode.upper().replace("-", "_")]},
        {"action": {name: np.array(values, np.float32) for name, values in figures.items()}},
    )
    values = torch.tensor([[0.5, 2], [-7, 2]])
    ours = Statistics(tmp_path / "stats.json", mode).actions(2)(values.numpy())
    expected = DataProcessorPipeline([theirs])({"action": values})["action"]
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_the_pages_commands_fit_and_train_and_its_step_loads(names, tmp_path, monkeypatch):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    monkeypatch.chdir(tmp_path)
    vector = {"dtype": "float32", "shape": (3,), "names": ["x", "y", "z"]}
    image = {"dtype": "image", "shape": (28, 28, 3), "names": ["height", "width", "channels"]}
    features = {"action": vector, OBS_STATE: vector, CAMERA: image}
    dataset = LeRobotDataset.create("my-lab/arm", 10, features, "data/arm", use_videos=False)
    (episode,) = episodes_of(3, count=1, frames=40)
    for action in episode:
        frame = {"action": action, OBS_STATE: action, "task": "move"}
        dataset.add_frame(frame | {CAMERA: np.zeros((28, 28, 3), np.uint8)})
    dataset.save_episode()
    dataset.finalize()
    base = config_for(names, "pi0_fast")
    for part in (get_policy_class(base.type)(base), *make_pre_post_processors(base)):
        part.save_pretrained("base")

    commands = snippet("lerobot", "--policy.type=pi0_actioncodec2").replace("\\\n", "").splitlines()
    fitting, training = (shlex.split(line)[1:] for line in commands)
    assert main(fitting) == 0
    training += ["--policy.device=cpu", "--policy.image_resolution=[28,28]", "--output_dir=run"]
    training += ["--steps=2", "--batch_size=2", "--num_workers=0", "--trackio.enable=false"]
    script = snippet("lerobot", "ActionCodec2ProcessorStep(")
    script += "assert step.action_tokenizer.state_dim == 3\n"
    script += "from lerobot.scripts.lerobot_train import main\nmain()"
    with LoopbackHub() as hub:
        hub.add("my-lab/pi0-fast-base", tmp_path / "base")
        hub.add("google/paligemma-3b-pt-224", Path(names["text"]))
        run_against(hub, tmp_path, script, *training)
        settings = json.loads(hub.repo("my-lab/arm-policy").files()["config.json"])
    fingerprint = FastAdapter.from_pretrained("my-tokenizer").fingerprint
    assert settings["action_tokenizer_fingerprint"] == fingerprint and settings["token_features"]
