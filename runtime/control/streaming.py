"""A consensus of rows that are still being written."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Floats, Integers, Reals
from ..errors import ActionCodec2Error
from ..generation.chunk import ChunkSpec
from ..spaces.component import Carry, Motion, Start
from .consensus import Ranking, merged, ranking

# Frames are released once they are final in this share of the samples. Waiting for all would let
# the longest row set the pace, and with few the vote would lean to short rows, which move little.
QUORUM = 0.75
# A change of the averaged samples is eased in over this share of the horizon.
_EASING = 1 / 7


def require_most_whole(whole: int, samples: int, spec: ChunkSpec) -> None:
    """The few rows that end, where most do not, say nothing about what the policy means."""
    if 2 * whole < samples:
        raise ActionCodec2Error(
            f"{samples - whole} of {samples} rows ran into the limit of {spec.max_tokens} ids, so "
            "the policy has no plan. It is untrained, or the observation is unlike any it has seen."
        )


class StreamingConsensus:
    """Releases frames as soon as they are final in most samples, and never takes one back.

    They are the `consensus` of those samples up to there, except that the medoid is one of those
    that made the earlier frames, so that a plan keeps to the way it has taken. Positions go on from
    the last frame that was released, and ease over to that consensus. A row that is cut leaves the
    vote.

    Args:
        start: What the rows are decoded from, for one chunk.
    """

    def __init__(self, spec: ChunkSpec, start: Start, samples: int) -> None:
        self._spec, self._start, self._space = spec, start, spec.engine.space
        self._actions = np.zeros((samples, 1, spec.horizon, self._space.width))
        self._decoders = [spec.decoder(start, own) for own in self._actions]
        self._read, self._final, self._released = [0] * samples, [0] * samples, 0
        # The samples from the last medoid outwards, and how many of them the next may be.
        self._order, self._followed = list(range(samples)), samples
        self._accelerating = [(p, Carry()) for p in self._space.moving if p.mode == "acceleration"]
        # By component of positions, the last released point of its trajectory.
        self._reached: dict[Motion, Floats] = {}

    def update(self, drafts: Sequence[Any]) -> Reals:
        """The new frames (n, D), given each row's `ids` so far, `is_over` and `is_whole`."""
        for at, draft in enumerate(drafts):
            for token in draft.ids[self._read[at] :]:
                self._final[at] = self._decoders[at].push(token)
            self._read[at] = len(draft.ids)
            if draft.is_whole and self._final[at] < self._spec.horizon:  # It has no end id.
                self._actions[at] = self._spec.decode([draft.ids], None, self._start, "float64")[0]
                self._final[at] = self._spec.horizon
        voters = [at for at, draft in enumerate(drafts) if draft.is_whole or not draft.is_over]
        require_most_whole(len(voters), len(drafts), self._spec)
        followed = [at for at in self._order if at in voters][: self._followed]
        first, frames = self._released, np.zeros((0, self._space.width))
        self._released = max(first, min(self._reach(voters, QUORUM), self._reach(followed, 0.5)))
        if self._released > first:
            ahead = [at for at in voters if self._final[at] >= self._released]
            frames = self._agreed(np.array(ahead), followed, first)
        return frames.astype(self._spec.engine.definition.dtype)

    def _reach(self, rows: list[int], share: float) -> int:
        """How many frames are final in that share of these rows."""
        return sorted(self._final[at] for at in rows)[-math.ceil(share * len(rows))]

    def _agreed(self, ahead: Integers, followed: list[int], first: int) -> Floats:
        each = self._start.select(np.zeros(len(ahead), np.int64))
        samples = self._actions[ahead, 0, : self._released]
        paths = [path[None] for path in self._space.to_trajectories(samples, each)]
        order, agreeing = ranking(self._space, paths, np.isin(ahead, followed))
        self._followed = min(int(agreeing[0]), (len(ahead) + 1) // 2)
        self._order = [*ahead[order[0]].tolist(), *(at for at in self._order if at not in ahead)]
        # A way that few samples take must not be outvoted on its levels and stops.
        voters = Ranking(order[:, : 2 * agreeing[0]], agreeing)
        actions = merged(self._space, paths, voters, self._start)
        # Other samples may have made the earlier frames. Accelerations must make up for that, or
        # the difference in speed would last.
        for part, carry in self._accelerating:
            path = part.to_trajectory(actions, self._start)[:, first:]
            actions[:, first:, part.columns] = part.to_actions(path, self._start, carry)
        for part in self._space.moving:
            if part.is_position:
                path = part.to_trajectory(actions, self._start)
                if first:
                    path[0, first:] = self._eased(part, path[0, first - 1 :])
                    path = part.confined(path, self._start)
                    actions[:, :, part.columns] = part.to_actions(path, self._start)
                self._reached[part] = path[0, -1]
        return np.asarray(actions[0, first:])

    def _eased(self, part: Motion, path: Floats) -> Floats:
        """The points after the first, which is where these samples had the last released frame."""
        zero = np.zeros(len(part.channels))
        poses, reached = part.moved(zero, path), part.moved(zero, self._reached[part])
        onward = part.between(zero, part.moved(reached, part.between(poses[0], poses[1:])))
        shares = np.arange(1, len(path)) / max(self._spec.horizon * _EASING, 2)
        return part.interpolated(onward, path[1:], np.minimum(shares, 1)[:, None])
