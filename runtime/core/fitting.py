"""From episodes to a fitted definition."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..arrays import Cells, Reals
from ..errors import ActionCodec2Error, ChunkError
from ..spaces.component import Component, Motion, Start
from ..spaces.linear import Linear
from ..spaces.resample import Clock, to_codec_rate
from ..spaces.space import ActionSpace, label
from ..tokens.backends import train_rules
from ..tokens.shortest import SEARCH_LOOKAHEAD, usual_shares
from .definition import Definition, FitSummary, Lexicon
from .engine import NumpyEngine, make_engine
from .planning import make_tables, plan_tracks
from .sizing import fitted_sizes
from .unusual import least_peak, warn_of_far_levels
from .windows import WindowBatch, WindowSample

# What training holds at its peak on noisy motion, the dearest kind: so much for each frame of each
# window, and the table of pairs, which grows with the vocabulary. Smooth motion takes about half.
# benchmarks/memory.py checks them.
_BYTES_PER_FRAME, _BYTES_PER_COLUMN, _BYTES_PER_ID = 12, 16, 24 * 2**10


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


def _as_recorded(part: Component, has_states: bool) -> Component:
    """The component that codes a recorded window as `part` codes the policy's chunk."""
    if isinstance(part, Motion) and part.mode == "offset":
        return part._replace(mode="absolute", anchor=None)
    if isinstance(part, Linear) and part._sums and not has_states:
        return part._replace(limits=None)
    return part


def _start(space: ActionSpace, batch: WindowBatch) -> Start:
    state = (batch.history[:, -1] if batch.states is None else batch.states).astype(np.float64)
    velocity = None
    for part in space.components:
        if isinstance(part, Motion) and part.order == 2 and part.mode != "acceleration":
            velocity = np.zeros_like(state) if velocity is None else velocity
            path = part._to_trajectory(batch.history, Start(state))
            velocity[:, part._channels] = part._increments(path)[:, -1]
    return Start(state, velocity)


class _Fit:
    def __init__(self, space: ActionSpace, sample: WindowSample, settings: FitSettings) -> None:
        self._sample, self._settings = sample, settings
        self._ratio = (
            settings.codec_fps / settings.fps if settings.codec_fps and settings.fps else 1
        )
        self._recorded = ActionSpace([_as_recorded(p, sample.has_states) for p in space.components])
        self._space = space

    def cells(self, definition: Definition) -> Iterator[tuple[NumpyEngine, Cells]]:
        engine = make_engine(replace(definition, space=self._recorded), self._settings.backend)
        for batch in self._sample.batches():
            # An error's frame is the data's before resampling, and the codec's after it.
            ratio = 1.0
            try:
                actions: Reals = batch.actions
                start = _start(self._recorded, batch)
                if self._ratio != 1:
                    clock = Clock(actions.shape[1], self._ratio)
                    engine.definition.quantizer.check_targets(actions, start)
                    actions = to_codec_rate(self._recorded, actions, start, clock)
                    start, ratio = clock.codec_start(start), self._ratio
                yield engine, engine.quantize(actions, start, self._settings.threads)
            except ChunkError as error:
                frame = batch.starts[error.chunk] + int(error.frame / ratio)
                raise ActionCodec2Error(
                    f"Episode {batch.episodes[error.chunk]}, frame {frame}, "
                    f"{label(self._space, error.column)}: {error.reason}"
                ) from None

    def blank(self) -> Definition:
        settings, space = self._settings, self._space
        sizes = fitted_sizes(space, self._sample, settings.horizon, max(1, 1 / self._ratio))
        lexicon, tracks = plan_tracks(space, sizes.reach, settings.vocab_size)
        tables = make_tables(space, [lexicon], tracks, sizes.margins)
        blank = Definition(space, (lexicon,), tracks, tables, sizes.dtype, settings.codec_fps)
        if blank.row_format.vocab_size > settings.vocab_size:
            raise ActionCodec2Error(
                f"vocab_size is {settings.vocab_size}, but this action space's atoms alone need "
                f"{blank.row_format.vocab_size} ids. Raise vocab_size, or the tolerances."
            )
        return blank

    def trained(self, blank: Definition, advance: Callable[[int], object]) -> Lexicon:
        settings, lexicon = self._settings, blank.lexicons[0]
        batches = [
            np.ascontiguousarray(cells[:, :, slots])
            for _, cells in self.cells(blank)
            for slots in blank.row_format.slot_ranges
        ]
        sizes = lexicon.rules.size, settings.vocab_size - (len(blank.tracks) > 1)
        layout, how = lexicon.rules.layout, (settings.backend, settings.threads, advance)
        rules, uses = train_rules(layout, batches, sizes, SEARCH_LOOKAHEAD, *how)
        return replace(lexicon, rules=rules, weights=tuple(usual_shares(rules, uses)))

    def summary(self, definition: Definition) -> FitSummary:
        sample, settings = self._sample, self._settings
        lengths = [
            len(row)
            for engine, cells in self.cells(definition)
            for row in engine.rows.encode(cells, True, settings.threads)
        ]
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
        )


def empty_sample(space: ActionSpace, settings: FitSettings) -> WindowSample:
    """With room for as many windows as training can take within `max_memory`."""
    frame_bytes = _BYTES_PER_FRAME + _BYTES_PER_COLUMN * space.width
    if settings.codec_fps and settings.fps:
        frame_bytes = int(frame_bytes * max(1, settings.codec_fps / settings.fps))
    # A small sample has few pairs, so it is not starved for the table's sake.
    pair_bytes = min(_BYTES_PER_ID * settings.vocab_size, settings.max_memory * 2 // 3)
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
    fit = _Fit(space, sample, settings)
    blank = fit.blank()
    merges = settings.vocab_size - blank.row_format.vocab_size
    with tqdm(desc="Fitting", total=merges, unit=" merges", disable=hidden) as bar:
        definition = replace(blank, lexicons=(fit.trained(blank, bar.update),))
    any(warn_of_far_levels(space, frames) for frames in sample.kept_frames())
    return replace(definition, fit=fit.summary(definition))
