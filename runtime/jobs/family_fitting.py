"""Fits one vocabulary on several robots' datasets, and measures it on their held-out parts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..errors import about, warn
from ..family import CodecFamily
from ..fitting.evaluation import Evaluation
from ..spaces.space import ActionSpace
from .fitting import FitJob


class Member(NamedTuple):
    """One robot: its dataset, what its columns mean, and its share of the training."""

    job: FitJob
    space: ActionSpace
    weight: float


def fit_family(members: Mapping[str, Member]) -> tuple[CodecFamily, dict[str, Evaluation]]:
    """A family that has learnt from the training parts alone, and each robot's held-out figures."""
    spaces = _drawn_alike({name: member.space for name, member in members.items()})
    fitters, evaluations = {}, {}
    for name, member in members.items():
        with about(f"Robot {name!r}"):
            fitters[name] = member.job.member(spaces[name])
    family = CodecFamily.from_fitters(fitters, [member.weight for member in members.values()])
    for name, member in members.items():
        with about(f"Robot {name!r}"):
            evaluations[name] = member.job.measure(family[name])[0]
    return family, evaluations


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
        f"The action space of {without[0]!r} has no ramps, and {effect}. Pass --primitives ramp "
        "to give them to every robot."
    )
    return spaces


def _has_ramps(space: ActionSpace) -> bool:
    return any(part.primitives == "ramp" for part in space.moving)


def _had_a_choice(space: ActionSpace) -> bool:
    return not all(part.needs_steps for part in space.moving)
