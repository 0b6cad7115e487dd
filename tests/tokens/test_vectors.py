"""The token layer against results produced by the reference implementation."""

import json
from pathlib import Path

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error, SparseGrammar, SparseVocabulary, fit_sparse_vocabulary

FILES = sorted((Path(__file__).parents[1] / "vectors").glob("*.json"))
TRAINED = [path for path in FILES if path.stem != "random_rules"]


def load(path):
    cases = json.loads(path.read_text())
    return cases, SparseVocabulary.from_dict(cases["vocabulary"])


def train(cases, vocabulary, **options):
    return fit_sparse_vocabulary(
        vocabulary.layout,
        cases["training"]["chunks"],
        spatial_vocab_size=cases["spatial_vocab_size"],
        vocab_size=cases["vocab_size"],
        lookahead=vocabulary.lookahead,
        **options,
    )


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
class TestEveryFile:
    def test_format(self, path, tmp_path):
        cases, vocabulary = load(path)
        assert vocabulary.vocab_size == cases["vocab_size"]
        vocabulary.save_pretrained(tmp_path)
        assert SparseVocabulary.from_pretrained(tmp_path).to_dict() == cases["vocabulary"]

    def test_encode(self, path, backend):
        cases, vocabulary = load(path)
        rows = vocabulary.encode_batch([case["cells"] for case in cases["encode"]], backend=backend)
        assert rows == [case["row"] for case in cases["encode"]]

    def test_decode(self, path, backend):
        cases, vocabulary = load(path)
        for case in cases["decode"] + cases["encode"]:
            active = np.array(case["cells"][0]) >= 0
            cells = vocabulary.decode_batch([case["row"]], len(case["cells"]), active, backend)
            assert cells.tolist() == [case["cells"]]

    def test_refuse(self, path, backend):
        cases, vocabulary = load(path)
        for case in cases["refuse"]:
            with pytest.raises(ActionCodec2Error, match="Row 0"):
                vocabulary.decode_batch([case["row"]], case["horizon"], case["active"], backend)

    def test_masks(self, path, backend):
        cases, vocabulary = load(path)
        for case in cases["masks"]:
            grammar = SparseGrammar(vocabulary, case["horizon"], case["active"], backend)
            state = grammar.initial()
            for token in case["prefix"]:
                state = grammar.advance(state, token)
            assert np.flatnonzero(grammar.mask(state)).tolist() == case["allowed"]
            assert grammar.is_complete(state) == case["may_end"]
            assert grammar.front(state) == case["closed_frames"]


@pytest.mark.parametrize("path", TRAINED, ids=lambda path: path.stem)
def test_training_total_is_within_one_percent(path, backend):
    cases, reference = load(path)
    vocabulary, report = train(cases, reference, backend=backend)
    total = sum(map(len, vocabulary.encode_batch(cases["training"]["chunks"], backend)))
    assert report["total_tokens"] == total <= 1.01 * cases["training"]["total_tokens"]


@pytest.mark.parametrize("path", TRAINED, ids=lambda path: path.stem)
def test_both_trainers_learn_the_same_merges(path, native):
    cases, reference = load(path)
    slow, _ = train(cases, reference, backend="numpy")
    fast, _ = train(cases, reference, backend="native", threads=3)
    assert fast.to_dict() == slow.to_dict()
