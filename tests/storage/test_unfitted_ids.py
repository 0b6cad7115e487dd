"""The unfitted presets and adapter keep their ids, since policies are trained on them.

If one of these tests fails, mend the library: a fixture never changes.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from actioncodec2 import FastAdapter
from scripts.build_fixture.unfitted import describe_adapter, describe_preset

FIXTURES = Path(__file__).parents[1] / "fixtures" / "unfitted"


def cases(*files):
    records = [json.loads((FIXTURES / file).read_text()) for file in files]
    return [pytest.param(record[name], id=name) for record in records for name in record]


def assert_same_motion(present, saved):
    np.testing.assert_allclose(present["decoded"], saved["decoded"], rtol=0, atol=2e-7)


@pytest.mark.parametrize("saved", cases("presets.json", "more_presets.json"))
def test_an_unfitted_preset_keeps_its_ids_and_motion(backend, saved):
    present = describe_preset(saved["arguments"], backend)
    for key in ("rows", "vocab_size", "fingerprint", "action_space_names"):
        assert present[key] == saved[key], key
    assert_same_motion(present, saved)


@pytest.fixture(scope="module")
def adapter(backend):
    return FastAdapter(backend=backend)


@pytest.mark.parametrize("saved", cases("adapters.json"))
def test_the_unfitted_adapter_keeps_its_ids_and_motion(adapter, saved):
    present = describe_adapter(adapter, *saved["shape"])
    for key in ("row", "vocab_size", "fingerprint"):
        assert present[key] == saved[key], key
    assert_same_motion(present, saved)
