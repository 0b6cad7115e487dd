"""What recorded episodes show a robot to do, from which an executor takes its bounds."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from ..arrays import Flags, Floats
from ..engine.definition import Envelope
from ..spaces.episodes import Recording
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.space import ActionSpace
from .glitches import LEAP, leaps
from .speeds import top_leads, top_speeds

# Leaps in more frames than this are how a column moves, as with taps on a key.
_GLITCHES, _FRAMES_A_GLITCH = 2, 1000
# A column presses on something if, over so many frames, its state covers under `_YIELD` of the
# way to its command. It counts if that way is over `_FIRM` of the range: less is sag or friction.
_STALL, _YIELD, _FIRM = 8, 0.1, 0.1
# As a share of the range: states this near to each other are alike.
_ALIKE = 0.05
# This share of the pressing frames, at either end of their states, is a gripper still closing.
_PASSING = 0.01


class _Extremes(NamedTuple):
    """Each is (D,)."""

    low: Floats
    high: Floats
    speed: Floats
    lead: Floats

    def joined(self, other: _Extremes) -> _Extremes:
        return _Extremes(np.fmin(self.low, other.low), *np.fmax(self[1:], other[1:]))


class EnvelopeTally:
    """Takes in episodes, in any order.

    Only the whole corpus tells a glitch from a habit, so extremes are kept with and without leaps.
    """

    def __init__(self, space: ActionSpace) -> None:
        self.space, self.frames, width = space, 0, space.width
        none = np.full(width, np.inf)
        self.raw = self.calm = _Extremes(none, -none, np.zeros(width), np.zeros(width))
        self.leaps = np.zeros(width, np.int64)
        # As (column, state in whole `_cells`, way to the command): where episodes start, with a way
        # of 0 if they do not press, and how many frames pressed.
        self.starts: set[tuple[int, float, float]] = set()
        self.presses: Counter[tuple[int, float, float]] = Counter()
        self._tolerances = space.tolerances.copy()
        self._positions, self._may_leap = np.zeros((2, width), bool)
        for part in space.moving:
            at = list(part.columns)
            self._tolerances[at] /= part.scale
            self._positions[at], self._may_leap[at] = part.is_position, part.mode != "acceleration"
        # The tolerance of a level is a good part of its range.
        self._cells = np.where(self._positions, self._tolerances, self._tolerances / 32)

    def add(self, recording: Recording) -> None:
        """Take in one episode."""
        if not len(recording.actions):
            return
        actions = recording.actions.astype(np.float64)
        states = None if recording.states is None else recording.states.astype(np.float64)
        leaping = leaps(actions, self._tolerances) & self._may_leap
        raw = calm = self._extremes(actions, states)
        if states is not None:
            leaping |= leaps(states, self._tolerances) & self._positions
            self._note_presses(actions, states)
        if leaping.any():
            dropped = leaping.any(axis=1, keepdims=True) & self._may_leap
            kept = None if states is None else np.where(dropped, np.nan, states)
            calm = self._extremes(np.where(dropped, np.nan, actions), kept)
        self.raw, self.calm = self.raw.joined(raw), self.calm.joined(calm)
        self.leaps, self.frames = self.leaps + leaping.sum(axis=0), self.frames + len(actions)

    def absorb(self, other: EnvelopeTally) -> None:
        """Take in what another has read."""
        self.raw, self.calm = self.raw.joined(other.raw), self.calm.joined(other.calm)
        self.leaps, self.frames = self.leaps + other.leaps, self.frames + other.frames
        self.starts |= other.starts
        self.presses.update(other.presses)

    def result(self) -> tuple[tuple[float, ...], Envelope]:
        """The top speeds and the envelope, both without glitches."""
        raw, calm, noise = self.raw, self.calm, self.space.tolerances
        rare = (self.leaps <= _GLITCHES + self.frames // _FRAMES_A_GLITCH) & (calm.low <= calm.high)
        far = (raw.speed > LEAP * (calm.speed + noise)) | (raw.lead > LEAP * (calm.lead + noise))
        # A column that is otherwise idle has no pace to measure a leap against.
        has_glitches = (rare & far & (calm.speed > noise)).any()
        low, high, speed, lead = np.where(rare & has_glitches, calm, raw).tolist()
        grips = (
            (column, *span)
            for column in sorted({place[0] for place in self.presses})
            for span in self._grips(column, high[column] - low[column])
        )
        return tuple(speed), Envelope(tuple(low), tuple(high), tuple(lead), tuple(grips))

    def _extremes(self, actions: Floats, states: Floats | None) -> _Extremes:
        recording = Recording(actions, states)
        if states is not None:
            actions = np.concatenate([actions, np.where(self._positions, states, np.nan)])
        speeds, leads = top_speeds(self.space, recording), top_leads(self.space, recording)
        return _Extremes(np.fmin.reduce(actions), np.fmax.reduce(actions), speeds, leads)

    def _note_presses(self, actions: Floats, states: Floats) -> None:
        ways = np.zeros_like(actions)
        for part in self.space.components:
            at = list(part.columns)
            if isinstance(part, Linear) and part.is_position:
                ways[:, at] = part.short_way(actions[:, at] - states[:, at])
            elif isinstance(part, Levels) and part.anchor is None:
                ways[:, at] = part.snapped(actions[:, at]) - part.snapped(states[:, at])
        first, last = slice(None, -_STALL), slice(_STALL, None)
        middle = slice(_STALL // 2, -_STALL // 2)
        way = np.abs([ways[first], ways[middle], ways[last]]).min(axis=0)
        moved = np.maximum(abs(states[middle] - states[first]), abs(states[last] - states[first]))
        # A range is at least as wide as this episode's, so no firm press is lost here.
        least = np.maximum(_FIRM * np.ptp(actions, axis=0), 2 * self._cells)
        pressing: Flags = (moved < _YIELD * way) & (way > least)
        cells, columns = np.rint(states / self._cells), np.nonzero(pressing)[1]
        # Rounding to about a tenth keeps the tally small, however long the corpus.
        rounded = 2 ** (np.rint(4 * np.log2(way[pressing])) / 4)
        places = columns.tolist(), cells[first][pressing].tolist(), rounded.tolist()
        self.presses.update(zip(*places, strict=True))
        # Some robots take a moment to obey. One that goes on pressing began with an object in hand.
        held = (way * pressing)[: 3 * _STALL]
        lasting = held.min(axis=0) if len(held) == 3 * _STALL else np.zeros(len(least))
        self.starts.update(zip(range(len(least)), cells[0].tolist(), lasting.tolist(), strict=True))

    def _grips(self, column: int, extent: float) -> list[tuple[float, float]]:
        """The span of the states in which it pressed, less those that episodes start from."""
        cell, near = float(self._cells[column]), _ALIKE * extent
        own_presses = sorted((*key[1:], n) for key, n in self.presses.items() if key[0] == column)
        states, ways, counts = np.transpose(own_presses)
        # A gripper also leans on its open stop, but far more lightly than on an object.
        frames = np.cumsum(counts * (ways > max(_FIRM * extent, ways.max() / 2)))
        if not frames[-1]:
            return []
        ends = np.searchsorted(frames, frames[-1] * np.array([_PASSING, 1 - _PASSING]))
        low, high = (states[ends] * cell).tolist()
        spans, low, high = [], low - near - cell, high + near + cell
        # A start gets the benefit of the doubt: an arm that sags must be able to begin.
        free = (at for own, at, way in self.starts if own == column and way <= 2 * _FIRM * extent)
        for start in sorted(at * cell for at in free):
            spans.append((low, min(start - near - cell, high)))
            low = max(low, start + near + cell)
        return [(low, high) for low, high in [*spans, (low, high)] if high - low > near / 2]
