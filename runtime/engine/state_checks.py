"""Refusing a state that cannot be meant. Rows count from it, so its error goes into every frame."""

from __future__ import annotations

from operator import le

import numpy as np

from ..arrays import Flags, Floats, first_index
from ..errors import ChunkError
from ..spaces.component import Start
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from .definition import Definition
from .unit_checks import FAR, LEAST_RANGE_IN_TOLERANCES, MANY_TURNS, Watch, spared

_TWO_TURNS = 4 * np.pi
# Other units move most columns at once, where a base that drives off moves two.
_FEWEST_STRAYS = 3
# Only columns that reach this size, as degrees and pixels do, can be told from radians or ±1.
_LARGE = 10.0
_REFIT = "If the robot does go there, fit a codec on episodes that do."


def _seen(definition: Definition) -> Floats:
    """The range of the fitted actions and observed positions, (2, D), or zeros."""
    if not (fit := definition.fit):
        return np.zeros((2, definition.space.width))
    wider = fit.envelope or fit
    low, high = fit.held_out_range or (fit.low, fit.high)
    return np.array([np.minimum(low, wider.low), np.maximum(high, wider.high)])


def _usual_and_possible(definition: Definition) -> tuple[Floats, Floats]:
    """Two ranges of positions, each (2, D). No column may leave the second, and few the first.

    A joint that was idle in `fit` may yet move as far as any other, so its own range says little.
    """
    space, fit = definition.space, definition.fit
    both_ways = np.array([[-1.0], [1.0]])
    usual, possible = np.full((2, 2, space.width), both_ways * np.inf)
    seen = _seen(definition)
    extent = np.maximum(seen[1] - seen[0], np.abs(seen).max(axis=0))
    lines = [part for part in space.moving if isinstance(part, Linear) and part.is_position]
    for part in space.moving:
        at = list(part.columns)
        if isinstance(part, Rotation) and part.is_position and len(part.channels) == len(at):
            turns = (_TWO_TURNS if fit else MANY_TURNS) / part.scale
            possible[:, at] = both_ways * max(turns, FAR * extent[at].max())
    for part in lines:
        at, scale = list(part.columns), np.array(part.scale)
        if fit:
            least = part.period or LEAST_RANGE_IN_TOLERANCES * np.array(part.tolerance)
            own = np.maximum(extent[at], least / scale)
            peers = [other for other in lines if other.unit == part.unit]
            others = np.concatenate([extent[list(peer.columns)] * peer.scale for peer in peers])
            moved = np.where(extent[at] * scale < least, np.inf, np.median(others) / scale)
            usual[:, at] = seen[:, at] + both_ways * FAR * np.maximum(
                own, 0.0 if part.period else moved
            )
            # An offset or an angle that wraps means the same however far away it is made.
            if part.mode == "absolute" and not part.period:
                widest = max(others.max(), np.pi / 2 if part.unit == "rad" else 0.0)
                possible[:, at] = seen[:, at] + both_ways * FAR * np.maximum(own, widest / scale)
        elif part.unit == "rad" and not part.period:
            usual[:, at] = both_ways * _TWO_TURNS / scale
    return usual, possible


