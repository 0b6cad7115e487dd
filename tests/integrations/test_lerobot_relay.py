"""Chunks that pass through LeRobot's queue give the commands that an executor would have sent."""

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Warning, ActionSpace, Linear
from actioncodec2.control.controller import PlanTerms
from actioncodec2.keys import ANCHOR, STATE, STEP
from tests.adapter.adapters import refused
from tests.small_codecs import FPS, recordings, small_codec

pytest.importorskip("lerobot")

import torch
from lerobot.policies import ActionQueue, RTCConfig

from actioncodec2.integrations.lerobot import relay as relaying
from actioncodec2.integrations.lerobot.relay import Relay, begin, left_overs, new_executor

HORIZON = 16


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(relaying, "perf_counter", lambda: now[0])
    return now


def line(mode="absolute"):
    codec = ActionCodec2(ActionSpace([Linear([0], 0.002, mode)]))
    values = np.linspace(0, 2, 21) if mode != "delta" else np.linspace(-0.1, 0.1, 21)
    return codec.fit([values[:, None]], FPS, HORIZON, 128, progress=False)


def padded(frames):
    return np.pad(frames, ((0, HORIZON - len(frames)), (0, 0)), "edge")


def through_lerobot(terms, plans, state, every, foretold, late, clock=None, **bounds):
    """A plan is begun each `every` ticks, and arrives `late` ticks on. Also what each was shown."""
    relay, queue = Relay(terms, 0.1, **bounds), ActionQueue(RTCConfig())
    sent, shown = [], []
    for chunk in plans:
        before = queue.snapshot()
        old = None if before.model_actions is None else padded(before.model_actions.numpy())
        shown.append(relay.begin({STATE: state}, old, HORIZON))
        if old is not None:
            sent += [queue.get().numpy() for _ in range(late)]
            if clock:
                clock[0] += (late - 1) / FPS
        commands = torch.from_numpy(relay.finish(chunk, foretold))
        queue.merge(commands, commands, late, snapshot=before)
        sent += [queue.get().numpy() for _ in range(every - late * (old is not None))]
        if clock:
            clock[0] += (every - (late - 1) * (old is not None)) / FPS
    return np.array(sent), shown


