"""Filling in what a space leaves open: its primitives, and the distance between its knots."""

from __future__ import annotations

import math

from ..errors import warn
from ..spaces.component import Component, Motion
from ..spaces.resample import takes_opening_frame
from ..spaces.space import ActionSpace
from .settings import FitSettings

# In seconds. Longer segments make a stream wait, and are harder for a policy to learn.
_LONGEST = 0.27
# A token spans at most eight frames, so beyond that only a few distances are tried.
_SPACINGS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16)
# FAST's rows shorten by about this power of its error, which makes a fair rate of exchange.
ERROR_POWER = 0.7


def _is_open(part: Component) -> bool:
    return part.primitives == "ramp" and part.knot_spacing is None


def with_knots(space: ActionSpace, spacing: int | None) -> ActionSpace:
    """The space, with this distance for the ramps that were given none."""
    parts = [p.with_changes(knot_spacing=spacing) if _is_open(p) else p for p in space.components]
    return ActionSpace(parts, space.names)


def spaces_to_try(space: ActionSpace, settings: FitSettings) -> list[ActionSpace]:
    """It is the space alone if no distance is left open."""
    if not any(map(_is_open, space.components)):
        return [space]
    frames = math.ceil(settings.horizon * settings.ratio - 1e-9)
    frames += takes_opening_frame(space, settings.codec_fps)
    fps = settings.codec_fps or settings.fps
    most = max(1, min(round(_LONGEST * fps) if fps else 8, frames - 1))
    allowed = [spacing for spacing in _SPACINGS if spacing <= most]
    # Of the distances that need as many knots, the shortest spreads them most evenly.
    by_knots = {-(-(frames - 1) // spacing): spacing for spacing in reversed(allowed)}
    return [with_knots(space, spacing) for spacing in sorted(by_knots.values())[-4:]]


def drawn_like(old: ActionSpace, new: ActionSpace) -> ActionSpace:
    """`new`, with the primitives and knots of `old` where it names none, so ids mean the same."""
    twins: dict[object, Motion] = {(type(part), part.columns): part for part in old.moving}
    others = (part for part in old.moving if part.primitives in ("ramp", "waypoint"))
    usual, parts = next(others, None), []
    for part in new.components:
        like = twins.get((type(part), part.columns), usual)
        if like and isinstance(part, Motion) and like.primitives != "step":
            part = _drawn_like(like, part)
        parts.append(part)
    space = ActionSpace(parts, new.names)
    for kind in ("ramp", "waypoint"):
        had, has = (any(part.primitives == kind for part in each.moving) for each in (old, space))
        if had != has and any(kind in p.kinds and not p.needs_steps for p in space.moving):
            warn(
                f"This codec has {'' if had else 'no '}{kind}s and the new action space names "
                f"{'none' if had else 'some'}, so the same ids now mean other motion. "
                + ("Leave its primitives out." if had else f"For {kind}s, make a new ActionCodec2.")
            )
            break
    return with_knots(space, next(filter(None, (p.knot_spacing for p in old.moving)), None))


def _drawn_like(like: Motion, part: Motion) -> Motion:
    if part.names_primitives or part.needs_steps or like.primitives not in part.kinds:
        return part
    lengths = {"max_segment", "knot_spacing"} & like.arguments().keys() & part.arguments().keys()
    return part.with_changes(primitives=like.primitives, **{n: getattr(like, n) for n in lengths})
