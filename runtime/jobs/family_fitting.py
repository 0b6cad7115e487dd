"""Fits one vocabulary on several robots' datasets, and measures it on their held-out parts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..errors import about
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
    fitters, evaluations = {}, {}
    for name, member in members.items():
        with about(f"Robot {name!r}"):
            fitters[name] = member.job.member(member.space)
    family = CodecFamily.from_fitters(fitters, [member.weight for member in members.values()])
    for name, member in members.items():
        with about(f"Robot {name!r}"):
            evaluations[name] = member.job.measure(family[name])[0]
    return family, evaluations
