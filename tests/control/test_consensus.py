"""What samples agree on."""

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Levels, Linear, Rotation
from actioncodec2.training import consensus
from tests.small_codecs import SPACES, chunk_of, small_codec


def test_noise_cancels_and_a_minority_plan_is_left_out():
    codec = ActionCodec2(ActionSpace([Linear([0], 0.01), Levels([1], [0, 1])]))
    random = np.random.default_rng(0)
    left = np.linspace(0, 1, 20) + random.normal(0, 0.05, (10, 20))
    paths = np.concatenate([-left[:6], left])
    samples = np.stack([paths, random.random(paths.shape) < 0.03], axis=-1)
    agreed = consensus(codec, samples, [0, 0])
    errors = np.abs([agreed[:, 0], *left] - np.linspace(0, 1, 20)).mean(axis=1)
    assert errors[0] < 0.7 * errors[1:].min()
    assert (samples[..., 1] == agreed[:, 1]).all(axis=1).any()


def test_rotations_are_averaged_as_rotations():
    codec = ActionCodec2(ActionSpace([Rotation(range(4), 0.01, representation="quat_wxyz")]))
    angles = np.array([0.1, 0.3, 2.0])
    turns = np.column_stack([np.cos(angles / 2), np.sin(angles / 2), np.zeros((3, 2))])
    agreed = consensus(codec, (turns * [[1], [-1], [1]])[:, None], [1, 0, 0, 0])
    np.testing.assert_allclose(agreed, [[np.cos(0.1), np.sin(0.1), 0, 0]], atol=1e-9)


@pytest.mark.parametrize("name", SPACES)
def test_each_chunk_of_a_batch_gets_its_own_majority(name):
    codec = small_codec(name)
    (first, state), (second, other) = chunk_of(codec), chunk_of(codec, first=30)
    agreed = consensus(codec, [[second, first, first], [second, first, second]], [state, other])
    np.testing.assert_allclose(agreed, [first, second], atol=1e-5)


@pytest.mark.parametrize(
    "samples", [np.zeros((4, 3)), np.zeros((0, 4, 3)), np.full((2, 4, 3), np.nan)]
)
def test_bad_samples_are_refused(samples):
    with pytest.raises(ActionCodec2Error, match="samples h"):
        consensus(small_codec("joints"), samples, np.zeros(3))
