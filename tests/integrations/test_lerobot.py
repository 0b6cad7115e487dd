"""The step and the policy against the real LeRobot. `.ci/lerobot` makes their environment."""

import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error, ActionCodec2Warning, FastAdapter
from tests.loopback_hub import TOKEN, LoopbackHub
from tests.motion import chunks_of, episodes_of
from tests.text_tokenizers import transformers_tokenizer

pytest.importorskip("lerobot")

import torch
from lerobot.configs import FeatureType, PolicyFeature, PreTrainedConfig
from lerobot.inference.contracts import FeatureSpec, ObservationSnapshot
from lerobot.inference.policy_runner import PolicyRunner
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors
from lerobot.policies.pi0_fast import modeling_pi0_fast
from lerobot.processor import (
    ActionTokenizerProcessorStep,
    DataProcessorPipeline,
    bind_relative_anchor,
)
from lerobot.utils.constants import ACTION_CODE_TOKEN_MASK, ACTION_TOKEN_MASK, ACTION_TOKENS
from safetensors.torch import load_file, save_file

from actioncodec2.integrations.lerobot import ActionCodec2ProcessorStep

Policy = get_policy_class("pi0_actioncodec2")

TEXT_SIZE, TOLERANCE, SPREAD, CAMERA = 2400, 0.02, 3.0, "observation.images.top"
NORMALISED = chunks_of(episodes_of(3), 8)[0]
ACTIONS = torch.from_numpy(NORMALISED[[0, -1]]) * SPREAD + 5
STATS = {
    "action": {"mean": torch.full((3,), 5.0), "std": torch.full((3,), SPREAD)},
    "observation.state": {"mean": torch.zeros(3), "std": torch.ones(3)},
}


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    root = tmp_path_factory.mktemp("tokenizers")
    transformers_tokenizer(TEXT_SIZE).save_pretrained(root / "text")
    for name, tolerance in [("adapter", TOLERANCE), ("other", 2 * TOLERANCE)]:
        # Steps have rows that open with their shape. test_lerobot_guided.py has the other kind.
        options = {"tolerance": tolerance, "primitives": "step", "progress": False}
        adapter = FastAdapter.fit(NORMALISED, vocab_size=300, **options)
        adapter.save_pretrained(root / name)
    return {name: str(root / name) for name in ("text", "adapter", "other")}


def shrink_the_network(patch):
    """pi0_fast has no setting for its size, so the sizes are changed on their way to PaliGemma."""
    build = modeling_pi0_fast.PaliGemmaForConditionalGenerationWithPiGemma

    def shrunk(config):
        for part in (config.text_config, config.vision_config):
            part.hidden_size, part.intermediate_size = 64, 64
            part.num_hidden_layers, part.num_attention_heads = 1, 2
        config.text_config.head_dim, config.text_config.vocab_size = 32, TEXT_SIZE
        config.vision_config.projection_dim, config.vision_config.image_size = 64, 28
        return build(config=config)

    patch(modeling_pi0_fast, "PaliGemmaForConditionalGenerationWithPiGemma", shrunk)
    torch.manual_seed(0)


@pytest.fixture(scope="module", autouse=True)
def tiny_network():
    with pytest.MonkeyPatch.context() as patcher:
        shrink_the_network(patcher.setattr)
        yield


def config_for(names, kind="pi0_actioncodec2", **options):
    return make_policy_config(
        kind,
        action_tokenizer_name=names["adapter"],
        text_tokenizer_name=names["text"],
        trust_remote_code=kind == "pi0_fast",
        device="cpu",
        chunk_size=8,
        n_action_steps=5,
        image_resolution=(28, 28),
        tokenizer_max_length=40,
        max_action_tokens=32,
        max_decoding_steps=32,
        input_features={
            CAMERA: PolicyFeature(FeatureType.VISUAL, (3, 28, 28)),
            "observation.state": PolicyFeature(FeatureType.STATE, (3,)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (3,))},
        **options,
    )


