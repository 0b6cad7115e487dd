"""Models that version 0.1 saved with aids open as policies that write the same rows."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from actioncodec2 import ActionCodec2, ActionCodec2Error
from actioncodec2.policy import Policy
from actioncodec2.training import ModelAids
from tests.policy.backbones import backbone
from tests.small_codecs import small_codec

FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoints_with_aids"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())


@pytest.mark.parametrize("name", ["plain", "lora"])
def test_it_gives_the_same_scores_rows_and_motion_also_once_saved_again(
    name, tmp_path, monkeypatch
):
    if name == "lora":
        pytest.importorskip("peft")
    monkeypatch.chdir(FIXTURE.parent)  # The adapter names its base by a relative path.
    codec = ActionCodec2.from_pretrained(FIXTURE / "codec")
    opened = Policy.from_pretrained(FIXTURE / name, codec=codec)
    opened.save_pretrained(tmp_path)
    grammar = codec.grammar(EXPECTED["horizon"])
    for policy in (opened, Policy.from_pretrained(tmp_path)):
        for at, case in enumerate(EXPECTED[name]):
            observation = {"task": case["prompt"], "observation.state": case["state"]}
            drawn = policy.sample(observation, 1, temperature=0)
            assert drawn.rows == [case["row"]]
            np.testing.assert_allclose(
                policy.act(observation, temperature=0), case["actions"], atol=1e-6
            )

            # At a high temperature, every id's score counts.
            logits = torch.tensor(np.load(FIXTURE / "logits.npz")[f"{name}_{at}"]) / 20
            state, wanted = grammar.initial(), 0.0
            for scores, token in zip(
                logits[len(case["prompt_ids"]) - 1 :], [*case["row"], -1], strict=False
            ):
                allowed = torch.tensor([*grammar.mask(state).tolist(), grammar.is_complete(state)])
                own = torch.cat([scores[8:], scores[:1]]).masked_fill(~allowed, -torch.inf)
                wanted += float(own.log_softmax(0)[token])
                state = state if token < 0 else grammar.advance(state, token)
            got = policy.log_probs([observation | {"input_ids": case["row"]}], temperature=20)
            assert got.item() == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize("name", ["plain", "lora"])
def test_it_needs_its_own_codec(name):
    with pytest.raises(ActionCodec2Error, match="as codec="):
        Policy.from_pretrained(FIXTURE / name)
    base = {"base": FIXTURE / "base"} if name == "lora" else {}
    with pytest.raises(ActionCodec2Error, match="fingerprint|another codec"):
        Policy.from_pretrained(FIXTURE / name, codec=small_codec("joints"), **base)


def test_a_model_with_no_aids_is_no_policy():
    with pytest.raises(ActionCodec2Error, match="from_backbone"):
        Policy.from_pretrained(FIXTURE / "base")


def test_it_needs_its_prompt():
    codec = ActionCodec2.from_pretrained(FIXTURE / "codec")
    policy = Policy.from_pretrained(FIXTURE / "plain", codec=codec)
    with pytest.raises(ActionCodec2Error, match="no 'task'"):
        policy.act({"observation.state": EXPECTED["plain"][0]["state"]})


@pytest.mark.parametrize(
    ("kind", "whole_processor"),
    [("gemma2", False), ("cohere", False), ("smolvlm", False), ("paligemma", True)],
)
def test_other_kinds_of_model_keep_their_scores(kind, whole_processor, tmp_path):
    """The aids are zero here, so the model's own logits are those that version 0.1 gave."""
    codec, (model, processor) = ActionCodec2.from_pretrained(FIXTURE / "codec"), backbone(kind)
    tokenizer, case = getattr(processor, "tokenizer", processor), EXPECTED["plain"][0]
    first = len(tokenizer)
    model.resize_token_embeddings(first + codec.vocab_size, mean_resizing=False)
    model.actioncodec2_aids = ModelAids(codec, 32).requires_grad_(False)
    for parameter in model.actioncodec2_aids.parameters():
        parameter.zero_()
    noted = json.loads((FIXTURE / "plain" / "config.json").read_text())["actioncodec2_aids"]
    noted["id_map"]["token_offset"] = first
    model.config.actioncodec2_aids = noted | {"horizon": None}
    for part in (model.eval(), processor if whole_processor else tokenizer):
        part.save_pretrained(tmp_path / "old")
    prompt, grammar = tokenizer.encode("go on"), codec.grammar(EXPECTED["horizon"])
    ids = torch.tensor([prompt + [first + token for token in case["row"]]])
    logits, state, wanted = model(input_ids=ids).logits[0].detach(), grammar.initial(), 0.0
    for scores, token in zip(logits[len(prompt) - 1 :], [*case["row"], -1], strict=True):
        allowed = torch.tensor([*grammar.mask(state).tolist(), grammar.is_complete(state)])
        own = torch.cat([scores[first:], scores[[tokenizer.eos_token_id]]])
        wanted += float(own.masked_fill(~allowed, -torch.inf).log_softmax(0)[token])
        state = state if token < 0 else grammar.advance(state, token)
    opened = Policy.from_pretrained(tmp_path / "old", codec=codec)
    opened.save_pretrained(tmp_path / "new")
    item = {"task": "go on", "observation.state": case["state"], "input_ids": case["row"]}
    for policy in (opened, Policy.from_pretrained(tmp_path / "new")):
        assert policy.log_probs([item], temperature=1).item() == pytest.approx(wanted, abs=1e-3)
