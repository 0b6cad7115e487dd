"""The controller keeps a robot moving beside a slow policy, and skips no motion."""

import subprocess
import sys
import threading

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Linear, Rotation
from actioncodec2.control import Controller
from actioncodec2.control.lead import best_lead
from benchmarks.clock import SimulatedWorker
from tests.control.simulated import SPEED, STATE, Scripted, Steady


def run(ticks=150, mode="absolute", first=0.1, each=0.02, starts_from=STATE, **options):
    """The robot's places, and the controller and the policy afterwards."""
    clock, places = SimulatedWorker(), [np.zeros(1)]
    policy = Steady(clock.think, first, each, mode, starts_from)
    with Controller(policy, worker=clock, **options) as controller:
        for _ in range(ticks):
            command = controller.step({STATE: places[-1]})
            places.append(command + (mode in ("delta", "velocity")) * places[-1])
            clock.tick(0.02)
    return np.ravel(places), controller, policy


@pytest.mark.parametrize("mode", ["absolute", "offset", "delta", "velocity"])
def test_it_plans_early_enough_never_to_hold(mode):
    starts_from = STATE if mode in ("absolute", "offset") else None
    places, controller, policy = run(mode=mode, starts_from=starts_from)
    np.testing.assert_allclose(np.diff(places), SPEED, atol=1e-5)
    assert (controller.ticks, controller.held_ticks, controller.clamped_ticks) == (150, 0, 0)
    assert len(policy.seen) == 15  # One for each half of the horizon.


@pytest.mark.parametrize("mode", ["absolute", "offset", "delta", "velocity"])
@pytest.mark.parametrize("max_overlap", [None, 0])
def test_a_robot_that_must_wait_leaps_over_nothing(mode, max_overlap):
    starts_from = STATE if mode in ("absolute", "offset") else None
    places, controller, _ = run(150, mode, 0.25, 0.02, starts_from, max_overlap=max_overlap)
    moves = np.diff(places)
    assert (np.abs(moves) < 1e-6).sum() == controller.held_ticks > 10
    np.testing.assert_allclose(moves[moves > 1e-6], SPEED, atol=1e-5)


def test_plans_that_overlap_for_long_are_blended_for_long():
    class Wavering(Steady):
        def plan(self, observation):
            ahead = 0.03 * (len(self.seen) % 2)
            return (frames + ahead for frames in super().plan(observation))

    def largest_jerk(**options):
        clock, places = SimulatedWorker(), [np.zeros(1)]
        with Controller(Wavering(clock.think), worker=clock, margin=None, **options) as controller:
            for _ in range(60):
                places.append(controller.step({STATE: places[-1]}))
                clock.tick(0.02)
        return np.abs(np.diff(np.ravel(places), 2)).max()

    assert largest_jerk() == largest_jerk(blend=6) < largest_jerk(blend=4)


def test_a_policy_that_starts_from_the_last_command_is_given_it():
    places, _, policy = run(starts_from="current_state")
    np.testing.assert_allclose(np.diff(places), SPEED, atol=1e-5)
    assert policy.seen[1]["current_state"] == pytest.approx([10 * SPEED], abs=1e-5)


def test_a_velocity_that_stutters_makes_all_its_motion():
    places, controller, _ = run(mode="velocity", first=0.02, each=0.12, starts_from=None)
    assert controller.held_ticks > 30
    assert places[-1] == pytest.approx(SPEED * (150 - controller.held_ticks), abs=1e-4)


@pytest.mark.parametrize("max_overlap", [None, 0])
@pytest.mark.parametrize(
    "part",
    [Linear(range(3), 0.001, "acceleration"), Rotation(range(3), 0.001, mode="acceleration")],
    ids=["line", "turn"],
)
def test_an_acceleration_neither_reverses_nor_overshoots_after_a_hold(part, max_overlap):
    speeds = 0.02 * np.sin(np.arange(400)[:, None] / 15) * [1, 0, 0]
    codec = ActionCodec2(ActionSpace([part]))
    codec.fit([np.diff(speeds, axis=0)], 50, 20, 400, progress=False)

    def speed_up(observation):
        now = observation["previous_first_order"][0]
        planned = np.minimum(now + 0.001 * np.arange(21), max(now, 0.015))
        return np.diff(planned)[:, None] * [1, 0, 0]

    clock, commands = SimulatedWorker(), []
    controller = Controller(
        Scripted(codec, None, speed_up, clock), max_overlap=max_overlap, worker=clock
    )
    for _ in range(110):
        commands.append(controller.step({})[0])
        clock.tick(0.02)
    made = np.cumsum(commands)
    assert controller.held_ticks > 10
    assert made.min() >= -1e-5 and made.max() == pytest.approx(0.015, abs=1e-4)


def test_a_policy_on_increments_is_shown_the_last_command_as_in_training():
    actions = np.stack([np.full(400, SPEED), 0.5 + 0.3 * np.sin(np.arange(400) / 20)], 1)
    codec = ActionCodec2(ActionSpace([Linear([0], 0.001, "delta"), Linear([1], 0.005)]))
    codec.fit([actions], 50, 20, 200, progress=False)
    clock = SimulatedWorker()
    policy = Scripted(codec, "current_state", lambda _: np.tile([SPEED, 0.5], (20, 1)), clock)
    controller = Controller(policy, worker=clock, replan_after=5)
    with pytest.raises(ActionCodec2Error, match="or give the controller last_command"):
        controller.step({STATE: np.zeros(7)})
    controller.reset(last_command=[0, 0.5])
    for _ in range(15):
        controller.step({STATE: np.zeros(7)})
        clock.tick(0.02)
    assert policy.seen[1]["current_state"] == pytest.approx([SPEED, 0.5])