def observation():
    return {
        CAMERA: torch.stack([torch.zeros(3, 28, 28), torch.ones(3, 28, 28)]),
        "observation.state": torch.tensor([[-0.5, 0.0, 0.5], [0.9, 0.1, -0.9]]),
        "task": ["left", "right"],
    }


def step_for(names, **options):
    return ActionCodec2ProcessorStep(
        action_tokenizer_name=names["adapter"], paligemma_tokenizer_name=names["text"], **options
    )


def assert_near(actions, expected):
    torch.testing.assert_close(actions, expected, rtol=0, atol=TOLERANCE * SPREAD)


@pytest.fixture(scope="module")
def checkpoint(names, tmp_path_factory):
    """A policy that has learnt ACTIONS. The folder that named its adapter is gone."""
    root = tmp_path_factory.mktemp("trained")
    config = config_for(names | {"adapter": str(shutil.copytree(names["adapter"], root / "gone"))})
    torch.manual_seed(0)
    policy = Policy(config).train()
    before, after = make_pre_post_processors(config, dataset_stats=STATS)
    batch = before(observation() | {"action": ACTIONS})
    optimizer = torch.optim.Adam(policy.parameters(), 5e-3)
    for _ in range(150):
        optimizer.zero_grad()
        policy(batch)[0].backward()
        optimizer.step()
    for part in (policy, before, after):
        part.save_pretrained(root / "first")
    shutil.rmtree(root / "gone")
    return (root / "first").rename(root / "moved")


def load(checkpoint, revision=None, **settings):
    config = replace(PreTrainedConfig.from_pretrained(checkpoint, revision=revision), **settings)
    policy = Policy.from_pretrained(checkpoint, config=config, revision=revision)
    return policy, *make_pre_post_processors(config, checkpoint, revision)


def test_the_step_gives_what_lerobots_own_gives_and_survives_saving(names, tmp_path):
    stock = ActionTokenizerProcessorStep(
        names["adapter"], trust_remote_code=True, paligemma_tokenizer_name=names["text"]
    )
    batch = {"action": torch.from_numpy(NORMALISED[:3])}
    expected = DataProcessorPipeline([stock])(dict(batch))
    rows = FastAdapter.from_pretrained(names["adapter"])(NORMALISED[:3])
    codes = expected[ACTION_TOKENS][expected[ACTION_CODE_TOKEN_MASK]]
    assert (TEXT_SIZE - 1 - 128 - codes).tolist() == [token for row in rows for token in row]

    ours = DataProcessorPipeline([step_for(names)])
    ours.save_pretrained(tmp_path / "first", config_filename="steps.json")
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    loaded = DataProcessorPipeline.from_pretrained(moved, "steps.json")
    for pipeline in (ours, loaded, pickle.loads(pickle.dumps(loaded))):
        result = pipeline(dict(batch))
        for key in (ACTION_TOKENS, ACTION_TOKEN_MASK, ACTION_CODE_TOKEN_MASK):
            assert torch.equal(result[key], expected[key])

    FastAdapter.from_pretrained(names["other"]).save_pretrained(moved / "action_tokenizer")
    with pytest.raises(ValueError, match="other motion"):
        DataProcessorPipeline.from_pretrained(moved, "steps.json")


def test_the_step_refuses_what_it_would_have_to_cut_or_guess(names):
    size = FastAdapter.from_pretrained(names["adapter"]).vocab_size
    for call, message in [
        (lambda: step_for(names, max_action_tokens=7).action(ACTIONS / 9), "never cut"),
        (lambda: step_for(names, allow_truncation=True), "never cut"),
        (lambda: step_for(names).action(ACTIONS[0]), "batch, frames, columns"),
        (lambda: step_for(names, fast_skip_tokens=TEXT_SIZE - size), "smaller vocab_size"),
        (lambda: ActionCodec2ProcessorStep(), "action_tokenizer_name is missing"),
    ]:
        with pytest.raises(ActionCodec2Error, match=message):
            call()


