"""gym-pusht's world and starts, stepped without its bookkeeping, which takes most of its time."""

from __future__ import annotations

import numpy as np
import shapely
from gym_pusht.envs.pusht import PushTEnv

from ..protocol import Array
from .pusht import GOAL, corners, observe

SUCCESS = 0.95

_GOAL = shapely.polygons(corners(GOAL))


class Table:
    def __init__(self, seed: int) -> None:
        self.env = PushTEnv()
        # It only counts contacts.
        self.env._handle_collision = lambda *_: None  # noqa: SLF001
        self.env.reset(seed=seed)

    def state(self) -> tuple[float, ...]:
        env = self.env
        return (*env.agent.position, *env.block.position, env.block.angle % (2 * np.pi))

    def push(self, to_x: float, to_y: float) -> tuple[float, ...]:
        """The state after one action, as `env.step` gives it."""
        env = self.env
        pusher, step, dt, k_p, k_v = env.agent, env.space.step, env.dt, env.k_p, env.k_v
        # Nothing can stop the pusher, so its place need not be read back between substeps.
        (x, y), (speed_x, speed_y) = pusher.position, pusher.velocity
        for _ in range(round(1 / (dt * env.control_hz))):
            speed_x += (k_p * (to_x - x) - k_v * speed_x) * dt
            speed_y += (k_p * (to_y - y) - k_v * speed_y) * dt
            pusher.velocity = speed_x, speed_y
            step(dt)
            x += speed_x * dt
            y += speed_y * dt
        return self.state()


class Pusher:
    """A table as a robot that is run one command at a time, until it covers enough of the goal."""

    def __init__(self, seed: int) -> None:
        self._table, self.succeeded = Table(seed), False
        self._now = self._before = np.array([self._table.state()])

    def sense(self) -> tuple[Array, Array]:
        return observe(self._now, self._before)[0], self._now[0, :2]

    def step(self, action: Array) -> None:
        state = self._table.push(*action.clip(0, 512).tolist())
        self._now, self._before = np.array([state]), self._now
        self.succeeded |= bool(rewards(self._now[:, 2:])[0] >= 1)


def rewards(poses: Array) -> Array:
    """gym-pusht's reward at block poses (..., 3): the goal's covered share over 0.95, up to 1."""
    distinct, inverse = np.unique(poses.reshape(-1, 3), axis=0, return_inverse=True)
    covered = shapely.area(shapely.intersection(shapely.polygons(corners(distinct)), _GOAL))
    reward = np.minimum(covered / _GOAL.area / SUCCESS, 1)
    return np.asarray(reward[inverse].reshape(poses.shape[:-1]))
