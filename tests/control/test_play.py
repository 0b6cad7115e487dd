"""A decoded chunk, such as a consensus, in an executor."""

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Levels
from tests.small_codecs import FPS, SPACES, chunk_of, small_codec


def commands(executor):
    return np.array([executor.next_frame() for _ in range(10)])


@pytest.mark.parametrize("name", SPACES)
def test_playing_a_decoded_row_equals_pushing_its_ids(name):
    codec = small_codec(name)
    actions, state = chunk_of(codec)
    (row,) = codec.encode(actions, state, fps=FPS)
    pushed, played = (codec.executor(10, state, fps=FPS) for _ in range(2))
    plan = pushed.begin(state)
    for token in row:
        plan.push(token)
    plan.finish()
    played.begin(state).play(codec.decode([row], 10, state, fps=FPS, dtype="float64")[0])
    np.testing.assert_allclose(commands(played), commands(pushed), atol=1e-6)
    assert not played.late_ticks


def test_a_played_chunk_is_not_rounded_but_keeps_to_levels_and_bounds():
    codec = small_codec("gripper")
    actions, state = chunk_of(codec)
    executor, blurred = codec.executor(10, state, blend=0), actions + [0, 0, 0.2, 0]  # noqa: RUF005
    executor.begin(state).play(blurred)
    np.testing.assert_allclose(commands(executor), actions, atol=1e-6)
    executor.begin(state).play(np.add(actions, [100, 100, 0, 100]))
    assert (commands(executor) <= executor.bounds[1] + 1e-6).all() and executor.clamped_ticks == 10


@pytest.mark.parametrize(
    ("levels", "clear", "meant", "unclear"),
    [
        (Levels([0], [0, 1]), 0.2, 0, [0.5, 0.6, 0.3, 100]),
        (Levels([0], [0, 1], tolerance=0.5), 0.6, 1, [0.5, 0.51]),
        (Levels([0], [-1, 0, 1]), -0.8, -1, [0.5, -0.5]),
        (Levels([0], range(11)), 3.5, 3, [11]),
    ],
)
def test_a_value_between_levels_is_refused(levels, clear, meant, unclear):
    executor = ActionCodec2(ActionSpace([levels])).executor(10, [0])
    plan = executor.begin()
    for value in unclear:
        with pytest.raises(ActionCodec2Error, match=f"Frame 9 has {value} in column 0"):
            plan.play([[0]] * 9 + [[value]])
    plan.play([[clear]] * 10)
    assert (commands(executor) == meant).all()


def test_a_plan_takes_one_finite_chunk_or_else_a_row():
    codec = small_codec("joints")
    actions, state = chunk_of(codec)
    executor = codec.executor(10, state)
    plan = executor.begin(state)
    for bad, message in ((actions[:5], r"must be \(10, 3\)"), (actions * np.nan, "finite")):
        with pytest.raises(ActionCodec2Error, match=message):
            plan.play(bad)
    plan.play(actions)
    assert plan.ended and not plan.truncated
    started = executor.begin(state)
    started.push(0)
    for call in (lambda: plan.play(actions), lambda: plan.push(0), lambda: started.play(actions)):
        with pytest.raises(ActionCodec2Error, match="new"):
            call()