def test_the_step_is_rebuilt_from_its_configuration(names):
    step = step_for(
        names | {"adapter": Path(names["adapter"])}, max_action_tokens=40, fast_skip_tokens=9
    )
    settings = json.loads(json.dumps(step.get_config()))
    chunks = torch.from_numpy(NORMALISED[:3])
    assert torch.equal(ActionCodec2ProcessorStep(**settings).action(chunks), step.action(chunks))
    with pytest.raises(ActionCodec2Error, match="other motion"):
        ActionCodec2ProcessorStep(**settings | {"action_tokenizer_name": names["other"]})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_the_step_codes_the_values_of_any_float_type(names, dtype):
    step, chunks = step_for(names), torch.from_numpy(NORMALISED).to(dtype)
    assert torch.equal(step.action(chunks), step.action(chunks.float()))


def test_rows_hold_the_datasets_own_columns_and_its_padded_frames(names):
    config = config_for(names)
    before, after = make_pre_post_processors(config, dataset_stats=STATS)
    actions = ACTIONS[:, [0, 1, 2, 3, 3, 3, 3, 3]]
    padding = {"action": actions, "action_is_pad": (torch.arange(8) > 3).expand(2, 8)}
    tokens = before(observation() | padding)[ACTION_TOKENS]
    policy = Policy(config)
    assert_near(after(policy.detokenize_actions(tokens, 8, 3)), actions)
    with pytest.raises(ActionCodec2Error, match="columns"):
        policy.detokenize_actions(tokens, 8, config.max_action_dim)
    with pytest.raises(ActionCodec2Error, match="32"):
        step_for(names).action(policy.prepare_action({"action": ACTIONS / 9}))


def test_relative_actions_are_added_to_the_state_that_their_chunk_began_at(checkpoint):
    policy = Policy.from_pretrained(checkpoint)
    before, after = make_pre_post_processors(
        replace(policy.config, use_relative_actions=True), dataset_stats=STATS
    )
    bind_relative_anchor(policy, before)
    absolute = ACTIONS + observation()["observation.state"][:, None]
    tokens = before(observation() | {"action": absolute})[ACTION_TOKENS]
    assert_near(after(policy.detokenize_actions(tokens, 8, 3)), absolute)
    moved = {"observation.state": torch.ones(2, 3)}
    sent = [after(policy.select_action(before(observation() | change))) for change in ({}, moved)]
    assert_near(torch.stack(sent, 1), absolute[:, :2])


@pytest.mark.parametrize(
    "settings",
    [{}, {"use_kv_cache": False}, {"temperature": 0.01}, {"dtype": torch.bfloat16}],
    ids=str,
)
def test_every_way_of_generating_sends_the_actions_that_were_taught(checkpoint, settings):
    policy, before, after = load(checkpoint, **settings)
    assert_near(after(policy.predict_action_chunk(before(observation()))), ACTIONS)
    sent = [after(policy.select_action(before(observation()))) for _ in range(6)]
    assert_near(torch.stack(sent, 1), ACTIONS[:, [0, 1, 2, 3, 4, 0]])


def test_lerobots_chunk_runner_serves_the_policy(checkpoint):
    state = FeatureSpec("observation.state", (3,), "float32", semantics="joints")
    camera = FeatureSpec(CAMERA, (28, 28, 3), "uint8", kind="rgb", semantics="rgb")
    runner = PolicyRunner(
        *load(checkpoint),
        action_interval=0.1,
        features=(state, camera),
        action_feature=replace(state, name="action"),
    )
    seen = {CAMERA: np.zeros(camera.shape, np.uint8)}
    seen[state.name] = observation()[state.name][0].numpy()
    chunk = runner.predict(ObservationSnapshot(seen, 0.0, "left"))
    assert_near(chunk.canonical_actions, ACTIONS[0, :5])


