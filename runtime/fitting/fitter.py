"""From episodes to a fitted definition."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ..arrays import Cells
from ..engine.definition import Definition, FitSummary, TrackPlan
from ..engine.unusual import least_peak, warn_if_fitted_on_normalised, warn_of_far_levels
from ..errors import ActionCodec2Error, TooFewIdsError
from ..progress import progress_bar
from ..quantize.primitive import Seen
from ..reservoir import Reservoir
from ..spaces.episodes import Census, Recording
from ..spaces.space import ActionSpace
from ..tokens.backends import rows_backend, train_vocabulary
from ..tokens.shortest import SEARCH_LOOKAHEAD, usual_shares
from .arrangements import Arrangement, apart, moves_together, regrouped, sharing
from .planning import in_sequence, make_tables, plan_groups, shared_seating
from .recorded import WindowCoder, as_recorded, unplaced_parts
from .settings import FitSettings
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


class Fitter:
    """Learns from `sample`, with tables that reach all that `reached` has counted."""

    def __init__(
        self, space: ActionSpace, sample: WindowSample, settings: FitSettings, reached: Census
    ) -> None:
        self._space, self._sample, self._settings = space, sample, settings
        slowdown = max(1, 1 / settings.ratio)
        seen = Seen(reached.low, reached.high, settings.horizon, slowdown, sample.top_speed)
        self._sizes = fitted_sizes(space, seen, "float64" in sample.census.dtypes)
        groups, self._base = plan_groups(space, self._sizes.reach, settings.vocab_size)
        self._plain = sharing(groups)

    def fitted(self) -> Definition:
        """The definition, with its summary."""
        arrangement, settings = self._best_arrangement(), self._settings
        blank = self._blank(arrangement)
        cells = self._cells(blank, self._sample.batches())
        merges = settings.vocab_size - blank.row_format.vocab_size
        with progress_bar(
            settings.progress, "Fitting", total=merges, unit=" merges", leave=True
        ) as bar:
            definition = self._trained(blank, arrangement.shares, cells, bar.update)
        any(warn_of_far_levels(self._space, frames) for frames in self._sample.kept_frames())
        warn_if_fitted_on_normalised(self._space, self._sample.kept_frames())
        return replace(definition, fit=self._summary(definition, cells))

    def _cells(self, definition: Definition, batches: Iterable[WindowBatch]) -> list[Cells]:
        settings, space = self._settings, as_recorded(definition.space)
        unplaced = unplaced_parts(space, self._sample.census.has_states)
        how = settings.backend, unplaced, settings.fps, settings.threads
        return list(map(WindowCoder(replace(definition, space=space), *how).cells, batches))

    def _blank(self, arrangement: Arrangement) -> Definition:
        """Its vocabularies have atoms only."""
        space, sizes, settings = self._space, self._sizes, self._settings
        tracks = tuple(map(TrackPlan, arrangement.families, arrangement.groups))
        seatings = in_sequence(
            shared_seating(
                space, [t.columns for t in tracks if t.seating == family], sizes.reach, self._base
            )
            for family in range(len(arrangement.shares))
        )
        tables = make_tables(space, seatings, tracks, sizes.margins)
        blank = Definition(space, seatings, tracks, tables, sizes.dtype, settings.codec_fps)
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
        settings, seatings = self._settings, []
        merges = settings.vocab_size - blank.row_format.vocab_size
        counts = np.diff(np.rint(np.cumsum([0, *shares]) * merges)).astype(int).tolist()
        for family, (seating, count) in enumerate(zip(blank.seatings, counts, strict=True)):
            batches = [
                batch[:, :, slots]
                for batch in cells
                for track, slots in zip(blank.tracks, blank.row_format.slot_ranges, strict=True)
                if track.seating == family
            ]
            layout, sizes = (
                seating.vocabulary.layout,
                (seating.vocabulary.size, seating.vocabulary.size + count),
            )
            how = settings.backend, settings.threads, advance
            vocabulary, uses = train_vocabulary(layout, batches, sizes, SEARCH_LOOKAHEAD, *how)
            seatings.append(
                replace(
                    seating, vocabulary=vocabulary, weights=tuple(usual_shares(vocabulary, uses))
                )
            )
        return replace(blank, seatings=in_sequence(seatings))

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
        sample, census, settings = self._sample, self._sample.census, self._settings
        lengths = self._lengths(definition, cells, True)
        return FitSummary(
            settings.fps,
            settings.horizon,
            census.episodes,
            census.frames,
            sample.windows,
            round(float(np.mean(lengths)), 3),
            int(np.quantile(lengths, 0.99, method="higher")),
            max(lengths),
            tuple(census.low[0].tolist()),
            tuple(census.high[0].tolist()),
            least_peak(self._space, census.low[0], census.high[0], sample.kept_frames()),
            "state" if census.has_states else "action",
            tuple(sample.top_speed.tolist()),
        )


def empty_sample(space: ActionSpace, settings: FitSettings) -> WindowSample:
    """With room for as many windows as training can take within `max_memory`."""
    is_wide = space.width > _ONE_TRACK_COLUMNS
    column_bytes = _BYTES_PER_COLUMN + _MORE_BYTES_PER_COLUMN * is_wide
    frame_bytes = _BYTES_PER_FRAME + column_bytes * space.width
    id_bytes = _BYTES_PER_ID * (2 if is_wide else 1)
    frame_bytes = int(frame_bytes * max(1, settings.ratio))
    # A small sample has few pairs, so it is not starved for the table's sake.
    pair_bytes = min(id_bytes * settings.vocab_size, settings.max_memory * 2 // 3)
    room = min(
        (settings.max_memory - pair_bytes) // frame_bytes, 100_000_000 // -(-space.width // 4)
    )
    return WindowSample(space, settings.horizon, settings.stride, Reservoir(settings.seed, room))


def read_sample(
    space: ActionSpace, read: Iterable[Recording], settings: FitSettings
) -> WindowSample:
    """The training windows of these recordings."""
    sample = empty_sample(space, settings)
    with progress_bar(settings.progress, "Reading", unit=" frames", unit_scale=True) as bar:
        for number, recording in enumerate(read):
            sample.add(number, recording)
            bar.update(len(recording.actions))
    return sample
