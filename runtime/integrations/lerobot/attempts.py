"""Generating again after a bad row, since any error ends LeRobot's whole run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from ...arrays import Reals
from ...errors import ActionCodec2Error, warn

Batch = Mapping[str, Any]
# The task that LeRobot's server warms a policy with.
WARM_UP = "warmup"
_RETRIES = 2


def is_blank(batch: Batch, keys: Any) -> bool:
    """Whether those of these fields that it has are all zeros."""
    return not any(batch[key].any() for key in keys if key in batch)


def warm_up(generate: Callable[[], object], shape: tuple[int, ...]) -> torch.Tensor:
    """Run the model on what no robot ever showed it. The server throws the result away."""
    with suppress(ActionCodec2Error):
        generate()
    return torch.zeros(shape)


class Attempts:
    """No motion is made up: a chunk comes from a whole row, or the first error is raised."""

    def __init__(self) -> None:
        self._replaced = 0

    def chunks(self, generate: Callable[[slice, bool], Reals], size: int, first: int = 0) -> Reals:
        """The chunks (size, T, D) for a batch.

        Args:
            generate: Takes a part of the batch, and whether this is a retry. A retry must sample,
                or it would write the same row again.
        """
        part = slice(first, first + size)
        try:
            return generate(part, False)
        except ActionCodec2Error as error:
            fault = error
        if size > 1:
            return np.concatenate([self.chunks(generate, 1, first + at) for at in range(size)])
        for _ in range(_RETRIES):
            with suppress(ActionCodec2Error):
                chunks = generate(part, True)
                self._replaced += 1
                # Python shows a text only once, so the count keeps later ones from being hidden.
                warn(f"Bad plan number {self._replaced} was generated again. Its fault: {fault}")
                return chunks
        raise fault
