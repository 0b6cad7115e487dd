import threading
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from actioncodec2 import (
    ActionCodec2,
    ActionCodec2Error,
    ActionSpace,
    Levels,
    Linear,
    Rotation,
    sample,
)
from tests.motion import positions, wander
from tests.small_codecs import FPS, SPACES, chunk_of, recordings, small_codec

RAMP = np.arange(1, 401)[:, None] * 0.05


def fill(plan, row):
    for token in row:
        plan.push(token)
    plan.finish()


def planned(codec, executor, actions, state=None):
    plan = executor.begin(state)
    before = {"previous_first_order": plan.previous_first_order}
    fill(plan, codec.encode(actions, plan.current_state, **before)[0])
    return plan


def run(executor, ticks):
    return np.array([executor.next_frame() for _ in range(ticks)], np.float64)


def unbounded(*parts, backend="auto", horizon=20, state=None, **options):
    codec = ActionCodec2(ActionSpace(parts), backend)
    state = np.zeros(codec.action_space.width) if state is None else state
    return codec, codec.executor(horizon, state, margin=None, **options)


@cache
def fitted(mode="absolute", backend="auto"):
    """It saw positions from 0 to 2, and steps of 0.1."""
    there = np.arange(21.0)[:, None] / 10
    episode = np.concatenate([there, there[::-1]])
    episode = np.diff(episode, axis=0) if mode == "delta" else episode
    codec = ActionCodec2(ActionSpace([Linear([0], 0.005, mode)]), backend)
    return codec.fit([episode], 30, 10, 100, progress=False)


def with_summary(codec, **changes):
    definition = codec.engine.definition
    return codec.with_definition(replace(definition, fit=replace(definition.fit, **changes)))


@pytest.mark.parametrize("name", SPACES)
def test_a_plan_that_is_on_time_plays_as_it_decodes(name, backend):
    codec = small_codec(name, backend)
    chunk, state = chunk_of(codec)
    executor, (row,) = codec.executor(10, state, fps=FPS), codec.encode(chunk, state, fps=FPS)
    fill(executor.begin(state), row)
    assert run(executor, 10) == pytest.approx(codec.decode(row, 10, state, fps=FPS)[0], abs=1e-6)
    assert (executor.ticks, executor.late_ticks, executor.clamped_ticks) == (10, 0, 0)


@pytest.mark.parametrize("mode", ["absolute", "offset", "delta", "acceleration", "velocity"])
@pytest.mark.parametrize("delay", [0, 5])
def test_late_plans_replay_a_demonstration_with_no_pause(mode, delay, backend):
    """Each plan codes the demonstration from the tick at which it begins."""
    path = np.concatenate([np.zeros((12, 2)), wander(np.random.default_rng(0), 250, 2)])
    path[12:] -= path[12]
    order = {"delta": 1, "acceleration": 2}.get(mode, 0)
    recorded = np.diff(path, order, axis=0, prepend=np.zeros((order, 2)))
    codec = ActionCodec2(ActionSpace([Linear([0, 1], 0.005, mode)]), backend)
    codec.fit([recorded], 30, 20, 150, progress=False)
    executor, commands = codec.executor(20, [0, 0]), []
    for tick in range(240):
        if tick % 10 == 0:
            plan = executor.begin()
            state, step = plan.current_state, plan.previous_first_order
            before = [state - step, state][2 - order :] if order else np.zeros((0, 2))
            chunk = np.diff(path[tick : tick + 20], order, axis=0, prepend=before)
            chunk = chunk - state * (mode == "offset")
            (row,) = codec.encode(chunk, state, previous_first_order=step)
        if tick % 10 == (delay if tick >= 10 else 0):
            fill(plan, row)
        commands.append(executor.next_frame())
    assert (executor.late_ticks, executor.clamped_ticks) == (0, 0)
    assert np.abs(positions(commands, mode) - path[:240]).max() <= 0.005


