"""An adapter among the weights of an openpi checkpoint."""

import numpy as np
import pytest

from actioncodec2.integrations.openpi import carrying
from actioncodec2.integrations.openpi.carrying import ENTRY, Carried
from actioncodec2.storage.loading import load_adapter_artifact
from tests.adapter.adapters import HORIZON, case, refused


@pytest.fixture
def weights_of(tmp_path):
    def weights_of(kind):
        case(kind).adapter.save_pretrained(tmp_path)
        carried = Carried(load_adapter_artifact(tmp_path), HORIZON, 32)
        return {ENTRY: {carried.name: carried.signs()}}

    return weights_of


@pytest.mark.parametrize("kind", ["ramps_with_state", "unfitted_steps"])
def test_the_adapter_outlasts_rounding(weights_of, kind):
    adapter, chunks, states = case(kind)
    drifted = {name: 0.8 * signs + 0.05 for name, signs in weights_of(kind)[ENTRY].items()}
    found = Carried.among({ENTRY: drifted}, HORIZON, 9)
    assert (found.adapter.fingerprint, found.width) == (adapter.fingerprint, chunks.shape[-1])
    assert found.adapter(chunks[:3], state=states[:3]) == adapter(chunks[:3], state=states[:3])


def test_another_adapter_has_another_key_so_that_no_run_resumes_with_it(weights_of):
    assert weights_of("ramps")[ENTRY].keys() != weights_of("steps")[ENTRY].keys()


def test_weights_with_no_adapter_or_for_another_shape_are_refused(weights_of):
    with refused("carries no adapter"):
        Carried.among({"PaliGemma": {}}, HORIZON, 3)
    with refused("trained on chunks of 8x3, and the model's are 9x3"):
        Carried.among(weights_of("unfitted_steps"), HORIZON + 1, 3)
    with refused("action_dim is 2"):
        Carried.among(weights_of("ramps"), HORIZON, 2)


def test_a_damaged_or_newer_adapter_is_refused(weights_of, monkeypatch):
    ((name, signs),) = weights_of("ramps")[ENTRY].items()
    for damaged in (signs[:999], 0 * signs, np.where(np.arange(len(signs)) == 999, -signs, signs)):
        with refused("adapter is damaged"):
            Carried.among({ENTRY: {name: damaged}}, HORIZON, 3)
    with monkeypatch.context() as later:
        later.setattr(carrying, "_FORMAT", 2)
        weights = weights_of("ramps")
    with refused("has format 2"):
        Carried.among(weights, HORIZON, 3)
