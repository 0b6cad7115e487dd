"""Whether a column holds positions or increments. A clue is given only where it is plain."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..data.fields import words_of

WEAK, FAIR, FIRM = range(3)
_FEWEST_FRAMES = 30
_REST_FRAMES = 5
_DELTA_WORDS = re.compile(r"deltas?|d(r?[xyz]|roll|pitch|yaw|q|pos|rot)")
_VELOCITY_WORDS = re.compile(r"q?vels?|velocit(y|ies)|speeds?|dot|v([xyz]|yaw|theta)|omega|twist")
_TWIST = re.compile(r"(linear|angular) [xyz]")
_GRIPPER_WORDS = {"grip", "gripper", "grasp", "jaw", "claw"}


class Clue(NamedTuple):
    mode: str
    reason: str
    # A name or the observed state is firm, the values are fair, and a weak clue only casts doubt.
    weight: int = FAIR

    @property
    def is_rate(self) -> bool:
        return self.mode != "absolute"


def names_a_gripper(name: str) -> bool:
    return not _GRIPPER_WORDS.isdisjoint(words_of(name))


def from_name(name: str) -> Clue | None:
    words = words_of(name)
    if hits := list(filter(_DELTA_WORDS.fullmatch, words)):
        return Clue("delta", f"its name says {hits[0]!r}", FIRM)
    if hits := [*filter(_VELOCITY_WORDS.fullmatch, words), *_TWIST.findall(" ".join(words))]:
        return Clue("velocity", f"its name says {hits[0]!r}", FIRM)
    # "pos" alone also names the translation of many delta actions; LeRobot's ".pos" does not.
    is_joint = "joint pos" in " ".join(words) and {"rel", "relative"}.isdisjoint(words)
    if name.endswith(".pos") or is_joint or {"abs", "absolute", "qpos"}.intersection(words):
        return Clue("absolute", "its name says that it is a position", FIRM)
    return None


def from_values(stretches: Sequence[Floats]) -> Clue | None:
    """`stretches` are runs of one column, each (T,)."""
    runs = [run for run in stretches if len(run) > _REST_FRAMES and run.any()]
    if sum(map(len, runs)) < _FEWEST_FRAMES or not (values := np.concatenate(runs)).std():
        return None
    # 1 for a run that keeps its distance from zero, and 0 for one that sums to nothing.
    sided = np.median([abs(run.mean()) / np.sqrt(np.square(run).mean()) for run in runs])
    steps = np.concatenate([np.diff(run) for run in runs])
    rough, zeros = steps.std() / values.std(), np.mean(values == 0)
    if sided < 0.7 and values.min() < 0 < values.max():
        # Zeros that come only at the ends of episodes may be padding.
        pauses = any((np.trim_zeros(run, "b") == 0).sum() > 1 for run in runs)
        if pauses and zeros > 0.1 and zeros > 0.5 * np.mean(steps == 0):
            return Clue("delta", f"it rests at exactly 0 ({zeros:.0%} of frames)")
        if rough > 0.5 and sided < 0.4:
            return Clue("delta", "it jumps about 0 from frame to frame")
    if zeros < 0.02 and rough < 0.35:
        if sided > 0.85:
            return Clue("absolute", "it moves smoothly and stays away from 0")
        if _rests_in_many_places(runs):
            return Clue("absolute", "it comes to rest at many values other than 0")
    return None


def is_rough(stretches: Sequence[Floats]) -> bool:
    """Whether it crosses 0, and moves more roughly than a joint's position does."""
    values, steps = np.concatenate(stretches), np.concatenate([np.diff(run) for run in stretches])
    if not len(steps) or not values.min() < 0 < values.max():
        return False
    return bool(steps.std() > 0.2 * values.std() or np.mean(values == 0) > 0.1)


def _rests_in_many_places(runs: Sequence[Floats]) -> bool:
    """Increments rest at zero, at their clipping limits or, once normalised, at one other value."""
    windows = [np.lib.stride_tricks.sliding_window_view(run, _REST_FRAMES) for run in runs]
    rests = np.concatenate([window[np.ptp(window, axis=1) == 0, 0] for window in windows])
    return len(np.unique(rests)) >= 6 and len(rests) > 0.05 * sum(map(len, runs))


def from_state(pairs: Sequence[tuple[Floats, Floats]], field: str) -> Clue | None:
    """`pairs` are runs of one column of the action and of the observed state."""
    if sum(len(action) - 1 for action, _ in pairs) < _FEWEST_FRAMES:
        return None
    action = np.concatenate([action[:-1] for action, _ in pairs])
    state = np.concatenate([state[:-1] for _, state in pairs])
    change = np.concatenate([np.diff(state) for _, state in pairs])
    # An exact copy says nothing: some converters fill the state with the action.
    if not (action.std() > 0 and change.std() > 0) or np.array_equal(action, state):
        return None
    if np.sqrt(np.square(action - state).mean()) < 0.5 * action.std():
        return Clue("absolute", f"{field} follows it", FIRM)
    if np.corrcoef(action, change)[0, 1] > 0.6 and abs(np.corrcoef(action, state)[0, 1]) < 0.4:
        return Clue("delta", f"it predicts the change of {field}", FIRM)
    return None


def verdict(clues: Sequence[Sequence[Clue]]) -> str | None:
    """The mode that most columns point to, if no clue at all points the other way."""
    modes = {clue.mode for column in clues for clue in column}
    return modes.pop() if len(modes) == 1 and 2 * sum(map(bool, clues)) > len(clues) else None
