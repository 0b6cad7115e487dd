"""From episodes to a fitted definition."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

import numpy as np

from ..arrays import Cells
from ..engine.definition import Definition, FitSummary, TrackPlan, check_track_ids
from ..engine.unit_checks import least_peak, warn_if_fitted_on_normalised
from ..errors import ActionCodec2Error, TooFewIdsError, warn
from ..progress import progress_bar
from ..quantize.primitive import Seen
from ..reservoir import Reservoir
from ..spaces.episodes import Census, Recording
from ..spaces.resample import takes_opening_frame
from ..spaces.space import ActionSpace
from ..tokens.backends import rows_backend, train_vocabulary
from ..tokens.shortest import SEARCH_LOOKAHEAD, usual_shares
from ..windows.cutting import WindowBatch, WindowSample
from ..windows.window_coder import WindowCoder, as_recorded, unplaced_parts
from .arrangements import Arrangement, apart, moves_together, regrouped, sharing
from .knots import ERROR_POWER, spaces_to_try, with_knots
from .planning import in_sequence, make_tables, plan_groups, shared_seating
from .settings import FitSettings
from .sizing import fitted_sizes
from .soundness import require_sound

# What training holds at its peak on noisy motion, the dearest kind: so much for each frame of each
# window, and the table of pairs, which grows with the vocabulary. Smooth motion takes about half.
# benchmarks/memory.py checks them.
_BYTES_PER_FRAME, _BYTES_PER_COLUMN, _BYTES_PER_ID = 24, 18, 24 * 2**10
# A wider space has several tracks: their cells are copied, and trial fits leave memory behind.
_ONE_TRACK_COLUMNS, _MORE_BYTES_PER_COLUMN = 7, 6
# A trial fit sees about this many frames, summed over the tracks. Smaller gains are its noise.
_TRIAL_FRAMES, _CLEAR_WIN = 24_000, 0.98
# The first merges on half of those frames rank the distances between knots as well as all do.
_KNOT_TRIAL_FRAMES, _KNOT_TRIAL_MERGES = 12_000, 448
Fitted = TypeVar("Fitted")


def fit_definition(
    space: ActionSpace, sample: WindowSample, settings: FitSettings, reached: Census
) -> Definition:
    """Learn from `sample`, with tables that reach all that `reached` has counted."""

    def fitted(primitives: str) -> Definition:
        spaces = spaces_to_try(space.with_default_primitives(primitives), settings)
        fitters = [Fitter(each, sample, settings, reached) for each in spaces]
        return (min(fitters, key=Fitter.trial_cost) if len(fitters) > 1 else fitters[0]).fitted()

    return ramps_if_room(fitted, settings.vocab_size)


def ramps_if_room(fit: Callable[[str], Fitted], vocab_size: int) -> Fitted:
    """What `fit` gives with ramps as the default primitive, or with steps, which need fewer ids."""
    try:
        return fit("ramp")
    except TooFewIdsError:
        fitted = fit("step")
    warn(f"A vocab_size of {vocab_size} is too few ids for ramps, so steps were fitted.")
    return fitted


class Fitter:
    """Fits one action space as it is."""

    def __init__(
        self, space: ActionSpace, sample: WindowSample, settings: FitSettings, reached: Census
    ) -> None:
        self.space, self.sample, self.settings = space, sample, settings
        self._reached = reached
        slowdown = max(1, 1 / settings.ratio)
        seen = Seen(reached.low, reached.high, settings.horizon, slowdown, sample.top_speed)
        self.sizes = fitted_sizes(space, seen, "float64" in sample.census.dtypes)
        groups, self._base = plan_groups(space, self.sizes.reach, settings.vocab_size)
        self._plain = sharing(groups)

    def for_space(self, space: ActionSpace, primitives: str, spacing: int) -> Fitter:
        """The same data, with these primitives and frames between knots where none are named."""
        space = with_knots(space.with_default_primitives(primitives), spacing)
        return Fitter(space, self.sample, self.settings, self._reached)

    def fitted(self) -> Definition:
        """The definition, with its summary."""
        arrangement, settings = self.best_arrangement(), self.settings
        blank = self._blank(arrangement)
        cells = self.cells(blank, self.sample.batches())
        counts = self._merge_counts(blank, arrangement.shares)
        with progress_bar(
            settings.progress, "Fitting", total=sum(counts), unit=" merges", leave=True
        ) as bar:
            definition = self._trained(blank, counts, cells, bar.update)
        return self.summarised(definition, cells)

    def summarised(self, definition: Definition, cells: list[Cells]) -> Definition:
        """The definition with what was seen. `cells` are those of all the windows."""
        warn_if_fitted_on_normalised(self.space, self.sample.kept_frames())
        return replace(definition, fit=self._summary(definition, cells))

    def trial_cost(self) -> float:
        """The `cost` of a trial fit of a few merges, on a few of the windows."""
        (learnt, scored), blank = self.trial_windows(_KNOT_TRIAL_FRAMES), self._blank(self._plain)
        counts = [min(*self._merge_counts(blank, self._plain.shares), _KNOT_TRIAL_MERGES)]
        trial = self._trained(blank, counts, self.cells(blank, learnt), lambda _: None)
        return self.cost(trial, scored or learnt)

    def cost(self, definition: Definition, batches: Iterable[WindowBatch]) -> float:
        """Its tokens on these windows, weighed against its error."""
        coded = list(map(self._coder(definition).round_trip, batches))
        squares = sum(np.square(batch.errors).sum() for batch in coded) + 1
        tokens = sum(len(row) + (not definition.ends_rows) for batch in coded for row in batch.rows)
        return float(tokens * squares ** (ERROR_POWER / 2))

    def trial_windows(self, wanted: int = _TRIAL_FRAMES) -> list[list[WindowBatch]]:
        """Some to learn from, and others to score on. Each has about the `wanted` frames."""
        frames = self.sample.windows * self.settings.horizon * len(self._plain.groups)
        every = max(2, frames // wanted)
        return [list(self.sample.batches(every, first)) for first in (0, every // 2)]

    def _coder(self, definition: Definition) -> WindowCoder:
        settings, space = self.settings, as_recorded(definition.space)
        unplaced = unplaced_parts(space, self.sample.census.has_states)
        how = settings.backend, unplaced, settings.fps, settings.threads
        return WindowCoder(replace(definition, space=space), *how)

    def cells(self, definition: Definition, batches: Iterable[WindowBatch]) -> list[Cells]:
        """For each batch of windows, (B, T, slots)."""
        return list(map(self._coder(definition).cells, batches))

    def _blank(self, arrangement: Arrangement) -> Definition:
        """Its vocabularies have atoms only."""
        space, sizes, settings = self.space, self.sizes, self.settings
        tracks = tuple(map(TrackPlan, arrangement.families, arrangement.groups))
        seatings = in_sequence(
            shared_seating(
                space, [t.columns for t in tracks if t.seating == family], sizes.reach, self._base
            )
            for family in range(len(arrangement.shares))
        )
        tables = make_tables(space, seatings, tracks, sizes.margins)
        blank = Definition(space, seatings, tracks, tables, sizes.dtype, settings.codec_fps)
        blank = replace(blank, opening_frame=takes_opening_frame(space, settings.codec_fps))
        if blank.row_format.vocab_size > settings.vocab_size:
            raise TooFewIdsError(settings.vocab_size, blank.row_format.vocab_size)
        counts = self._merge_counts(blank, arrangement.shares)
        ids = sum(seatings[own].vocabulary.size + counts[own] for own in arrangement.families)
        check_track_ids(len(tracks), ids)
        return blank

    def _merge_counts(self, blank: Definition, shares: Sequence[float]) -> list[int]:
        """How many merges each vocabulary gets."""
        merges = self.settings.merges(blank.row_format.vocab_size, self.sample.census.frames)
        return [int(count) for count in np.diff(np.rint(np.cumsum([0, *shares]) * merges))]

    def _trained(
        self,
        blank: Definition,
        counts: Sequence[int],
        cells: list[Cells],
        advance: Callable[[int], object],
    ) -> Definition:
        settings, seatings = self.settings, []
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
        rows = rows_backend(definition.row_format, self.settings.backend)
        threads = self.settings.threads
        return [len(row) for batch in cells for row in rows.encode(batch, shortest, threads)]

    def best_arrangement(self) -> Arrangement:
        """The one with the shortest rows, in trial fits on a few of the windows."""
        plain = self._plain
        if len(plain.groups) == 1:
            return plain
        learnt, scored = self.trial_windows()
        if not scored:
            return plain
        blank = self._blank(plain)
        together = moves_together(blank, self.cells(blank, learnt))

        @cache
        def tokens(arrangement: Arrangement) -> float:
            try:
                trial = self._blank(arrangement)
            except ActionCodec2Error:  # It needs too many slots, or too many atoms.
                return math.inf
            cells, unseen = self.cells(trial, learnt), self.cells(trial, scored)
            counts = self._merge_counts(trial, arrangement.shares)
            trial = self._trained(trial, counts, cells, lambda _: None)
            return sum(self._lengths(trial, unseen, False))

        def best(holder: Arrangement, challengers: list[Arrangement]) -> Arrangement:
            others = [other for other in challengers if other != holder]
            winner = min(others, key=tokens, default=holder)
            return winner if others and tokens(winner) < _CLEAR_WIN * tokens(holder) else holder

        grouped = best(plain, regrouped(self.space, together))
        return best(grouped, apart(grouped, together))

    def _summary(self, definition: Definition, cells: list[Cells]) -> FitSummary:
        sample, census, settings = self.sample, self.sample.census, self.settings
        lengths = self._lengths(definition, cells, True)
        low, high = self._reached.low[0], self._reached.high[0]
        is_wider = (low < census.low[0]).any() or (high > census.high[0]).any()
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
            least_peak(self.space, census.low[0], census.high[0], sample.kept_frames()),
            "state" if census.has_states else "action",
            *sample.envelope.result(),
            (tuple(low.tolist()), tuple(high.tolist())) if is_wider else None,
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
    return WindowSample(
        space, settings.horizon, settings.stride, Reservoir(settings.seed, room // settings.sharers)
    )


def read_sample(
    space: ActionSpace, read: Iterable[Recording], settings: FitSettings
) -> WindowSample:
    """The training windows of these recordings."""
    sample = empty_sample(space, settings)
    with progress_bar(settings.progress, "Reading", unit=" frames", unit_scale=True) as bar:
        for number, recording in enumerate(read):
            sample.add(number, recording)
            bar.update(len(recording.actions))
    require_sound(sample)
    return sample
