"""Rollouts of simulated robots, many at a time, so that a policy is called in batches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ..protocol import Array
from .task import Actor


class Robot(Protocol):
    succeeded: bool

    def sense(self) -> tuple[Array, Array]:
        """What a policy observes, (features,), and the anchor of its next chunk, (D,)."""

    def step(self, action: Array) -> None:
        """Run one command, (D,)."""


def roll_out(actor: Actor, robots: Sequence[Robot], frames: int, first: int = 0) -> list[float]:
    """1 for each robot that succeeds within `frames`, else 0. Rollouts count from `first`."""
    running = list(range(len(robots)))
    while frames > 0 and (running := [at for at in running if not robots[at].succeeded]):
        observations, anchors = map(
            np.array, zip(*(robots[at].sense() for at in running), strict=True)
        )
        commands = actor(observations, anchors, first + np.array(running))[:, :frames]
        is_going = ~np.isnan(commands).any(axis=(1, 2))
        running = np.array(running)[is_going].tolist()
        for at, own in zip(running, commands[is_going], strict=True):
            for command in own:
                if not robots[at].succeeded:
                    robots[at].step(command)
        frames -= commands.shape[1]
    return [float(robot.succeeded) for robot in robots]
