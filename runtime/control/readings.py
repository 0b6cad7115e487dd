"""What a controller reads from an observation: where the robot is, and whether that can be so."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Floats, Reals, as_reals
from ..checks import show
from ..errors import ActionCodec2Error
from ..keys import STATE
from ..spaces.linear import Linear
from ..spaces.space import ActionSpace

# In ticks at top speed. It leaves room for a state that is read less often than commands are sent.
_LEAP = 10


def latest(observation: Mapping[str, Any], key: str) -> Reals:
    """A state (D,), which may be the last of a history."""
    if key not in observation:
        raise ActionCodec2Error(
            f"The observation has no {key!r}, but only {show(list(observation))}. The controller "
            "needs it to know where the robot is."
        )
    state: Reals = np.atleast_2d(as_reals(key, observation[key]))[-1]
    return state


def starting_key(
    space: ActionSpace, starts_from: str | None, observation: Mapping[str, Any], is_commanded: bool
) -> str | None:
    """The key that tells where an episode starts, or None if the last command or nothing does."""
    if starts_from == STATE or starts_from in observation:
        return starts_from
    if is_commanded or not (starts_from or any(part.is_position for part in space.moving)):
        return None
    if STATE not in observation or latest(observation, STATE).shape != (space.width,):
        raise ActionCodec2Error(
            f"The controller must know where the robot starts. Give the observation an {STATE!r} "
            f"in the action's {space.width} columns, or give the controller last_command."
        )
    return STATE


class LeapGuard:
    """Notices a robot that was moved by something else, for which the commands would be a leap.

    Args:
        top_speed: The executor's, (D,).
    """

    def __init__(self, space: ActionSpace, top_speed: Floats, state: Reals) -> None:
        self._space, self._before = space, state.copy()
        self._most = np.full(space.width, np.inf)
        for part in space.moving:
            if isinstance(part, Linear) and part.is_position and not part.period:
                at = list(part.columns)
                self._most[at] = _LEAP * top_speed[at] / np.abs(part.scale)

    def check(self, state: Reals) -> None:
        """Take this tick's observed state, (D,)."""
        if state.shape != self._before.shape:
            raise ActionCodec2Error(
                f"{STATE} has shape {state.shape}; it must be {self._before.shape}."
            )
        if (leapt := np.abs(state - self._before) > self._most).any():
            at = int(leapt.argmax())
            raise ActionCodec2Error(
                f"Since the last step, {self._space.label(at)} went from {self._before[at]:g} to "
                f"{state[at]:g}, which no command explains. If this is a new episode, or the robot "
                "was moved, call controller.reset() first. Otherwise check the sensor."
            )
        self._before = state.copy()
