"""Fits on a dataset's training part, with tables that also reach the part that is held out."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from ..codec import ActionCodec2
from ..core import fitting
from ..core.engine import make_engine
from ..core.fitting import FitSettings
from ..core.unusual import warn_of_far_levels
from ..core.windows import WindowSample
from ..data.episode import Episode, EpisodeSource
from ..data.holdout import held_out_part, training_part
from ..report.evaluation import Evaluation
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


def _bar(settings: FitSettings, what: str, total: int, unit: str = " frames") -> Any:
    hidden = not settings.progress
    return tqdm(desc=what, total=total, unit=unit, unit_scale=True, disable=hidden, leave=False)


def train(
    space: ActionSpace, source: EpisodeSource, survey: Survey, settings: FitSettings
) -> ActionCodec2:
    """As `ActionCodec2.fit`, but for the tables' reach, which comes from `survey`."""
    frame_bytes = fitting._BYTES_PER_FRAME + fitting._BYTES_PER_COLUMN * space.width
    room = min(settings.max_memory // frame_bytes, 100_000_000 // -(-space.width // 4))
    sample = WindowSample(space.width, settings.horizon, settings.stride, room, settings.seed)
    with _bar(settings, "Sampling", survey.frames - survey.frames // 5) as bar:
        for frames in sample.read(*_apart(training_part(source), source.has_states)):
            bar.update(frames)
    fit = fitting._Fit(space, sample, settings)
    own, (sample.low, sample.high) = (sample.low, sample.high), (survey.low, survey.high)
    blank = fit.blank()
    sample.low, sample.high = own
    merges = settings.vocab_size - blank.row_format.vocab_size
    with _bar(settings, "Fitting", merges, " merges") as bar:
        definition = replace(blank, lexicons=(fit.trained(blank, bar.update),))
    any(warn_of_far_levels(space, frames) for frames in sample.kept_frames())
    definition = replace(definition, fit=fit.summary(definition))
    return ActionCodec2._running(make_engine(definition, settings.backend), settings.backend)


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

    with _bar(settings, "Measuring", survey.frames // 5) as bar:
        return codec.evaluate(*_apart(chosen(bar), source.has_states)), is_sample
