"""Values in a controller's or a normaliser's range are not taken for radians or metres."""

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Warning, ActionSpace, Linear

pytestmark = pytest.mark.filterwarnings("error::actioncodec2.ActionCodec2Warning")

WAVES = np.sin(np.arange(600)[:, None] / [7, 9, 11, 13])
JOINTS = WAVES * [0.4, 0.5, 1.5, 0.3] + [0.9, -1.2, 0, 0.2]
SPACE = ActionSpace([Linear(range(4), 0.01, unit="rad")])


def fitted(space, values, backend):
    return ActionCodec2(space, backend).fit([values], 10, vocab_size=200, progress=False)


def test_controller_units_are_not_metres(backend):
    codec, chunk = ActionCodec2("single_eef_delta", backend), np.zeros((4, 7))
    chunk[:, 0] = 0.05
    codec.encode(chunk)
    chunk[2, 0] = 0.94
    with pytest.warns(ActionCodec2Warning, match="column 0 .*controller's range"):
        codec.encode(chunk)
    ActionCodec2("libero", backend).encode(chunk - np.eye(7)[6])


def test_one_normalised_chunk_leaves_the_fitted_ranges(backend):
    codec = fitted(SPACE, JOINTS, backend)
    codec.encode(JOINTS[1:] * 1.1, JOINTS[0])
    with pytest.warns(ActionCodec2Warning, match="look normalised"):
        codec.encode(WAVES[21:31], WAVES[20])


def test_a_normalised_batch_fills_the_unit_range(backend):
    codec = ActionCodec2(SPACE, backend)
    codec.encode(JOINTS.reshape(30, 20, 4), JOINTS[::20])
    with pytest.warns(ActionCodec2Warning, match="look normalised"):
        codec.encode(WAVES.reshape(30, 20, 4), WAVES[::20])
    with pytest.warns(ActionCodec2Warning, match="look normalised"):
        fitted(SPACE, WAVES, backend)
    unitless = fitted(ActionSpace([Linear(range(4), 0.01)]), WAVES, backend)
    unitless.encode(WAVES.reshape(30, 20, 4), WAVES[::20])