def through_an_executor(terms, plans, state, every, late):
    """With a controller's blend: two thirds of the overlap."""
    executor, sent, shown = new_executor(terms, {STATE: state}, blend=every * 2 // 3), [], []
    for index, chunk in enumerate(plans):
        plan, seen = begin(executor, terms, {STATE: state})
        shown.append(seen)
        for tick in range(every):
            if tick == (late if index else 0):
                plan.play(chunk)
            sent.append(executor.next_frame())
    return np.array(sent), shown


@pytest.mark.parametrize("really_late", [3, 1])
@pytest.mark.parametrize(
    ("name", "starts_from"),
    [
        ("gripper", STATE),
        ("gripper", ANCHOR),
        ("base", ANCHOR),
        ("deltas", None),
        ("second order", ANCHOR),
        ("offset", STATE),
    ],
)
def test_the_commands_are_an_executors(name, starts_from, really_late):
    if name == "offset":
        codec, state = line("offset"), np.array([1.0])
        plans = [np.linspace(0, reach, HORIZON)[:, None] for reach in (0.5, -0.3, 0.2)]
    else:
        codec = small_codec(name)
        episode = recordings(codec.action_space)[0]
        state, plans = episode[4], [episode[first : first + HORIZON] for first in (5, 16, 20)]
    terms = PlanTerms(codec, HORIZON, FPS, starts_from)
    sent, shown = through_lerobot(terms, plans, state, 8, 3, really_late)
    expected, due = through_an_executor(terms, plans, state, 8, 3)
    np.testing.assert_allclose(sent, expected, atol=1e-4)
    for ours, theirs in zip(shown, due, strict=True):
        assert ours.keys() == theirs.keys()
        for key in ours.keys() & ({ANCHOR, STEP} if name == "second order" else {ANCHOR}):
            np.testing.assert_allclose(ours[key], theirs[key], atol=1e-4)


def test_a_plan_that_is_later_than_foretold_keeps_the_top_speed(clock):
    terms = PlanTerms(line(), HORIZON, FPS, STATE)
    plans = [np.full((HORIZON, 1), place) for place in (1.0, 2.0)]
    sent, _ = through_lerobot(terms, plans, [1.0], 8, 1, 5, clock)
    assert np.diff(sent, axis=0).max() < 0.115 and sent[12] == 1 and sent[13] > 1


def test_lerobots_padding_is_never_played():
    relay = Relay(PlanTerms(line("delta"), HORIZON, FPS, None), 0.1)
    relay.begin({}, None, HORIZON)
    first = relay.finish(np.linspace(0.01, 0.09, HORIZON)[:, None], 0)
    relay.begin({}, padded(first[-2:]), HORIZON)
    second = relay.finish(np.zeros((HORIZON, 1)), 9)
    assert np.array_equal(second[:2], first[-2:]) and (second[2:] <= 0).all()


def test_a_plan_never_counts_from_a_chunk_that_lerobot_threw_away():
    relay, rising = Relay(PlanTerms(line(), HORIZON, FPS, ANCHOR), 0.1), np.c_[:HORIZON] / 20
    relay.begin({STATE: [1.0]}, None, HORIZON)
    kept = relay.finish(1 + rising, 0)
    relay.begin({}, padded(kept[4:]), HORIZON)
    relay.finish(1 - rising, 1)
    assert relay.begin({}, padded(kept[10:]), HORIZON)[ANCHOR] == pytest.approx(kept[9], abs=0.051)


def test_a_plan_that_has_come_to_rest_is_continued_from_where_it_rests(clock):
    terms = PlanTerms(line(), HORIZON, FPS, ANCHOR)
    stopping = padded(np.linspace(1, 1.24, 4)[:, None])
    sent, shown = through_lerobot(terms, [stopping] * 2, [1.0], 8, 2, 2, clock)
    assert shown[1][ANCHOR] == pytest.approx(sent[7]) and sent[7] == pytest.approx(1.24)
    assert shown[1][STEP] == pytest.approx(0)


def test_a_robot_at_rest_stays_there_until_the_new_plan_is_due():
    terms = PlanTerms(line(), HORIZON, FPS, STATE)
    plans = [np.full((HORIZON, 1), place) for place in (1.0, 1.3)]
    sent, _ = through_lerobot(terms, plans, [1.0], 10, 4, 4)
    assert (sent[:14] == 1).all() and np.diff(sent, axis=0).max() < 0.07
    assert sent[-1] == pytest.approx(1.3)


def test_a_long_clamp_raises_but_one_in_frames_that_are_never_played_does_not(clock):
    terms, wild = PlanTerms(line(), HORIZON, FPS, STATE), np.full((HORIZON, 1), 5.0)
    with refused("clamped for over 20 ticks"):
        through_lerobot(terms, [wild] * 5, [2.0], 8, 2, 2, clock, max_clamped_ticks=20)
    wild[:10] = 2
    sent, _ = through_lerobot(terms, [wild] * 9, [2.0], 8, 2, 2, clock, max_clamped_ticks=20)
    assert (sent == 2).all()


def test_left_overs_that_are_too_few_or_of_another_shape_are_never_silent():
    relay = Relay(PlanTerms(line(), HORIZON, FPS, STATE), 0.1)
    relay.begin({STATE: [1.0]}, np.ones((3, 1)), HORIZON)
    with pytest.warns(ActionCodec2Warning, match="5 ticks late"):
        relay.finish(np.ones((HORIZON, 1)), 5)
    with refused(r"must be \(1, frames, 3\)"):
        left_overs(torch.zeros(4, 2), 1, 3)