@pytest.mark.parametrize("use_kv_cache", [True, False])
def test_too_few_decoding_steps_warn_at_once_and_a_cut_row_is_never_silent(
    checkpoint, use_kv_cache
):
    codes = load(checkpoint)[1](observation() | {"action": ACTIONS})[ACTION_CODE_TOKEN_MASK]
    steps = int(codes.sum(1).min()) + 2
    with pytest.warns(ActionCodec2Warning, match="cannot finish"):
        policy, before, after = load(
            checkpoint, max_decoding_steps=steps, use_kv_cache=use_kv_cache, on_cut="hold"
        )
    with pytest.warns(ActionCodec2Warning, match="was cut"):
        held = after(policy.predict_action_chunk(before(observation())))
    assert_near(held[:, 0], ACTIONS[:, 0])
    whole = load(checkpoint, use_kv_cache=use_kv_cache)[0].predict_action_chunk(
        before(observation())
    )
    assert torch.equal(held[:, 0], after(whole)[:, 0])
    policy.config.on_cut = "raise"
    with pytest.raises(ActionCodec2Error, match="no terminator"):
        policy.select_action(before(observation()))


def test_settings_that_would_misread_a_row_raise(checkpoint, names):
    for settings, message in [
        ({"chunk_size": 7}, "codes 8 frames of 3 columns"),
        ({"chunk_size": 9}, "codes 8 frames of 3 columns"),
        ({"fast_skip_tokens": 127}, "no terminator"),
        ({"fast_skip_tokens": 129}, "no terminator"),
        ({"on_cut": "zeros"}, "on_cut"),
    ]:
        with pytest.raises(ActionCodec2Error, match=message):
            policy, before, _ = load(checkpoint, **settings)
            policy.select_action(before(observation()))
    with pytest.raises(ActionCodec2Error, match="no 'Action: '"):
        Policy(config_for(names)).select_action(before(observation()))


def test_a_checkpoint_refuses_another_adapter_however_it_is_named(checkpoint, names):
    fresh = config_for(names | {"adapter": names["other"]})
    saved = replace(
        PreTrainedConfig.from_pretrained(checkpoint), action_tokenizer_name=names["other"]
    )
    for config in (fresh, saved, replace(saved, action_tokenizer_fingerprint=None)):
        with pytest.raises(ActionCodec2Error, match="other motion"):
            Policy.from_pretrained(checkpoint, config=config)
        with pytest.raises(ActionCodec2Error, match="other motion"):
            make_pre_post_processors(config, checkpoint)
        with pytest.raises(ActionCodec2Error, match="other motion"):
            Policy(replace(config, pretrained_path=checkpoint))


def test_a_checkpoint_needs_its_own_copy_of_the_adapter_or_a_name(checkpoint, names, tmp_path):
    expected = FastAdapter.from_pretrained(names["adapter"]).fingerprint
    unnamed = config_for(names | {"adapter": ""})
    for policy in (
        Policy(PreTrainedConfig.from_pretrained(checkpoint)),
        Policy.from_pretrained(checkpoint),
        Policy.from_pretrained(checkpoint, config=unnamed),
    ):
        assert policy.action_tokenizer.fingerprint == expected

    policy.save_pretrained(tmp_path)
    with pytest.raises(ActionCodec2Error, match="action_tokenizer_name is missing"):
        Policy.from_pretrained(tmp_path)
    Policy.from_pretrained(tmp_path, config=config_for(names)).save_pretrained(tmp_path / "named")
    assert Policy.from_pretrained(tmp_path / "named").action_tokenizer.fingerprint == expected


