"""One chunk out of several that a policy sampled."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays import Floats, Reals, as_reals, require_finite
from ..checks import require_one_robot
from ..engine.arguments import read_start
from ..errors import ActionCodec2Error
from ..spaces.component import Component, Start
from ..spaces.levels import Levels


def consensus(
    codec: Any,
    samples: Any,
    current_state: Any = None,
    *,
    previous_first_order: Any = None,
) -> Reals:
    """The chunk (T, D) that K decoded `samples`, (K, T, D), agree on. A batch axis may come first.

    It finds the sample that is nearest to all the others, and averages the half of the samples that
    are nearest to that one. So the noise of sampling cancels, but two different plans are not
    mixed, unless neither has half of the samples. `Levels` columns are that one sample's.

    Args:
        current_state, previous_first_order: What the samples were decoded with: (D,), or (B, D).
    """
    require_one_robot(codec, "consensus")
    space, given = codec.action_space, as_reals("samples", samples)
    if given.ndim not in (3, 4) or given.shape[-1] != space.width or not given.size:
        raise ActionCodec2Error(
            f"samples has shape {given.shape}; it must be (samples, frames, {space.width}), with "
            "or without a batch axis before those."
        )
    chunks = given if given.ndim == 4 else given[None]
    require_finite("samples", chunks, ("chunk", "sample", "frame", "column"))
    batch, count, frames, width = chunks.shape
    start = read_start(current_state, previous_first_order, batch, width)
    each: Start = start.select(np.arange(batch).repeat(count))
    paths = [
        path.reshape(batch, count, frames, -1)
        for path in space.to_trajectories(chunks.reshape(-1, frames, width), each)
    ]
    pairs = list(zip(space.components, paths, strict=True))
    distances = np.zeros((batch, count, count))
    for index in range(count):
        for part, path in pairs:
            errors = part.errors(path[:, index, None], path[:, index + 1 :])
            distances[:, index, index + 1 :] += np.square(errors).sum(axis=(2, 3))
    distances = np.sqrt(distances + distances.swapaxes(1, 2))
    rows = np.arange(batch)
    central = distances[rows, distances.sum(axis=2).argmin(axis=1)]
    nearest = central.argsort(axis=1, kind="stable")[:, : (count + 1) // 2]
    means = [_mean(part, path[rows[:, None], nearest]) for part, path in pairs]
    agreed: Reals = space.to_actions(means, start).astype(given.dtype)
    return agreed if given.ndim == 4 else agreed[0]


def _mean(part: Component, paths: Floats) -> Floats:
    """Of trajectories (B, n, T, ...), taken one by one so that it also suits rotations."""
    mean = paths[:, 0]
    for index in range(1, 0 if isinstance(part, Levels) else paths.shape[1]):
        mean = part.interpolated(mean, paths[:, index], 1 / (index + 1))
    return mean
