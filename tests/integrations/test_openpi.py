"""The class for openpi's tokenizer hook, against the layout that openpi's own class builds."""

import pickle
import re
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from packaging.requirements import Requirement

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionCodec2Warning, FastAdapter
from actioncodec2.integrations.openpi import OpenPiTokenizer, with_adapter
from tests.adapter.adapters import HORIZON, case, refused
from tests.motion import episodes_of
from tests.text_tokenizers import (
    SIZE,
    CharacterPieces,
    sentencepiece_tokenizer,
    transformers_tokenizer,
)

ACTIONS = episodes_of(7, count=1, frames=16)[0]
STATE = np.array([-1.0, 0.0, 0.999, 1.5, -1.5])
PROMPT = " Pick_up the CUP "


@pytest.fixture(scope="module")
def adapter():
    return FastAdapter(0.01)


@pytest.fixture(scope="module", params=["characters", "sentencepiece", "transformers"])
def text(request):
    """A tokenizer, its plain `encode`, and its BOS and EOS ids."""
    if request.param == "characters":
        return (tokenizer := CharacterPieces()), tokenizer.encode, 2, 1
    pytest.importorskip(request.param)
    if request.param == "sentencepiece":
        return (tokenizer := sentencepiece_tokenizer()), tokenizer.encode, 1, 2
    return (tokenizer := transformers_tokenizer()), lambda s: tokenizer.encode(s)[1:], 2, 1


def plain(adapter, max_len=250, **options):
    usual = {"text_tokenizer": CharacterPieces(), "fingerprint": getattr(adapter, "fingerprint", 0)}
    return OpenPiTokenizer(max_len, adapter=adapter, **usual | options)


def test_the_sequence_and_its_masks_are_openpis(adapter, text):
    text_tokenizer, encode, bos, eos = text
    made = plain(adapter, text_tokenizer=text_tokenizer)
    tokenizer = pickle.loads(pickle.dumps(made))
    prefix = [bos, *encode("Task: pick up the cup, State: 0 128 255 255 -1;\n")]
    row = [SIZE - 1 - 128 - token for token in adapter(ACTIONS)[0]]
    for actions, target in [(None, []), (ACTIONS, [*encode("Action: "), *row, *encode("|"), eos])]:
        tokens, mask, causal, loss = tokenizer.tokenize(PROMPT, STATE, actions)
        padding = [0] * (250 - len(prefix) - len(target))
        assert tokens.tolist() == prefix + target + padding
        assert mask.tolist() == [1] * len(prefix + target) + padding
        assert causal.tolist() == loss.tolist() == [0] * len(prefix) + [1] * len(target) + padding
        assert (mask.dtype, loss.dtype, causal.dtype.kind) == (bool, bool, "i")
    for output in (tokens, tokens[len(prefix) :].astype(np.int32), tokens.astype(np.float32)):
        back = tokenizer.extract_actions(output, 16, 7)
        assert back.shape == (16, 7) and np.abs(back - ACTIONS).max() <= 0.01


def test_a_sequence_that_does_not_fit_raises(adapter):
    length = int(plain(adapter).tokenize(PROMPT, STATE, ACTIONS)[1].sum())
    assert plain(adapter, length).tokenize(PROMPT, STATE, ACTIONS)[1].all()
    with pytest.raises(ActionCodec2Error, match=f"raise it to at least {length}"):
        plain(adapter, length - 1).tokenize(PROMPT, STATE, ACTIONS)
    with pytest.raises(ActionCodec2Error, match="max_token_len is 9"):
        plain(adapter, 9).tokenize(PROMPT, STATE, None)


