"""The unfitted presets and adapter keep their ids, since policies are trained on them.

If one of these tests fails, mend the library: a fixture never changes.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error, FastAdapter, IdMap
from actioncodec2.storage.serialization import fingerprint_of, vocabulary_fingerprint
from scripts.build_fixture.unfitted import HORIZON, describe_adapter, describe_codec, motion, preset

FIXTURES = Path(__file__).parents[1] / "fixtures" / "unfitted"


def cases(*files):
    records = [json.loads((FIXTURES / file).read_text()) for file in files]
    return [pytest.param(record[name], id=name) for record in records for name in record]


def assert_same_motion(present, saved):
    np.testing.assert_allclose(present["decoded"], saved["decoded"], rtol=0, atol=2e-7)


@pytest.mark.parametrize("saved", cases("presets.json", "more_presets.json"))
def test_an_unfitted_preset_keeps_its_ids_and_motion_and_adds_the_end_id(backend, saved):
    codec, fps = preset(saved["arguments"], backend), saved["arguments"].get("fps")
    present, end = describe_codec(codec, fps), saved["vocab_size"]
    assert (codec.end_token_id, codec.vocab_size) == (end, end + 1)
    assert present["rows"] == {parse: [*row, end] for parse, row in saved["rows"].items()}
    assert present["action_space_names"] == saved["action_space_names"]
    assert_same_motion(present, saved)
    assert fingerprint_of(replace(codec.engine.definition, ends_rows=False)) == saved["fingerprint"]

    older = [saved["rows"]["shortest"]], HORIZON, motion(codec.action_space, HORIZON + 1)[0]
    with pytest.raises(ActionCodec2Error, match="complete=True"):
        codec.decode(*older, fps=fps)
    (back,) = codec.decode(*older, fps=fps, complete=True, dtype="float64")
    assert_same_motion({"decoded": back}, saved)


@pytest.mark.parametrize("saved", cases("presets_with_end_id.json"))
def test_a_preset_that_always_had_the_end_id_keeps_its_ids_and_motion(backend, saved):
    present = describe_codec(preset(saved["arguments"], backend))
    for key in ("rows", "vocab_size", "fingerprint", "action_space_names"):
        assert present[key] == saved[key], key
    assert_same_motion(present, saved)


@pytest.mark.parametrize("remembers_vocabulary", [False, True])
def test_a_tokenizer_that_a_release_extended_for_a_preset_keeps_its_ids(remembers_vocabulary):
    transformers = pytest.importorskip("transformers")
    saved = json.loads((FIXTURES / "presets.json").read_text())["so101"]
    codec = preset(saved["arguments"], "auto")
    base = FIXTURES.parent / "checkpoints_with_aids" / "base"
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    offset, mark = len(tokenizer), saved["fingerprint"][:8]
    names = [f"<action:{mark}:{at}>" for at in range(saved["vocab_size"])]
    tokenizer.add_tokens(names, special_tokens=True)
    if remembers_vocabulary:
        digest = vocabulary_fingerprint(codec.engine.definition)
        tokenizer.init_kwargs["actioncodec2_vocabulary"] = digest
    id_map = IdMap.appended(codec, tokenizer)
    assert id_map.action_ids == range(offset, offset + len(names))
    assert tokenizer.convert_ids_to_tokens(list(id_map.action_ids)) == names


@pytest.fixture(scope="module")
def adapter(backend):
    return FastAdapter(backend=backend)


@pytest.mark.parametrize("saved", cases("adapters.json"))
def test_the_unfitted_adapter_keeps_its_ids_and_motion(adapter, saved):
    present = describe_adapter(adapter, *saved["shape"])
    for key in ("row", "vocab_size", "fingerprint"):
        assert present[key] == saved[key], key
    assert_same_motion(present, saved)
