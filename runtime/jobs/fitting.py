"""Fits on a dataset's training part, with tables that also reach the part that is held out."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from ..checks import whole_number
from ..codec import ActionCodec2
from ..data.episode import Episode, EpisodeSource
from ..data.holdout import ONE_IN, cut, held_out_part, training_part
from ..errors import ActionCodec2Error, UnclearError, warn
from ..fitting.evaluation import Evaluation
from ..fitting.fitter import Fitter, empty_sample, fit_definition, read_sample
from ..fitting.knots import with_knots
from ..fitting.settings import FitSettings
from ..limits import MAX_HORIZON
from ..progress import progress_bar
from ..proposal.propose import survey_of
from ..spaces.component import USUAL_KNOT_SPACING
from ..spaces.episodes import Recording
from ..spaces.space import ActionSpace
from ..windows.cutting import WindowSample
from .runners import Runner
from .scanning import ShardScan

# The card's figures have long settled by here, and `eval` is there for more.
_MOST_MEASURED_VALUES = 2_000_000
# One or two seconds, at the rates that most robots are recorded at.
_USUAL_HORIZON = 20


def fit_timing(
    source: EpisodeSource, fps: float | None, horizon: int | None
) -> tuple[float | None, int]:
    """The rate and the horizon: as given, or else the data's rate and one second's frames."""
    if fps and source.fps and abs(fps / source.fps - 1) > 0.01:
        warn(f"The data says {source.fps:g} fps and --fps says {fps:g}. No frame is resampled.")
    fps = fps or source.fps
    if fps is None and horizon is None:
        raise UnclearError(
            "The data does not record its frame rate. Pass --fps, and a chunk is one second "
            "long; or pass --horizon, the frames in a chunk.",
            horizon=[str(_USUAL_HORIZON)],
        )
    frames = horizon or max(1, round(fps or 0))
    return fps, whole_number("A second's frames, the default --horizon,", frames, 1, MAX_HORIZON)


class FitJob:
    """One fit on one dataset. Making it reads the data once, for `survey`.

    With a `runner`, the passes over the data are shared out, with the same result.
    """

    def __init__(self, source: EpisodeSource, settings: FitSettings, runner: Runner | None) -> None:
        self._source, self._settings, seed = source, settings, settings.seed
        self._scan = scan = None if runner is None else ShardScan.of(source, runner)
        self.survey = scan.survey(seed) if scan else survey_of(source, seed, settings.progress)
        if (frames := self.survey.frames) < ONE_IN:
            raise ActionCodec2Error(
                f"The data has {frames} frames; holding some out takes {ONE_IN} or more."
            )

    def train(self, space: ActionSpace) -> ActionCodec2:
        """A codec that has learnt from the training part alone."""
        definition = fit_definition(space, self._sample(space), self._settings, self.survey)
        return ActionCodec2.from_definition(definition, self._settings.backend)

    def member(self, space: ActionSpace) -> Fitter:
        """This dataset's training part, ready for `CodecFamily.from_fitters`."""
        space = with_knots(space, USUAL_KNOT_SPACING)
        return Fitter(space, self._sample(space), self._settings, self.survey)

    def _sample(self, space: ActionSpace) -> WindowSample:
        settings = self._settings
        if self._scan:
            return self._scan.filled(empty_sample(space, settings), settings.progress)
        read = (Recording(one.actions, one.states) for one in training_part(self._source))
        return read_sample(space, read, settings)

    def measure(self, codec: ActionCodec2) -> tuple[Evaluation, bool]:
        """Figures on the held-out part, and whether that had to be thinned to a sample."""
        most = max(_MOST_MEASURED_VALUES // self.survey.width, self._settings.horizon)
        total, is_sample = self.survey.frames // ONE_IN, False
        every = math.ceil(self.survey.frames / ONE_IN / most)

        def chosen(bar: Any) -> Iterator[Episode]:
            nonlocal is_sample
            for index, episode in enumerate(held_out_part(self._source)):
                bar.update(len(episode.actions))
                is_sample |= bool(index % every) or len(episode.actions) > most
                if index % every == 0:
                    yield cut(episode, slice(most))

        with progress_bar(self._settings.progress, "Measuring", total=total, unit=" frames") as bar:
            episodes = chosen(bar)
            states = episodes if self._source.has_states else None
            return codec.evaluate(episodes, states), is_sample