def test_bad_output_never_becomes_motion(adapter):
    tokenizer = plain(adapter)
    tokens, _, _, loss = tokenizer.tokenize(PROMPT, STATE, ACTIONS)
    output = tokens[loss]
    for cut in range(len(output) - 2):
        with pytest.raises(ActionCodec2Error, match="no 'Action: '|no terminator"):
            tokenizer.extract_actions(np.pad(output[:cut], (0, 5)), 16, 7)
    for intruder in (0, 1, 50, SIZE - 1):
        with pytest.raises(ActionCodec2Error, match="no terminator"):
            tokenizer.extract_actions(np.insert(output, 12, intruder), 16, 7)
    with pytest.warns(ActionCodec2Warning, match="was cut"):
        held = plain(FastAdapter(0.01, on_cut="hold")).extract_actions(output[:-6], 16, 7)
    assert np.abs(held[0] - ACTIONS[0]).max() <= 0.01 and (held[-1] == held[-2]).all()


def test_a_model_that_is_wider_than_its_data_is_refused(adapter):
    tokens = plain(adapter).tokenize(PROMPT, STATE, ACTIONS)[0]
    with pytest.raises(ActionCodec2Error, match="7 columns, .* action_dim is 8"):
        plain(adapter).extract_actions(tokens, 16, 8)


@pytest.mark.parametrize("fill", [0.0, -1.0])
@pytest.mark.parametrize("kind", ["unfitted_steps", "steps_with_state"])
def test_padded_columns_cost_no_ids_and_decode_as_zeros(kind, fill):
    adapter, chunks, states = case(kind)
    tokenizer = plain(adapter, action_dim=3)
    actions = np.pad(chunks[0], ((0, 0), (0, 29)), constant_values=fill)
    state = np.pad(states[0], (0, 28), constant_values=fill)
    tokens, _, _, loss = tokenizer.tokenize(PROMPT, state, actions)
    bare, _, _, bare_loss = plain(adapter).tokenize(PROMPT, states[0], chunks[0])
    assert np.array_equal(tokens[loss], bare[bare_loss])
    back = tokenizer.extract_actions(tokens, HORIZON, 32, state)
    assert back.shape == (HORIZON, 32) and not back[:, 3:].any()
    assert np.abs(back[:, :3] - chunks[0]).max() <= adapter.tolerance


def test_a_column_that_moves_is_never_dropped_as_padding(adapter):
    with refused("Column 6 of actions is not padding"):
        plain(adapter, action_dim=6).tokenize(PROMPT, STATE, ACTIONS)
    with refused("actions has 7 columns, and needs 8"):
        plain(adapter, action_dim=8).tokenize(PROMPT, STATE, ACTIONS)
    tokens = plain(adapter).tokenize(PROMPT, STATE, ACTIONS)[0]
    with refused("The model's action_dim is 6"):
        plain(adapter, action_dim=7).extract_actions(tokens, 16, 6)


def test_rows_that_count_from_the_state_are_not_read_without_it():
    adapter, chunks, states = case("ramps_with_state")
    state = states[0] / np.float64(1 + 1e-7)
    tokens = plain(adapter).tokenize(PROMPT, state, chunks[0])[0]
    # openpi builds a second tokenizer to read with, and by then the state is in float32.
    reader = plain(adapter)
    assert reader.needs_state and not plain(case("ramps").adapter).needs_state
    back = reader.extract_actions(tokens, HORIZON, 9, state.astype(np.float32))
    assert np.abs(back - chunks[0]).max() <= adapter.tolerance + 1e-6
    with refused("ExtractFASTActions"):
        reader.extract_actions(tokens, HORIZON, 9)
    with refused("state has 9 columns, and needs 10"):
        reader.extract_actions(tokens, HORIZON, 9, state[:9])


def test_a_row_that_openpi_could_not_generate_warns(adapter):
    noise = np.random.default_rng(0).uniform(-1, 1, (16, 14))
    with pytest.warns(ActionCodec2Warning, match="max_decoding_steps=256"):
        tokens, _, _, loss = plain(adapter, 2000).tokenize(PROMPT, STATE, noise)
    steps = int(loss.sum()) - 2  # `|` and EOS are not needed.
    assert plain(adapter).extract_actions(tokens[loss][:steps], 16, 14).shape == (16, 14)
    with pytest.warns(ActionCodec2Warning, match="never finish"):
        plain(adapter, 2000, max_decoding_steps=steps - 1).tokenize(PROMPT, STATE, noise)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        plain(adapter, 2000, max_decoding_steps=steps).tokenize(PROMPT, STATE, noise)


