"""What the primitives that draw straight lines along a column have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from ..arrays import Floats
from ..spaces.component import Start
from .steps import LinearDecoder, Steps


class Lines(Steps):
    """A line's speed depends on many atoms, so the decoder caps it, as at order 2."""

    @abstractmethod
    def _line(self, steps: Floats) -> Iterator[Floats]:
        """The position at each frame, (B, columns), with no regard for limits."""

    def follow(self, steps: Floats, start: Start) -> Iterator[Floats]:
        decoder, is_capped = LinearDecoder(self, start, len(steps)), np.isfinite(self.caps).any()
        for frame, along in enumerate(self._line(steps)):
            if is_capped:
                cap = self.caps[min(frame, 1)]
                yield decoder.advance(np.clip(along - decoder.position, -cap, cap), frame)
            else:
                yield np.clip(along, decoder.low, decoder.high)

    def decode(self, steps: Floats, start: Start) -> Floats:
        return np.stack(list(self.follow(steps, start)), axis=1)

    def speed_limits(self) -> Iterator[tuple[tuple[int, ...], float, float]]:
        return iter(())
