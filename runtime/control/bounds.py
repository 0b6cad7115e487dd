"""What an executor keeps its commands within: the space's limits, and what `fit` saw."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, as_reals
from ..checks import show
from ..engine.definition import Definition, FitSummary
from ..errors import ActionCodec2Error
from ..quantize.moves import Moves
from ..spaces.component import MODES, Motion
from ..spaces.linear import Linear
from ..spaces.representations import REPRESENTATIONS
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace
from .follower import FollowerSpec

# Stands in for infinity where that would be multiplied by zero.
_NO_LIMIT = 1e250


class Bounds(NamedTuple):
    """What an executor's commands keep to. Each is (D,), and infinite where there is no bound.

    Attributes:
        low: The least command, in the units of the actions.
        high: The greatest command.
        top_speed: The longest move in one tick, in physical units. A rotation's columns all give
            its angle.
    """

    low: Floats
    high: Floats
    top_speed: Floats


def _seen(part: Motion, fit: FitSummary, margin: float, fps: float | None) -> Bounds:
    """What the demonstrations did, with the margin and with room for the codec's own error."""
    at, far = list(part.columns), np.full(len(part.columns), np.inf)
    pace, ranges = fit.fps / fps if fit.fps and fps else 1.0, fit.envelope or fit
    order = {"delta": 1, "acceleration": 2}.get(part.mode, 0)
    low, high = np.array([ranges.low, ranges.high])[:, at] * pace**order
    room = margin * (high - low) + 2**order * np.divide(part.tolerances, part.scale)
    low, high = low - room, high + room
    if not part.is_position:
        low, high = np.minimum(low, 0), np.maximum(high, 0)
    if part.mode == "acceleration":  # Whatever it can start, it must be able to stop.
        high = np.maximum(-low, high)
        high[:] = np.linalg.norm(high) if isinstance(part, Rotation) else high
        low = -high
    # An angle's or an orientation's numbers wrap around, so their range says nothing.
    if part.period or (isinstance(part, Rotation) and not (part.sums and len(at) == 3)):
        low, high = -far, far
    if fit.top_speed is None or part.mode == "velocity":
        return Bounds(low, high, far)
    speed = np.take(fit.top_speed, at) * pace * (1 + margin) + np.multiply(part.tolerances, 2)
    return Bounds(low, high, speed)


def _declared(primitive: Moves[Any], frames_a_tick: float) -> Bounds:
    """The component's own limits, with the room for rounding that the decoder leaves."""
    part = primitive.part
    high = np.full(len(part.columns), np.inf if part.max_action is None else part.max_action)
    low, speed = -high, np.full(len(part.columns), np.inf)
    if part.limits and not part.sums:
        low, high = part.inside()
    if part.max_step is not None:
        for group, table in zip(part.channel_groups, primitive.tables, strict=False):
            cap = primitive.step_caps(part, group[0], table.margin)[1]
            own = part.columns.index(group[0]) if len(group) == 1 else slice(None)
            speed[own] = cap * primitive.scale(part, group[0]) * frames_a_tick
    return Bounds(low, high, speed)


def read_top_speed(value: Any, width: int) -> Floats | None:
    """A caller's top speed, as (D,)."""
    if value is None:
        return None
    speeds = as_reals("top_speed", value).astype(np.float64)
    if speeds.shape not in ((), (width,)) or not (speeds > 0).all():
        raise ActionCodec2Error(
            f"top_speed is {show(value)}; it must be one positive number, or {width} of them."
        )
    return np.full(width, speeds)


