"""What samples agree on."""

from itertools import permutations

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Levels, Linear, Rotation
from actioncodec2.spaces import so3
from actioncodec2.spaces.representations import REPRESENTATIONS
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


def noisy_joints(random, count=8, frames=10):
    return np.linspace(0, 1, frames)[:, None] + random.normal(0, 0.2, (count, frames, 2))


def with_joints(part):
    return ActionCodec2(ActionSpace([Linear([0, 1], 0.01), part]))


@pytest.mark.parametrize("strays", [0, 1, 4])
def test_positions_are_the_mean_of_all_the_samples_that_go_the_medoids_way(strays):
    samples = np.random.default_rng(0).normal(0, 0.02, (9, 10, 2))
    samples[:strays, 5:] += 0.3
    agreed = consensus(ActionCodec2(ActionSpace([Linear([0, 1], 0.01)])), samples, [0, 0])
    np.testing.assert_allclose(agreed, samples[strays:].mean(axis=0), atol=1e-12)


@pytest.mark.parametrize(("width", "noise"), [(14, 3), (32, 2)])
def test_a_choice_in_one_column_is_not_lost_in_the_noise_of_the_others(width, noise):
    samples = np.random.default_rng(0).normal(0, noise, (20, 16, 30, width))
    samples[:, 10:, :, 0] += np.linspace(0, 40, 30)
    codec = ActionCodec2(ActionSpace([Linear(range(width), 1.0)]))
    agreed = consensus(codec, samples, np.zeros(width))
    np.testing.assert_allclose(agreed, samples[:, :10].mean(axis=1), atol=1e-9)


@pytest.mark.parametrize(("left", "right"), [(8, 7), (4, 3), (2, 2), (7, 7)])
def test_a_stray_between_two_plans_does_not_join_them(left, right):
    ends = np.array([-50] * left + [50] * right + [-15])[:, None, None]
    noise = np.random.default_rng(0).normal(0, 1, (20, len(ends), 30, 2))
    samples = noise + ends * np.linspace(0, 1, 30)[:, None]
    agreed = consensus(ActionCodec2(ActionSpace([Linear([0, 1], 1.0)])), samples, [0, 0])
    np.testing.assert_allclose(np.abs(agreed[:, -1]), 50, atol=3)


@pytest.mark.parametrize("mode", ["absolute", "offset", "delta"])
@pytest.mark.parametrize("scale", [1, 0.5])
def test_angles_around_half_a_turn_are_averaged_on_the_circle(mode, scale):
    codec = ActionCodec2(ActionSpace([Linear([0], 0.01, mode, scale=scale, period=2 * np.pi)]))
    angles = np.pi + np.random.default_rng(0).uniform(-0.02, 0.02, (200, 8, 1, 1))
    agreed = consensus(codec, angles / scale, np.zeros((200, 1))) * scale
    assert np.abs(agreed % (2 * np.pi) - np.pi).max() <= 0.02


@pytest.mark.parametrize("mode", ["absolute", "offset", "delta", "acceleration"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("form", REPRESENTATIONS)
def test_turns_around_half_a_turn_are_averaged_as_rotations(form, side, mode):
    identity, read, write = REPRESENTATIONS[form]
    part = Rotation(range(len(identity)), 0.01, mode, representation=form, side=side)
    random, near = np.random.default_rng(0), np.array(identity, float)
    centre = so3.exp(np.pi * np.eye(3)[np.arange(30) % 3])[:, None]
    turns = so3.multiply(centre[:, None], so3.exp(random.uniform(-0.01, 0.01, (30, 8, 1, 3))))
    agreed = consensus(ActionCodec2(ActionSpace([part])), write(turns, near), [near] * 30)
    assert so3.distance(read(agreed), centre).max() <= 0.02


@pytest.mark.parametrize("opening", [1, 3])
def test_a_gripper_that_most_samples_keep_shut_stays_shut(opening):
    random = np.random.default_rng(0)
    samples = np.zeros((200, 8, 10, 3))
    samples[..., :2] = [noisy_joints(random) for _ in samples]
    samples[:, :opening, 4:, 2] = 1
    assert not consensus(with_joints(Levels([2], [0, 1])), samples, np.zeros((200, 3)))[
        ..., 2
    ].any()


@pytest.mark.parametrize(
    ("grips", "right"),
    [
        (["0011111", "0000011", "0000111"], "0000111"),  # The middle one's timing.
        (["0100000", "0001000", "0000010"], "0000000"),  # Every sample has a glitch.
        (["1110000", "0111110", "0000111"], "0111110"),  # A plain vote would grip twice.
        (["0002222", "0001111", "0002222"], "0002222"),
    ],
)
def test_levels_follow_the_majority_without_flicker(grips, right):
    samples = np.array([list(map(float, grip)) for grip in grips])[..., None]
    codec = ActionCodec2(ActionSpace([Levels([0], [0, 1, 2])]))
    for order in permutations(range(3)):
        assert consensus(codec, samples[list(order)])[:, 0].tolist() == list(map(float, right))


@pytest.mark.parametrize(
    "part",
    [
        Linear([2, 3, 4], 0.01, "velocity"),
        Linear([2, 3, 4], 0.01, "delta", scale=0.5),
        Rotation([2, 3, 4], 0.01, "delta"),
        Rotation([2, 3, 4], 0.01, "delta", representation="euler_xyz", side="left"),
    ],
)
def test_what_most_samples_stop_is_exactly_zero_and_sets_off_without_a_jump(part):
    random = np.random.default_rng(0)
    samples = random.uniform(0.01, 0.02, (100, 8, 10, 5))
    samples[..., :2] = [noisy_joints(random) for _ in samples]
    samples[:, 1:, 2:8, 2:] = 0
    agreed = consensus(with_joints(part), samples.astype(np.float32), np.zeros((100, 5)))[..., 2:]
    assert not agreed[:, 2:8].any()
    moving = agreed[:, [0, 1, 8, 9]]
    assert moving.min() > 0.009 and moving.max() < 0.025


def test_slow_increments_that_step_at_different_frames_are_not_lost():
    samples = 0.02 * ((np.arange(8)[:, None] + np.arange(40)) % 4 == 0)[..., None]
    agreed = consensus(ActionCodec2(ActionSpace([Linear([0], 0.01, "delta")])), samples)
    assert np.abs(agreed.cumsum() - 0.005 * np.arange(1, 41)).max() <= 0.02 + 1e-9


def test_too_many_samples_are_refused():
    with pytest.raises(ActionCodec2Error, match="50,000 samples.*1,024"):
        consensus(small_codec("joints"), np.zeros((50_000, 2, 3)), np.zeros(3))
