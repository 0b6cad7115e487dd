"""One vocabulary for several robots, and seating a robot at a vocabulary that exists."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..arrays import Cells
from ..engine.definition import Definition, Seating, TrackPlan, is_absolute
from ..errors import ActionCodec2Error, TooFewIdsError, about, warn
from ..progress import progress_bar
from ..quantize.kinds import kind_of
from ..quantize.rotation_steps import TURN_OUT_OF_REACH
from ..quantize.steps import OUT_OF_REACH
from ..spaces.component import USUAL_KNOT_SPACING
from ..spaces.resample import takes_opening_frame
from ..spaces.space import ActionSpace
from ..tokens.backends import train_vocabulary
from ..tokens.shortest import SEARCH_LOOKAHEAD, usual_shares
from .arrangements import moves_together
from .fitter import Fitter, ramps_if_room
from .planning import (
    TRACK_WIDTH,
    Group,
    blank_seating,
    groups_for,
    has_room,
    least_bins,
    make_tables,
)

# Room for robots that join later: the steps that a lane reaches, and a gripper's levels.
_LEAST_REACH, _LEAST_LEVELS = 400, 32
# A small dataset is repeated to get its share, but at most this often, or it is learnt by heart.
_MOST_REPEATS = 16
# One id ends a track, and one the row.
_ENDING_IDS = 2


def blank_for(fitters: Sequence[Fitter]) -> Seating:
    """Atoms only, in lanes that any of these robots' channels can take."""
    channels = [
        (each.space, c) for each in fitters for p in each.space.components for c in p.channels
    ]
    reach = max([_LEAST_REACH, *(steps for each in fitters for steps in each.sizes.reach.values())])
    base = min(kind_of(space.owner(column)).largest_base for space, column in channels)
    fine = max([base, *((least_bins(*own) + 1) // 2 for own in channels if not is_absolute(*own))])
    # Eight lanes have room for three digits each.
    middle = max(2, math.isqrt(reach // fine))
    radices = [fine, middle, max(2, -(-(reach + 1) // (fine * middle)))]
    levels = max([_LEAST_LEVELS, *(least_bins(*own) for own in channels if is_absolute(*own))])
    return blank_seating([radices] * TRACK_WIDTH, [levels])


def seated(fitter: Fitter, seating: Seating, groups: Sequence[Group]) -> Definition:
    """The robot's own tables, in these tracks of a family's vocabulary."""
    space, sizes, tracks = fitter.space, fitter.sizes, tuple(TrackPlan(0, own) for own in groups)
    tables = make_tables(space, [seating], tracks, sizes.margins)
    rate = fitter.settings.codec_fps
    definition = Definition(space, (seating,), tracks, tables, sizes.dtype, rate, in_family=True)
    return replace(definition, opening_frame=takes_opening_frame(space, rate))


def layouts(fitter: Fitter, seating: Seating) -> list[list[Group]]:
    """Its tracks with the busiest channels in the first lanes, and in column order."""
    groups: Sequence[Group] | None = fitter.best_arrangement().groups
    if not all(has_room(fitter.space, seating, group) for group in groups or ()):
        groups = groups_for(fitter.space, seating)
    if groups is None:
        raise ActionCodec2Error(
            "The family's vocabulary has no room for this robot's levels or its own table of "
            "steps. Use fewer of them, or fit the family again with this robot in it."
        )
    blank = seated(fitter, seating, groups)
    load = moves_together(blank, fitter.cells(blank, fitter.trial_windows()[0])).diagonal()
    return [[tuple(sorted(group, key=lambda at: -load[at])) for group in groups], list(groups)]


def _load(blank: Definition, cells: list[Cells]) -> float:
    """About how many tokens its rows take before any merge, ends of frame aside."""
    return float(moves_together(blank, cells).trace() + sum(map(len, cells)) * len(blank.tracks))


def _resampled(cells: list[Cells], factor: float) -> list[Cells]:
    """About `factor` times as many windows, spread evenly."""
    counts = [math.ceil(len(batch) * factor) for batch in cells]
    return [b[np.arange(count) * len(b) // count] for b, count in zip(cells, counts, strict=True)]


def fit_together(robots: Mapping[str, Fitter], weights: Sequence[float]) -> list[Definition]:
    """A definition for each robot, over one vocabulary."""
    spaces = _drawn_alike({name: own.space for name, own in robots.items()})

    def fitted(primitives: str) -> list[Definition]:
        # One distance between knots for all, so that their tokens have the same timing.
        own = {n: f.for_space(spaces[n], primitives, USUAL_KNOT_SPACING) for n, f in robots.items()}
        return _shared(own, weights)

    return ramps_if_room(fitted, next(iter(robots.values())).settings.vocab_size)


def _shared(robots: Mapping[str, Fitter], weights: Sequence[float]) -> list[Definition]:
    fitters = list(robots.values())
    settings, blank, blanks, cells = fitters[0].settings, blank_for(fitters), [], []
    if settings.vocab_size < blank.vocabulary.size + _ENDING_IDS:
        raise TooFewIdsError(settings.vocab_size, blank.vocabulary.size + _ENDING_IDS)
    for name, fitter in robots.items():
        with about(f"Robot {name!r}"):
            blanks.append(seated(fitter, blank, layouts(fitter, blank)[0]))
            cells.append(fitter.cells(blanks[-1], fitter.sample.batches()))
    # Each robot's share of the tokens is its weight, however much data it has.
    factors = np.divide(weights, list(map(_load, blanks, cells)))
    # Training may hold as many frames as all the samples had room for.
    sizes = [
        sum(batch[..., 0].size for batch in own) * len(b.tracks)
        for own, b in zip(cells, blanks, strict=True)
    ]
    room = sum(f.sample.runs.room * len(b.tracks) for f, b in zip(fitters, blanks, strict=True))
    factors *= min(1 / factors.min(), _MOST_REPEATS / factors.max(), room / (factors @ sizes))
    batches = [
        batch[:, :, slots]
        for own, definition, factor in zip(cells, blanks, factors, strict=True)
        for batch in _resampled(own, factor)
        for slots in definition.slot_ranges
    ]
    ids = blank.vocabulary.size, settings.vocab_size - _ENDING_IDS
    with progress_bar(settings.progress, "Fitting", total=ids[1] - ids[0], unit=" merges") as bar:
        how = SEARCH_LOOKAHEAD, settings.backend, settings.threads, bar.update
        vocabulary, uses = train_vocabulary(blank.vocabulary.layout, batches, ids, *how)
    seating = replace(blank, vocabulary=vocabulary, weights=tuple(usual_shares(vocabulary, uses)))
    return [
        fitter.summarised(replace(definition, seatings=(seating,)), own)
        for fitter, definition, own in zip(fitters, blanks, cells, strict=True)
    ]


def join(fitter: Fitter, member: Definition) -> Definition:
    """One more robot, in the layout that suits this member's vocabulary best."""
    seating = member.seatings[0]
    try:
        options = [seated(fitter, seating, groups) for groups in layouts(fitter, seating)]
        best = min(options, key=lambda each: fitter.cost(each, fitter.trial_windows()[0]))
        best = replace(best, ends_rows=member.ends_rows)
        return fitter.summarised(best, fitter.cells(best, fitter.sample.batches()))
    except ActionCodec2Error as error:
        # The usual remedy, to fit the codec, would take it out of the family.
        remedy = "Raise that tolerance, or fit the family again with this robot in it."
        reason = str(error).replace(OUT_OF_REACH, remedy).replace(TURN_OUT_OF_REACH, remedy)
        raise ActionCodec2Error(reason) from None


def _drawn_alike(spaces: dict[str, ActionSpace]) -> dict[str, ActionSpace]:
    """An id means another motion as a step than as a ramp, so named steps set the default."""
    ramped = [name for name in spaces if _has_ramps(spaces[name].with_default_primitives("ramp"))]
    without = [name for name in spaces if name not in ramped and _had_a_choice(spaces[name])]
    if not (ramped and without):
        return spaces
    if any(map(_has_ramps, spaces.values())):
        effect = "another's has, so an id means different motions on them"
    else:
        effect = "so the family has none"
        spaces = {name: space.with_default_primitives("step") for name, space in spaces.items()}
    warn(
        f"The action space of {without[0]!r} has no ramps, and {effect}. Pass primitives='ramp' "
        "(--primitives ramp) to give them to every robot."
    )
    return spaces


def _has_ramps(space: ActionSpace) -> bool:
    return any(part.primitives == "ramp" for part in space.moving)


def _had_a_choice(space: ActionSpace) -> bool:
    return not all(part.needs_steps for part in space.moving)
