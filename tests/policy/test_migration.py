"""Models that version 0.1 saved with aids open as policies that write the same rows."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from actioncodec2 import ActionCodec2, ActionCodec2Error
from actioncodec2.policy import Policy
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