def test_the_text_tokenizer_comes_from_openpis_cache_by_default(adapter, tmp_path, monkeypatch):
    pytest.importorskip("sentencepiece")
    monkeypatch.setitem(sys.modules, "openpi.shared.download", None)
    with refused("pass text_tokenizer"):
        plain(adapter, text_tokenizer=None)
    text, path = sentencepiece_tokenizer(), tmp_path / "paligemma_tokenizer.model"
    path.write_bytes(text.serialized_model_proto())
    cache = {"gs://big_vision/paligemma_tokenizer.model": path}
    download = SimpleNamespace(maybe_download=lambda url, gs: cache[url])
    monkeypatch.setitem(sys.modules, "openpi.shared.download", download)
    made = [plain(adapter, text_tokenizer=own) for own in (None, text)]
    assert np.array_equal(*(each.tokenize(PROMPT, STATE, ACTIONS)[0] for each in made))


def test_a_saved_adapter_is_loaded_and_pinned(adapter, tmp_path):
    adapter.save_pretrained(tmp_path)
    tokens = plain(tmp_path, fingerprint=adapter.fingerprint).tokenize(PROMPT, STATE, ACTIONS)[0]
    assert np.array_equal(tokens, plain(adapter).tokenize(PROMPT, STATE, ACTIONS)[0])
    with pytest.raises(ActionCodec2Error, match="other motion"):
        plain(FastAdapter(0.02), fingerprint=adapter.fingerprint)
    with refused(f'with_adapter.* add "fingerprint": "{adapter.fingerprint}"'):
        OpenPiTokenizer(250, text_tokenizer=CharacterPieces(), adapter=tmp_path)


def test_an_output_that_stops_at_the_step_limit_names_it(adapter):
    tokenizer = plain(adapter)
    tokens, _, _, loss = tokenizer.tokenize(PROMPT, STATE, ACTIONS)
    for steps in range(1, loss.sum() - 2):
        with refused(f"reached max_decoding_steps={steps} "):
            tokenizer.extract_actions(tokens[loss][:steps], 16, 7)


def test_with_adapter_says_that_it_needs_openpi(monkeypatch):
    monkeypatch.setitem(sys.modules, "openpi.training.config", None)
    with refused("Run this in openpi's environment"):
        with_adapter(None, "my-tokenizer")


@pytest.mark.parametrize("python", ["3.10", "3.11", "3.12"])
def test_no_extra_brings_a_pyarrow_that_fails_under_numpy_1(python):
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8")
    extras = re.findall(r'^\w+ = .*"pyarrow[<>"].*', project, re.MULTILINE)
    assert any(line.startswith("parquet") for line in extras)
    for line in extras:
        allowed = ["20.0.0", "26.0.0"]  # openpi's own, and the first that needs NumPy 2.
        for need in map(Requirement, re.findall(r'"(pyarrow.*?)"', line)):
            if not need.marker or need.marker.evaluate({"python_version": python}):
                allowed = list(need.specifier.filter(allowed))
        assert allowed == ["20.0.0"], line


def test_bad_arguments_are_named(adapter):
    def built(text_tokenizer):
        return plain(adapter, text_tokenizer=text_tokenizer)

    for call, message in [
        (lambda: built("paligemma"), "SentencePieceProcessor"),
        (lambda: built(CharacterPieces(2000)), "model_vocab_size is 2000"),
        (lambda: built(CharacterPieces(2200)), "smaller vocab_size"),
        (lambda: plain(ActionCodec2("libero")), "pass a FastAdapter"),
        (lambda: plain(adapter).tokenize(b"go", STATE), "must be a str"),
        (lambda: plain(adapter).tokenize("go", [0.0, np.nan]), "state holds nan"),
        (lambda: plain(adapter).tokenize("go", STATE[None]), "one vector"),
        (lambda: plain(adapter).tokenize("go", STATE, ACTIONS[None]), "actions has shape"),
    ]:
        with pytest.raises(ActionCodec2Error, match=message):
            call()
