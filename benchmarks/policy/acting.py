"""From a policy, or from recorded chunks, to the commands that a robot gets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from actioncodec2 import ActionCodec2Error, Executor
from actioncodec2.policy.sampling import Draft
from actioncodec2.training import consensus

from ..protocol import Array, Chunks
from .coders import origins, snapped
from .model import Policy, Regression
from .task import Indices
from .training import Setup

# Streaming a row costs more than generating it, so the wait is measured on a sample.
STREAMED_EVERY = 50

# Which of a batch's observations -> their chunks, (n, T, D).
Planner = Callable[[slice], Array]


class Driver:
    """Runs every policy's chunks through the codec's executor, one for each rollout.

    Attributes:
        errors: By rollout, the message of the error that ended it.
    """

    def __init__(self, setup: Setup) -> None:
        self._codec, self._executors = setup.codec, dict[int, Executor]()
        self.executed = setup.recipe.executed or setup.budget.horizon
        self.errors: dict[int, str] = {}

    def __call__(self, plan: Planner, anchors: Array, rollouts: Indices) -> Array:
        """The commands (B, executed, D) from the anchors on. A rollout with an error gets NaN."""
        try:
            chunks = plan(slice(0, len(anchors)))
        except ActionCodec2Error:
            chunks = None  # Each is then planned alone, so that only those at fault fail.
        commands = np.full((len(anchors), self.executed, anchors.shape[1]), np.nan)
        for at, rollout in enumerate(rollouts.tolist()):
            try:
                chunk = plan(slice(at, at + 1))[0] if chunks is None else chunks[at]
                commands[at] = self._played(chunk, anchors[at], rollout)
            except ActionCodec2Error as error:
                self.errors[rollout] = str(error)
        return commands

    def _played(self, chunk: Array, anchor: Array, rollout: int) -> list[Array]:
        if rollout not in self._executors:
            # A weak policy may lean on the bounds for as long as it likes. Its score will show it.
            self._executors[rollout] = self._codec.executor(
                len(chunk), anchor, max_clamped_ticks=None
            )
        executor = self._executors[rollout]
        executor.begin(current_state=anchor).play(snapped(self._codec.action_space, chunk))
        return [executor.next_frame() for _ in range(self.executed)]


class PolicyActor:
    """A policy as an actor, which keeps count of what it generates.

    Attributes:
        cut: How many rows ran into the limit.
        held: How many plans were made with such rows, since fewer than half of theirs were whole.
    """

    def __init__(
        self, setup: Setup, policy: Policy | Regression, is_closed_loop: bool, seed: int
    ) -> None:
        self._setup, self._policy = setup, policy
        self._generator = torch.Generator().manual_seed(seed)
        self._drive, self._is_closed_loop = Driver(setup), is_closed_loop
        self.errors = self._drive.errors
        self.lengths: list[int] = []
        self.waits: list[int] = []
        self.malformed = self.cut = self.held = 0

    def __call__(self, observations: Array, anchors: Array, rollouts: Indices) -> Array:
        if self._is_closed_loop:
            return self._drive(self._planner(observations, anchors), anchors, rollouts)
        return self.chunks(observations, anchors)

    def chunks(self, observations: Array, anchors: Array) -> Array:
        """The plans (B, T, D), before any executor."""
        return self._planner(observations, anchors)(slice(0, len(anchors)))

    def drafts(self, observations: Array, anchors: Array) -> list[list[Draft]]:
        """The recipe's `samples` finished rows for each observation (B, features) and anchor."""
        assert isinstance(self._policy, Policy)
        recipe, count = self._setup.recipe, self._setup.recipe.samples
        seen, starts = observations.repeat(count, axis=0), anchors.repeat(count, axis=0)
        with torch.inference_mode():
            *_, drafts = self._policy.write(seen, starts, recipe.temperature, self._generator)
        return [drafts[at : at + count] for at in range(0, len(drafts), count)]

    def agreed(self, drafts: Sequence[Draft], anchors: Array) -> Array:
        """The chunks (B, T, D) for `samples` finished drafts from each of the anchors, (B, D)."""
        coder, count = self._setup.coder, self._setup.recipe.samples
        assert coder is not None
        rows, is_whole = [draft.ids for draft in drafts], [draft.is_whole for draft in drafts]
        starts = anchors.repeat(count, axis=0)
        actions, malformed = coder.decode(rows, is_whole, starts)
        samples = actions.reshape(len(anchors), count, *actions.shape[1:])
        whole = np.reshape(is_whole, (-1, count))
        is_held = 2 * whole.sum(axis=1) < count
        used, chunks = whole | is_held[:, None], np.empty_like(samples[:, 0])
        for size in np.unique(used.sum(axis=1)):
            own = used.sum(axis=1) == size
            voters = samples[own][used[own]].reshape(-1, size, *actions.shape[1:])
            chunks[own] = consensus(self._setup.codec, voters, anchors[own])
        some = slice(-len(self.lengths) % STREAMED_EVERY, None, STREAMED_EVERY)
        self.waits += list(map(coder.tokens_to_first_action, rows[some], starts[some]))
        self.lengths += [len(row) + coder.end_tokens for row in rows]
        self.malformed += int(malformed.sum())
        self.cut += int((~whole).sum())
        self.held += int(is_held.sum())
        return chunks

    def _planner(self, observations: Array, anchors: Array) -> Planner:
        if isinstance(self._policy, Regression):
            space = self._setup.data.space
            with torch.inference_mode():
                offsets = self._policy(observations).numpy()
            return snapped(space, origins(space, anchors) + offsets).__getitem__
        drafts = self.drafts(observations, anchors)
        return lambda at: self.agreed([each for own in drafts[at] for each in own], anchors[at])


class ReplayActor:
    """Plays recorded episodes (T, D), one a rollout, through a recipe's tokenizer.

    Each chunk is coded from the state that the robot has really reached.
    """

    def __init__(self, setup: Setup, episodes: Sequence[Array]) -> None:
        self._setup, self._episodes, self._drive = setup, episodes, Driver(setup)
        self._done: Any = np.zeros(len(episodes), int)
        self.errors = self._drive.errors

    def __call__(self, observations: Array, anchors: Array, rollouts: Indices) -> Array:
        coder, frames = self._setup.coder, np.arange(self._setup.budget.horizon)
        chunks = np.array(
            [self._episodes[at].take(self._done[at] + frames, 0, mode="clip") for at in rollouts]
        )

        def plan(at: slice) -> Array:
            if coder is None:
                return chunks[at]
            rows = coder.encode(Chunks(chunks[at], anchors[at]))
            return coder.decode(rows, [True] * len(rows), anchors[at]).actions

        self._done[rollouts] += self._drive.executed
        return self._drive(plan, anchors, rollouts)
