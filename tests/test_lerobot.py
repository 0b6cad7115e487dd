"""The step and the policy against the real LeRobot. `.ci/lerobot` makes their environment."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest
from motion import chunks_of, episodes_of
from text_tokenizers import transformers_tokenizer

from actioncodec2 import ActionCodec2Error, ActionCodec2Warning, FastAdapter

pytest.importorskip("lerobot")

import torch
from lerobot.configs import FeatureType, PolicyFeature, PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors
from lerobot.policies.pi0_fast import modeling_pi0_fast
from lerobot.processor import ActionTokenizerProcessorStep, DataProcessorPipeline
from lerobot.utils.constants import ACTION_CODE_TOKEN_MASK, ACTION_TOKEN_MASK, ACTION_TOKENS

from actioncodec2.integrations.lerobot import ActionCodec2ProcessorStep

TEXT_SIZE, TOLERANCE, SPREAD, CAMERA = 600, 0.02, 3.0, "observation.images.top"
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
        adapter = FastAdapter.fit(NORMALISED, vocab_size=300, tolerance=tolerance, progress=False)
        adapter.save_pretrained(root / name)
    return {name: str(root / name) for name in ("text", "adapter", "other")}


@pytest.fixture(autouse=True)
def tiny_network(monkeypatch):
    """pi0_fast has no setting for its size, so the sizes are changed on their way to PaliGemma."""
    build = modeling_pi0_fast.PaliGemmaForConditionalGenerationWithPiGemma

    def shrunk(config):
        for part in (config.text_config, config.vision_config):
            part.hidden_size, part.intermediate_size = 64, 64
            part.num_hidden_layers, part.num_attention_heads = 1, 2
        config.text_config.head_dim, config.text_config.vocab_size = 32, TEXT_SIZE
        config.vision_config.projection_dim, config.vision_config.image_size = 64, 28
        return build(config=config)

    monkeypatch.setattr(modeling_pi0_fast, "PaliGemmaForConditionalGenerationWithPiGemma", shrunk)
    torch.manual_seed(0)


def config_for(names, kind="pi0_actioncodec2", **options):
    return make_policy_config(
        kind,
        action_tokenizer_name=names["adapter"],
        text_tokenizer_name=names["text"],
        trust_remote_code=True,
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


def test_a_tiny_policy_learns_is_saved_and_sends_the_actions_it_was_taught(names, tmp_path):
    config = config_for(names)
    policy = get_policy_class(config.type)(config)
    before, after = make_pre_post_processors(config, dataset_stats=STATS)
    with pytest.raises(ActionCodec2Error, match="no 'Action: '"):
        policy.select_action(before(observation()))

    batch = before(observation() | {"action": ACTIONS})
    optimizer = torch.optim.Adam(policy.parameters(), 5e-3)
    policy.train()
    for _ in range(150):
        optimizer.zero_grad()
        policy(batch)[0].backward()
        optimizer.step()
    for part in (policy, before, after):
        part.save_pretrained(tmp_path)

    config = PreTrainedConfig.from_pretrained(tmp_path, trust_remote_code=True)
    config.action_tokenizer_name = str(tmp_path / "action_tokenizer")
    policy = get_policy_class(config.type).from_pretrained(tmp_path, config=config)
    before, after = make_pre_post_processors(config, tmp_path)
    sent = torch.stack([after(policy.select_action(before(observation()))) for _ in range(5)], 1)
    assert (sent - ACTIONS[:, :5]).abs().max() <= TOLERANCE * SPREAD

    with pytest.raises(ActionCodec2Error, match="other motion"):
        type(policy)(replace(config, action_tokenizer_name=names["other"]))
    with pytest.raises(ActionCodec2Error, match="other motion"):
        make_pre_post_processors(config_for(names | {"adapter": names["other"]}), tmp_path)
    config.max_decoding_steps = int(batch[ACTION_CODE_TOKEN_MASK].sum(1).min()) + 2
    with pytest.raises(ActionCodec2Error, match="no terminator"):
        policy.predict_action_chunk(before(observation()))
    holding = type(policy).from_pretrained(tmp_path, config=replace(config, on_cut="hold"))
    with pytest.warns(ActionCodec2Warning, match="was cut"):
        held = after(holding.predict_action_chunk(before(observation())))
    assert torch.equal(held[:, 0], sent[:, 0])


def test_fine_tuning_a_pi0_fast_checkpoint_replaces_its_tokenizer(names, tmp_path):
    base = config_for(names | {"adapter": names["other"]}, "pi0_fast")
    weights = get_policy_class("pi0_fast")(base)
    for part in (weights, *make_pre_post_processors(base, dataset_stats=STATS)):
        part.save_pretrained(tmp_path)
    # As in a checkpoint that names FAST on the Hub, which is not to be fetched.
    saved = json.loads((path := tmp_path / "policy_preprocessor.json").read_text())
    (entry,) = (step for step in saved["steps"] if "action_tokenizer_name" in step["config"])
    entry["config"]["action_tokenizer_name"] = str(tmp_path / "absent")
    del entry["artifacts"]
    path.write_text(json.dumps(saved))

    config = config_for(names)
    policy = get_policy_class(config.type).from_pretrained(tmp_path, config=config)
    assert all(map(torch.equal, policy.parameters(), weights.parameters()))
    before, after = make_pre_post_processors(config, tmp_path)
    tokens = before(observation() | {"action": ACTIONS})[ACTION_TOKENS]
    assert (after(policy.detokenize_actions(tokens, 8, 3)) - ACTIONS).abs().max() <= 0.06
    before.save_pretrained(tmp_path / "tuned")
    assert "actioncodec2_processor" in (tmp_path / "tuned" / path.name).read_text()


def test_the_stock_policy_fails_on_an_adapter_and_sends_no_zeros(names):
    config = config_for(names, "pi0_fast")
    before, _ = make_pre_post_processors(config, dataset_stats=STATS)
    tokens = before(observation() | {"action": ACTIONS})[ACTION_TOKENS]
    with pytest.raises(AttributeError, match="scale"):
        get_policy_class("pi0_fast")(config).detokenize_actions(tokens[:, 1:], 8, 3)


def test_lerobot_train_writes_a_checkpoint_that_pins_the_adapter(names, tmp_path, monkeypatch):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset
    from lerobot.scripts import lerobot_train

    vector = {"dtype": "float32", "shape": (3,), "names": ["x", "y", "z"]}
    image = {"dtype": "image", "shape": (28, 28, 3), "names": ["height", "width", "channels"]}
    features = {"action": vector, "observation.state": vector, CAMERA: image}
    dataset = LeRobotDataset.create("local/arm", 10, features, tmp_path / "data", use_videos=False)
    for action in episodes_of(3, count=1, frames=20)[0]:
        frame = {"action": action, "observation.state": action, "task": "move"}
        dataset.add_frame(frame | {CAMERA: torch.zeros(28, 28, 3, dtype=torch.uint8).numpy()})
    dataset.save_episode()
    dataset.finalize()
    (adapter := FastAdapter.fit(NORMALISED * 5, vocab_size=300)).save_pretrained(tmp_path / "wide")

    policy = {
        "type": "pi0_actioncodec2",
        "action_tokenizer_name": tmp_path / "wide",
        "text_tokenizer_name": names["text"],
        "trust_remote_code": "true",
        "push_to_hub": "false",
        "device": "cpu",
        "chunk_size": 8,
        "n_action_steps": 8,
        "image_resolution": [28, 28],
    }
    arguments = [f"--policy.{key}={value}" for key, value in policy.items()]
    arguments += ["--dataset.repo_id=local/arm", f"--dataset.root={tmp_path / 'data'}"]
    arguments += [f"--output_dir={tmp_path / 'run'}", "--steps=2", "--batch_size=2"]
    arguments += ["--num_workers=0", "--trackio.enable=false"]
    monkeypatch.setattr(sys, "argv", ["lerobot-train", *arguments])
    lerobot_train.main()

    checkpoint = tmp_path / "run/checkpoints/last/pretrained_model"
    config = PreTrainedConfig.from_pretrained(checkpoint)
    assert config.action_tokenizer_fingerprint == adapter.fingerprint
    FastAdapter.from_pretrained(checkpoint / "action_tokenizer", fingerprint=adapter.fingerprint)


def test_lerobots_commands_find_the_policy(tmp_path):
    pytest.importorskip("lerobot_policy_actioncodec2")
    script = (
        "from lerobot.utils.import_utils import register_third_party_plugins as register\n"
        "from lerobot.configs import PreTrainedConfig\n"
        "register()\n"
        "PreTrainedConfig.get_choice_class('pi0_actioncodec2')"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, timeout=120)
