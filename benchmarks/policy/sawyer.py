"""Meta-World's Sawyer arm, whose actions are increments of its hand and a gripper command.

Its scripted experts give the demonstrations. An increment of 1 asks for one centimetre.
"""

from __future__ import annotations

import warnings
from functools import cache
from typing import Any

import metaworld
import numpy as np
from metaworld.policies import ENV_POLICY_MAP

from actioncodec2 import ActionSpace, Levels, Linear

from ..protocol import Array, Episode
from .closed_loop import roll_out
from .task import Actor, Budget, Demonstrations

SPACE = ActionSpace([Linear(range(3), 0.25, "delta", max_action=1), Levels([3], [0, 1])])
FRAMES = 120
EPISODES = 50
# The demonstrations' starts, which neither tuning nor the final rollouts use.
DEMONSTRATED = range(5000, 5000 + EPISODES)
# Frames that a demonstration goes on for after it has succeeded.
_AFTER = 8
# Meta-World makes 50 starts from a seed. An environment is slow to make, so a few are used in turn.
_PER_SEED, _AT_ONCE = 50, 10


@cache
def _benchmark(name: str, seed: int) -> Any:
    make: Any = metaworld.MT1
    return make(name, seed=seed)


@cache
def _environment(name: str, number: int) -> Any:
    return _benchmark(name, DEMONSTRATED[0] // _PER_SEED).train_classes[name]()


class Arm:
    """One rollout of the task `name`. It takes over the environment `number`."""

    def __init__(self, name: str, start: int, number: int) -> None:
        self._env, self.succeeded, self._grip = _environment(name, number), False, 0.0
        self._env.set_task(_benchmark(name, start // _PER_SEED).train_tasks[start % _PER_SEED])
        self.state, _ = self._env.reset()

    def sense(self) -> tuple[Array, Array]:
        """The ways from the hand to the goal and to the object, and the hand's own state, (13,)."""
        hand, thing, before, goal = (self.state[at : at + 3] for at in (0, 4, 18, 36))
        observation = np.concatenate([goal - hand, thing - hand, hand - before, self.state[:4]])
        return observation, np.array([0, 0, 0, self._grip])

    def step(self, action: Array) -> None:
        self.state, _, _, _, info = self._env.step(action.clip(-1, 1))
        self._grip, self.succeeded = action[3], self.succeeded or bool(info["success"])


def demonstrate(name: str, start: int) -> tuple[Array, Array, bool]:
    """The expert's actions (T, 4) and observations (T, 13), and whether it succeeded."""
    experts: Any = ENV_POLICY_MAP
    arm, expert, left = Arm(name, start, 0), experts[name](), _AFTER
    frames: list[tuple[Array, Array]] = []
    while left and len(frames) < FRAMES:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Constant.s. may be too high")
            action = expert.get_action(arm.state.copy()).clip(-1, 1)
        frames.append((action, arm.sense()[0]))
        arm.step(action)
        left -= arm.succeeded
    actions, observations = map(np.array, zip(*frames, strict=True))
    return actions, observations, arm.succeeded


class Sawyer:
    """`name` is Meta-World's, such as "pick-place-v3"."""

    metric, is_closed_loop = "success", True

    def __init__(self, name: str, budget: Budget) -> None:
        self._name, self.budget = name, budget
        shown = [demonstrate(name, start) for start in DEMONSTRATED]
        self._expert = [float(succeeded) for _, _, succeeded in shown]
        seen = np.concatenate([observations for _, observations, _ in shown])
        episodes = [Episode(actions, None) for actions, _, _ in shown]
        self.data = Demonstrations(episodes, SPACE, lambda frames, _: seen[frames], fps=80)

    def score(self, actor: Actor, starts: range) -> list[float]:
        scores: list[float] = []
        for first in range(0, len(starts), _AT_ONCE):
            some = starts[first : first + _AT_ONCE]
            arms = [Arm(self._name, start, number) for number, start in enumerate(some)]
            scores += roll_out(actor, arms, FRAMES, first)
        return scores

    def replay(self, actor: Actor) -> list[float]:
        """The scores from the demonstrations' own starts."""
        return self.score(actor, DEMONSTRATED)

    def yardsticks(self) -> dict[str, list[float]]:
        return {"the demonstrations": self._expert}
