"""The ways that people train: Trainer and its options, adapters, two processes and a family."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from actioncodec2 import ActionCodec2Error
from actioncodec2.policy import ActionModule, Policy
from actioncodec2.training import ChunkDataset, MixedDataset
from tests.policy.backbones import CAMERA, backbone, items_for, new_policy, picture, train
from tests.small_codecs import recordings, small_codec

pytest.importorskip("accelerate")


def run_trainer(policy, data, folder, resume=None, **options):
    usual = {"max_steps": 4, "save_steps": 2, "logging_steps": 1, "report_to": [], "use_cpu": True}
    arguments = transformers.TrainingArguments(folder, **usual | options)
    trainer = transformers.Trainer(policy, arguments, policy.collate, data, data)
    trainer.train(resume)
    return trainer


def weights_of(module):
    return {name: own.clone() for name, own in module.state_dict().items()}


def changed(before, module):
    return [name for name, own in module.state_dict().items() if not own.equal(before[name])]


def test_trainer_keeps_the_cameras_under_its_default_arguments(tmp_path):
    codec = small_codec("deltas")
    episode = recordings(codec.action_space)[0]
    frames = [
        {
            "action": episode[t : t + 10],
            "observation.state": episode[t],
            CAMERA: picture(t),
            "task": "Go",
        }
        for t in range(8)
    ]
    policy = new_policy("smolvlm", codec)
    before = weights_of(policy.backbone.vision_model)
    trainer = run_trainer(policy, ChunkDataset.wrap(codec, frames), tmp_path)
    assert changed(before, policy.backbone.vision_model)
    assert np.isfinite(trainer.evaluate()["eval_loss"])
    loaded = Policy.from_pretrained(tmp_path / "checkpoint-4")
    assert not changed(weights_of(policy), loaded)
    with pytest.raises(ActionCodec2Error, match="cameras .*trained with .*images.top"):
        loaded.act({"observation.state": episode[0], "task": "Go"})


def test_plain_dicts_that_trainer_strips_are_an_error(tmp_path):
    with pytest.raises(ActionCodec2Error, match="remove_unused_columns=False"):
        run_trainer(new_policy("smolvlm"), list(map(dict, items_for("smolvlm"))), tmp_path)


@pytest.mark.parametrize("lora", [False, True])
def test_resuming_gives_the_weights_of_one_run_and_needs_the_same_codec(lora, tmp_path):
    backbone("llama")[0].save_pretrained(tmp_path / "base")
    backbone("llama")[1].save_pretrained(tmp_path / "base")

    def fresh(codec="gripper"):
        policy = Policy.from_backbone(tmp_path / "base", small_codec(codec))
        if lora:
            policy.add_adapter(pytest.importorskip("peft").LoraConfig(target_modules="all-linear"))
        return policy

    whole, resumed, middle = fresh(), fresh(), str(tmp_path / "a" / "checkpoint-2")
    run_trainer(whole, items_for(), tmp_path / "a", learning_rate=1e-2)
    run_trainer(resumed, items_for(), tmp_path / "b", middle, learning_rate=1e-2)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())
    with pytest.raises(ActionCodec2Error, match="another codec"):
        run_trainer(fresh("joints"), items_for(), tmp_path / "c", middle)


@pytest.mark.parametrize("option", ["gradient_checkpointing", "bf16"])
def test_an_option_of_trainer_leaves_the_losses_alike(option, tmp_path):
    def losses(**options):
        policy = new_policy("qwen3_vl")
        trainer = run_trainer(
            policy,
            items_for("qwen3_vl"),
            tmp_path,
            save_strategy="no",
            learning_rate=1e-3,  # At a higher one, Adam soon blows rounding up.
            **options,
        )
        assert policy.backbone.is_gradient_checkpointing == ("gradient_checkpointing" in options)
        return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]

    plain = losses()
    assert plain[-1] < plain[0]
    np.testing.assert_allclose(losses(**{option: True}), plain, rtol=0.02)


def test_a_policy_in_half_precision_still_tells_its_chunks_apart(tmp_path):
    policy, items = new_policy(), items_for()
    train(policy, items)
    policy.save_pretrained(tmp_path)
    half = Policy.from_pretrained(tmp_path, dtype=torch.bfloat16)
    assert half.backbone.dtype == torch.bfloat16
    for each in (half, policy.to(torch.bfloat16)):
        assert [each.sample(own, 1, temperature=0).rows[0] for own in items] == [
            own["input_ids"] for own in items
        ]


def test_a_frozen_backbone_stays_as_it_is_and_the_policy_learns():
    policy, items = new_policy(), items_for()
    before = weights_of(policy.backbone.requires_grad_(False))
    assert train(policy, items, steps=150) < 0.05
    assert not changed(before, policy.backbone)


def test_an_adapter_is_saved_without_a_backbone_that_can_be_loaded_again(tmp_path):
    peft, (model, processor) = pytest.importorskip("peft"), backbone("smolvlm")
    for part in (model, processor):
        part.save_pretrained(tmp_path / "base")
    config, items = (
        peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"),
        items_for("smolvlm"),
    )
    for trained_before in (True, False):
        policy = Policy.from_backbone(tmp_path / "base", small_codec("gripper"))
        if trained_before:
            train(policy, items, steps=2)  # The head starts at zero, and shields it in the first.
        policy.add_adapter(config)
        before = weights_of(policy)
        train(policy, items, steps=3)
        assert {n.split(".")[0] for n in changed(before, policy)} == {
            "backbone",
            "actions",
            "state_encoder",
        }
        assert all(
            "lora_" in name for name in changed(before, policy) if name.startswith("backbone")
        )
        policy.save_pretrained(tmp_path / "policy")
        saved = load_file(tmp_path / "policy" / "model.safetensors")
        assert any("embed_tokens" in name for name in saved) == trained_before
        assert not changed(weights_of(policy), Policy.from_pretrained(tmp_path / "policy"))
    model.get_input_embeddings().weight.data[7, 3] += 1e-3
    model.save_pretrained(tmp_path / "base")
    with pytest.raises(ActionCodec2Error, match="no longer holds the weights"):
        Policy.from_pretrained(tmp_path / "policy")


def test_peft_around_the_whole_policy_is_refused():
    peft, policy = pytest.importorskip("peft"), new_policy()
    wrapped = peft.get_peft_model(policy, peft.LoraConfig(target_modules=["q_proj"]))
    with pytest.raises(ActionCodec2Error, match="add_adapter"):
        wrapped(**policy.collate(items_for()))


def test_it_compiles_into_one_graph_that_still_records_its_inputs():
    plain, policy, items = new_policy(), new_policy(), items_for()
    compiled = torch.compile(policy, fullgraph=True, backend="aot_eager")
    losses = [each(**policy.collate(items)).loss for each in (compiled, plain)]
    torch.testing.assert_close(*losses)
    for loss in losses:
        loss.backward()
    torch.testing.assert_close(policy.actions.outputs.grad, plain.actions.outputs.grad)
    assert policy.settings.inputs == plain.settings.inputs != {}
    assert not changed(weights_of(plain), policy)


def test_two_processes_train_one_policy(tmp_path):
    script = f"""