def test_a_robot_that_was_moved_is_not_sent_back_and_a_pause_ends_the_plan():
    clock, place = SimulatedWorker(), [1.0]
    controller = Controller(Steady(clock.think), worker=clock)
    for _ in range(5):
        place = controller.step({STATE: place})
        clock.tick(0.02)
    clock.tick(60)
    assert controller.step({STATE: place}) == place and controller.held_ticks == 1
    for _ in range(2):
        with pytest.raises(ActionCodec2Error, match=r"went from 1.05 to 0.2.*controller.reset"):
            controller.step({STATE: [0.2]})
    with pytest.raises(ActionCodec2Error, match="is for the robot None"):
        controller.step({STATE: place, "robot": "other"})
    controller.reset()
    assert controller.step({STATE: [0.2]}) == pytest.approx([0.2 + SPEED])
    controller.close()
    with pytest.raises(ActionCodec2Error, match="was closed"):
        controller.step({STATE: [0.2]})


@pytest.mark.parametrize("option", ["samples", "fps"])
def test_an_option_that_is_not_the_executors_is_named(option):
    with pytest.raises(ActionCodec2Error, match=f"no option '{option}'"):
        Controller(Steady(print), **{option: 4}).step({STATE: [0.0]})


def test_frames_that_will_not_be_played_are_not_generated():
    places, controller, policy = run(first=0.02, each=0.06, replan_after=4)
    assert controller.held_ticks == 0 and max(policy.parts) < 4
    np.testing.assert_allclose(np.diff(places), SPEED, atol=1e-5)


@pytest.mark.parametrize(
    ("arrivals", "lead"),
    [(np.full(20, ticks), lead) for ticks, lead in [(0, 0), (4.2, 5), (12, 10), (17, 0)]]
    + [(6 + np.arange(20), 0)],
    ids=["at once", "soon", "late", "too late to gain much", "no faster than it plays"],
)
def test_plans_overlap_only_as_far_as_it_pays(arrivals, lead):
    assert best_lead([arrivals], 20, 10) == lead


def test_one_slow_plan_does_not_end_the_overlap():
    assert best_lead([np.full(20, 5), 6 + np.arange(20), *[np.full(20, 5)] * 3], 20, 10) == 5


class Gated(Steady):
    """On real threads: each plan but the first waits until the test lets it go on, or fails."""

    def __init__(self):
        super().__init__(lambda _: None)
        self.gate, self.threads, self.error = threading.Event(), [], None

    def plan(self, observation):
        self.threads.append(threading.current_thread())
        if len(self.threads) > 1:
            assert self.gate.wait(60)
        if self.error:
            raise self.error
        yield from super().plan(observation)


def step_until_error(controller, policy, state, commands):
    with pytest.raises(Exception) as caught:
        for _ in range(200):
            commands.append(controller.step({STATE: state})[0])
            state[:] = commands[-1]
            if len(policy.threads) == 1 or policy.gate.is_set():
                policy.threads[-1].join()
    return caught.value


def test_a_stalled_policy_gives_a_hold_and_then_an_error_and_its_late_plan_is_not_played():
    policy, state, commands = Gated(), np.zeros(1), []
    with Controller(policy, max_late_ticks=10) as controller:
        error = step_until_error(controller, policy, state, commands)
        assert isinstance(error, ActionCodec2Error) and "No plan has had a frame" in str(error)
        assert commands[0] == pytest.approx(SPEED) and set(commands[19:]) == {commands[19]}
        state[:] = 7  # The policy has its own copy.
        policy.gate.set()
        policy.threads[-1].join()
        assert len(policy.threads) == 2 and threading.current_thread() not in policy.threads
        assert policy.seen[1][STATE] < 1 and policy.parts[1] == 0
        assert controller.executor.next_frame() == commands[-1]


def test_a_new_episode_does_not_wait_for_ever_for_a_stuck_model(monkeypatch):
    monkeypatch.setattr("actioncodec2.control.controller._STOPPING_SECONDS", 0.01)
    policy = Gated()
    with Controller(policy, max_late_ticks=2) as controller:
        step_until_error(controller, policy, np.zeros(1), [])
        controller.reset()
        with pytest.raises(ActionCodec2Error, match="the model is stuck"):
            controller.step({STATE: [0.0]})
        policy.gate.set()


def test_a_failure_of_the_model_surfaces_in_step():
    policy, commands = Gated(), []
    policy.gate.set()
    with Controller(policy) as controller:
        commands.append(controller.step({STATE: [0.0]})[0])
        policy.threads[0].join()
        policy.error = MemoryError("no room")
        assert step_until_error(controller, policy, np.zeros(1), commands) is policy.error
        assert commands[-1] == commands[-2]
        policy.threads[-1].join()
        controller.reset()
        with pytest.raises(MemoryError):
            controller.step({STATE: [0.0]})
        policy.error = None
        assert controller.step({STATE: [1.0]}) == pytest.approx([1 + SPEED])
        assert controller.ticks == 1


@pytest.mark.parametrize(
    ("observation", "message"), [({}, "no 'observation.state'"), ([0.0], "pass a dict")]
)
def test_a_bad_observation_is_named(observation, message):
    with pytest.raises(ActionCodec2Error, match=message):
        Controller(Gated()).step(observation)


def test_it_needs_no_torch():
    script = (
        "import sys, actioncodec2.control; assert not {'torch', 'transformers'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
