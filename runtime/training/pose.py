"""Where a row has taken the robot, on the scale of the data that the codec was fitted on."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, require_finite
from ..codec import ActionCodec2
from ..engine.arguments import read_start
from ..errors import ActionCodec2Error
from ..spaces.linear import Linear

# A column's range is this many units wide, which gives usual data a spread of about 1.
_UNITS = 4
# In tolerances. The noise of a column that never moved is not blown up past this range.
_LEAST_RANGE = 16


class Pose:
    """Adds a row's moves to the state that it starts from.

    A demonstrator's next move depends on where the arm is, and hardly on where the chunk began. A
    policy that is told the place learns that once, and not afresh for each frame of a chunk.

    Attributes:
        columns: The first-order `Linear` positions that count from the state. An unfitted codec
            knows no range, and so has none.
    """

    def __init__(self, codec: ActionCodec2) -> None:
        space, fit = codec.action_space, codec.fit_summary
        self._width = space.width
        self.columns: list[int] = []
        self._middle, self._unit, self._tolerance, self._turn = np.zeros((4, 0))
        parts = [
            part
            for part in space.moving
            if isinstance(part, Linear) and part.is_position and part.order == 1
            if part.needs_state or part.mode == "offset"
        ]
        if fit is None or not parts:
            return
        self.columns = [column for part in parts for column in part.columns]
        scales, seen = np.concatenate([part.scale for part in parts]), fit.envelope or fit
        low, high = np.array([seen.low, seen.high])[:, self.columns]
        self._tolerance = space.tolerances[self.columns] / scales
        self._middle = (low + high) / 2
        self._unit = np.maximum(high - low, _LEAST_RANGE * self._tolerance) / _UNITS
        self._turn = np.array([part.period or 0 for part in parts for _ in part.columns]) / scales

    @property
    def scaling(self) -> list[list[float]]:
        """Each column's middle and unit. They come from the fit, which no fingerprint covers."""
        return [self._middle.tolist(), self._unit.tolist()]

    def origins(self, current_state: Any, batch: int) -> Floats:
        """Its columns (batch, n) of one state (D,), or of one for each row."""
        if not self.columns:
            return np.zeros((batch, 0))
        if current_state is None:
            raise ActionCodec2Error(
                "The decoder's state says where the robot is, so pass current_state=, which the "
                "rows count from."
            )
        states: Any = read_start(current_state, None, batch, self._width).state
        require_finite("current_state", states, ("row", "column"))
        return np.asarray(states[:, self.columns])

    def __call__(self, origins: Floats, moves: Floats) -> NDArray[np.float32]:
        """The places (..., n) after `moves` (..., D), in tolerances, from `origins` (..., n)."""
        offsets = origins + moves[..., self.columns] * self._tolerance - self._middle
        if self._turn.any():
            offsets -= self._turn * np.rint(offsets / np.where(self._turn, self._turn, np.inf))
        return np.asarray(_UNITS * np.arcsinh(offsets / self._unit / _UNITS), np.float32)