import os, torch
from tests.policy.backbones import items_for, new_policy
from tests.policy.test_training import run_trainer
policy = new_policy()
options = dict(per_device_train_batch_size=1, ddp_backend="gloo")
run_trainer(policy, items_for() * 2, {str(tmp_path)!r}, **options)
assert torch.distributed.get_world_size() == 2
torch.save(policy.actions.state_dict(), {str(tmp_path)!r} + "/rank" + os.environ["RANK"])
"""
    (tmp_path / "train.py").write_text(script)
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--local-addr=127.0.0.1",
    ]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", str(tmp_path / "train.py")]
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), os.getcwd()]))
    result = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, timeout=300
    )
    assert result.returncode == 0, result.stderr.decode()[-3000:]
    saved = Policy.from_pretrained(tmp_path / "checkpoint-4").actions
    assert saved.outputs.any()
    for rank in range(2):
        assert not changed(torch.load(tmp_path / f"rank{rank}"), saved)


def test_workers_get_the_collator_without_the_weights():
    policy, items = new_policy("smolvlm"), items_for("smolvlm")
    sent = pickle.dumps(policy.collate)
    assert b"torch._utils" not in sent
    assert pickle.loads(sent)(pickle.loads(pickle.dumps(items)))["labels"].equal(
        policy.collate(items)["labels"]
    )


def test_a_family_gives_one_policy_for_robots_of_other_shapes(tmp_path):
    from actioncodec2 import ActionSpace, CodecFamily, Linear

    robots = {}
    for name, width, horizon in (("short", 2, 6), ("wide", 3, 10)):
        space = ActionSpace([Linear(range(width), 0.02)])
        robots[name] = {"action_space": space, "episodes": recordings(space), "horizon": horizon}
    family = CodecFamily.fit(robots, 500, progress=False)
    sets = {k: ChunkDataset(family[k], robots[k]["episodes"], state_noise=0) for k in robots}
    items = list(
        MixedDataset({name: [own[3], own[70]] for name, own in sets.items()}).__getitems__(range(4))
    )
    policy = new_policy(codec=family)
    train(policy, items)
    policy.save_pretrained(tmp_path)
    loaded = Policy.from_pretrained(tmp_path)
    for item in items:
        chunk = loaded.act({key: item[key] for key in ("robot", "current_state")})
        assert np.abs(chunk - item["actions"]).max() <= 0.02
    with pytest.raises(ActionCodec2Error, match="'robot' as one of short, wide"):
        loaded.act({"current_state": items[0]["current_state"]})


def test_the_action_module_serves_a_model_of_ones_own():
    torch.manual_seed(0)
    rows, starts = ([item[key] for item in items_for()] for key in ("input_ids", "current_state"))
    actions, model = (
        ActionModule(small_codec("gripper"), 32),
        torch.nn.GRU(32, 32, batch_first=True),
    )
    goals, batch = torch.randn(1, 3, 32), actions.batch(rows, current_state=starts)
    optimizer = torch.optim.Adam([*actions.parameters(), *model.parameters()], 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        actions.loss(
            model(actions(batch["ids"], batch["states"]), goals)[0], batch["labels"]
        ).backward()
        optimizer.step()

    def step(embedded, kept):
        nonlocal goals
        hidden, goals = model(embedded[:, None], goals if kept is None else goals[:, kept])
        return hidden[:, 0]

    *_, drafts = actions.write(step, 3, temperature=0, current_state=starts)
    assert [draft.ids for draft in drafts] == rows