class _Positions:
    """What one argument may hold in the `columns`, a mask (D,), that are read as positions."""

    def __init__(self, name: str, definition: Definition, watch: Watch, columns: Flags) -> None:
        self._name, self._space, self._fitted = name, definition.space, bool(definition.fit)
        ranges = np.array(_usual_and_possible(definition))
        self._usual, self._possible = ranges
        ranges[:, :, ~columns] = [[-np.inf], [np.inf]]
        self._low, self._high = ranges[:, 0].max(axis=0).tolist(), ranges[:, 1].min(axis=0).tolist()
        self._strays = max(_FEWEST_STRAYS, int(np.isfinite(self._usual[0]).sum()) // 3)
        low, high = seen = _seen(definition)
        self._reach = np.abs(seen).max(axis=0)
        large = np.flatnonzero(columns & (watch.small > 0) & (self._reach > _LARGE))
        # `watch.small` is a size that some of all its columns reach, so it needs nearly all.
        is_enough = len(large) >= max(2, int(np.count_nonzero(watch.small)) - spared(len(large)))
        self._large = large if is_enough else large[:0]
        self._small, self._spared = watch.small[self._large], spared(len(self._large))
        self._shuns_zero = (np.maximum(low, -high) > np.pi + (high - low) / 10)[self._large]
        self._safe = np.maximum(self._small, np.pi)
        self._safe_sizes = list(zip(self._large.tolist(), self._safe.tolist(), strict=True))

    def check(self, values: Floats) -> None:
        """`values` is (B, D). Those that are not finite are left for `check_start` to name."""
        if len(values) == 1:
            is_usual = self._is_plainly_usual(values.tolist()[0])
        else:
            is_usual = self._are_plainly_usual(np.ascontiguousarray(values.T))
        if not is_usual:
            values = np.where(np.isfinite(values), values, 0.0)
            self._refuse_far(values)
            self._refuse_shrunk(values)

    def _is_plainly_usual(self, row: list[float]) -> bool:
        """For one chunk, NumPy's calls would take as long as decoding does."""
        if not (all(map(le, self._low, row)) and all(map(le, row, self._high))):
            return False
        large = 0
        for column, size in self._safe_sizes:
            large += abs(row[column]) >= size
            if large > self._spared:
                return True
        return not self._safe_sizes

    def _are_plainly_usual(self, columns: Floats) -> bool:
        """The same for a batch, as (D, B), since NumPy is slow along short rows."""
        lows, highs = columns.min(axis=1, initial=np.inf), columns.max(axis=1, initial=-np.inf)
        if not ((lows >= self._low) & (highs <= self._high)).all():
            return False
        large = (np.abs(columns[self._large]) >= self._safe[:, None]).sum(axis=0, dtype=np.int32)
        return not self._safe_sizes or bool((large > self._spared).all())

    def _refuse_far(self, values: Floats) -> None:
        strays = (values < self._usual[0]) | (values > self._usual[1])
        strays &= strays.sum(axis=1, keepdims=True) >= self._strays
        beyond = (values < self._possible[0]) | (values > self._possible[1])
        for far, (low, high) in ((beyond, self._possible), (strays, self._usual)):
            if far.any():
                chunk, at = first_index(far)
                known = "all that this codec was fitted on" if self._fitted else "angles in radians"
                reason = (
                    f"{self._name} holds {values[chunk, at]:g}, far outside {known}; the limit is "
                    f"{low[at]:.4g} to {high[at]:.4g}. Is it in other units, such as degrees for "
                    f"radians? {_REFIT}"
                )
                raise ChunkError(chunk, 0, at, reason)

    def _refuse_shrunk(self, values: Floats) -> None:
        sizes = np.abs(values[:, self._large])

        def all_under(limit: Floats | float) -> Flags:
            under = sizes < limit
            return np.asarray(under & ((~under).sum(axis=1, keepdims=True) <= self._spared))

        # Where the data came near zero itself, it takes a column that never did.
        shrunk = all_under(self._small) | (all_under(np.pi) & self._shuns_zero)
        # A robot that stands at zero does so in any units.
        shrunk &= sizes > self._space.tolerances[self._large] / 2
        if shrunk.any():
            chunk, place = first_index(shrunk)
            at = int(self._large[place])
            reason = (
                f"{self._name} holds {values[chunk, at]:g}, and the positions together are far "
                "smaller than any that this codec was fitted on, where this one reaches "
                f"{self._reach[at]:.4g}. Is it in other units, such as radians for degrees, or "
                f"normalised? {_REFIT}"
            )
            raise ChunkError(chunk, 0, at, reason)


class StateGuard:
    """Holds the `current_state` and `last_command` that a caller gives against what `fit` saw.

    The state of increments, and of a column with an anchor, may be another quantity, and is let be.
    """

    def __init__(self, definition: Definition, watch: Watch) -> None:
        observed, commanded = np.zeros((2, definition.space.width), bool)
        for part in definition.space.moving:
            commanded[list(part.columns)] = part.is_position
            observed[list(part.columns)] = part.is_position and not part.starts_nowhere
        self._state = _Positions("current_state", definition, watch, observed)
        self._last = _Positions("last_command", definition, watch, commanded)

    def check(self, start: Start) -> None:
        if start.state is not None:
            self._state.check(start.state)
        if start.last is not None:
            self._last.check(start.last)
