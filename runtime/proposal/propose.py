"""From a dataset to an action space: a new one, or a given one that is held against the data."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ..arrays import as_reals
from ..checks import positive_number, whole_number
from ..data.episode import EpisodeSource, as_source
from ..errors import ActionCodec2Error
from ..progress import progress_bar
from ..spaces.episodes import recordings
from ..spaces.space import ActionSpace, read_names
from . import clues
from .columns import Columns, Proposal
from .evidence import Evidence
from .modes import read_modes
from .names import check_names
from .survey import Survey
from .tolerances import Tolerance, with_tolerances

USUAL_TOLERANCE = Tolerance(share=0.01)
_STATE_EPISODES, _STATE_FRAMES = 20, 1000


def propose_action_space(
    episodes: Iterable[Any],
    *,
    states: Iterable[Any] | None = None,
    names: Sequence[str] | None = None,
    mode: str | Mapping[str | int, str] | None = None,
    tolerance: float | Sequence[float] | None = None,
    relative_tolerance: float = 0.01,
    seed: int = 0,
) -> Proposal:
    """Work out what each column of some demonstrations means, as `actioncodec2 fit` does.

    It finds rotations, grippers and switches, and tells positions from increments and velocities.
    It raises where the mode is unclear, and warns where the data speaks against one that you give.

    Args:
        episodes: What `load_episodes` returned, or arrays (T_i, D).
        states: With arrays, each frame's observed state, (T_i, D). It helps to find the mode.
        names: The columns' names, which are clues too; by default the dataset's.
        mode: A mode of `Linear`, or a mapping to modes from columns' names, numbers or patterns,
            such as {"*": "absolute", "base_*": "velocity"}. By default, as the data shows.
        tolerance: One value, or one for each column, in its own unit (radians for a rotation).
        relative_tolerance: Without `tolerance`, the share of its range that each column gets.
        seed: Chooses the sample of a large dataset.
    """
    wanted = Tolerance(positive_number("relative_tolerance", relative_tolerance))
    if relative_tolerance >= 1:
        raise ActionCodec2Error(
            f"relative_tolerance is {relative_tolerance}; it is a share, so pass 0.01 for 1%."
        )
    if tolerance is not None:
        values = as_reals("tolerance", tolerance).ravel().tolist() or [0.0]
        wanted = Tolerance(values=tuple(positive_number("tolerance", value) for value in values))
    source = as_source(episodes, states)
    wanted.check_width(source.width)
    if names is not None:
        source = replace(source, names=read_names(names, source.width))
    modes = read_modes(mode, source.names, source.width)
    survey = survey_of(source, whole_number("seed", seed, 0, 2**64), False)
    return Columns(evidence_of(source, survey)).propose(modes, wanted)


def inferred_space(
    episodes: Iterable[Any], mode: str, relative_tolerance: float, names: Sequence[str] | None
) -> ActionSpace:
    """`ActionSpace.infer`: the proposal's space, without its reasons."""
    return propose_action_space(
        episodes, names=names, mode=mode, relative_tolerance=relative_tolerance
    ).space


def survey_of(source: EpisodeSource, seed: int, progress: bool) -> Survey:
    """Read the whole dataset in this process."""
    with progress_bar(progress, "Reading", recordings(source), unit=" episodes") as bar:
        return Survey(source.width, seed).read(bar)


def evidence_of(source: EpisodeSource, survey: Survey) -> Evidence:
    """What the data says of each column."""
    return Evidence(survey, source.names, _clues_from_state(source))


def adopted(
    given: ActionSpace, source: EpisodeSource, survey: Survey, tolerance: Tolerance | None
) -> tuple[ActionSpace, dict[int, str]]:
    """A user's space with the data's names and any new tolerances, and where those came from."""
    check_names(given, source.names, "action space")
    space = ActionSpace(given.components, given.names or source.names)
    evidence_of(source, survey).warn_of_doubts(space)
    return with_tolerances(space, tolerance, survey) if tolerance else (space, {})


def _clues_from_state(source: EpisodeSource) -> dict[int, clues.Clue]:
    """The observed state is the best witness to the mode, even where it anchors nothing."""
    if not (fields := source.state_columns or source.state_candidates[:1]):
        return {}
    field = fields[0] if len(fields) == 1 else "the state"
    shards = (shard if source.has_states else shard.with_states(field) for shard in source.shards)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            episodes = islice((episode for shard in shards for episode in shard), _STATE_EPISODES)
            both = (
                np.array([e.actions[:_STATE_FRAMES], e.states[:_STATE_FRAMES]], np.float64)
                for e in episodes
                if e.states is not None
            )
            runs = [run for run in both if run.size]
    except ActionCodec2Error:  # A field that nobody asked for must not stop the fit.
        return {}
    found = {
        column: clues.from_state([(a[:, column], s[:, column]) for a, s in runs], field)
        for column in range(source.width)
    }
    return {column: clue for column, clue in found.items() if clue}
