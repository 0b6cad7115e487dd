"""What may be written for each robot, and rows laid out for training. It needs only NumPy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Flags, as_row
from ..checks import require_ids, show
from ..errors import ActionCodec2Error
from ..generation.chunk import ChunkSpec
from ..training.decoder_state import NO_ROW, DecoderState

IGNORED = -100
# The name of a codec that is in no family.
ONLY_ROBOT = ""
# Noise on the state, and the dataset's faster parse, make rows longer than those that `fit` saw.
_SPARE_LENGTH, _LEAST_LIMIT = 4, 128


class Rules(NamedTuple):
    """One robot's `Grammar`, its `DecoderState` or None, and its most ids in a row."""

    grammar: Any
    decoder_state: Any
    max_tokens: int


def members(codec: Any) -> dict[str, Any]:
    """A family's codecs by name, or a single codec under `ONLY_ROBOT`."""
    require_ids(codec)
    return dict(codec) if isinstance(codec, Mapping) else {ONLY_ROBOT: codec}


def spec_for(codec: Any, horizon: Any, fps: float | None, max_tokens: int | None) -> ChunkSpec:
    """What is not given is as the codec was fitted."""
    fit = codec.fit_summary
    if fit is None and horizon is None:
        raise ActionCodec2Error(
            "This codec was not fitted, so pass horizon=, the frames in a chunk."
        )
    if fit is not None:
        horizon, fps = fit.horizon if horizon is None else horizon, fit.fps if fps is None else fps
    if max_tokens is None and fit is not None:
        usual = fit.max_tokens * max(1, ChunkSpec(codec.engine, horizon, fps).horizon / fit.horizon)
        max_tokens = max(_LEAST_LIMIT, round(_SPARE_LENGTH * usual))
    return ChunkSpec(codec.engine, horizon, fps, max_tokens)


def anchors_of(current_state: Any, own: Flags) -> Any:
    """The states of the rows that are `own`, given one (D,) for all rows or a list of them.

    In a family's list they differ in width, and a robot that needs none has None.
    """
    is_list = np.iterable(current_state) and any(np.iterable(s) or s is None for s in current_state)
    if not is_list:
        return current_state
    if len(current_state) != len(own):
        raise ActionCodec2Error(
            f"current_state has {len(current_state)} states, for {len(own)} rows. Pass one for "
            "each row, or a single one, (D,)."
        )
    states = [current_state[at] for at in np.flatnonzero(own).tolist()]
    return None if any(state is None for state in states) else states


class RowRules:
    """The rules of all the robots that share some ids.

    Attributes:
        end: The id that ends a row. If the codec has none, it follows the codec's ids.
        state_size: How many numbers say which robot a row is for and how far it has got, or 0.
    """

    def __init__(self, robots: Mapping[str, Rules], end: int) -> None:
        self.robots, self.end = dict(robots), end
        sizes = [own.decoder_state.size for own in robots.values() if own.decoder_state]
        self._marks = len(robots) if len(robots) > 1 else 0
        self.state_size = max(sizes) + self._marks if sizes else 0

    @classmethod
    def of(
        cls, codec: Any, specs: Mapping[str, ChunkSpec], decoder_state: bool, pose: bool = True
    ) -> RowRules:
        robots = {}
        for name, spec in specs.items():
            own, state = members(codec)[name], None
            if decoder_state:
                state = DecoderState(own, spec.horizon, fps=spec.fps, pose=pose)
            robots[name] = Rules(spec.grammar, state, spec.longest_row)
        return cls(robots, codec.vocab_size if codec.end_token_id is None else codec.end_token_id)

    def robot(self, name: Any) -> str:
        """The name, checked. Where there is only one robot, none is needed."""
        if len(self.robots) == 1 and (name is None or ONLY_ROBOT in self.robots):
            return next(iter(self.robots))
        if not isinstance(name, str) or name not in self.robots:
            raise ActionCodec2Error(
                f"The robot is {show(name)}; give 'robot' as one of {', '.join(self.robots)}."
            )
        return name

    def batch(
        self, rows: Sequence[Any], robots: Sequence[Any] | None, current_state: Any
    ) -> dict[str, NDArray[Any]]:
        """`ids`, `states` and `labels`, as `ActionModule.batch` describes them."""
        names = np.array([self.robot(name) for name in robots or [None] * len(rows)], object)
        whole = [self._whole(at, *pair) for at, pair in enumerate(zip(rows, names, strict=True))]
        labels = np.full((len(whole), max(map(len, whole))), IGNORED)
        ids = np.full_like(labels, NO_ROW)
        for index, row in enumerate(whole):
            labels[index, : len(row)], ids[index, 1 : len(row)] = row, row[:-1]
        states = np.zeros((*ids.shape, self.state_size), np.float32)
        for name in set(names) if self.state_size else ():
            own, state = names == name, self.robots[name].decoder_state
            states[own] = self.widened(name, state(ids[own], anchors_of(current_state, own)))
        return {"ids": ids, "states": states, "labels": labels}

    def widened(self, robot: str, states: NDArray[np.float32]) -> NDArray[np.float32]:
        """One robot's states (..., its size), as (..., state_size)."""
        if not self._marks:
            return states
        wide = np.zeros((*states.shape[:-1], self.state_size), np.float32)
        wide[..., : states.shape[-1]] = states
        wide[..., list(self.robots).index(robot) - self._marks] = 1
        return wide

    def allow(self, grammar: Any, state: Any, out: Flags) -> None:
        """Write which ids may come next into `out`, (end + 1,)."""
        out[: self.end], out[self.end] = grammar.mask(state)[: self.end], grammar.is_complete(state)

    def masks(self, labels: NDArray[np.int64], robots: Sequence[str]) -> Flags:
        """What the grammar allowed at each of the `labels` (B, L), as (B, L, end + 1)."""
        allowed = np.ones((*labels.shape, self.end + 1), bool)
        for own, row, name in zip(allowed, labels, robots, strict=True):
            grammar = self.robots[name].grammar
            state = grammar.initial()
            for out, token in zip(own, row[row != IGNORED].tolist(), strict=False):
                self.allow(grammar, state, out)
                state = state if token == self.end else grammar.advance(state, token)
        return allowed

    def _whole(self, index: int, given: Any, robot: str) -> list[int]:
        row, (grammar, _, most) = as_row(f"Row {index}", given), self.robots[robot]
        if len(row) > most:
            raise ActionCodec2Error(
                f"Row {index} has {len(row)} ids, and the policy may write {most}. Raise its "
                "max_tokens, or check that the dataset has the policy's horizon."
            )
        row = row if grammar.end_token_id is not None else [*row, self.end]
        if row[-1:] != [self.end] or not all(0 <= token < self.end for token in row[:-1]):
            raise ActionCodec2Error(
                f"Row {index} is not a whole row of this codec, whose ids run up to the end id "
                f"{self.end}. Make the dataset with the policy's codec, and do not truncate rows."
            )
        return row
