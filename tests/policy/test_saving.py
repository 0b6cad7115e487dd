"""One folder holds a policy, on disk and on the Hub, and a plain model can be exported."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, IdMap, Linear
from actioncodec2.policy import Policy
from tests.hub_clients import Client
from tests.loopback_hub import LoopbackHub
from tests.policy.backbones import backbone, items_for, new_policy, train
from tests.small_codecs import small_codec


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    policy, folder = new_policy("smolvlm"), tmp_path_factory.mktemp("policy")
    train(policy, items_for("smolvlm"), steps=5)
    policy.save_pretrained(folder)
    return policy, folder


def test_it_is_pushed_and_loads_in_a_new_process_even_without_the_library(saved, tmp_path):
    (policy, folder), items = saved, list(map(dict, items_for("smolvlm")))
    given = {"folder": str(folder), "items": items, "wanted": policy.log_probs(items).tolist()}
    check = "\nassert policy.log_probs(items).tolist() == pytest.approx(wanted, abs=1e-4)\n"
    with LoopbackHub() as hub:
        client = Client(hub, tmp_path)
        push = """
        from actioncodec2 import ActionCodec2Error
        from actioncodec2.policy import Policy
        policy = Policy.from_pretrained(folder)
        for _ in range(2):
            policy.push_to_hub("lab/cube", token=TOKEN)
        policy.codec.push_to_hub("lab/codec", token=TOKEN)
        with pytest.raises(ActionCodec2Error, match="would overwrite"):
            policy.push_to_hub("lab/codec", token=TOKEN)
        policy = Policy.from_pretrained("lab/cube")
        """
        client.python(push, check, **given)
        auto = """
        from transformers import AutoModel
        AutoModel.from_pretrained(folder, trust_remote_code=True)
        policy = AutoModel.from_pretrained("lab/cube", trust_remote_code=True, device_map="cpu")
        """
        client.python(auto, check, hidden=["actioncodec2"], **given)


def test_the_folder_holds_no_pickle_and_no_local_path(saved):
    files = [path for path in saved[1].rglob("*") if path.is_file()]
    assert not {path.suffix for path in files} & {".bin", ".pt", ".pkl"}
    assert not any(str(saved[1].parent).encode() in path.read_bytes() for path in files)


@pytest.mark.parametrize("lost", ["actions.outputs", "backbone.text_model.norm.weight", None])
def test_missing_weights_are_an_error(saved, lost, tmp_path):
    file = shutil.copytree(saved[1], tmp_path / "copy") / "model.safetensors"
    weights = {name: own.clone() for name, own in load_file(file).items() if name != lost}
    file.unlink()
    if lost:
        save_file(weights, file)
    with pytest.raises(ActionCodec2Error, match="incomplete"):
        Policy.from_pretrained(file.parent)


def test_another_codec_or_a_newer_format_is_an_error(saved, tmp_path):
    folder = shutil.copytree(saved[1], tmp_path / "copy")
    with pytest.raises(ActionCodec2Error, match="fingerprint"):
        Policy.from_pretrained(folder, codec=small_codec("joints"))
    small_codec("joints").save_pretrained(folder / "codec")
    with pytest.raises(ActionCodec2Error, match="fingerprint"):
        Policy.from_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"format_version": 2}))
    with pytest.raises(ActionCodec2Error, match="upgrade"):
        Policy.from_pretrained(folder)


def test_another_models_folder_is_left_alone(saved, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    with pytest.raises(ActionCodec2Error, match="would overwrite"):
        saved[0].save_pretrained(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]


@pytest.mark.parametrize("kind", ["llama", "paligemma", "gemma2", "cohere"])
def test_an_exported_model_scores_and_writes_rows_as_the_policy_does(kind, tmp_path):
    policy, items = new_policy(kind, decoder_state=False), items_for(kind)
    train(policy, items, steps=20)
    policy.export(tmp_path)
    auto = "AutoModelForImageTextToText" if kind == "paligemma" else "AutoModelForCausalLM"
    model = getattr(transformers, auto).from_pretrained(tmp_path)
    codec = ActionCodec2.from_pretrained(tmp_path / "codec")
    ids = IdMap.appended(codec, transformers.AutoTokenizer.from_pretrained(tmp_path))
    prompt = policy.collate(items[:1])["prompt"]
    length, end = prompt["input_ids"].shape[1], model.generation_config.eos_token_id
    processor = codec.logits_processor(10, length, end, id_map=ids)
    options = {"output_scores": True, "return_dict_in_generate": True, "max_new_tokens": 200}
    output = model.generate(**prompt, logits_processor=[processor], **options)
    drawn = policy.sample(items[0], 1, temperature=0)
    assert ids.to_codec(output.sequences[0, length:]) == drawn.rows[0]
    scores = torch.cat(output.scores).log_softmax(1).amax(1).sum()
    assert scores.item() == pytest.approx(drawn.log_probs[0], abs=1e-3)


def test_a_policy_with_the_decoders_state_cannot_be_exported(saved, tmp_path):
    with pytest.raises(ActionCodec2Error, match="decoder_state=False"):
        saved[0].export(tmp_path)


@pytest.fixture
def adapted(tmp_path):
    peft = pytest.importorskip("peft")
    for part in backbone("llama"):
        part.save_pretrained(tmp_path / "base")
    policy = Policy.from_backbone(tmp_path / "base", small_codec("gripper"))
    policy.add_adapter(peft.LoraConfig(target_modules="all-linear"))
    train(policy, items_for(), steps=5)
    return policy


def test_a_merged_adapter_is_saved_once_or_not_at_all(adapted, tmp_path):
    wanted = adapted.log_probs(items_for())
    adapted.backbone.merge_adapter()
    with pytest.raises(ActionCodec2Error, match="count twice"):
        adapted.save_pretrained(tmp_path / "policy")
    adapted.backbone.unmerge_adapter()
    adapted.backbone.merge_and_unload()
    adapted.save_pretrained(tmp_path / "policy")
    loaded = Policy.from_pretrained(tmp_path / "policy")
    torch.testing.assert_close(loaded.log_probs(items_for()), wanted, atol=1e-3, rtol=0)


def test_an_adapter_is_told_where_its_backbone_has_moved(adapted, tmp_path):
    adapted.save_pretrained(tmp_path / "policy")
    moved = (tmp_path / "base").rename(tmp_path / "moved")
    with pytest.raises(ActionCodec2Error, match="as base="):
        Policy.from_pretrained(tmp_path / "policy")
    loaded = Policy.from_pretrained(tmp_path / "policy", base=moved)
    torch.testing.assert_close(loaded.log_probs(items_for()), adapted.log_probs(items_for()))


def test_a_codec_with_the_same_ids_but_another_range_is_refused(tmp_path):
    """The range scales the pose, and the fingerprint leaves it out."""
    episode = np.round(64 * np.sin(np.arange(80)[:, None] / 15 + [0, 1])) / 64
    own, shifted = (
        ActionCodec2(ActionSpace([Linear([0, 1], 0.02)])).fit([each], 30, 10, progress=False)
        for each in (episode, episode + 1)
    )
    assert own.fingerprint == shifted.fingerprint
    policy = new_policy(codec=own)
    with pytest.raises(ActionCodec2Error, match="another codec"):
        new_policy(codec=shifted).load_state_dict(policy.state_dict())
    policy.save_pretrained(tmp_path)
    assert torch.equal(Policy.from_pretrained(tmp_path).codec_mark, policy.codec_mark)
    shifted.save_pretrained(tmp_path / "codec")
    with pytest.raises(ActionCodec2Error, match="another codec"):
        Policy.from_pretrained(tmp_path)
