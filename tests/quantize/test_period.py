"""An angle that wraps goes the short way round, and values on a grid come back as they were."""

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Linear
from actioncodec2.spaces.linear import PRIMITIVES

pytestmark = pytest.mark.filterwarnings("error::actioncodec2.ActionCodec2Warning")

TURN = 2 * np.pi
SPIN = 2.9 + 0.05 * np.arange(1, 301)[:, None] + 0.1 * np.sin(np.arange(300)[:, None] / 5)


def wrapped(angles):
    return (angles + np.pi) % TURN - np.pi


def codec_of(backend="numpy", mode="absolute", **options):
    return ActionCodec2(ActionSpace([Linear([0], 0.005, mode, period=TURN, **options)]), backend)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"order": 2},
        {"max_step": 0.2},
        {"scale": 0.5},
        *({"primitives": p} for p in PRIMITIVES[1:]),
    ],
)
def test_a_wrapped_angle_has_the_ids_of_the_unwrapped_one(backend, options):
    codec, scale = codec_of(backend, **options), options.get("scale", 1)
    state, path = [2.9 / scale], SPIN[:150] / scale
    (row,) = codec.encode(wrapped(SPIN[:150]) / scale, state)
    plain = ActionCodec2(ActionSpace([Linear([0], 0.005, **options)]), "numpy")
    assert [row] == plain.encode(path, state)
    back = codec.decode([row], 150, state)[0]
    assert np.abs(back - path).max() * scale <= 0.005
    stream = codec.stream(150, state)
    assert np.array_equal(np.concatenate([*map(stream.push, row), stream.finish()]), back)
    assert codec.measure_error(wrapped(SPIN[:150]) / scale, state).max() <= 1


def test_stray_turns_in_increments_are_dropped(backend):
    codec, steps = codec_of(backend, "delta"), np.diff(wrapped(SPIN), axis=0)
    assert steps.min() < -6
    back = codec.decode(codec.encode(steps), len(steps))[0]
    assert np.abs(back.cumsum(axis=0) - (SPIN[1:] - SPIN[0])).max() <= 0.005


def test_an_angle_that_float32_cannot_return_is_refused(backend):
    with pytest.raises(ActionCodec2Error, match="float32 cannot keep"):
        codec_of(backend).encode([[0.1]], [10_000 * TURN])


def test_a_slower_codec_refuses_to_lose_the_direction():
    space = ActionSpace([Linear([0], 0.005, period=TURN)])
    codec = ActionCodec2(space, "numpy", codec_fps=10)
    assert codec.measure_error(wrapped(SPIN[:20]), [2.9], fps=20).max() < 2
    with pytest.raises(ActionCodec2Error, match="direction is lost"):
        codec.encode(wrapped(2.0 * np.arange(1, 9)[:, None]), [0.0], fps=20)


@pytest.mark.parametrize("anchor", [None, 0])
def test_an_executor_goes_on_round_while_the_state_wraps(backend, anchor):
    codec = codec_of(backend, anchor=anchor)
    codec.fit([wrapped(SPIN)], fps=10, horizon=10, vocab_size=200, progress=False)
    assert codec.fit_summary.top_speed[0] < 0.08
    executor, sent = codec.executor(10, SPIN[0], blend=0), []
    for first in range(1, 281, 10):
        state = wrapped(SPIN[first - 1])
        plan = executor.begin(state)
        for token in codec.encode(wrapped(SPIN[first : first + 10]), state)[0]:
            plan.push(token)
        plan.finish()
        sent += [executor.next_frame() for _ in range(10)]
    assert np.abs(sent - SPIN[1:281]).max() <= 0.005
    assert executor.clamped_ticks == 0


@pytest.mark.parametrize("mode", ["delta", "velocity", "absolute"])
@pytest.mark.parametrize("tolerance", [0.001, 0.006, 0.05])
def test_values_on_the_grid_decode_exactly(backend, mode, tolerance):
    keys = (np.random.default_rng(0).integers(-3, 4, (200, 1)) * 0.01).astype(np.float32)
    codec = ActionCodec2(ActionSpace([Linear([0], tolerance, mode, quantum=0.01)]), backend)
    assert np.array_equal(codec.decode(codec.encode(keys, [0.0]), 200, [0.0])[0], keys)
    assert codec.measure_error(keys * 0.77, [0.0]).max() <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"period": 0.05}, "over 8 tolerances"),
        ({"period": -1}, "period is -1"),
        ({"period": 360, "mode": "velocity"}, "period is for the modes"),
        ({"period": 360, "limits": (0, 1)}, "end stops"),
        ({"quantum": 1, "primitives": "waypoint"}, "quantum sets the spacing"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ActionCodec2Error, match=message):
        Linear([0], 0.01, **options)


def test_a_grid_keeps_its_steps_among_ramps():
    space = ActionSpace([Linear([0], 0.01, "delta"), Linear([1], 0.01, "delta", quantum=0.03)])
    codec, steps = ActionCodec2(space, "numpy", primitives="ramp"), np.float32([[0.02, 0.03]] * 9)
    assert [part.primitives for part in codec.action_space.components] == ["ramp", "step"]
    assert np.array_equal(codec.decode(codec.encode(steps), 9)[0, :, 1], steps[:, 1])


def test_the_options_are_saved_only_if_set():
    space = ActionSpace([Linear([0], 0.01), Linear([1], 0.01, period=360, quantum=1)])
    plain, _ = space.to_dict()["components"]
    assert not {"period", "quantum"} & set(plain)
    assert ActionSpace.from_dict(space.to_dict()) == space
