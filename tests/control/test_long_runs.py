"""Faults that take many ticks to show."""

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Linear
from tests.control.test_executor import RAMP, fill, fitted, planned, run, unbounded


def run_cut_plans(frames):
    """A plan begins at every fifteenth tick, and is cut after so many frames."""
    codec, executor = unbounded(Linear([0], 0.01))
    (row,) = codec.encode(RAMP[:20] ** 2, [0])
    for _ in range(60):
        plan, ids, ready = executor.begin([0]), iter(row), 0
        while ready < frames:
            ready += len(plan.push(next(ids)))
        plan.abort()
        run(executor, 15)
    return executor


def test_plans_that_are_always_cut_are_a_dead_policy():
    with pytest.raises(ActionCodec2Error, match="for 50 ticks.*cut short"):
        run_cut_plans(1)
    assert run_cut_plans(12).late_ticks > 100


def test_a_slow_first_plan_is_forgiven():
    codec, executor = unbounded(Linear([0], 0.01))
    run(executor, 50)
    planned(codec, executor, RAMP[:20])
    run(executor, 70)
    assert executor.late_ticks == 100


@pytest.mark.parametrize(("beyond", "raises"), [(10, True), (9, True), (4, False)])
def test_a_long_clamp_stops_the_robot_and_then_raises(beyond, raises):
    executor, sent = fitted("velocity").executor(10), []
    chunk = np.where(np.arange(10) < beyond, 9.0, 1.0)[:, None]

    def drive():
        for tick in range(300):
            if tick % 10 == 0:
                executor.begin().play(chunk)
            sent.append(executor.next_frame()[0])

    if raises:
        with pytest.raises(ActionCodec2Error, match="column 0 clamped for over 50 ticks"):
            drive()
        assert 50 < len(sent) < 70 and sent[-1] == 0 and sent[-2] > 2
    else:
        drive()
        assert executor.clamped_ticks == 120


@pytest.mark.parametrize("sign", [1, -1])
def test_an_acceleration_brakes_in_time_for_a_limit(sign, backend):
    time = np.arange(400)[:, None] / 25
    part = Linear([0], 0.0001, "acceleration", limits=(-1, 1))
    codec = ActionCodec2(ActionSpace([part]), backend)
    codec.fit([0.0008 * np.cos(time)], 30, 20, 300, progress=False)
    executor = codec.executor(150, [0], max_clamped_ticks=None)
    executor.begin().play(np.full((150, 1), sign * 0.0008))
    commands = run(executor, 150)
    places = sign * commands.cumsum().cumsum()
    assert np.abs(commands).max() <= executor.bounds.high[0] * (1 + 1e-5)
    assert places.max() <= 1 and places[-40:] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("is_observed", [True, False])
def test_a_joint_spins_for_long_within_its_tolerance(is_observed):
    spin, horizon = np.arange(100_001.0)[:, None] * 0.4, 500
    angles = (spin + np.pi) % (2 * np.pi) - np.pi
    codec = ActionCodec2(ActionSpace([Linear([0], 0.001, period=2 * np.pi)]))
    codec.fit([angles[:1000]], 30, horizon, 200, progress=False)
    executor, sent = codec.executor(horizon, [0]), []
    for first in range(0, len(spin) - 1, horizon):
        plan = executor.begin(angles[first] if is_observed else None)
        fill(plan, codec.encode(angles[first + 1 :][:horizon], plan.current_state)[0])
        sent.append(run(executor, horizon))
    assert np.abs(np.concatenate(sent) - spin[1:]).max() <= 0.001
    narrow = codec.executor(horizon, [0], dtype="float32")
    with pytest.raises(ActionCodec2Error, match="wound past 524.*float32"):
        for first in range(0, 2000, horizon):
            narrow.begin(angles[first]).play(angles[first + 1 :][:horizon])
            run(narrow, horizon)
