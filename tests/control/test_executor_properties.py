"""Random spaces, legal rows, delays, cuts and replans, judged by measures of our own."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation as Oracle

from actioncodec2 import ActionCodec2, ActionSpace, Levels, Linear, Rotation
from tests.motion import random_row

HORIZON, TICKS, MARGIN = 8, 60, 0.1
MODES = ["absolute", "offset", "delta", "acceleration", "velocity"]


def random_part(random, first):
    kind, mode = random.choice(["line", "line", "turn", "levels"]), str(random.choice(MODES))
    if kind == "levels":
        return Levels([first], [0, 1])
    if mode == "velocity":
        return Linear([first], 0.01, mode, limits=(-1, 1) if random.random() < 0.5 else None)
    options = {"order": int(random.integers(1, 3)), "scale": float(random.choice([1, 0.5]))}
    if random.random() < 0.5:
        options["max_step"] = 0.15
    elif mode == "delta" and options["order"] == 1 and random.random() < 0.5:
        options["max_action"] = 0.3
    if options["order"] == 1 and random.random() < 0.5:
        options["primitives"] = "ramp"
    if kind == "turn":
        side = str(random.choice(["left", "right"]))
        return Rotation(range(first, first + 3), 0.02, mode, side=side, **options)
    if options.keys() <= {"order", "scale", "max_step"} and options["order"] == 1:
        options["primitives"] = str(random.choice(["step", "waypoint"]))
    return Linear([first], 0.01, mode, limits=(-1, 1) if random.random() < 0.6 else None, **options)


def demonstration(space):
    """Every column swings from rest, about one axis. Returns the actions and the states."""
    swing = 0.2 * (1 - np.cos(np.arange(-1, 80) / 5))[:, None] * np.ones(space.width)
    swing[0] = 0
    actions, states = swing[1:].copy(), swing[:-1].copy()
    for part in space.components:
        at, order = list(part.columns), {"delta": 1, "acceleration": 2}.get(part.mode, 0)
        if part.mode is None:
            actions[:, at] = actions[:, at] > 0.2
            continue
        actions[:, at] = np.diff(actions[:, at], order, axis=0, prepend=np.zeros((order, len(at))))
        actions[:, at] /= part.scale
        states[:, at] /= 1 if order else part.scale
    return actions, states


def physical_steps(part, values):
    """The move that each command makes from a start at zero, (T, channels)."""
    values = values * part.scale
    if isinstance(part, Linear):
        if part.mode == "acceleration":
            return values.cumsum(axis=0)
        return values if part.mode == "delta" else np.diff(values, axis=0, prepend=0.0)
    steps, before = [], Oracle.identity()
    for turn in Oracle.from_rotvec(values):
        if part.mode == "acceleration":
            step = before = turn * before if part.side == "left" else before * turn
        else:
            step, before = turn if part.mode == "delta" else before.inv() * turn, turn
        steps.append(step.as_rotvec())
    return np.array(steps)


def episode(codec, random, margin):
    """The commands (TICKS, D), and which of them were late."""
    width, grammar = codec.action_space.width, codec.grammar(HORIZON)
    patient = {"max_late_ticks": None, "max_clamped_ticks": None}
    executor = codec.executor(HORIZON, np.zeros(width), margin=margin, **patient)
    increments = [c for part in codec.action_space.moving if part.sums for c in part.columns]
    commands, late, pending = [], [], []
    for _ in range(TICKS):
        if random.random() < 0.25:
            # The robot lags its commands, except that increments go where they are told.
            state, noise = executor.begin().current_state, random.normal(0, 0.01, width)
            noise[increments] = 0
            row = random_row(grammar, random, stop=0.1)[0]
            is_cut = random.random() < 0.3
            calls = [*row[: random.integers(len(row) + 1)], "abort"] if is_cut else [*row, "finish"]
            pending.append((executor.begin(state + noise), calls))
        for plan, calls in pending:
            for call in [
                calls.pop(0) for _ in range(min(len(calls), random.choice([0, 1, 4, 99])))
            ]:
                getattr(plan, call)() if isinstance(call, str) else plan.push(call)
        before = executor.late_ticks
        commands.append(executor.next_frame())
        late.append(executor.late_ticks > before)
    return np.array(commands, np.float64), np.array(late)


def check(part, values, late, seen):
    """`seen` has the demonstration's actions, or is None if only the space's limits apply."""
    repeats = np.diff(values, axis=0, prepend=0.0) == 0
    if part.mode is None:
        assert np.isin(values, part.values).all() and repeats[late].all()
        return
    slack, tolerance = 1e-5, part.tolerances[0]
    steps = physical_steps(part, values)
    speeds = np.linalg.norm(steps, axis=1)
    if part.limits:
        places = steps.cumsum(axis=0) if part.sums else values * part.scale
        assert np.abs(places).max() <= 1
    if part.max_step:
        assert speeds.max() <= 0.15
    if part.max_action:
        assert np.abs(values).max() <= np.float32(0.3)
    if part.mode == "acceleration":
        # It brakes as hard as it may, and then stays where it is.
        slower = np.diff(speeds, prepend=0.0) < 0
        assert (slower | (speeds < slack))[late].all()
        assert seen is not None or (speeds[late] < slack).all()
    else:
        assert (repeats if part.is_position else values == 0)[late].all()
    if seen is not None and part.mode != "velocity":
        top = np.linalg.norm(physical_steps(part, seen), axis=1).max()
        assert speeds.max() <= top * (1 + MARGIN) + 2 * tolerance + slack
    if seen is not None and isinstance(part, Linear) and part.mode != "acceleration":
        room = MARGIN * np.ptp(seen) + (1 + part.sums) * tolerance / part.scale[0] + slack
        assert seen.min() - room <= values.min() and values.max() <= seen.max() + room


@pytest.mark.parametrize("seed", range(40))
def test_no_command_leaves_the_bounds_and_every_late_tick_holds(seed, native):
    random, parts = np.random.default_rng(seed), []
    for _ in range(random.integers(1, 5)):
        parts.append(random_part(random, sum(len(part.columns) for part in parts)))
    space = ActionSpace(parts)
    actions, states = demonstration(space)
    codec = ActionCodec2(space).fit([actions], 30, HORIZON, 400, [states], progress=False)
    # This robot is where its commands have led. With no margin, that may be anywhere at all.
    margin, definition = MARGIN if seed % 2 else None, codec.engine.definition
    fit = margin and replace(definition.fit, anchored_on="action")
    codec = codec.with_definition(replace(definition, fit=fit))
    commands, late = episode(codec, np.random.default_rng(seed), margin)
    assert late.any() and not late.all()
    for part in parts:
        at = list(part.columns)
        check(part, commands[:, at], late, None if margin is None else actions[:, at])
    slow = ActionCodec2.from_definition(codec.engine.definition, "numpy")
    assert episode(slow, np.random.default_rng(seed), margin)[0] == pytest.approx(
        commands, abs=1e-5
    )
