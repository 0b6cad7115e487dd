"""The distances between the knots of ramps that are worth a trial fit."""

from __future__ import annotations

import math

from ..spaces.component import Component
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
    fps = settings.codec_fps or settings.fps
    most = max(1, min(round(_LONGEST * fps) if fps else 8, frames - 1))
    allowed = [spacing for spacing in _SPACINGS if spacing <= most]
    # Of the distances that need as many knots, the shortest spreads them most evenly.
    by_knots = {-(-(frames - 1) // spacing): spacing for spacing in reversed(allowed)}
    return [with_knots(space, spacing) for spacing in sorted(by_knots.values())[-4:]]
