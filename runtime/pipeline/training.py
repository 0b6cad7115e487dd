"""Fits on a dataset's training part, with tables that also reach the part that is held out."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from ..codec import ActionCodec2
from ..data.episode import Episode, EpisodeSource
from ..data.holdout import held_out_part, training_part
from ..engine.backends import make_engine
from ..engine.definition import Definition
from ..engine.unusual import least_peak
from ..fitting.evaluation import Evaluation
from ..fitting.fitter import FitSettings
from ..fitting.windows import Scan, WindowSample
from ..spaces.space import ActionSpace
from .proposal.survey import Survey

# The card's figures have long settled by here, and `eval` is there for more.
_MOST_MEASURED_VALUES = 2_000_000


def _apart(episodes: Iterable[Episode], has_states: bool) -> tuple[Iterator[Any], Any]:
    """Actions and states from one reading. The states must be taken in step with the actions."""
    states: list[Any] = []

    def actions() -> Iterator[Any]:
        for episode in episodes:
            states[:] = [episode.states]
            yield episode.actions

    def following() -> Iterator[Any]:
        while states:
            yield states.pop()

    return actions(), following() if has_states else None


class _Covering(Scan):
    """Fills the sample from `episodes`, then widens its ranges, which size the tables."""

    def __init__(self, episodes: Any, states: Any, survey: Survey) -> None:
        self._episodes, self._states, self._survey = episodes, states, survey

    def fill(self, sample: WindowSample) -> Iterator[int]:
        yield from sample.read(self._episodes, self._states)
        self._seen = sample, sample.low[0], sample.high[0]
        sample.low, sample.high = self._survey.low, self._survey.high

    def narrowed(self, definition: Definition) -> Definition:
        """With the training part's own ranges in its summary: `eval` knows that part by them."""
        sample, low, high = self._seen
        assert definition.fit is not None
        peak = least_peak(definition.space, low, high, sample.kept_frames())
        lows, highs = tuple(low.tolist()), tuple(high.tolist())
        return replace(
            definition, fit=replace(definition.fit, low=lows, high=highs, least_peak=peak)
        )


def train(
    space: ActionSpace,
    source: EpisodeSource,
    survey: Survey,
    settings: FitSettings,
    scan: Scan | None = None,
) -> ActionCodec2:
    episodes, states = _apart(training_part(source), source.has_states)
    covering: Any = _Covering(scan or episodes, states, survey)
    codec = ActionCodec2(space, settings.backend).fit(
        covering,
        settings.fps,
        settings.horizon,
        settings.vocab_size,
        max_memory=settings.max_memory,
        seed=settings.seed,
        threads=settings.threads,
        progress=settings.progress,
    )
    engine = make_engine(covering.narrowed(codec._engine.definition), settings.backend)
    return ActionCodec2._running(engine, settings.backend)


def measure(
    codec: ActionCodec2, source: EpisodeSource, survey: Survey, settings: FitSettings
) -> tuple[Evaluation, bool]:
    """Figures on the held-out part, and whether that had to be thinned to a sample."""
    most = max(_MOST_MEASURED_VALUES // survey.width, settings.horizon)
    every = math.ceil(survey.frames / 5 / most)
    is_sample = False

    def chosen(bar: Any) -> Iterator[Episode]:
        nonlocal is_sample
        for index, episode in enumerate(held_out_part(source)):
            bar.update(len(episode.actions))
            is_sample |= bool(index % every) or len(episode.actions) > most
            if index % every == 0:
                states = None if episode.states is None else episode.states[:most]
                yield replace(episode, actions=episode.actions[:most], states=states)

    total, hidden = survey.frames // 5, not settings.progress
    with tqdm(desc="Measuring", total=total, unit=" frames", disable=hidden, leave=False) as bar:
        return codec.evaluate(*_apart(chosen(bar), source.has_states)), is_sample