def test_a_real_demonstration_replays_with_late_plans(test_data):
    corpus = np.load(test_data / "corpora/so101_cup.npz")
    episodes, states = (
        np.split(corpus[key], corpus["episode_ends"][:-1]) for key in ("actions", "state")
    )
    codec = ActionCodec2(ActionSpace.infer(episodes)).fit(
        episodes[:8], 30, states=states[:8], progress=False
    )
    actions, observed = episodes[0], states[0]
    executor, commands = codec.executor(30, observed[0]), []
    for tick in range(len(actions) - 30):
        if tick % 15 == 0:
            plan = executor.begin(observed[tick])
            (row,) = codec.encode(actions[tick : tick + 30], observed[tick])
        if tick % 15 == (5 if tick >= 15 else 0):
            fill(plan, row)
        commands.append(executor.next_frame())
    assert executor.late_ticks == 0
    assert (np.abs(commands - actions[:-30])[10:] <= codec.action_space.tolerances).all()


@pytest.mark.parametrize("mode", ["absolute", "delta"])
@pytest.mark.parametrize("delay", [0, 3])
def test_a_change_of_plan_is_spread_over_the_blend(mode, delay, backend):
    codec, executor = unbounded(Linear([0], 0.001, mode), backend=backend)
    planned(codec, executor, np.zeros((20, 1)))
    first = run(executor, 2)
    plan, jump = executor.begin(), np.ones((20, 1)) if mode == "absolute" else np.eye(20, 1)
    meanwhile = run(executor, delay).reshape(-1, 1)
    fill(plan, codec.encode(jump, plan.current_state)[0])
    places = positions(np.concatenate([first, meanwhile, run(executor, 6)]), mode)[:, 0]
    assert places == pytest.approx([0] * (2 + delay) + [0.2, 0.4, 0.6, 0.8, 1, 1], abs=0.003)


@pytest.mark.parametrize(
    "part",
    [Linear([0], 0.005, "velocity"), Linear([0], 0.005), Rotation(range(3), 0.005)],
    ids=["velocity", "position", "rotation"],
)
def test_a_blend_goes_nowhere_that_neither_plan_does(part, backend):
    """The new plan's move is over before it arrives, so nothing asks for any motion."""
    codec, executor = unbounded(part, backend=backend)
    actions = np.zeros((20, len(part.columns)))
    planned(codec, executor, actions)
    plan, actions[:2, 0] = executor.begin(), 0.2
    run(executor, 2)
    fill(plan, codec.encode(actions, plan.current_state)[0])
    assert np.abs(run(executor, 6)).max() <= (0 if part.mode == "velocity" else 0.005)


@pytest.mark.parametrize("name", SPACES)
def test_a_plan_that_the_robot_held_for_plays_from_its_first_frame(name, backend):
    codec = small_codec(name, backend)
    chunk, state = chunk_of(codec)
    prompt, late = (codec.executor(10, state, fps=FPS, blend=0) for _ in range(2))
    planned_row = codec.encode(chunk, state, fps=FPS)[0]
    fill(prompt.begin(state), planned_row)
    plan = late.begin(state)
    run(late, 7)
    fill(plan, planned_row)
    assert run(late, 10) == pytest.approx(run(prompt, 10), abs=1e-6)
    assert (late.ticks, late.late_ticks) == (17, 7)


def test_it_holds_after_a_cut_and_then_raises(backend):
    parts = Linear([0], 0.01), Linear([1], 0.01, "delta"), Linear([2], 0.01, "velocity")
    codec, executor = unbounded(*parts, Levels([3], [0, 1]), backend=backend, max_late_ticks=4)
    plan, actions = executor.begin(), np.hstack([RAMP, RAMP, RAMP, RAMP > 0])[:20]
    moved = sum(len(plan.push(token)) for token in codec.encode(actions, np.zeros(4))[0][:12])
    plan.abort()
    assert plan.truncated and not len(plan.push(0)) and not len(plan.finish())
    commands = run(executor, moved + 4)
    assert moved and commands[moved - 1].all()
    assert (commands[moved:] == commands[moved - 1] * [1, 0, 0, 1]).all()
    with pytest.raises(ActionCodec2Error, match="No plan has had a frame for 4 ticks"):
        executor.next_frame()
    planned(codec, executor, actions)
    assert executor.next_frame()[2] > 0 and executor.late_ticks == 4


