"""Recorded windows as the chunks, and the cells, that a policy will see."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..arrays import Cells, Reals
from ..engine.backends import make_engine
from ..engine.definition import Definition
from ..errors import ActionCodec2Error, ChunkError
from ..spaces.component import Component, Motion, Start
from ..spaces.linear import Linear
from ..spaces.resample import Clock, to_codec_rate
from ..spaces.space import ActionSpace, label
from .windows import WindowBatch


def as_recorded(part: Component, has_states: bool) -> Component:
    """The component that codes a recorded window as `part` codes the policy's chunk."""
    if isinstance(part, Motion) and part.mode == "offset":
        return part._replace(mode="absolute", anchor=None)
    if isinstance(part, Linear) and part._sums and not has_states:
        return part._replace(limits=None)
    return part


def window_start(space: ActionSpace, batch: WindowBatch) -> Start:
    state = (batch.history[:, -1] if batch.states is None else batch.states).astype(np.float64)
    velocity = None
    for part in space.components:
        if isinstance(part, Motion) and part.order == 2 and part.mode != "acceleration":
            velocity = np.zeros_like(state) if velocity is None else velocity
            path = part._to_trajectory(batch.history, Start(state))
            velocity[:, part._channels] = part._increments(path)[:, -1]
    return Start(state, velocity)


def window_cells(
    definition: Definition, batches: Iterable[WindowBatch], ratio: float, backend: str, threads: int
) -> Iterator[Cells]:
    """`ratio` is the codec's frames for each of the data's. Errors name the episode and frame."""
    engine = None
    for batch in batches:
        if engine is None:
            parts = [as_recorded(p, batch.states is not None) for p in definition.space.components]
            engine = make_engine(replace(definition, space=ActionSpace(parts)), backend)
        # An error's frame is the data's before resampling, and the codec's after it.
        error_ratio = 1.0
        try:
            actions: Reals = batch.actions
            start = window_start(engine.space, batch)
            if ratio != 1:
                clock = Clock(actions.shape[1], ratio)
                engine.definition.quantizer.check_targets(actions, start)
                actions = to_codec_rate(engine.space, actions, start, clock)
                start, error_ratio = clock.codec_start(start), ratio
            yield engine.quantize(actions, start, threads)
        except ChunkError as error:
            frame = batch.starts[error.chunk] + int(error.frame / error_ratio)
            raise ActionCodec2Error(
                f"Episode {batch.episodes[error.chunk]}, frame {frame}, "
                f"{label(definition.space, error.column)}: {error.reason}"
            ) from None
