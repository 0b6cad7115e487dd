"""The tasks and their budgets, which are the same for every tokenizer."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from .. import generated
from ..protocol import Array, Episode, Split, load_split, tolerances
from . import open_loop, pusht
from .task import Budget, Demonstrations

BUDGETS = {
    "pusht": Budget(horizon=10, steps=2000, batch_size=64, trials=200, temperature=0.5),
    "so101_leader": Budget(horizon=10, steps=600, batch_size=32, trials=600, temperature=0),
    "g1_humanoid": Budget(horizon=8, steps=600, batch_size=32, trials=300, temperature=0),
    "generated": Budget(horizon=6, steps=40, batch_size=16, trials=40, temperature=0.5),
}


class Task(Protocol):
    budget: Budget
    data: Demonstrations

    def score(self, actor: pusht.Actor, seed: int) -> list[float]:
        """A figure for each start, or for each held-out episode."""

    def yardsticks(self) -> dict[str, list[float]]:
        """The same figures for actions that come from no policy."""


class ClosedLoop:
    def __init__(self, folder: Path, budget: Budget) -> None:
        self._recorded = pusht.read(folder)
        self.budget, self.data = budget, pusht.demonstrations(self._recorded, budget.horizon)

    def score(self, actor: pusht.Actor, seed: int) -> list[float]:
        """Coverage. Each seed has starts of its own, which all tokenizers share."""
        count = self.budget.trials
        scores, _ = pusht.roll_out(actor, range(seed * count, (seed + 1) * count))
        return [float(score) for score in scores]

    def yardsticks(self) -> dict[str, list[float]]:
        from .simulator import rewards

        best = [float(rewards(states[:, 2:]).max()) for _, states in self._recorded]
        return {"the demonstrations": best}


class OpenLoop:
    def __init__(self, split: Split, budget: Budget) -> None:
        self.budget, self.data = budget, open_loop.demonstrations(split, budget.horizon)
        self.test = open_loop.held_out(split, budget.horizon, budget.trials)

    def score(self, actor: pusht.Actor, seed: int) -> list[float]:
        """RMSE in tolerances."""
        return self._errors(actor(self.test.observations, self.test.chunks.anchors))

    def yardsticks(self) -> dict[str, list[float]]:
        test, data = self.test, self.data
        guesses = open_loop.without_a_policy(test.observations, data.tolerance, data.horizon)
        anchors = test.chunks.anchors[:, None]
        return {name: self._errors(anchors + offsets) for name, offsets in guesses.items()}

    def _errors(self, actions: Array) -> list[float]:
        test = self.test
        squares = np.square((actions - test.chunks.actions) / self.data.tolerance)
        return [
            float(np.sqrt(squares[test.episodes == n].mean())) for n in np.unique(test.episodes)
        ]


def load_task(name: str, folder: Path, steps: int | None = None) -> Task:
    budget = replace(BUDGETS[name], steps=steps or BUDGETS[name].steps)
    if name == "pusht":
        return ClosedLoop(folder, budget)
    if name != "generated":
        return OpenLoop(load_split(folder, name), budget)
    episodes = [Episode(actions, None) for actions in generated.episodes(2000, 3, length=200)]
    training, test = episodes[:8], episodes[8:]
    return OpenLoop(Split(name, generated.FPS, training, test, tolerances(training)), budget)
