"""The registry of the kinds of primitive."""

from __future__ import annotations

from typing import Any

from ..spaces.component import Component
from .levels import LevelChoice
from .primitive import Primitive
from .ramps import Ramps
from .rotation_ramps import RotationRamps
from .rotation_steps import RotationSteps
from .steps import Steps
from .waypoints import Waypoints

# By a component's type and its `primitives`. A table of the user's own is one of steps.
KINDS: dict[tuple[str, str], type[Primitive[Any]]] = {
    ("linear", "step"): Steps,
    ("linear", "waypoint"): Waypoints,
    ("linear", "ramp"): Ramps,
    ("rotation", "step"): RotationSteps,
    ("rotation", "ramp"): RotationRamps,
    ("levels", "level"): LevelChoice,
}


def kind_of(part: Component) -> type[Primitive[Any]]:
    """The primitive that codes a component."""
    return KINDS[part.type_name, part.primitives if isinstance(part.primitives, str) else "step"]
