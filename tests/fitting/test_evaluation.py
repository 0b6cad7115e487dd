"""`evaluate`, against figures worked out from `encode` and `decode` alone."""

import tracemalloc

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Levels, Linear, Rotation
from tests.motion import episodes_of, joint_codec, positions

TOLERANCE = np.array([0.01, 0.02, 0.04])


def fitted(space, episodes, backend="auto", states=None, **options):
    codec = ActionCodec2(ActionSpace(space), backend, **options)
    return codec.fit(episodes, 30, 10, 600, states, progress=False)


@pytest.mark.parametrize("with_states", [False, True])
@pytest.mark.parametrize("mode", ["absolute", "delta", "offset", "acceleration"])
def test_the_figures_are_those_of_a_round_trip(backend, mode, with_states):
    data = [e.astype(np.float64) for e in episodes_of(3, count=6, frames=40)]
    for _ in range({"delta": 1, "acceleration": 2}.get(mode, 0)):
        data = [np.diff(e, axis=0) for e in data]
    states = [e + 0.03 for e in data]
    if mode == "acceleration":  # Its states give the speed, so they must be where it leads.
        states = [np.pad(2 * e, ((1, 0), (0, 0))).cumsum(axis=0).cumsum(axis=0)[:-1] for e in data]
    space = [Linear(range(3), TOLERANCE, mode, scale=2)]
    codec = fitted(space, data[:4], backend, states[:4] if with_states else None)
    result = codec.evaluate(iter(data[4:]), iter(states[4:]) if with_states else None)

    places = [(e, at) for e in (4, 5) for at in range(len(data[e]) - 9)]
    chunks = np.stack([data[e][at : at + 10] for e, at in places])
    start = np.stack(
        [states[e][at] if with_states else data[e][max(at - 1, 0)] for e, at in places]
    )
    if mode == "offset":
        chunks = chunks - start[:, None]
    speed = np.stack([2 * data[e][:at].sum(axis=0) for e, at in places])
    before = {"previous_first_order": speed} if mode == "acceleration" else {}
    rows = codec.encode(chunks, start, **before)
    decoded = codec.decode(rows, 10, start, **before)
    errors = 2 * np.abs(positions(decoded, mode) - positions(chunks, mode))
    lengths = list(map(len, rows))
    assert (result.episodes, result.frames, result.chunks) == (2, 2 * len(data[4]), len(rows))
    assert result.mean_tokens == pytest.approx(np.mean(lengths))
    assert result.p99_tokens == np.quantile(lengths, 0.99, method="higher")
    assert result.max_tokens == max(lengths)
    assert result.column_max_error == pytest.approx(errors.max(axis=(0, 1)))
    assert result.column_rmse == pytest.approx(np.sqrt((errors**2).mean(axis=(0, 1))))
    assert result.max_error == pytest.approx((errors / TOLERANCE).max())
    assert result.rmse == pytest.approx(np.sqrt(((errors / TOLERANCE) ** 2).mean()))
    assert (result.fingerprint, result.is_training_data) == (codec.fingerprint, False)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("mode", ["absolute", "offset"])
@pytest.mark.parametrize("codec_fps", [None, 15])
def test_the_training_episodes_give_the_fit_s_own_figures(mode, order, codec_fps):
    data = episodes_of(7, frames=70) + episodes_of(7, count=1, frames=4, seed=1)
    for episode in data:
        episode[:, 6] = episode[:, 6] > 0
    space = [
        Linear(range(3), 0.01, mode, order=order),
        Rotation([3, 4, 5], 0.02, mode, order=order),
        Levels(6, [0, 1]),
    ]
    codec = fitted(space, data, codec_fps=codec_fps)
    result, fit = codec.evaluate(data), codec.fit_summary
    assert result.is_training_data
    assert (result.chunks, result.p99_tokens) == (fit.windows, fit.p99_tokens)
    assert result.mean_tokens == pytest.approx(fit.mean_tokens, abs=1e-3)
    # The bound holds at the codec's own rate. Between its frames, noise is lost.
    assert 0.5 < codec.evaluate(data, fps=codec_fps).max_error <= 1
    assert (result.max_error > 1) == (codec_fps is not None)


def test_accelerations_are_coded_at_a_speed_that_took_many_chunks_to_gain():
    data = [np.full((2000, 1), 0.02)]
    assert fitted([Linear(0, 0.01, "acceleration")], data).evaluate(data).max_error <= 1


def test_memory_does_not_grow_with_the_corpus(native):
    codec, episode = joint_codec(), np.zeros((3000, 3))
    episode += episodes_of(3)[0][0]

    def peak(count):
        tracemalloc.start()
        try:
            result = codec.evaluate((episode for _ in range(count)), horizon=40)
            assert result.chunks == count * 741
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(64) < 1.15 * peak(16)


def test_bad_input_is_named():
    codec, data = joint_codec(max_step=0.5), episodes_of(3, seed=1)
    data[2][30:, 1] += 2
    for call, message in [
        (lambda: codec.evaluate(data), "Episode 2, frame 30, column 1"),
        (lambda: codec.evaluate([]), "corpus is empty"),
        (lambda: codec.evaluate(data, data[:1]), "differ at episode 1"),
        (lambda: codec.evaluate(data, horizon=0), "horizon"),
        (lambda: ActionCodec2(codec.action_space).evaluate(data), "needs horizon="),
    ]:
        with pytest.raises(ActionCodec2Error, match=message):
            call()
