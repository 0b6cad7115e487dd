"""A policy that a release trained with aids gives the same logits, rows and motion for ever.

If one of these tests fails, mend the library: a fixture never changes.
"""

import json
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from actioncodec2 import ActionCodec2, IdMap  # noqa: E402
from actioncodec2.training import attach_aids, restore_aids  # noqa: E402

FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoints_with_aids"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())
LOGITS = dict(np.load(FIXTURE / "logits.npz"))


def load(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(FIXTURE / folder)
    return model, transformers.AutoTokenizer.from_pretrained(FIXTURE / folder)


@pytest.mark.parametrize("name", ["plain", "lora"])
def test_a_checkpoint_gives_what_it_did(name):
    codec = ActionCodec2.from_pretrained(FIXTURE / "codec", fingerprint=EXPECTED["fingerprint"])
    model, tokenizer = load("plain" if name == "plain" else "base")
    ids = IdMap.appended(codec, tokenizer)
    if name == "plain":
        restore_aids(model, codec)
    else:
        attach_aids(model, codec, ids)
        model = pytest.importorskip("peft").PeftModel.from_pretrained(model, FIXTURE / "lora")
    for at, case in enumerate(EXPECTED[name]):
        prompt, limit = tokenizer.encode(case["prompt"]), EXPECTED["max_tokens"]
        assert prompt == case["prompt_ids"]
        processor = codec.logits_processor(
            EXPECTED["horizon"], len(prompt), 0, id_map=ids, max_tokens=limit
        )
        output = model.generate(
            input_ids=torch.tensor([prompt]), logits_processor=[processor], max_new_tokens=limit + 1
        )
        assert output[0].tolist() == prompt + case["generated_ids"]
        logits = model(input_ids=output).logits[0].detach()
        np.testing.assert_allclose(logits, LOGITS[f"{name}_{at}"], rtol=0, atol=1e-3)
        (actions,) = processor.decode(output, [case["state"]]).actions
        np.testing.assert_allclose(actions, case["actions"], rtol=0, atol=1e-7)


def test_the_checkpoint_needs_its_aids_for_that():
    case = EXPECTED["plain"][0]
    logits = load("plain")[0](torch.tensor([case["prompt_ids"] + case["generated_ids"]])).logits
    assert np.abs(logits[0].detach().numpy() - LOGITS["plain_0"]).max() > 1
