"""Checked episodes, one at a time, from any iterable."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..arrays import Reals, as_reals, require_finite
from ..checks import show
from ..errors import ActionCodec2Error


def checked_episodes(episodes: Any, width: int | None, name: str = "Episode") -> Iterator[Reals]:
    """Finite arrays (T, D). An item with `.actions`, as `load_episodes` gives, stands for those.

    Where `name` says that these are states, it stands for its `.states`.
    """
    if isinstance(episodes, (str, bytes, Mapping)) or not isinstance(episodes, Iterable):
        raise ActionCodec2Error(
            f"Got {show(episodes)} where a list of (frames, columns) arrays is needed."
        )
    frames = 0
    for index, episode in enumerate(episodes):
        if hasattr(episode, "actions"):
            episode = getattr(episode, "states" if name.startswith("states") else "actions", None)
            if episode is None:
                raise ActionCodec2Error(
                    f"There are no {name} {index}; give load_episodes a state_column=."
                )
        actions = as_reals(f"{name} {index}", episode)
        if actions.ndim != 2 or not actions.shape[1] or width not in (None, actions.shape[1]):
            hint = " To pass one episode, wrap it in a list." if actions.ndim == 1 else ""
            raise ActionCodec2Error(
                f"{name} {index} has shape {actions.shape}; "
                f"it must be (frames, {width or 'columns'}).{hint}"
            )
        require_finite(f"{name} {index}", actions, ("frame", "column"))
        width, frames = actions.shape[1], frames + len(actions)
        yield actions
    if not frames:
        raise ActionCodec2Error(
            "The corpus is empty; pass at least one episode with frames. "
            "(A generator can be read only once.)"
        )