def test_weights_that_do_not_load_raise(checkpoint, names, tmp_path):
    path = shutil.copytree(checkpoint, tmp_path / "copy") / "model.safetensors"
    weights = load_file(checkpoint / path.name)
    name = next(name for name in weights if "vision" in name)
    for damage, message in [
        (lambda: save_file(weights | {name: torch.zeros(5)}, path), "size mismatch"),
        (lambda: save_file({k: v for k, v in weights.items() if k != name}, path), "Missing key"),
        (lambda: path.write_bytes(b"cut short"), "missing or unreadable"),
        (path.unlink, "missing or unreadable"),
        (lambda: shutil.rmtree(path.parent), "Cannot read config.json"),
    ]:
        damage()
        with pytest.raises(ActionCodec2Error, match=message):
            Policy.from_pretrained(path.parent, config=config_for(names))


def test_fine_tuning_a_pi0_fast_checkpoint_replaces_its_tokenizer(names, tmp_path):
    base = config_for(names | {"adapter": names["other"]}, "pi0_fast")
    weights = get_policy_class("pi0_fast")(base)
    for part in (weights, *make_pre_post_processors(base, dataset_stats=STATS)):
        part.save_pretrained(tmp_path)
    # As in a checkpoint that names FAST on the Hub, which is not to be fetched.
    saved = json.loads((path := tmp_path / "policy_preprocessor.json").read_text())
    (entry,) = (step for step in saved["steps"] if "action_tokenizer_name" in step["config"])
    entry["config"]["action_tokenizer_name"] = str(tmp_path / "absent")
    entry["config"]["trust_remote_code"] = True
    del entry["artifacts"]
    path.write_text(json.dumps(saved))

    with pytest.raises(ActionCodec2Error, match="holds a pi0_fast policy"):
        Policy.from_pretrained(tmp_path)
    config = config_for(names)
    policy = Policy.from_pretrained(tmp_path, config=config)
    assert all(map(torch.equal, policy.parameters(), weights.parameters()))
    before, after = make_pre_post_processors(config, tmp_path)
    tokens = before(observation() | {"action": ACTIONS})[ACTION_TOKENS]
    assert (after(policy.detokenize_actions(tokens, 8, 3)) - ACTIONS).abs().max() <= 0.06
    before.save_pretrained(tmp_path / "tuned")
    assert "actioncodec2_processor" in (tmp_path / "tuned" / path.name).read_text()

    saved["steps"].remove(entry)
    path.write_text(json.dumps(saved))
    with pytest.raises(ActionCodec2Error, match="no action tokenizer step"):
        make_pre_post_processors(config, tmp_path)


def test_the_stock_policy_fails_on_an_adapter_and_sends_no_zeros(names):
    config = config_for(names, "pi0_fast")
    before, _ = make_pre_post_processors(config, dataset_stats=STATS)
    tokens = before(observation() | {"action": ACTIONS})[ACTION_TOKENS]
    with pytest.raises(AttributeError, match="scale"):
        get_policy_class("pi0_fast")(config).detokenize_actions(tokens[:, 1:], 8, 3)


def run_against(hub, folder, script, *arguments, **settings):
    """In a process of its own, since the Hub's client reads its settings on import."""
    environment = hub.environment(folder / "home") | {"HF_TOKEN": TOKEN, **settings}
    environment["PYTHONPATH"] = str(Path(__file__).parents[2])
    script = f"from {__name__} import *\nshrink_the_network(setattr)\n{script}"
    command = [sys.executable, "-c", script, *arguments]
    subprocess.run(command, check=True, cwd=folder, env=environment, timeout=600)


def test_a_checkpoint_on_the_hub_is_whole_and_none_of_its_code_runs(checkpoint, names, tmp_path):
    script = (
        "policy, before, after = load('lab/policy', 'first')\n"
        "assert_near(after(policy.predict_action_chunk(before(observation()))), ACTIONS)"
    )
    other = {
        f"action_tokenizer/{path.name}": path.read_bytes()
        for path in Path(names["other"]).iterdir()
        if path.is_file()
    }
    with LoopbackHub() as hub:
        repo = hub.add("lab/policy", checkpoint)
        repo.refs["first"] = repo.resolve()
        repo.commit(other)
        run_against(hub, tmp_path, script)
        run_against(hub, tmp_path, script, HF_HUB_OFFLINE="1")
    assert {commit for _, commit, _ in hub.downloads} == {repo.refs["first"]}
    assert not [name for *_, name in hub.downloads if name.endswith(".py")]