def bounds_for(
    definition: Definition, margin: float | None, fps: float | None, top_speed: Floats | None
) -> tuple[Bounds, Floats]:
    """The bounds, and the longest first move, (D,). `margin=None` leaves out what `fit` saw.

    The first move may also close the gap by which a command runs ahead of the state.
    """
    space, fit = definition.space, definition.fit
    bounds = Bounds(*np.full((3, space.width), [[-np.inf], [np.inf], [np.inf]]))
    frames_a_tick = definition.codec_fps / fps if definition.codec_fps and fps else 1.0
    free: list[int] = []
    first_move = np.full(space.width, np.inf)
    for primitive in definition.quantizer.primitives:
        if not isinstance(primitive, Moves):
            continue
        part, at = primitive.part, list(primitive.part.columns)
        low, high, speed = _declared(primitive, frames_a_tick)
        first = speed
        if part.is_position and part.max_step is not None:
            first = speed * np.maximum(np.divide(part.max_first_step, part.max_step), 1)
        usual, lead = np.full(len(at), np.inf), np.zeros(len(at))
        if fit and margin is not None:
            seen = _seen(part, fit, margin, fps)
            (low, high), usual = np.clip([seen.low, seen.high], low, high), seen.top_speed
            if fit.envelope:
                lead = np.take(fit.envelope.top_lead, at) * (1 + margin)
                lead = lead + np.multiply(part.tolerances, 2)
        if top_speed is not None and part.mode != "velocity":
            usual, lead = top_speed[at], np.zeros(len(at))
            if isinstance(part, Rotation):
                usual[:] = usual.min()
        speed, first_move[at] = np.minimum(speed, usual), np.minimum(first, np.maximum(usual, lead))
        bounds.low[at], bounds.high[at], bounds.top_speed[at] = low, high, speed
        by_range = np.isfinite(high - low) & (part.mode in ("delta", "velocity"))
        free += np.compress(np.isinf(speed) & ~by_range, at).tolist()
    if free and margin is not None:
        cause = "was fitted before top speeds were recorded" if fit else "was not fitted"
        raise ActionCodec2Error(
            f"Nothing bounds the speed of columns {sorted(free)}, since this codec {cause}, so one "
            "wild row could make the robot jump. Pass top_speed=, the longest move in one tick, "
            "fit the codec, or declare max_step (limits, for a velocity). To run with no such "
            "bound, pass margin=None."
        )
    return bounds, first_move


def follower_specs(space: ActionSpace, bounds: Bounds) -> list[FollowerSpec]:
    """The numbers that a follower needs to keep these bounds."""
    low, high, speed = bounds
    mode, scale = np.zeros(space.width, np.int64), np.ones(space.width)
    # A level is taken as it comes: it has no speed, and no gap to fade out.
    noise = np.full(space.width, np.inf)
    for part in space.moving:
        at = list(part.columns)
        mode[at], noise[at] = MODES.index(part.mode), np.multiply(part.tolerances, 2)
        scale[at] = part.scale if isinstance(part, Linear) else 1.0
    is_delta, accelerates = (mode == MODES.index(name) for name in ("delta", "acceleration"))
    each = {"mode": mode, "tolerance": space.tolerances / scale, "noise": noise / scale}
    each["change"] = np.minimum(np.where(accelerates, high, np.inf), _NO_LIMIT)
    each["back"] = np.maximum(np.where(is_delta, low, -np.inf), -speed / scale)
    each["forth"] = np.minimum(np.where(is_delta, high, np.inf), speed / scale)
    specs: list[FollowerSpec] = []
    lines = np.arange(space.width)
    for turn in (part for part in space.moving if isinstance(part, Rotation)):
        at, first = list(turn.columns), turn.columns[0]
        numbers = {name: values[first] for name, values in each.items()}
        numbers |= {"columns": at, "low": low[at], "high": high[at], "speed": speed[first]}
        numbers |= {"scale": turn.scale, "change": numbers["change"] * turn.scale}
        numbers |= {"representation": list(REPRESENTATIONS).index(turn.representation)}
        specs.append(("turn", numbers | {"left": turn.side == "left"}))
        lines = np.setdiff1d(lines, at)
    return [*specs, ("line", {"columns": lines} | {name: v[lines] for name, v in each.items()})]


def clamped_too_long(
    space: ActionSpace, bounds: Bounds, column: int, limit: int | None
) -> ActionCodec2Error:
    """The error for a column that plans have pushed against its bounds for over `limit` ticks."""
    low, high, speed = (bound[column] for bound in bounds)
    return ActionCodec2Error(
        f"The plans kept {space.label(column)} clamped for over {limit} ticks. Its bounds are "
        f"{low:g} to {high:g}, with moves of up to {speed:g} a tick. Check the policy and the "
        "units of its state. If the motion is meant, raise margin or max_clamped_ticks."
    )
