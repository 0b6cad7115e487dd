"""From episodes to a fitted definition."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..arrays import Cells
from ..engine.definition import Definition, FitSummary, TrackPlan
from ..engine.unusual import least_peak, warn_of_far_levels
from ..errors import ActionCodec2Error, TooFewIdsError
from ..spaces.space import ActionSpace
from ..tokens.backends import rows_backend, train_rules
from ..tokens.shortest import SEARCH_LOOKAHEAD, usual_shares
from .arrangements import Arrangement, apart, moves_together, regrouped, sharing
from .planning import in_sequence, make_tables, plan_groups, shared_lexicon
from .recorded import window_cells
from .sizing import fitted_sizes
from .windows import WindowBatch, WindowSample

# What training holds at its peak on noisy motion, the dearest kind: so much for each frame of each
# window, and the table of pairs, which grows with the vocabulary. Smooth motion takes about half.
# benchmarks/memory.py checks them.
_BYTES_PER_FRAME, _BYTES_PER_COLUMN, _BYTES_PER_ID = 24, 18, 24 * 2**10
# A wider space has several tracks: their cells are copied, and trial fits leave memory behind.
_ONE_TRACK_COLUMNS, _MORE_BYTES_PER_COLUMN = 7, 6
# A trial fit sees about this many frames, summed over the tracks. Smaller gains are its noise.
_TRIAL_FRAMES, _CLEAR_WIN = 24_000, 0.98


@dataclass(frozen=True)
class FitSettings:
    fps: float | None
    codec_fps: float | None
    horizon: int
    stride: int
    vocab_size: int
    max_memory: int
    seed: int
    backend: str
    threads: int
    progress: bool


class Fitter:
    def __init__(self, space: ActionSpace, sample: WindowSample, settings: FitSettings) -> None:
        self._space, self._sample, self._settings = space, sample, settings
        rates = settings.codec_fps, settings.fps
        self._ratio = rates[0] / rates[1] if rates[0] and rates[1] else 1
        self._sizes = fitted_sizes(space, sample, settings.horizon, max(1, 1 / self._ratio))
        groups, self._base = plan_groups(space, self._sizes.reach, settings.vocab_size)
        self._plain = sharing(groups)

    def fitted(self) -> Definition:
        arrangement, settings = self._best_arrangement(), self._settings
        blank = self._blank(arrangement)
        cells = self._cells(blank, self._sample.batches())
        merges, hidden = settings.vocab_size - blank.row_format.vocab_size, not settings.progress
        with tqdm(desc="Fitting", total=merges, unit=" merges", disable=hidden) as bar:
            definition = self._trained(blank, arrangement.shares, cells, bar.update)
        return replace(definition, fit=self._summary(definition, cells))

    def _cells(self, definition: Definition, batches: Iterable[WindowBatch]) -> list[Cells]:
        how = self._ratio, self._settings.backend, self._settings.threads
        return list(window_cells(definition, batches, *how))

    def _blank(self, arrangement: Arrangement) -> Definition:
        """Its vocabularies have atoms only."""
        space, sizes, settings = self._space, self._sizes, self._settings
        tracks = tuple(map(TrackPlan, arrangement.families, arrangement.groups))
        lexicons = in_sequence(
            shared_lexicon(
                space, [t.columns for t in tracks if t.lexicon == family], sizes.reach, self._base
            )
            for family in range(len(arrangement.shares))
        )
        tables = make_tables(space, lexicons, tracks, sizes.margins)
        blank = Definition(space, lexicons, tracks, tables, sizes.dtype, settings.codec_fps)
        if blank.row_format.vocab_size > settings.vocab_size:
            raise TooFewIdsError(settings.vocab_size, blank.row_format.vocab_size)
        return blank

    def _trained(
        self,
        blank: Definition,
        shares: Sequence[float],
        cells: list[Cells],
        advance: Callable[[int], object],
    ) -> Definition:
        settings, lexicons = self._settings, []
        merges = settings.vocab_size - blank.row_format.vocab_size
        counts = np.diff(np.rint(np.cumsum([0, *shares]) * merges)).astype(int).tolist()
        for family, (lexicon, count) in enumerate(zip(blank.lexicons, counts, strict=True)):
            batches = [
                batch[:, :, slots]
                for batch in cells
                for track, slots in zip(blank.tracks, blank.row_format.slot_ranges, strict=True)
                if track.lexicon == family
            ]
            layout, sizes = lexicon.rules.layout, (lexicon.rules.size, lexicon.rules.size + count)
            how = settings.backend, settings.threads, advance
            rules, uses = train_rules(layout, batches, sizes, SEARCH_LOOKAHEAD, *how)
            lexicons.append(replace(lexicon, rules=rules, weights=tuple(usual_shares(rules, uses))))
        return replace(blank, lexicons=in_sequence(lexicons))

    def _lengths(self, definition: Definition, cells: list[Cells], shortest: bool) -> list[int]:
        rows = rows_backend(definition.row_format, self._settings.backend)
        threads = self._settings.threads
        return [len(row) for batch in cells for row in rows.encode(batch, shortest, threads)]

    def _best_arrangement(self) -> Arrangement:
        """The one with the shortest rows, in trial fits on a few of the windows."""
        plain = self._plain
        frames = self._sample.windows * self._settings.horizon * len(plain.groups)
        every = max(2, frames // _TRIAL_FRAMES)
        if len(plain.groups) == 1:
            return plain
        learnt, scored = (list(self._sample.batches(every, first)) for first in (0, every // 2))
        if not scored:
            return plain
        blank = self._blank(plain)
        together = moves_together(blank, self._cells(blank, learnt))

        @cache
        def tokens(arrangement: Arrangement) -> float:
            try:
                trial = self._blank(arrangement)
            except ActionCodec2Error:  # It needs too many slots, or too many atoms.
                return math.inf
            cells, unseen = self._cells(trial, learnt), self._cells(trial, scored)
            trial = self._trained(trial, arrangement.shares, cells, lambda _: None)
            return sum(self._lengths(trial, unseen, False))

        def best(holder: Arrangement, challengers: list[Arrangement]) -> Arrangement:
            others = [other for other in challengers if other != holder]
            winner = min(others, key=tokens, default=holder)
            return winner if others and tokens(winner) < _CLEAR_WIN * tokens(holder) else holder

        grouped = best(plain, regrouped(self._space, together))
        return best(grouped, apart(grouped, together))

    def _summary(self, definition: Definition, cells: list[Cells]) -> FitSummary:
        sample, settings = self._sample, self._settings
        lengths = self._lengths(definition, cells, True)
        return FitSummary(
            settings.fps,
            settings.horizon,
            sample.episodes,
            sample.frames,
            sample.windows,
            round(float(np.mean(lengths)), 3),
            int(np.quantile(lengths, 0.99, method="higher")),
            max(lengths),
            tuple(sample.low[0].tolist()),
            tuple(sample.high[0].tolist()),
            least_peak(self._space, sample.low[0], sample.high[0], sample.kept_frames()),
            "state" if sample.has_states else "action",
        )


def empty_sample(space: ActionSpace, settings: FitSettings) -> WindowSample:
    """With room for as many windows as training can take within `max_memory`."""
    is_wide = space.width > _ONE_TRACK_COLUMNS
    column_bytes = _BYTES_PER_COLUMN + _MORE_BYTES_PER_COLUMN * is_wide
    frame_bytes = _BYTES_PER_FRAME + column_bytes * space.width
    id_bytes = _BYTES_PER_ID * (2 if is_wide else 1)
    if settings.codec_fps and settings.fps:
        frame_bytes = int(frame_bytes * max(1, settings.codec_fps / settings.fps))
    # A small sample has few pairs, so it is not starved for the table's sake.
    pair_bytes = min(id_bytes * settings.vocab_size, settings.max_memory * 2 // 3)
    room = min(
        (settings.max_memory - pair_bytes) // frame_bytes, 100_000_000 // -(-space.width // 4)
    )
    return WindowSample(space.width, settings.horizon, settings.stride, room, settings.seed)


def fit_definition(
    space: ActionSpace, episodes: Any, states: Any, settings: FitSettings
) -> Definition:
    sample = empty_sample(space, settings)
    hidden = not settings.progress
    with tqdm(desc="Reading", unit=" frames", unit_scale=True, disable=hidden, leave=False) as bar:
        for frames in sample.read(episodes, states):
            bar.update(frames)
    definition = Fitter(space, sample, settings).fitted()
    any(warn_of_far_levels(space, frames) for frames in sample.kept_frames())
    return definition
