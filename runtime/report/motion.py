"""What an error bound does not show: how smooth decoded motion is, and how stable a row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

import numpy as np

from ..arrays import Floats, Reals, Rows
from ..spaces import so3
from ..spaces.component import Start
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace

# In tolerances.
_NUDGE = 0.1
NUDGED_CHUNKS = 200


def velocities(space: ActionSpace, paths: Sequence[Floats]) -> Floats:
    """Each component's trajectory as tolerances a frame, (B, T - 1, moving channels).

    The step into frame 0 is left out, since it closes the gap to the state.
    """
    by_part = dict(zip(space.components, paths, strict=True))
    moves = [
        p.increments(by_part[p])[:, 1:] / p.tolerances[: len(p.channels)] for p in space.moving
    ]
    return np.dstack([np.zeros((*paths[0][:, 1:].shape[:2], 0)), *moves])


def rms(groups: Iterable[Floats]) -> float:
    """Over all the values, or 0 if there are none."""
    sums = np.sum([(np.square(group).sum(), group.size) for group in groups], axis=0)
    return float(np.sqrt(sums[0] / max(sums[1], 1)))


def acceleration_ratio(got: Sequence[Floats], wanted: Sequence[Floats]) -> float | None:
    """RMS acceleration over the original's, from `velocities`; None if that has none."""
    ours, theirs = (rms(np.diff(group, axis=1) for group in groups) for groups in (got, wanted))
    return ours / theirs if theirs > 1e-6 else None


def nudged(space: ActionSpace, chunks: Reals, start: Start) -> tuple[Floats, Start, slice]:
    """Some of the chunks, as if each and its anchor had moved a little, and which they are."""
    chosen = slice(None, None, -(-len(chunks) // NUDGED_CHUNKS))
    random, start = np.random.default_rng(0), start.select(chosen)
    paths = dict(zip(space.components, space.to_trajectories(chunks[chosen], start), strict=True))
    for part in space.moving:
        signs = random.choice([-1, 1], (2, len(paths[part]), 1, len(part.channels)))
        shift = _NUDGE * (signs[0] - signs[1])
        if isinstance(part, Rotation):
            turn = so3.exp(shift * part.tolerance / np.sqrt(3))
            paths[part] = so3.compose(paths[part], turn, part.side)
        else:
            paths[part] = part.confined(paths[part] + shift * part.tolerances / part.scale, start)
    return space.to_actions(list(paths.values()), start), start, chosen


def changed_share(rows: Rows, others: Rows) -> float:
    """The share of all their ids that each row does not have in common with its other."""
    pairs = list(zip(rows, others, strict=True))
    matchers = (SequenceMatcher(None, row, other, autojunk=False) for row, other in pairs)
    common = sum(block.size for each in matchers for block in each.get_matching_blocks())
    total = sum(len(row) + len(other) for row, other in pairs)
    return 1 - 2 * common / total if total else 0.0
