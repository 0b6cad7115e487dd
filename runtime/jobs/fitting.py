"""Fits on a dataset's training part, with tables that also reach the part that is held out."""

from __future__ import annotations

from itertools import islice

from ..checks import whole_number
from ..codec import ActionCodec2
from ..data.episode import EpisodeSource
from ..errors import ActionCodec2Error, UnclearError, warn
from ..fitting.evaluation import Evaluation, evaluation_of, measure
from ..fitting.fitter import Fitter, empty_sample, fit_definition, read_sample
from ..fitting.knots import with_knots
from ..fitting.settings import FitSettings
from ..fitting.soundness import require_sound
from ..fitting.stray_rows import StrayRowError
from ..limits import MAX_HORIZON
from ..progress import progress_bar
from ..proposal.propose import survey_of
from ..report.holdout import ONE_IN, pieces, training_part
from ..report.samples import MEASURED_VALUES, PartSample
from ..spaces.component import USUAL_KNOT_SPACING
from ..spaces.episodes import Recording, suited
from ..spaces.space import ActionSpace
from ..windows.cutting import WindowSample
from ..windows.window_coder import WindowCoder, unplaced_parts
from .runners import Runner
from .scanning import ShardScan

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

    The `runner` may share out the passes over the data, with the same result.

    Attributes:
        source: The dataset. Fitting drops a found state that does not suit the space.
    """

    def __init__(self, source: EpisodeSource, settings: FitSettings, runner: Runner) -> None:
        self.source, self._settings, seed = source, settings, settings.seed
        self._runner = runner
        self._scan = scan = ShardScan.of(source, runner)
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
        settings, source = self._settings, suited(self.source, space)
        if source is not self.source:
            self.source = source
            self._scan = ShardScan.of(source, self._runner)
        try:
            if not self._scan:
                read = (Recording(one.actions, one.states) for one in training_part(source))
                return read_sample(space, read, settings)
            sample = self._scan.filled(empty_sample(space, settings), settings.progress)
            require_sound(sample)
            return sample
        except StrayRowError as error:
            name = next(islice(training_part(source), error.episode, None)).name
            raise ActionCodec2Error(f"Episode {name} {error.fault}") from None

    def measure(self, codec: ActionCodec2) -> tuple[Evaluation, bool]:
        """Figures on the held-out part, as `eval` takes them, and whether they are of a sample."""
        settings, space = self._settings, codec.action_space
        part = PartSample(space, settings.horizon, MEASURED_VALUES[codec.backend], seed=0)
        names: dict[int, str] = {}
        with progress_bar(settings.progress, "Reading", pieces(self.source)) as read:
            for piece in read:
                names[piece.number] = piece.episode.name
                if piece.is_held_out:
                    part.add_piece(piece)
        unplaced = unplaced_parts(space, self.source.has_states)
        how = codec.backend, unplaced, settings.fps, settings.threads, list(names.values())
        coder = WindowCoder(codec.engine.definition, *how)
        with progress_bar(
            settings.progress, "Measuring", total=part.windows, unit=" chunks"
        ) as bar:
            tally = measure(coder, part.batches(), lambda _, coded: bar.update(len(coded.rows)))
        return evaluation_of(coder, part, tally, codec.fingerprint), part.windows < part.all_windows
