import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Linear, Rotation
from actioncodec2.quantize.kinds import KINDS
from actioncodec2.quantize.steps import Steps


def test_the_registries_agree(native):
    assert {kind.kernel for kind in KINDS.values()} == set(native.kinds)
    named = {("linear", name) for name in Linear.kinds}
    named |= {("rotation", name) for name in Rotation.kinds}
    assert named | {("levels", "level")} == set(KINDS)


def test_a_kind_that_only_python_knows_is_refused_by_the_kernels(native, monkeypatch):
    class Novel(Steps):
        kernel = "novel"

    monkeypatch.setattr(Linear, "kinds", (*Linear.kinds, "novel"))
    monkeypatch.setitem(KINDS, ("linear", "novel"), Novel)
    space = ActionSpace([Linear([0], 0.01, "offset", primitives="novel")])
    chunk = np.linspace(0, 1, 8)[:, None]
    codec = ActionCodec2(space, backend="numpy")
    assert np.abs(codec.decode(codec.encode(chunk), 8)[0] - chunk).max() <= 0.01
    with pytest.raises(ActionCodec2Error, match="kernels have no primitive 'novel'"):
        ActionCodec2(space, backend="native").encode(chunk)
