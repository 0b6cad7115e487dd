"""The configurations of the codec that are measured. A new one is one more entry in `SETUPS`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from actioncodec2 import ActionCodec2

from .protocol import VOCAB_SIZE, Split
from .spaces import space_of


@dataclass(frozen=True)
class Setup:
    """Keyword arguments beyond those that the protocol fixes."""

    primitives: str
    fit: Mapping[str, Any] = field(default_factory=dict)
    decode: Mapping[str, Any] = field(default_factory=dict)

    def fitted_codec(
        self,
        split: Split,
        *,
        vocab_size: int | None = VOCAB_SIZE,
        backend: str = "auto",
        stride: int | None = None,
        threads: int | None = None,
    ) -> ActionCodec2:
        """A codec fitted on the training episodes."""
        states = [episode.states for episode in split.training if episode.states is not None]
        return ActionCodec2(space_of(split), backend, primitives=self.primitives).fit(
            [episode.actions for episode in split.training],
            fps=split.fps,
            horizon=split.horizon,
            vocab_size=vocab_size,
            states=states or None,
            stride=stride,
            max_memory=2**30,  # Every window, as FAST gets.
            threads=threads,
            progress=False,
            **self.fit,
        )


SETUPS = {"ramps": Setup("ramp"), "steps": Setup("step"), "waypoints": Setup("waypoint")}