def test_a_row_that_max_tokens_ends_is_not_played_as_whole():
    codec, executor = unbounded(Linear([0], 0.01), max_tokens=3)
    plan = executor.begin()
    fill(plan, codec.encode(RAMP[:20] ** 2, [0])[0][:3])
    run(executor, 20)
    assert plan.truncated and 0 < executor.late_ticks < 20


def test_a_blocked_gripper_keeps_its_command_between_plans():
    codec, executor = unbounded(Linear([0], 0.001), Levels([1], [0, 1]), state=[1, 1])
    planned(codec, executor, np.tile([0.22, 0], (20, 1)))
    last = run(executor, 20)[-1]
    executor.begin(current_state=[0.6, 0.6])
    assert (run(executor, 3) == last).all()


def test_an_unknown_level_is_needed_only_to_hold():
    codec, executor = unbounded(Levels([0], [0, 1]), state=[0.6])
    with pytest.raises(ActionCodec2Error, match="no level to hold.*last_command"):
        executor.next_frame()
    planned(codec, executor, np.ones((20, 1)))
    assert (run(executor, 22) == 1).all()
    assert codec.executor(20, [0.6], last_command=[0]).next_frame() == 0


def test_commands_keep_to_what_fit_saw(backend):
    codec = fitted(backend=backend)
    executor = codec.executor(40, [1.0])
    assert np.ravel(executor.bounds) == pytest.approx([-0.205, 2.205, 0.12])
    planned(codec, executor, np.full((40, 1), 4.0))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        commands = run(executor, 40)[:, 0]
    assert commands == pytest.approx(np.minimum(1 + 0.12 * np.arange(1, 41), 2.205))
    assert executor.clamped_ticks == executor.clamped[0] == 40
    assert codec.executor(40, [1.0], margin=1).bounds.high == pytest.approx(4.005)
    assert codec.executor(40, [1.0], fps=60).bounds.top_speed == pytest.approx(0.065)
    free = codec.executor(40, [1.0], margin=None)
    planned(codec, free, np.full((40, 1), 4.0))
    assert free.next_frame() == pytest.approx(4, abs=0.005)


def test_a_clamped_increment_is_made_up_later(backend):
    codec = fitted("delta", backend)
    executor = codec.executor(10)
    planned(codec, executor, np.eye(10, 1) * 0.3)
    assert run(executor, 4)[:, 0] == pytest.approx([0.12, 0.12, 0.06, 0], abs=0.005)


def test_a_clamped_acceleration_settles(backend):
    wave = 0.002 * np.cos(np.arange(200)[:, None] / 10)
    codec = ActionCodec2(ActionSpace([Linear([0], 0.0001, "acceleration")]), backend)
    executor = codec.fit([wave], 30, 40, 100, progress=False).executor(100)
    planned(codec, executor, (np.eye(100, 1) - np.eye(100, 1, -1)) * 0.1)
    commands = run(executor, 100)
    assert np.abs(commands).max() <= executor.bounds.high[0] * 1.0001 < 0.003
    assert positions(commands, "acceleration")[40:] == pytest.approx(0.1, abs=0.0002)


@pytest.mark.parametrize(
    "part", [Linear([0], 1e-4, "acceleration", scale=2), Rotation(range(3), 1e-4, "acceleration")]
)
def test_accelerations_count_from_an_observed_speed(part, backend):
    """The robot was pushed, and the plan lets it coast."""
    codec, executor = unbounded(part, backend=backend, horizon=5)
    step = np.eye(1, len(part.columns))[0] * 0.002
    plan = executor.begin(previous_first_order=step)
    fill(plan, codec.encode(np.zeros((5, len(step))), previous_first_order=step)[0])
    assert np.abs(run(executor, 5).cumsum(axis=0)).max() <= 2e-4
    assert executor.next_frame() * part.scale == pytest.approx(-step, abs=2e-4)


@pytest.mark.parametrize("options", [{}, {"order": 2}, {"max_step": 0.5}])
def test_only_rows_that_a_release_fitted_from_rest_are_refused(options):
    codec = ActionCodec2(ActionSpace([Linear([0], 0.001, "acceleration", **options)]))
    codec.fit([0.002 * np.cos(RAMP)], 30, 10, 100, progress=False)
    older = with_summary(codec, envelope=None)
    assert codec.executor(10).next_frame() == 0
    assert older.executor(10, previous_first_order=[0]).next_frame() == 0
    if options:
        assert older.executor(10).next_frame() == 0
    else:
        with pytest.raises(ActionCodec2Error, match="from rest.*Fit and train again"):
            older.executor(10)


