"""The action space that `fit` uses: the one given, held against the data, or a proposal."""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..data.episode import Episode, EpisodeSource
from ..errors import ActionCodec2Error, warn
from ..pipeline.agreement import check_names
from ..pipeline.proposal import clues
from ..pipeline.proposal.propose import Columns, modes_of
from ..pipeline.proposal.survey import Survey
from ..pipeline.proposal.tolerances import Tolerance, with_tolerances
from ..pipeline.space_file import FILE_NAME, read_space, save_proposal
from ..spaces.space import ActionSpace
from .common import open_data, printable, say
from .describe import space_lines

_USUAL = Tolerance(share=0.01)
_STATE_EPISODES, _STATE_FRAMES = 20, 1000


def given_space(options: argparse.Namespace) -> ActionSpace | None:
    if options.action_space is None:
        return None
    space = read_space(options.action_space)
    if options.mode not in (None, *modes_of(space).values()):
        raise ActionCodec2Error(
            f"--mode is {options.mode}, but no column of the action space {options.action_space} "
            "is. An action space gives its own modes; leave out --mode, or edit the file."
        )
    return space


def check_width(options: argparse.Namespace, space: ActionSpace | None, width: int) -> None:
    if space is not None and space.width != width:
        raise ActionCodec2Error(
            f"The action space {options.action_space} has {space.width} columns, and the data has "
            f"{width}. Choose the action with --column, or leave out --action-space for a proposal."
        )
    (options.tolerance or _USUAL).check_width(width)


def settle_space(
    options: argparse.Namespace,
    given: ActionSpace | None,
    source: EpisodeSource,
    survey: Survey,
) -> tuple[ActionSpace, dict[str, Any] | None]:
    """The space, which is also printed, and for --json the story of a proposal."""
    columns = Columns(survey, source.names, _clues_from_state(options, source))
    if given is not None:
        check_names(given, source.names, "action space")
        space = ActionSpace(given.components, given.names or source.names)
        reasons: dict[int, str] = {}
        if options.tolerance:
            space, reasons = with_tolerances(space, options.tolerance, survey)
        say(options, "\n".join(["Action space", *space_lines(space, reasons)]))
        for doubt in columns.doubts(modes_of(space)):
            warn(doubt)
        return space, None
    space, mode, reasons, doubts = columns.propose(options.mode, options.tolerance or _USUAL)
    basis = "as --mode says" if options.mode else "judged from the data: check it against the robot"
    say(
        options,
        "\n".join([f"Proposed action space ({mode}, {basis})", *space_lines(space, reasons)]),
    )
    for doubt in doubts:
        warn(doubt)
    return space, {"mode": mode, "reasons": [reasons.get(at) for at in range(space.width)]}


def keep_proposal(options: argparse.Namespace, space: ActionSpace, folder: Path) -> str:
    """Only once its codec is saved, or a failed fit would leave it beside an earlier codec."""
    path = save_proposal(space, folder)
    if path.name != FILE_NAME:
        warn(
            f"{folder / FILE_NAME} holds your own edits, so it is kept, but it was NOT used. Pass "
            f"it as --action-space to use it. This proposal is in {path.name}."
        )
    say(options, f"{'Proposal':<10}{printable(str(path))}")
    return str(path)


def _clues_from_state(options: argparse.Namespace, source: EpisodeSource) -> dict[int, clues.Clue]:
    """The observed state is the best witness to the mode, even where it anchors nothing."""
    field = options.state_column or next(iter(source.state_candidates), None)
    if field is None:
        return {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            both = open_data(argparse.Namespace(**vars(options) | {"state_column": field}))
            runs = list(_first_runs(iter(both)))
    except ActionCodec2Error:  # A field that nobody asked for must not stop the fit.
        return {}
    found = {
        column: clues.from_state([(a[:, column], s[:, column]) for a, s in runs], field)
        for column in range(runs[0][0].shape[1] if runs else 0)
    }
    return {column: clue for column, clue in found.items() if clue}


def _first_runs(episodes: Iterator[Episode]) -> Iterator[tuple[Any, Any]]:
    for episode in islice(episodes, _STATE_EPISODES):
        if episode.states is not None:
            both = episode.actions[:_STATE_FRAMES], episode.states[:_STATE_FRAMES]
            yield both[0].astype(np.float64), both[1].astype(np.float64)
