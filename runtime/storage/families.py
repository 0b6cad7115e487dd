"""A family as one artifact: its vocabulary once, and a sealed description for each robot."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from dataclasses import fields as dataclass_fields
from typing import Any

from ..checks import fields, finite_number, listed, positive_number, show, whole_number
from ..errors import ActionCodec2Error, about
from ..fitting.evaluation import Evaluation
from ..limits import (
    MAX_FAMILY_COLUMNS,
    MAX_FAMILY_SPACE_BYTES,
    MAX_FAMILY_TABLE_ENTRIES,
    MAX_ROBOT_SPACE_BYTES,
    MAX_ROBOTS,
)
from ..spaces.levels import Levels
from ..spaces.space import ActionSpace
from .artifact import Artifact
from .manifest import json_bytes

FAMILY_FIELD = "robots"  # processing_actioncodec2.py knows it too.
# It has a weight for each atom, so later robots leave it out and take the first one's.
_SHARED = "vocabularies"
_NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)


def read_robot_name(name: Any) -> str:
    """A robot's name, checked."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ActionCodec2Error(
            f"The robot's name {show(name)} must be 1 to 64 ASCII letters, digits, '_', '.' or "
            "'-', and not start with '.' or '-'. Use a name such as 'so101'."
        )
    return name


def joined(members: Mapping[str, Artifact], evaluations: Mapping[str, Evaluation]) -> Artifact:
    """The members all have the same vocabulary. Their figures are kept for the next card."""
    tables = {
        f"{name}/{key}": table for name, own in members.items() for key, table in own.tables.items()
    }
    first, *later = descriptions = [dict(own.description) for own in members.values()]
    for own in later:
        # Only a release that knows the end id reads a robot without this, and others refuse that.
        if own.get("ends_rows") and own[_SHARED] == first[_SHARED]:
            del own[_SHARED]
    # A list, since JSON tools may reorder an object's keys.
    robots = [
        {"name": name, "codec": own}
        | ({"evaluation": asdict(evaluations[name])} if name in evaluations else {})
        for name, own in zip(members, descriptions, strict=True)
    ]
    return Artifact({FAMILY_FIELD: robots}, next(iter(members.values())).vocabularies, tables)


def members_of(family: Artifact) -> dict[str, Artifact]:
    """The inverse of `joined`, for data that nobody vouches for."""
    robots = fields("The family", family.description, [FAMILY_FIELD])[FAMILY_FIELD]
    whole_number("The number of robots", len(robots) if type(robots) is list else 0, 1, MAX_ROBOTS)
    members: dict[str, Artifact] = {}
    for entry in robots:
        name = read_robot_name(fields("A robot", entry, ["name", "codec"], ["evaluation"])["name"])
        if name in members or not isinstance(entry["codec"], dict):
            raise ActionCodec2Error(f"The robot {name!r} is listed twice, or has no codec.")
        own = ((key.partition("/"), table) for key, table in family.tables.items())
        tables = {key: table for (robot, _, key), table in own if robot == name}
        description = {_SHARED: robots[0]["codec"].get(_SHARED)} | entry["codec"]
        members[name] = Artifact(description, family.vocabularies, tables)
    return members


def evaluation_of(family: Artifact, name: str, fingerprint: str, width: int) -> Evaluation | None:
    """The figures that were saved for one of `members_of`, whose codec has this fingerprint."""
    entry = next(own for own in family.description[FAMILY_FIELD] if own["name"] == name)
    if "evaluation" not in entry:
        return None
    with about(f"The evaluation of {name!r}"):
        saved = dict(
            fields("It", entry["evaluation"], [f.name for f in dataclass_fields(Evaluation)])
        )
        if saved["fingerprint"] != fingerprint or type(saved["is_training_data"]) is not bool:
            raise ActionCodec2Error("It is damaged, or of another codec. Save the family again.")
        for key in ("horizon", "episodes", "frames", "chunks", "p99_tokens", "max_tokens"):
            whole_number(key, saved[key], 0, 2**63)
        for key in ("mean_tokens", "max_error", "rmse"):
            saved[key] = finite_number(key, saved[key])
        saved["fps"] = None if saved["fps"] is None else positive_number("fps", saved["fps"])
        for key in ("column_max_error", "column_rmse"):
            saved[key] = tuple(finite_number(key, each) for each in listed(key, saved[key], width))
            whole_number(f"The length of {key}", len(saved[key]), width, width)
    return Evaluation(**saved)


def robots_in(description: Mapping[str, Any]) -> list[str]:
    """The names in a family's description, which may be damaged. One codec's has none."""
    robots = description.get(FAMILY_FIELD)
    entries = robots if isinstance(robots, list) else []
    return [str(entry["name"]) for entry in entries if isinstance(entry, dict) and "name" in entry]


def check_no_robot_is_lost(saved: Sequence[str], new: Collection[str], where: object) -> None:
    """A save replaces all that was there, so it must have every robot that was."""
    if lost := [name for name in saved if name not in new]:
        raise ActionCodec2Error(
            f"{where} holds a family, and saving this there would delete its robots {show(lost)}. "
            "To add a robot, load the CodecFamily, call join and save it whole. To replace the "
            "family, delete it first. Otherwise save into another folder."
        )


def check_room(spaces: Mapping[str, ActionSpace]) -> None:
    """Refuse robots whose family would be too large to load, before any is fitted."""
    texts = {name: len(json_bytes(space.to_dict())) for name, space in spaces.items()}
    largest = max(texts, key=texts.__getitem__)
    entries = sum(
        len(part.columns) * len(part.values if isinstance(part, Levels) else part.primitives)
        for space in spaces.values()
        for part in space.components
        if isinstance(part, Levels) or not isinstance(part.primitives, str)
    )
    for what, size, limit in [
        ("columns in all", sum(space.width for space in spaces.values()), MAX_FAMILY_COLUMNS),
        ("levels and listed steps, over all columns", entries, MAX_FAMILY_TABLE_ENTRIES),
        (f"bytes of JSON in the space of {largest!r}", texts[largest], MAX_ROBOT_SPACE_BYTES),
        ("bytes of JSON in all action spaces", sum(texts.values()), MAX_FAMILY_SPACE_BYTES),
    ]:
        if size > limit:
            raise ActionCodec2Error(
                f"The family would have {size:,} {what}, and one with more than {limit:,} cannot "
                "be saved. Use fewer robots, or action spaces with fewer columns, levels or names."
            )


def member_of(artifact: Artifact, robot: Any, source: object) -> Artifact:
    """The codec that `from_pretrained` was asked for, whether or not it is in a family."""
    if FAMILY_FIELD not in artifact.description:
        if robot is not None:
            raise ActionCodec2Error(f"{source} holds one codec and no family; leave out robot=.")
        return artifact
    members = members_of(artifact)
    if not isinstance(robot, str) or robot not in members:
        asked = "" if robot is None else f", and none is {show(robot)}"
        raise ActionCodec2Error(
            f"{source} holds a family of robots{asked}. Pass robot= (to the command, --robot) as "
            f"one of {', '.join(members)}, or load them all with CodecFamily.from_pretrained."
        )
    return members[robot]