def test_limits_on_increments_hold_across_plans_and_follow_the_observed_state():
    codec, executor = unbounded(Linear([0], 0.01, "delta", scale=2, limits=(-1, 1)), horizon=4)
    push = codec.encode(np.full((4, 1), 0.1), [0])[0]
    for _ in range(3):
        fill(executor.begin(), push)
        run(executor, 4)
    assert executor.begin().current_state == pytest.approx(1, abs=0.001)
    fill(executor.begin([0.5]), push)
    assert 2 * run(executor, 4).sum() == pytest.approx(0.5, abs=0.001)


def test_it_refuses_to_run_with_nothing_to_bound_it():
    older = with_summary(fitted(), top_speed=None, envelope=None)
    unfitted = ActionCodec2(fitted().action_space)
    for codec, cause in ((unfitted, "was not fitted"), (older, "before top speeds")):
        with pytest.raises(ActionCodec2Error, match=rf"columns \[0\].*{cause}.*top_speed="):
            codec.executor(5, [0])
        for options, first in (({"top_speed": 0.25}, 0.25), ({"margin": None}, 2)):
            executor = codec.executor(5, [0], **options)
            executor.begin().play(np.full((5, 1), 2.0))
            assert executor.next_frame() == first
    assert older.executor(5, [0], top_speed=[1]).bounds.high == pytest.approx(2.205)
    assert ActionCodec2("libero_v2").executor(5).bounds.high[:6].tolist() == [1] * 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margin": -1}, "margin is -1"),
        ({"margin": np.nan}, "margin"),
        ({"top_speed": 0}, "top_speed is 0"),
        ({"top_speed": [1, 1]}, "top_speed is"),
        ({"max_clamped_ticks": -1}, "max_clamped_ticks"),
        ({"blend": 1.5}, "blend"),
        ({"max_late_ticks": -1}, "max_late_ticks"),
        ({"current_state": [np.inf]}, "current_state"),
        ({"current_state": None}, "current_state is missing"),
        ({"last_command": [1, 2]}, "last_command has shape"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ActionCodec2Error, match=message):
        fitted().executor(5, **{"current_state": [1]} | options)


def test_a_refused_id_or_state_leaves_the_loop_running():
    codec, executor = unbounded(Linear([0], 0.01))
    plan = planned(codec, executor, RAMP[:20])
    plan.abort()
    assert not plan.truncated
    with pytest.raises(ActionCodec2Error, match="current_state"):
        executor.begin([np.nan])
    with pytest.raises(ActionCodec2Error, match="outside the vocabulary"):
        executor.begin().push(codec.vocab_size)
    assert run(executor, 20) == pytest.approx(RAMP[:20], abs=0.01)


def test_sample_fills_a_plan():
    codec, executor = unbounded(Linear([0], 0.01))
    script = [*codec.encode(RAMP[:20], [0])[0], codec.vocab_size]
    logits = np.eye(codec.vocab_size + 1)
    list(
        sample(
            lambda ids: logits[script[len(ids)]],
            executor.begin(),
            eos_token_id=script[-1],
            temperature=0,
        )
    )
    assert run(executor, 20) == pytest.approx(RAMP[:20], abs=0.01)


def test_plans_may_come_from_other_threads():
    codec = small_codec("joints")
    episode = recordings(codec.action_space)[0]
    executor = codec.executor(40, episode[0], max_late_ticks=None, max_clamped_ticks=None)
    done = threading.Event()

    def plan_for_ever():
        while not done.is_set():
            planned(codec, executor, episode[:40])

    threads = [threading.Thread(target=plan_for_ever) for _ in range(2)]
    for thread in threads:
        thread.start()
    commands = [episode[0]]
    try:
        while executor.ticks - executor.late_ticks < 200:
            commands.append(executor.next_frame())
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert (np.abs(np.diff(commands, axis=0)) <= executor.bounds.top_speed + 1e-6).all()
