"""HDF5: a group for each episode (robomimic, LIBERO, robosuite), or a file for each (ALOHA)."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...checks import optional
from .. import fields
from ..division import Table
from ..layout import Layout, ShardPlan
from ..text import frame_rate, natural_order
from . import stacked

_EPISODE_GROUP = re.compile(r"((demo|episode|ep|traj|trajectory|rollout|trial)[_-]?)?\d+", re.I)


def describe(path: Path) -> Layout:
    with _open(path) as file:
        groups = _episode_groups(file)
        each = (_arrays(group) for group in groups.values())
        filled = ({key: a for key, a in arrays.items() if a.shape and len(a)} for arrays in each)
        arrays = next(filter(None, filled), {}) if groups else _arrays(file)
        layout = stacked.describe(arrays, ShardPlan("", [path], partial(_read, path)), bool(groups))
        return replace(layout, fps=_rate(file) or layout.fps)


def _read(path: Path, keys: Sequence[str]) -> Iterator[tuple[str, Table]]:
    with _open(path) as file:
        if groups := _episode_groups(file):
            yield from stacked.grouped(path, groups, keys)
        else:
            yield from stacked.episodes(path, _arrays(file), keys)


def _open(path: Path) -> Any:
    return optional("h5py").File(path, "r")


def _members(top: Any, enters: Callable[[str, Any], bool]) -> Iterator[tuple[str, Any]]:
    """All that lies under a group. Links are followed, but lead to no group a second time."""
    seen, waiting = {top}, [("", top)]
    for prefix, parent in waiting:
        for name in sorted(parent, key=natural_order):
            member = parent.get(name)
            if hasattr(member, "shape"):
                yield prefix + name, member
            elif member is not None and member not in seen:
                seen.add(member)
                if enters(name, member):
                    waiting.append((f"{prefix}{name}/", member))
                else:
                    yield prefix + name, member


def _arrays(group: Any) -> dict[str, Any]:
    return dict(_members(group, lambda name, group: True))


def _episode_groups(file: Any) -> dict[str, Any]:
    """By name: those under data/, and then those of other splits or tasks, such as valid/demo_0."""
    top = file["data"] if hasattr(file.get("data"), "keys") else file["/"]
    if any(map(fields.is_action, top)):
        return {}

    def is_above(name: str, group: Any) -> bool:
        names = (key for key in group if not fields.has(fields.SETTING, key))
        return not (_EPISODE_GROUP.fullmatch(name) or any(map(fields.is_action, names)))

    def holds_frames(group: Any) -> bool:
        return any(fields.is_action(k) and getattr(a, "ndim", 0) > 1 for k, a in group.items())

    named: dict[Any, str] = {}  # A link to an episode is not a second one.
    for parent in dict.fromkeys([top, file["/"]]):
        for name, group in _members(parent, is_above):
            is_beside = parent == top and "/" not in name
            if hasattr(group, "keys") and (is_beside or holds_frames(group)):
                named.setdefault(group, name if parent == top or "/" in name else f"./{name}")
    return {name: group for group, name in named.items()}


def _rate(file: Any) -> float | None:
    attributes = {**file.attrs, **(file["data"].attrs if "data" in file else {})}
    rates = [attributes.get(name) for name in ("fps", "frame_rate", "control_freq")]
    for name in ("env_args", "env_info"):
        with suppress(KeyError, TypeError, ValueError, AttributeError):
            settings = json.loads(attributes[name])
            rates.append(settings.get("env_kwargs", settings)["control_freq"])
    return next(filter(None, map(frame_rate, rates)), None)
