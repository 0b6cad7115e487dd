"""A scripted policy and a robot for the controller, on the benchmark's simulated clock."""

import numpy as np

from actioncodec2 import ActionCodec2, ActionSpace, Linear
from actioncodec2.control import PlanTerms

HORIZON, SPEED, STATE = 20, 0.01, "observation.state"


def steady_codec(mode="absolute", observed=True):
    """For one joint that moves by `SPEED` in each frame."""
    path = SPEED * np.arange(400.0)[:, None]
    actions = {"absolute": path + SPEED, "offset": path + SPEED}.get(
        mode, np.full_like(path, SPEED)
    )
    codec = ActionCodec2(ActionSpace([Linear([0], 0.001, mode)]))
    return codec.fit([actions], 50, HORIZON, 200, [path] if observed else None, progress=False)


class Steady:
    """Plans that motion, four frames at a time. `think(seconds)` passes its time."""

    def __init__(self, think, first=0.1, each=0.02, mode="absolute", starts_from=STATE):
        self.codec = steady_codec(mode, starts_from == STATE)
        self._think, self._delays, self._mode = think, (first, each), mode
        self._starts_from, self.seen, self.parts = starts_from, [], []

    def terms(self, observation):
        return PlanTerms(self.codec, HORIZON, 50, self._starts_from)

    def plan(self, observation):
        self.seen.append(observation)
        self.parts.append(0)
        chunk = np.full((HORIZON, 1), SPEED)
        if self._mode in ("absolute", "offset"):
            chunk = (
                chunk.cumsum(axis=0) + (self._mode == "absolute") * observation[self._starts_from]
            )
        for at in range(0, HORIZON, 4):
            self._think(self._delays[at > 0])
            yield chunk[:0]
            self.parts[-1] += 1
            yield chunk[at : at + 4]


class Scripted:
    """Its whole chunk is `script(observation)`, and takes 0.3 seconds."""

    def __init__(self, codec, starts_from, script, clock):
        self._terms = PlanTerms(codec, HORIZON, 50, starts_from)
        self._script, self._clock, self.seen = script, clock, []

    def terms(self, observation):
        return self._terms

    def plan(self, observation):
        self.seen.append(observation)
        chunk = self._script(observation)
        self._clock.think(0.3)
        yield chunk[:0]
        yield chunk
