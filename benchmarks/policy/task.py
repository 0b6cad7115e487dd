"""What a policy learns from, how long it is given, and how it is asked to act."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from actioncodec2 import ActionSpace, Linear

from ..protocol import Array, Episode

Indices = NDArray[np.int64]
# Observations (B, features), anchors (B, D) and which rollouts they belong to (B,) -> the commands
# (B, frames, D) to run before it is asked again. NaN ends a rollout, which then scores 0.
Actor = Callable[[Array, Array, Indices], Array]


@dataclass(frozen=True)
class Budget:
    horizon: int
    steps: int
    batch_size: int
    trials: int  # Starts of the simulator, or held-out chunks.


@dataclass(frozen=True)
class Demonstrations:
    """Frames are numbered through all the episodes, one after another.

    Attributes:
        observe: Frames (B,), and the possibly noisy anchors (B, D) that the robot believes it is
            at -> the observations (B, features).
    """

    episodes: list[Episode]
    space: ActionSpace
    observe: Callable[[Indices, Array], Array]
    fps: float | None = None

    @property
    def states(self) -> list[Array] | None:
        return [e.states for e in self.episodes if e.states is not None] or None


class Task(Protocol):
    budget: Budget
    data: Demonstrations
    metric: str
    is_closed_loop: bool

    def score(self, actor: Actor, starts: range) -> list[float]:
        """A figure for each start, or for each held-out episode."""

    def yardsticks(self) -> dict[str, list[float]]:
        """The same figures for actions that come from no policy."""


def positions(tolerance: Array) -> ActionSpace:
    """Absolute columns with these tolerances, (D,)."""
    return ActionSpace([Linear(range(len(tolerance)), tolerance.tolist())])
