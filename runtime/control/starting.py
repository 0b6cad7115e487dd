"""Where an executor starts from, and the starts that it refuses."""

from __future__ import annotations

import numpy as np

from ..arrays import Floats
from ..engine.definition import Definition
from ..errors import ActionCodec2Error, ChunkError
from ..spaces.component import Start
from ..spaces.linear import Linear
from ..spaces.space import ActionSpace
from ..windows.window_coder import as_recorded
from .bounds import Bounds
from .follower import CLAMPED, COMMAND, POSE

# A start within this many tolerances of the bounds is never far, however little was fitted.
_NEAR = 100


def require_real_speeds(definition: Definition, start: Start) -> None:
    """First-order rows state speeds, so they mean another motion from another starting speed."""
    if definition.fit is None or definition.fit.envelope or start.velocity is not None:
        return
    columns = [
        column
        for part in definition.space.moving
        if (part.mode, part.order, part.limits, part.max_step) == ("acceleration", 1, None, None)
        for column in part.columns
    ]
    if columns:
        raise ActionCodec2Error(
            f"Version 0.1 fitted this codec, and coded the accelerations in columns {columns} from "
            "rest, so a policy that learnt those rows brakes at the start of every plan. Fit and "
            "train again. If its rows were encoded with previous_first_order, say so by passing "
            "previous_first_order here too (zeros, at rest)."
        )


def first_state(definition: Definition, start: Start) -> tuple[Floats, str | None]:
    """A follower's state before the first tick, and why it must not be held, if it must not."""
    space, everywhere = definition.space, np.ones(1, bool)
    if start.state is None and any(part.is_position for part in space.moving):
        raise ActionCodec2Error(
            "An executor needs current_state, to hold a position and to bound its first move."
        )
    state, no_hold = np.zeros((CLAMPED + 1, space.width)), _grip_at_stake(definition, start)
    position = start._replace(last=start.state if start.last is None else start.last)
    for part in as_recorded(space).components:
        try:
            held = part.held(position if part.is_position else start, everywhere)
        except ChunkError as error:
            if part.is_position:
                raise
            no_hold, held = no_hold or f"In {space.label(error.column)}, {error.reason}", None
        if held is not None:
            state[COMMAND, part.columns], state[POSE, part.channels] = held[0], part.pose(held[0])
    return state, no_hold


def _grip_at_stake(definition: Definition, start: Start) -> str | None:
    """A gripper squeezes only while its command lies beyond its state."""
    envelope = definition.fit and definition.fit.envelope
    if not envelope or start.state is None or start.last is not None:
        return None
    for column, low, high in envelope.grips:
        if low <= (value := start.state[0, column]) <= high:
            return (
                f"The first plan has no frame yet, and {definition.space.label(column)} is at "
                f"{value:g}, where the demonstrations were pressing on something ({low:g} to "
                f"{high:g}). Holding that state would let go. Give the executor last_command, "
                "which is current_state if the robot holds nothing, or fill the first plan before "
                "the first tick."
            )
    return None


def around_start(space: ActionSpace, bounds: Bounds, first_move: Floats, start: Start) -> Bounds:
    """Bounds that take in a start a little outside, so that they move no robot by themselves."""
    low, high = bounds.low.copy(), bounds.high.copy()
    given = start.state if start.last is None else start.last
    for part in space.moving:
        if given is None or not (isinstance(part, Linear) and part.is_position):
            continue
        at = list(part.columns)
        place = given[0, at]
        inside = np.clip(place, *part.inside())
        # The widest range, since a joint that was idle in the demonstrations has none of its own.
        widest = ((high - low)[at] * part.scale).max()
        reach = np.maximum(widest, np.multiply(part.tolerances, _NEAR))
        far = np.maximum(low[at] - place, place - high[at]) * part.scale > reach
        # No command may pass a declared limit, so the first one would leap to it.
        far |= np.abs(place - inside) * part.scale > first_move[at]
        if far.any():
            column = at[int(far.argmax())]
            raise ActionCodec2Error(
                f"The robot starts at {given[0, column]:g} in {space.label(column)}, far outside "
                f"the executor's bounds of {low[column]:g} to {high[column]:g}. Check the units of "
                "current_state and last_command, move the robot nearer, or widen margin or limits."
            )
        low[at], high[at] = np.minimum(low[at], inside), np.maximum(high[at], inside)
    return bounds._replace(low=low, high=high)
