"""The action space that `fit` uses: the one given, held against the data, or a proposal."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any, NamedTuple

from ..data.episode import EpisodeSource
from ..errors import ActionCodec2Error, warn
from ..proposal.columns import Columns
from ..proposal.evidence import modes_of
from ..proposal.modes import REST, Modes, read_modes
from ..proposal.propose import USUAL_TOLERANCE, adopted, evidence_of
from ..proposal.space_file import FILE_NAME, read_space, save_proposal
from ..proposal.survey import Survey
from ..proposal.tolerances import require_motion_kept
from ..spaces.presets import resolve_space
from ..spaces.space import ActionSpace
from .common import say, tell
from .describe import space_lines


def given_space(options: argparse.Namespace) -> ActionSpace | None:
    if options.action_space is None:
        return None
    space = read_space(options.action_space)
    for columns, mode in options.mode or ():
        if columns != REST or mode not in modes_of(space).values():
            raise ActionCodec2Error(
                f"--mode says {mode}, but the action space {options.action_space} gives its own "
                "modes. Leave out --mode, or edit the file."
            )
    return space


def check_width(options: argparse.Namespace, space: ActionSpace | None, width: int) -> None:
    if space is not None and space.width != width:
        raise ActionCodec2Error(
            f"The action space {options.action_space} has {space.width} columns, and the data has "
            f"{width}. Choose the action with --column, or leave out --action-space for a proposal."
        )
    (options.tolerance or USUAL_TOLERANCE).check_width(width)


def given_modes(options: argparse.Namespace, source: EpisodeSource) -> Modes:
    return read_modes(dict(options.mode or ()), source.names, source.width)


class Choice(NamedTuple):
    """A space to fit, with the reasons for it by column and, for --json, a proposal's story."""

    space: ActionSpace
    heading: str
    reasons: dict[int, str]
    proposal: dict[str, Any] | None

    def show(self, space: ActionSpace) -> None:
        """Print `space`, which is this one or what fitting made of it."""
        say(self.heading, *space_lines(space, self.reasons))


def choose_space(
    options: argparse.Namespace, given: ActionSpace | None, source: EpisodeSource, survey: Survey
) -> Choice:
    """The given space, or else a proposal."""
    if given is not None:
        space, reasons = adopted(given, source, survey, options.tolerance)
        require_motion_kept(space, options.tolerance, survey)
        space = resolve_space(space, primitives=options.primitives)
        return Choice(space, "Action space", reasons, None)
    wanted = options.tolerance or USUAL_TOLERANCE
    columns = Columns(evidence_of(source, survey))
    space, mode, each = columns.propose(given_modes(options, source), wanted)
    space = resolve_space(space, primitives=options.primitives)
    reasons = {part.columns[0]: each[part.columns[0]] for part in space.components}
    basis = "as --mode says" if options.mode else "judged from the data: check it against the robot"
    story = {"mode": mode, "reasons": [reasons.get(at) for at in range(space.width)]}
    return Choice(space, f"Proposed action space ({mode}, {basis})", reasons, story)


def keep_proposal(space: ActionSpace, folder: Path) -> str:
    """Only once its codec is saved, or a failed fit would leave it beside an earlier codec."""
    path = save_proposal(space, folder)
    if path.name != FILE_NAME:
        warn(
            f"{folder / FILE_NAME} holds your own edits, so it is kept, but it was NOT used. Pass "
            f"it as --action-space to use it. This proposal is in {path.name}."
        )
    tell(Proposal=str(path))
    return str(path)
