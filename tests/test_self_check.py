"""Checks this folder's codec with this folder's code. It is copied into every saved codec."""

import importlib.util
import json
import sys
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).absolute().parent.parent


@pytest.fixture(scope="module")
def library():
    spec = importlib.util.spec_from_file_location("self_checked", FOLDER / "runtime/__init__.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_the_codec_loads_and_saves_unchanged(library, tmp_path):
    saved = json.loads((FOLDER / "processor_config.json").read_bytes())["codec"]
    kind = library.FastAdapter if "adapter" in saved else library.ActionCodec2
    codec = kind.from_pretrained(FOLDER)
    codec.save_pretrained(tmp_path)
    assert kind.from_pretrained(tmp_path).fingerprint == codec.fingerprint


def test_cells_survive_a_round_trip_with_the_same_ids_on_each_backend(library):
    vocabulary = library.SparseVocabulary.from_pretrained(FOLDER)
    layout = vocabulary.layout
    rng = np.random.default_rng(0)
    shape = (4, 8, len(layout.bins))
    cells = rng.integers(layout.bins, size=shape)
    cells = np.where(rng.random(shape) < 0.3, cells, [zero or 0 for zero in layout.zero])
    rows = vocabulary.encode_batch(cells)
    assert rows == vocabulary.encode_batch(cells, backend="numpy")
    assert np.array_equal(vocabulary.decode_batch(rows, 8), cells)
