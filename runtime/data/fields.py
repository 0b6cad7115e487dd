"""Which fields are the action, the state and the bookkeeping, judged by their names."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from ..checks import show
from ..errors import ActionCodec2Error, UnclearError, warn
from .text import natural_order, some

_NUMBERED = r"(_?(index|idx|id|ids|number|num|no|nr))?"
EPISODE = re.compile(rf"(episode|ep|demo|traj|trajectory|rollout|trial){_NUMBERED}|episode_name")
FRAME = re.compile(rf"(frame|step|time_?step|tick|sample){_NUMBERED}")
ROW = re.compile(rf"index|idx|row{_NUMBERED}")
TIME = re.compile(
    r"(t|time|time_?stamps?|stamp|elapsed(_time)?|date_?time|seconds|secs)"
    r"(_(s|sec|secs|seconds|ms|us|ns|utc))?"
)
_TIME_WORD = re.compile(r"((^|_)(ts|\w*time|\w*stamps?|clock|elapsed|epoch)|^secs?|^seconds)(_|$)")
# Also in the names of a wrist's axis, a speed and a servo's pulse.
_TIME_HINT = re.compile(r"(^|_)(t|\w*secs?|[mun]s)(_|$)")
FIRST = re.compile(r"((steps?|info)_)?(is_?first|(is_?)?(new_?episode|episode_?start))")
LAST = re.compile(
    r"((steps?|info|next)_)?((is_?|episode_?)?(dones?|terminals?|terminat(ed|ions?)"
    r"|truncat(ed|ions?)|timeouts?)|is_?last|episode_?end|end_of_episode)"
)
MASK = re.compile(
    r"(.*_)?(is_pad(ded|ding)?|padding|masks?|is_valid)(_\d+)?|(actions?_)?(pad|padded|valid)"
    r"|not_dones?"
)
_OTHER = re.compile(
    r"id|unnamed_\d+|level_0|index_level_\d+|date|fps|task_(index|id)|episode_(ends|starts|lengths)"
    r"|(next_|is_)?(rewards?|success)|discount|(.*_)?(time)?stamps?(_[a-z]*secs?)?"
    r"|(.*_)?header_(seq|frame_id|(time)?stamp.*)"
)
# A finger, a temperature or a stride may have these names too.
_DOUBTFUL = re.compile(r"t|index|idx|row|step|tick|sample")
BY_NAME = "its name says that it is bookkeeping"
_ACTION = re.compile(r"(actions?|act)(_.*|\d+)?|.*_actions?")
_STATE = re.compile(r"(^|_)(states?|qpos|proprio|agent_pos|joint_pos(itions?)?|joint_states)(_|$)")
_NOT_STATE = re.compile(r"action|vel|effort|torque|next|initial|object|env")
_OBSERVED = re.compile(r"(next_)?(obs|observations?|states?|prev|previous)(_.*|\d+)?")
_GRIPPER = re.compile(r"grip|grasp|jaw|claw")
_POSE = re.compile(r"cartesian|(^|_)(eef?|tcp)_")
_MORE_EPISODES = re.compile(
    r"train|val|valid|validation|test|eval|(episode|ep|demo|traj|trajectory|rollout|trial|run)_?\d+"
)


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name without its case, unit and punctuation: "Time (s)" is "time"."""
    return re.sub(r"[\W_]+", "_", re.sub(r"\(.*\)|\[\D*\]", "", name).casefold()).strip("_")


def find(role: re.Pattern[str], names: Iterable[str]) -> str | None:
    return next((name for name in names if role.fullmatch(plain(name))), None)


def is_bookkeeping(name: str) -> bool:
    roles = EPISODE, FRAME, ROW, TIME, FIRST, LAST, MASK, _OTHER
    return any(role.fullmatch(plain(name)) for role in roles)


def is_doubtful(name: str) -> bool:
    """Whether it counts as bookkeeping only where its values agree."""
    return bool(_DOUBTFUL.fullmatch(plain(name)))


def is_time(name: str) -> bool:
    return is_surely_time(name) or bool(_TIME_HINT.search(plain(name)))


def is_surely_time(name: str) -> bool:
    return bool(_TIME_WORD.search(plain(name)))


def orders(name: str | None) -> bool:
    """Whether its name says that it gives the order of the rows."""
    return any(role.fullmatch(plain(name or "")) for role in (FRAME, ROW, TIME))


def is_action(name: str) -> bool:
    return bool(_ACTION.fullmatch(plain(name)))


def is_state(name: str) -> bool:
    return bool(_STATE.search(plain(name))) and not _NOT_STATE.search(plain(name))


