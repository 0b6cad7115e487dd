"""HDF5: a group for each episode (robomimic, LIBERO, robosuite), or a file for each (ALOHA)."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ...checks import optional
from ...errors import ActionCodec2Error, warn
from .. import fields
from ..layout import Layout, ShardPlan, Table
from ..text import frame_rate, natural_order, some
from . import stacked

_EPISODE_GROUP = re.compile(r"((demo|episode|ep|traj|trajectory|rollout|trial)[_-]?)?\d+", re.I)


def describe(path: Path) -> Layout:
    with _open(path) as file:
        groups, strays = _episode_groups(file)
        if groups and strays:
            warn(
                f"Not reading {some(map(repr, strays))} in {path}. If those are episodes, put "
                "each in a group named like demo_7."
            )
        each = (_arrays(group) for group in groups.values())
        filled = ({key: a for key, a in arrays.items() if a.shape and len(a)} for arrays in each)
        arrays = next(filter(None, filled), {}) if groups else _arrays(file)
        widths, fps = stacked.widths(arrays, bool(groups)), _rate(file) or stacked.rate(arrays)
        shards = [ShardPlan("", [path], partial(_read, path))]
        return Layout(widths, shards, fps, unfit=stacked.unfit(path, arrays, widths))


def _read(path: Path, keys: Sequence[str]) -> Iterator[tuple[str, Table]]:
    with _open(path) as file:
        groups, _ = _episode_groups(file)
        if not groups:
            yield from stacked.episodes(path, _arrays(file), keys)
        for name, group in groups.items():
            if len(group) and (missing := [key for key in keys if key not in group]):
                raise ActionCodec2Error(
                    f"{name} in {path} has no {missing[0]!r}, which the episodes before it have. "
                    "Repair or remove that episode."
                )
            yield (
                name,
                {key: stacked.flat(path, key, group[key][:]) for key in keys if key in group},
            )


def _open(path: Path) -> Any:
    return optional("h5py").File(path, "r")


def _episode_groups(file: Any) -> tuple[dict[str, Any], list[str]]:
    """The episodes by name, and the arrays outside them that are named like actions."""
    parent = file["data"] if _is_group(file.get("data")) else file
    members = {name: parent[name] for name in sorted(parent, key=natural_order)}
    groups = {name: member for name, member in members.items() if _is_group(member)}
    if any(fields.is_action(name) for name in members):
        return {}, []
    episodes = {
        name: group
        for name, group in groups.items()
        if _EPISODE_GROUP.fullmatch(name) or any(map(fields.is_action, group))
    }
    # Other splits or tasks, such as valid/demo_0. A link to an episode is not a second one.
    strays, seen, waiting = [], {file["/"], *episodes.values()}, [("", file)]
    while waiting:
        prefix, parent = waiting.pop(0)
        for name in sorted(parent, key=natural_order):
            member = parent.get(name)
            if not _is_group(member):
                if fields.is_action(name) and len(getattr(member, "shape", None) or ()) > 1:
                    strays.append(prefix + name)
            elif member not in seen:
                seen.add(member)
                if _EPISODE_GROUP.fullmatch(name) and any(map(fields.is_action, member)):
                    episodes[(prefix or "./") + name] = member
                else:
                    waiting.append((f"{prefix}{name}/", member))
    return episodes, strays


def _is_group(member: Any) -> bool:
    return hasattr(member, "visititems")


def _arrays(group: Any) -> dict[str, Any]:
    # Links are followed here, though `visit` passes over soft ones and second names.
    arrays, waiting = {}, [("", group)]
    while waiting:
        prefix, parent = waiting.pop(0)
        for name, member in parent.items():
            if _is_group(member) and prefix.count("/") < 8:
                waiting.append((f"{prefix}{name}/", member))
            elif hasattr(member, "shape"):
                arrays[prefix + name] = member
    return arrays


def _rate(file: Any) -> float | None:
    attributes = {**file.attrs, **(file["data"].attrs if "data" in file else {})}
    rates = [attributes.get(name) for name in ("fps", "frame_rate", "control_freq")]
    for name in ("env_args", "env_info"):
        with suppress(KeyError, TypeError, ValueError, AttributeError):
            settings = json.loads(attributes[name])
            rates.append(settings.get("env_kwargs", settings)["control_freq"])
    return next(filter(None, map(frame_rate, rates)), None)