def test_lerobot_train_fine_tunes_publishes_and_resumes(names, tmp_path):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    vector = {"dtype": "float32", "shape": (3,), "names": ["x", "y", "z"]}
    image = {"dtype": "image", "shape": (28, 28, 3), "names": ["height", "width", "channels"]}
    features = {"action": vector, "observation.state": vector, CAMERA: image}
    dataset = LeRobotDataset.create("lab/arm", 10, features, tmp_path / "data", use_videos=False)
    (episode,) = episodes_of(3, count=1, frames=20)
    for action in episode:
        frame = {"action": action, "observation.state": action, "task": "move"}
        dataset.add_frame(frame | {CAMERA: np.zeros((28, 28, 3), np.uint8)})
    dataset.save_episode()
    dataset.finalize()
    (adapter := FastAdapter()).save_pretrained(tmp_path / "my-tokenizer")
    base = config_for(names, "pi0_fast")
    for part in (get_policy_class(base.type)(base), *make_pre_post_processors(base)):
        part.save_pretrained(tmp_path / "base")

    policy = {
        "type": "pi0_actioncodec2",
        "pretrained_path": "lab/base",
        "repo_id": "lab/policy",
        "action_tokenizer_name": "my-tokenizer",
        "text_tokenizer_name": names["text"],
        "device": "cpu",
        "image_resolution": [28, 28],
    }
    arguments = [f"--policy.{key}={value}" for key, value in policy.items()]
    arguments += ["--dataset.repo_id=lab/arm", "--dataset.root=data", "--output_dir=run"]
    arguments += ["--steps=2", "--batch_size=2", "--num_workers=0", "--trackio.enable=false"]
    train = "from lerobot.scripts.lerobot_train import main\nmain()"
    with LoopbackHub() as hub:
        hub.add("lab/base", tmp_path / "base")
        run_against(hub, tmp_path, train, *arguments)
        published = hub.repo("lab/policy").files()
        shutil.rmtree(tmp_path / "my-tokenizer")
        resuming = "--config_path=run/checkpoints/last/pretrained_model/train_config.json"
        run_against(hub, tmp_path, train, resuming, "--resume=true", "--steps=3")

    settings = json.loads(published["config.json"])
    assert settings["action_tokenizer_name"] == "my-tokenizer"
    assert settings["action_tokenizer_fingerprint"] == adapter.fingerprint
    assert published["model.safetensors"] != hub.repo("lab/policy").files()["model.safetensors"]
    assert "action_tokenizer/config.json" in published
    policy, before, after = load(tmp_path / "run/checkpoints/000003/pretrained_model")
    assert policy.action_tokenizer.fingerprint == adapter.fingerprint
    chunks = torch.from_numpy(episode[np.arange(50).clip(max=19)]).expand(2, 50, 3)
    tokens = before(observation() | {"action": chunks})[ACTION_TOKENS]
    error = (after(policy.detokenize_actions(tokens, 50, 3)) - chunks).abs()
    assert (
        error <= adapter.tolerance * torch.tensor(dataset.meta.stats["action"]["std"]) + 1e-6
    ).all()


def test_lerobots_commands_find_the_policy(tmp_path):
    pytest.importorskip("lerobot_policy_actioncodec2")
    script = (
        "from lerobot.utils.import_utils import register_third_party_plugins as register\n"
        "from lerobot.configs import PreTrainedConfig\n"
        "register()\n"
        "PreTrainedConfig.get_choice_class('pi0_actioncodec2')"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, timeout=120)
