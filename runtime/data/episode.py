"""What `load_episodes` returns: a source, made of shards, which yield episodes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from ..arrays import Reals, as_reals, require_finite
from ..errors import ActionCodec2Error, warn
from ..spaces.episodes import recordings
from .division import Division, Table
from .layout import Read
from .opening import reading


@dataclass(frozen=True, eq=False)
class Episode:
    """One recording: `actions` (frames, columns) and any observed `states` of the same shape."""

    name: str
    actions: Reals = field(repr=False)
    states: Reals | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Shard:
    """Whole episodes that one process can read by itself. It pickles.

    Attributes:
        name: Its place in the dataset.
        stamp: Changes when the size or the modification time of one of its files does.
    """

    name: str
    stamp: str
    _read: Read = field(repr=False)
    _prefix: str = field(repr=False)
    _division: Division = field(repr=False)
    # Each field's width.
    _actions: Mapping[str, int] = field(repr=False)
    _states: Mapping[str, int] = field(repr=False)
    _is_state_found: bool = field(default=False, repr=False)

    def with_states(self, key: str) -> Shard:
        """The same shard, which also reads a field of the action's width as the state."""
        return replace(self, _states={key: sum(self._actions.values())})

    def with_found_states(self, widths: Mapping[str, int]) -> Shard:
        """The same shard, whose state is these fields, which the user did not name."""
        return replace(self, _states=widths, _is_state_found=bool(widths))

    def __iter__(self) -> Iterator[Episode]:
        count = 0
        try:
            for episode in self._episodes():
                yield episode
                count += 1
        except ActionCodec2Error as error:
            if not self._is_state_found:
                raise
            # A fault of the action's own is raised here, with no word of the state.
            next(islice(self.with_found_states({}), count, None), None)
            raise ActionCodec2Error(
                f"{error} To go on without the observed state, pass --no-state (in Python, "
                "state_column=False)."
            ) from error

    def tables(self, keys: Sequence[str]) -> Iterator[tuple[str, Table]]:
        """Each episode's name, and its rows of any fields, unchecked."""
        order, is_divided, marks = self._division
        with reading(self.name):
            for label, table in self._read(
                list(dict.fromkeys(filter(None, (*keys, order, *marks))))
            ):
                name = "/".join(filter(None, (self._prefix, label)))
                if not any(len(values) for values in table.values()):
                    warn(f"Episode {name} has no frames, and is left out.")
                    continue
                _require_one_length(name, table)
                if len(pieces := self._division.pieces(f"Episode {name}", table)) == 1:
                    yield name, pieces[0]
                    continue
                name = name if is_divided or order else name.removesuffix("/episode_0")
                yield from ((f"{name}/episode_{at}", own) for at, own in enumerate(pieces))

    def _episodes(self) -> Iterator[Episode]:
        for name, table in self.tables([*self._actions, *self._states]):
            states = _joined(name, table, self._states) if self._states else None
            if _is_transposed(actions := _joined(name, table, self._actions)):
                raise ActionCodec2Error(
                    f"Episode {name} has shape {actions.shape}, and its values move smoothly along "
                    "each row. A row must be a frame: save its transpose."
                )
            yield Episode(name, actions, states)


@dataclass(frozen=True, eq=False)
class EpisodeSource:
    """A dataset's episodes, read from disk each time that it is iterated.

    Attributes:
        format: Such as "lerobot" or "hdf5".
        columns: The fields that are read, side by side, as the action.
        fps: The frame rate, if the dataset records one.
        names: A name for each column of the action, if the dataset has them.
        width: The number of columns of the action.
        state_columns: The fields that are read as the observed state, if any.
        state_candidates: Fields of the action's width that look like the observed state.
        shards: The episodes in parts, in a stable order.
        left_out: For each field that was not chosen as the action, the reason.
        unmatched_states: For each field that was tried as the observed state and refused, why.
        is_state_found: Whether the state was found by its values, and not named by the caller.
        unmatched_switches: The action's columns of two values in which such a state differs.
    """

    format: str
    columns: tuple[str, ...]
    fps: float | None
    names: tuple[str, ...] | None
    width: int
    state_columns: tuple[str, ...]
    state_candidates: tuple[str, ...]
    shards: tuple[Shard, ...] = field(repr=False)
    left_out: Mapping[str, str] = field(default_factory=dict, repr=False)
    unmatched_states: Mapping[str, str] = field(default_factory=dict, repr=False)
    is_state_found: bool = field(default=False, repr=False)
    unmatched_switches: tuple[int, ...] = field(default=(), repr=False)

    @property
    def state_column(self) -> str | None:
        """The observed state's field, with commas between several; None if none is read."""
        return ",".join(self.state_columns) or None

    def without_found_state(self, reason: str) -> EpisodeSource:
        """The same episodes, with a state only if the caller named it."""
        if not self.is_state_found:
            return self
        return replace(
            self,
            state_columns=(),
            shards=tuple(shard.with_found_states({}) for shard in self.shards),
            unmatched_states={",".join(self.state_columns): reason, **self.unmatched_states},
            is_state_found=False,
            unmatched_switches=(),
        )

    @property
    def has_states(self) -> bool:
        """Whether the episodes have `states`."""
        return bool(self.state_columns)

    def __iter__(self) -> Iterator[Episode]:
        for shard in self.shards:
            yield from shard


def as_source(episodes: Any, states: Any) -> EpisodeSource:
    """What `load_episodes` gave, or else arrays (T_i, D) and their states, as such a source."""
    if isinstance(episodes, EpisodeSource) and states is None:
        return episodes
    own: Any = [Episode(str(at), *pair) for at, pair in enumerate(recordings(episodes, states))]
    observed = () if own[0].states is None else ("the state",)
    fps, names = getattr(episodes, "fps", None), getattr(episodes, "names", None)
    return EpisodeSource("arrays", (), fps, names, own[0].actions.shape[1], observed, (), (own,))


def _is_transposed(actions: Reals) -> bool:
    if not 1 < len(actions) < actions.shape[1] / 2 or actions.shape[1] < 32:
        return False
    down, across = (np.abs(np.diff(actions, axis=axis)).mean() for axis in (0, 1))
    return bool(2 * across < down)


def _require_one_length(name: str, table: Table) -> None:
    if len({len(values) for values in table.values()}) > 1:
        lengths = ", ".join(f"{len(values)} of {key!r}" for key, values in table.items())
        raise ActionCodec2Error(
            f"Episode {name} has unequal numbers of frames: {lengths}. "
            "Choose fields that have a row for each frame."
        )


def _joined(name: str, table: Table, widths: Mapping[str, int]) -> Reals:
    parts = [_checked(name, key, table[key], width) for key, width in widths.items()]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def _checked(name: str, key: str, stored: Any, width: int) -> Reals:
    values = stored[:, None] if stored.ndim == 1 else stored
    if values.shape[1:] != (width,):
        raise ActionCodec2Error(
            f"{key!r} of episode {name} has shape {values.shape}, but the episodes before it have "
            f"{width} columns. Keep each robot's episodes in a dataset of their own."
        )
    reals = as_reals(f"{key!r} of episode {name}", values)
    require_finite(f"{key!r} of episode {name}", reals, ("frame", "column"))
    return reals
