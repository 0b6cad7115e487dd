"""The unfitted presets and adapter keep their ids, since policies are trained on them."""

import pytest

from actioncodec2 import FastAdapter
from scripts.pin_release.ids import describe_adapter, describe_preset
from tests.release.breaks import value_breaks
from tests.release.pins import cases


@pytest.mark.parametrize(("release", "name", "pinned"), cases("presets"))
def test_an_unfitted_preset_keeps_its_ids_and_motion(backend, release, name, pinned):
    present = describe_preset(pinned["arguments"], backend)
    assert value_breaks(pinned, present | {"arguments": pinned["arguments"]}) == []


@pytest.fixture(scope="module")
def adapter(backend):
    return FastAdapter(backend=backend)


@pytest.mark.parametrize(("release", "name", "pinned"), cases("adapters"))
def test_the_unfitted_adapter_keeps_its_ids_and_motion(adapter, release, name, pinned):
    present = describe_adapter(adapter, *pinned["shape"])
    assert value_breaks(pinned, present | {"shape": pinned["shape"]}) == []
