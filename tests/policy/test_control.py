"""A policy's plan as a stream, and through a controller."""

import threading

import numpy as np
import pytest

from actioncodec2.control import Controller
from tests.policy.backbones import items_for, new_policy, train


@pytest.fixture(scope="module")
def learnt():
    policy, items = new_policy(), items_for()
    train(policy, items)
    return policy, items[2], {key: items[2][key] for key in ("task", "current_state")}


def test_a_plan_comes_in_parts_that_make_up_the_chunk(learnt):
    policy, _, observation = learnt
    parts = list(policy.plan(observation, temperature=0))
    assert sum(len(part) > 0 for part in parts) > 1
    wanted = policy.act(observation, temperature=0)
    np.testing.assert_allclose(np.concatenate(parts), wanted, atol=1e-6)


def test_a_lone_row_is_greedy_unless_a_temperature_is_given(learnt, monkeypatch):
    policy, _, observation = learnt
    write, used = policy.actions.write, []

    def watched(*arguments, **options):
        used.append(options["temperature"])
        return write(*arguments, **options)

    monkeypatch.setattr(policy.actions, "write", watched)
    policy.act(observation, 1)
    list(policy.plan(observation, 1))
    policy.act(observation, 1, temperature=0.1)
    policy.act(observation, 2)
    assert used == [0, 0, 0.1, 0.7]


def test_a_stream_that_is_left_restores_training_mode(learnt):
    policy, _, observation = learnt
    stream = policy.train().plan(observation)
    next(stream)
    stream.close()
    assert policy.backbone.training


def test_a_controller_commands_what_the_policy_learnt(learnt):
    policy, item, observation = learnt
    before, commands = set(threading.enumerate()), []
    with Controller(policy, max_overlap=0, margin=None) as controller:
        for _ in item["actions"]:
            commands.append(controller.step(observation))
            for thread in set(threading.enumerate()) - before:
                thread.join()
    assert (
        np.abs(np.array(commands) - item["actions"]) <= policy.codec.action_space.tolerances
    ).all()
    assert controller.held_ticks == 0
