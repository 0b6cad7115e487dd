import numpy as np
import pytest
from scipy.spatial.transform import Rotation as Oracle

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Levels, Linear, Rotation


def swing(phase):
    """Accelerations, and the position before each, of a sine that starts at any speed."""
    place = np.sin(np.arange(-2, 200) / 10 + phase)[:, None]
    return np.diff(place, 2, axis=0), place[1:-1]


@pytest.mark.parametrize("has_states", [False, True])
@pytest.mark.parametrize("bound", [{"max_step": 0.13}, {"limits": (-1.1, 1.1)}])
def test_bounded_accelerations_are_fitted_from_their_true_speed(backend, bound, has_states):
    episodes, states = zip(*map(swing, (0, 1, np.pi / 2)), strict=True)
    states = states if has_states else None
    codec = ActionCodec2(ActionSpace([Linear([0], 0.005, "acceleration", **bound)]), backend)
    codec.fit(episodes, horizon=30, vocab_size=200, states=states, progress=False)
    assert codec.evaluate(episodes, states).max_error <= 1
    if has_states:
        assert codec.fit_summary.top_speed == pytest.approx([0.1], abs=0.002)


def test_accelerations_that_are_too_fast_are_still_refused():
    codec = ActionCodec2(ActionSpace([Linear([0], 0.005, "acceleration", max_step=0.05)]))
    with pytest.raises(ActionCodec2Error, match="Episode 0.*max_first_step of 0.05"):
        codec.fit([swing(0)[0]], horizon=30, vocab_size=200, progress=False)


def test_a_bounded_turn_is_fitted_from_its_true_speed():
    episode = swing(np.pi / 2)[0] * [0.6, 0, 0.8]
    codec = ActionCodec2(ActionSpace([Rotation(range(3), 0.005, "acceleration", max_step=0.14)]))
    codec.fit([episode], horizon=30, vocab_size=200, progress=False)
    assert codec.evaluate([episode]).max_error <= 1


def test_top_speeds_are_physical_and_are_saved(tmp_path):
    space = ActionSpace(
        [
            Linear([0], 0.01, scale=2),
            Linear([1], 0.01, "delta", scale=3),
            Rotation([2, 3, 4], 0.01),
            Levels([5], [0, 1]),
        ]
    )
    time = np.arange(40.0)[:, None]
    # The rotation vector wraps around on the way, which is no fast move.
    turn = Oracle.from_rotvec(time * [0, 0, 0.2]).as_rotvec()
    episode = np.hstack([time / 10, time / -100, turn, time % 2])
    codec = ActionCodec2(space).fit([episode, episode[:5] + 9 * np.eye(6)[0]], 10, progress=False)
    assert codec.fit_summary.top_speed == pytest.approx([0.2, 1.17, 0.2, 0.2, 0.2, 0])
    codec.save_pretrained(tmp_path, code=False)
    assert ActionCodec2.from_pretrained(tmp_path).fit_summary == codec.fit_summary


def bounds_after_fit(episodes, states=None, mode="absolute"):
    """All that an executor keeps to, with the longest first move."""
    space = ActionSpace([Linear([0, 1], 0.005, mode), Rotation([2, 3, 4], 0.005, mode)])
    codec = ActionCodec2(space).fit(episodes, 30, 10, 600, states, stride=50, progress=False)
    bounds = codec.executor(10, np.abs(episodes[0][50])).bounds
    return np.array([*bounds, codec.fit_summary.envelope.top_lead])


def waves():
    """8,000 frames that stay away from zero."""
    time = np.arange(8000.0).reshape(20, 400, 1)
    return 1 + np.sin(time / [20, 30, 40, 50, 60]) / 4


@pytest.mark.parametrize("frames", [[200], [0], [399], [200, 201]])
@pytest.mark.parametrize("where", ["actions", "states"])
def test_a_frame_of_zeros_does_not_widen_the_bounds(frames, where):
    data = {"actions": waves(), "states": waves() - 0.02}
    clean = bounds_after_fit(*data.values())
    data[where][3, frames] = 0
    assert bounds_after_fit(*data.values()) == pytest.approx(clean, rel=1e-3)


def test_a_wild_increment_does_not_widen_the_bounds():
    steps = (waves() - 1) / 10
    clean = bounds_after_fit(steps, mode="delta")
    steps[3, 200, 0] = 6.28
    assert bounds_after_fit(steps, mode="delta") == pytest.approx(clean, rel=1e-3)


@pytest.mark.parametrize("frames", [slice(None, None, 100), slice(200, None)])
def test_leaps_that_recur_or_last_are_motion(frames):
    episodes = waves()
    episodes[:, frames, 0] += 1
    assert bounds_after_fit(episodes)[2, 0] > 1
