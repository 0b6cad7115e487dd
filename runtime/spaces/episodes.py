"""Checked episodes, one at a time, from any iterable."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Reals, as_numbers, as_reals, require_finite
from ..checks import show, whole_number
from ..errors import ActionCodec2Error
from ..limits import MAX_COLUMNS
from .space import ActionSpace

_MISSING = object()


class Recording(NamedTuple):
    """One episode's finite actions (T, D) and, if they are wanted, its observed states (T, D)."""

    actions: Reals
    states: Reals | None


def recordings(episodes: Any, states: Any = None, width: int | None = None) -> Iterator[Recording]:
    """Read `episodes`, and `states` beside them, once.

    An item with `.actions`, as `load_episodes` gives, stands for those, or among `states` for its
    `.states`. A dataset that has states brings them along.
    """
    if states is None and getattr(episodes, "has_states", False):
        states = episodes
    for given in (episodes, [] if states is None else states):
        if isinstance(given, (str, bytes, Mapping)) or not isinstance(given, Iterable):
            raise ActionCodec2Error(
                f"Got {show(given)} where a list of (frames, columns) arrays is needed."
            )
    pairs: Iterable[tuple[Any, Any]] = ((episode, episode) for episode in episodes)
    if states is not None and states is not episodes:
        pairs = zip_longest(episodes, states, fillvalue=_MISSING)
    frames = 0
    for index, (episode, observed) in enumerate(pairs):
        if episode is _MISSING or observed is _MISSING:
            raise _mismatch(index)
        actions, own = _checked(f"Episode {index}", episode, "actions", width), None
        width, frames = actions.shape[1], frames + len(actions)
        if states is not None:
            own = _checked(f"states of episode {index}", observed, "states", width)
            if len(own) != len(actions):
                raise _mismatch(index)
        yield Recording(actions, own)
    if not frames:
        raise ActionCodec2Error(
            "The corpus is empty; pass at least one episode with frames. "
            "(A generator can be read only once.)"
        )


def suited(episodes: Any, space: ActionSpace, anchored_on: str | None = "state") -> Any:
    """`episodes`, less a state that `load_episodes` found by itself and that does not suit.

    Args:
        anchored_on: For a codec that exists, what its fit was anchored on, or None. Policies are
            trained on its ids, so only a state that the caller names may change them.
    """
    if not getattr(episodes, "is_state_found", False) or episodes.width != space.width:
        return episodes
    if anchored_on != "state":
        return episodes.without_found_state("the codec was not fitted on it")
    for part in space.components:
        # A field that follows increments is a measured speed, and these parts need a position.
        if part.sums and (part.limits is not None or part.mode == "acceleration"):
            return episodes.without_found_state("it follows increments, so it is no position")
        reads_state = part.needs_state or part.mode == "offset"
        if reads_state and (stray := sorted({*part.columns} & {*episodes.unmatched_switches})):
            return episodes.without_found_state(f"it does not follow column {stray[0]}")
    return episodes


def _mismatch(index: int) -> ActionCodec2Error:
    return ActionCodec2Error(
        f"states and episodes differ at episode {index}; states needs one array for each episode, "
        "with a row for each frame."
    )


def _checked(name: str, item: Any, field: str, width: int | None) -> Reals:
    if hasattr(item, "actions") and (item := getattr(item, field, None)) is None:
        raise ActionCodec2Error(f"There are no {name}; give load_episodes a state_column=.")
    values = as_numbers(name, item)
    if values.ndim != 2 or not values.shape[1] or width not in (None, values.shape[1]):
        hint = " To pass one episode, wrap it in a list." if values.ndim == 1 else ""
        raise ActionCodec2Error(
            f"{name} has shape {values.shape}; it must be (frames, {width or 'columns'}).{hint}"
        )
    reals = as_reals(name, values)
    require_finite(name, reals, ("frame", "column"))
    return reals


class Census:
    """Counts and extremes over every frame of some recordings.

    Attributes:
        low, high: (2, D). Row 0 is the actions' range, and row 1 the states'.
        dtypes: Those of the actions.
    """

    def __init__(self, width: int) -> None:
        self.width = whole_number("The number of columns", width, 1, MAX_COLUMNS)
        self.episodes, self.frames, self.has_states = 0, 0, False
        self.dtypes: set[str] = set()
        self.low, self.high = np.full((2, 2, width), [[[np.inf]], [[-np.inf]]])

    def add(self, actions: Reals, states: Reals | None) -> None:
        """Count one episode."""
        self.episodes, self.frames = self.episodes + 1, self.frames + len(actions)
        self.has_states |= states is not None
        for row, values in enumerate((actions, states)):
            if values is not None and len(values):
                self.dtypes.add(actions.dtype.name)
                self.low[row] = np.minimum(self.low[row], values.min(axis=0))
                self.high[row] = np.maximum(self.high[row], values.max(axis=0))

    def absorb(self, other: Census) -> None:
        """Count what another census has."""
        self.episodes, self.frames = self.episodes + other.episodes, self.frames + other.frames
        self.has_states |= other.has_states
        self.dtypes |= other.dtypes
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