def is_observed(name: str) -> bool:
    """Whether it may be a part of the observed state."""
    return is_state(name) or bool(find(_OBSERVED, [name]) and not _NOT_STATE.search(plain(name)))


def choose_action(
    fields: Mapping[str, int], is_spreadsheet: bool, bookkeeping: Collection[str]
) -> tuple[str, ...]:
    """The action's fields, where the names leave no doubt."""
    usable = [name for name in fields if name not in bookkeeping]
    exact = [name for name in usable if plain(name) in ("action", "actions")]
    likely = exact or [name for name in usable if is_action(name)]
    if len({re.sub(r"\d+", "", name) for name in likely}) == 1:
        likely = sorted(likely, key=natural_order)  # Numbered columns give their own order.
    chosen = likely or usable
    others = [name for name in usable if name not in chosen and not find(_OBSERVED, [name])]
    if not exact and _may_be_a_part(chosen, others, fields):
        likely = []
    elif len(chosen) == 1 or (
        is_spreadsheet and usable and (likely or not any(map(is_state, usable)))
    ):
        _name_left_out(chosen, others, is_spreadsheet)
        return tuple(chosen)
    if not fields:
        raise ActionCodec2Error("The dataset has no field of numbers with a row for each frame.")
    raise UnclearError(
        f"It is not clear which field is the action: {_listing(fields, likely or usable or fields)}"
        ". Name one, or several to set side by side, with column= or --column.",
        column=_best_guess(likely, usable or list(fields), is_spreadsheet),
    )


def _best_guess(likely: list[str], usable: list[str], is_spreadsheet: bool) -> list[str]:
    """Every part of the action, but one form of each: joints before a pose, and no speeds."""
    unobserved = [name for name in usable if not (is_state(name) or find(_OBSERVED, [name]))]
    names = likely or unobserved or usable[:1]
    if is_spreadsheet:
        return names
    if any("joint" in plain(name) for name in names):
        names = [name for name in names if not _POSE.search(plain(name))] or names
    names = [
        name for name in names if re.sub("velocity$", "position", name) not in {*names} - {name}
    ]
    return sorted(names, key=lambda name: bool(_GRIPPER.search(plain(name))))


def _may_be_a_part(chosen: list[str], others: list[str], fields: Mapping[str, int]) -> bool:
    """As gripper_action is beside x, y and z, or action_x and action_y beside gripper."""
    unexplained = [name for name in others if not is_state(name)]
    if not unexplained:
        return False
    has_gripper, lacks_gripper = (
        any(_GRIPPER.search(plain(name)) for name in names) for names in (chosen, unexplained)
    )
    return sum(fields[name] for name in chosen) == 1 or (lacks_gripper and not has_gripper)


def _name_left_out(chosen: list[str], others: list[str], is_spreadsheet: bool) -> None:
    """Those that could be more of the action's columns, or more of its episodes."""
    if left := [
        name
        for name in others
        if is_spreadsheet or is_action(name) or _MORE_EPISODES.fullmatch(plain(name))
    ]:
        warn(
            f"Reading {some(map(repr, chosen))} as the action, and not "
            f"{some(map(repr, left), 40)}. Choose fields with column= or --column, and keep any "
            "further episodes in a folder or a file of their own."
        )


def resolve(asked: str | Sequence[str], fields: Mapping[str, int], option: str) -> tuple[str, ...]:
    """The fields that the caller named, by any case, with commas between and `*` for any text."""
    flag = f"{option}= or --{option.replace('_', '-')}"
    items = [asked] if isinstance(asked, str) else asked
    if not isinstance(items, Sequence) or not items or not all(isinstance(i, str) for i in items):
        raise ActionCodec2Error(f"{flag} is {show(asked)}; give a field's name, or a list of them.")
    chosen: list[str] = []
    for item in items:
        for name in [item] if item in fields else item.split(","):
            found = matches(name, fields)
            if not found or (len(found) > 1 and "*" not in name):
                raise ActionCodec2Error(
                    f"{flag} names {show(name)}, which is not one field of numbers. "
                    f"Choose from {_listing(fields, fields)}."
                )
            chosen += found
    if len(set(chosen)) < len(chosen):
        raise ActionCodec2Error(f"{flag} names a field twice: {some(chosen)}. Name each once.")
    return tuple(chosen)


def matches(name: str, fields: Collection[str]) -> list[str]:
    if name in fields:
        return [name]
    pattern = re.compile(".*".join(map(re.escape, name.strip().split("*"))), re.IGNORECASE)
    return [field for field in fields if pattern.fullmatch(field)]


def _listing(fields: Mapping[str, int], names: Iterable[str]) -> str:
    return some((f"{name!r} (width {fields[name]})" for name in names), 40)
