"""What a policy learns from, and how long it is given."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..protocol import Array, Chunks, Episode


@dataclass(frozen=True)
class Budget:
    horizon: int
    steps: int
    batch_size: int
    trials: int  # Starts of the simulator, or held-out chunks.
    temperature: float


@dataclass(frozen=True)
class Demonstrations:
    episodes: list[Episode]
    tolerance: NDArray[np.float64]
    chunks: Chunks
    observations: Array  # (chunks, features)

    @property
    def horizon(self) -> int:
        return int(self.chunks.actions.shape[1])
