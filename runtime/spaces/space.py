"""An action space: every column of an action, each in exactly one component."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..arrays import Floats, Reals
from ..checks import fields, listed, one_of, show, whole_number
from ..errors import ActionCodec2Error
from ..limits import MAX_COLUMNS
from .component import Component, Motion, Start
from .levels import Levels
from .linear import Linear
from .rotation import Rotation

_KINDS: dict[str, type[Component]] = {kind.type_name: kind for kind in (Linear, Rotation, Levels)}
_LONGEST_NAME = 1000


def read_names(names: Any, width: int) -> tuple[str, ...]:
    """A name for each of `width` columns, checked."""
    own = tuple(listed("names", names, MAX_COLUMNS))
    if len(own) != width or not all(isinstance(n, str) and len(n) <= _LONGEST_NAME for n in own):
        raise ActionCodec2Error(f"names is {show(names)}; it must be {width} short texts.")
    return own


class ActionSpace:
    """What each column of an action means.

    Args:
        components: `Linear`, `Rotation` and `Levels` that cover columns 0 to D - 1 once each.
        names: A name for each column, for reports and model cards.
    """

    def __init__(self, components: Sequence[Component], names: Sequence[str] | None = None) -> None:
        given = [components] if isinstance(components, Component) else components
        self._components: tuple[Component, ...] = tuple(listed("components", given, MAX_COLUMNS))
        self._owners: dict[int, Component] = {}
        for component in self._components:
            if not isinstance(component, (Linear, Rotation, Levels)):
                raise ActionCodec2Error(f"{show(component)} is not a Linear, Rotation or Levels.")
            for column in component.columns:
                if column in self._owners:
                    raise ActionCodec2Error(
                        f"Column {column} is listed twice; components must not overlap."
                    )
                self._owners[column] = component
        missing = sorted(set(range(max(self._owners, default=0) + 1)) - set(self._owners))
        if missing:
            raise ActionCodec2Error(
                f"No component has the columns {show(missing)}; none may be missing."
            )
        self._names = None if names is None else read_names(names, self.width)

    @property
    def components(self) -> tuple[Component, ...]:
        """The `Linear`, `Rotation` and `Levels` that make it up, in the order given."""
        return self._components

    @property
    def moving(self) -> list[Motion]:
        """The components that move by primitives, which is all but `Levels`."""
        return [part for part in self._components if isinstance(part, Motion)]

    @property
    def names(self) -> tuple[str, ...] | None:
        """Each column's name, or None if it was given none."""
        return self._names

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self._owners)

    @property
    def tolerances(self) -> Floats:
        """Each column's tolerance in physical units; a rotation's columns all give its angle."""
        tolerances = np.empty(self.width)
        for part in self._components:
            tolerances[list(part.columns)] = part.tolerances
        return tolerances

    @classmethod
    def infer(
        cls,
        episodes: Iterable[Any],
        mode: str = "absolute",
        relative_tolerance: float = 0.01,
        names: Sequence[str] | None = None,
    ) -> ActionSpace:
        """The space that `propose_action_space` gives for episodes (T_i, D), without its reasons.

        Each tolerance is `relative_tolerance` of its column's range.
        """
        from ..proposal.propose import inferred_space  # It builds on this class.

        return inferred_space(episodes, mode, relative_tolerance, names)

    def with_default_primitives(self, primitives: str) -> ActionSpace:
        """The space with these `primitives` in each component that names none and can take them."""
        takers = [p for p in self.moving if not p.names_primitives and primitives in p.kinds]
        takers = [part for part in takers if primitives == "step" or not part.needs_steps]
        parts = [
            p.with_changes(primitives=primitives) if p in takers else p for p in self.components
        ]
        return ActionSpace(parts, self.names)

    def to_dict(self) -> dict[str, Any]:
        """Plain data that can be saved as JSON."""
        return {"components": list(map(_entry, self._components)), "names": _plain(self._names)}

    @classmethod
    def from_dict(cls, payload: Mapping[str, Any]) -> ActionSpace:
        """The space that `to_dict` described. Options that are left out take their defaults."""
        fields("The action space", payload, ["components"], ["names"])
        components, width = [], 0
        for index, entry in enumerate(listed("components", payload["components"], MAX_COLUMNS)):
            name = f"components[{index}]"
            given = entry.get("type") if isinstance(entry, Mapping) else None
            kind = _KINDS[one_of(f"The type of {name}", given, _KINDS)]
            parameters = inspect.signature(kind).parameters
            required = [key for key, value in parameters.items() if value.default is value.empty]
            fields(name, entry, ["type", *required], [k for k in parameters if k not in required])
            components.append(kind(**{k: v for k, v in entry.items() if k != "type"}))
            width += len(components[-1].columns)
            whole_number("The number of columns in all components", width, 1, MAX_COLUMNS)
        return cls(components, payload.get("names"))

    def owner(self, column: int) -> Component:
        """The component that has this column."""
        return self._owners[column]

    def label(self, column: int) -> str:
        """The column's number, and any name, for a message."""
        return f"column {column}" + (f" ({self._names[column]!r})" if self._names else "")

    def to_trajectories(self, actions: Reals, start: Start) -> list[Floats]:
        """Actions (B, T, D) as each component's trajectory."""
        return [part.to_trajectory(actions, start) for part in self._components]

    def to_actions(self, trajectories: list[Floats], start: Start) -> Floats:
        """The inverse of `to_trajectories`."""
        actions = np.empty((*trajectories[0].shape[:2], self.width))
        for part, trajectory in zip(self._components, trajectories, strict=True):
            actions[:, :, part.columns] = part.to_actions(trajectory, start)
        return actions

    def errors(self, wanted: Reals, got: Reals, start: Start) -> Floats:
        """(B, T, D) in tolerances, measured as the bound is: on positions and whole rotations."""
        errors = np.empty(wanted.shape)
        for part in self._components:
            paths = part.to_trajectory(wanted, start), part.to_trajectory(got, start)
            errors[:, :, part.columns] = part.errors(*paths)
        return errors

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActionSpace) and (self.components, self.names) == (
            other.components,
            other.names,
        )

    def __hash__(self) -> int:
        return hash(self._components)

    def __repr__(self) -> str:
        names = "" if self._names is None else f", names={list(self._names)!r}"
        return f"ActionSpace({list(self._components)!r}{names})"


def _entry(part: Component) -> dict[str, Any]:
    # Releases from before these options can still read a space that does not use them.
    later = ("max_action", "knot_spacing", "period", "quantum")
    given = {k: _plain(v) for k, v in part.arguments().items() if v is not None or k not in later}
    return {"type": part.type_name} | given


def _plain(value: Any) -> Any:
    return [_plain(item) for item in value] if isinstance(value, tuple) else value
