"""What an executor keeps its commands within: the space's limits, and what `fit` saw."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats
from ..engine.definition import Definition, FitSummary
from ..errors import warn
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
    pace = fit.fps / fps if fit.fps and fps else 1.0
    order = {"delta": 1, "acceleration": 2}.get(part.mode, 0)
    low, high = np.array([fit.low, fit.high])[:, at] * pace**order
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


def bounds_for(definition: Definition, margin: float | None, fps: float | None) -> Bounds:
    """With `margin=None`, only what the space declares."""
    space, fit = definition.space, definition.fit
    bounds = Bounds(*np.full((3, space.width), [[-np.inf], [np.inf], [np.inf]]))
    frames_a_tick = definition.codec_fps / fps if definition.codec_fps and fps else 1.0
    free: list[int] = []
    for primitive in definition.quantizer.primitives:
        if not isinstance(primitive, Moves):
            continue
        part, at = primitive.part, list(primitive.part.columns)
        low, high, speed = _declared(primitive, frames_a_tick)
        if fit and margin is not None:
            seen = _seen(part, fit, margin, fps)
            low, high = np.clip([seen.low, seen.high], low, high)
            speed = np.minimum(speed, seen.top_speed)
        bounds.low[at], bounds.high[at], bounds.top_speed[at] = low, high, speed
        by_range = np.isfinite(high - low) & (part.mode in ("delta", "velocity"))
        free += np.compress(np.isinf(speed) & ~by_range, at).tolist()
    if free and margin is not None:
        cause = "was fitted before top speeds were recorded" if fit else "was not fitted"
        warn(
            f"Nothing bounds the speed of columns {sorted(free)}, since this codec {cause}. Fit it "
            "on your demonstrations, declare max_step and limits, or pass margin=None to accept it."
        )
    return bounds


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
