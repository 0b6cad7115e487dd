"""What the name of a field says of it, and the fields that a caller names."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from ..checks import show
from ..errors import ActionCodec2Error
from .text import some

# These match a whole name, as `plain` writes it.
_NUMBERED = r"(_?(index|idx|id|ids|number|num|no|nr|name))?"
EPISODE = re.compile(rf"(episode|ep|demo|traj|trajectory|rollout|trial){_NUMBERED}")
RUN = re.compile(rf"(run|take|recording|session|attempt|clip|demonstration){_NUMBERED}")
FRAME = re.compile(rf"(frame|step|time_?step|tick|sample){_NUMBERED}")
ROW = re.compile(rf"index|idx|row{_NUMBERED}")
TIME = re.compile(r"(.*_)?(ts|\w*time|\w*stamps?|clock|elapsed|epoch)(_.*)?|n?(ano)?sec(ond)?s?")
# These number the recordings in some files, and the frames in others.
SERIES = re.compile(
    rf"({EPISODE.pattern}|{RUN.pattern}|seq|sequence|log|file|exp|experiment){_NUMBERED}"
    r"(_?count(er)?)?|id|seed"
)
FIRST = re.compile(
    r"((steps?|info)_)?(is_?)?(first|start|begin|reset|new_?episode|episode_?starts?)(_?flag)?"
    r"|no[nt]_?(dones?|terminals?|terminated)"
)
LAST = re.compile(
    r"((steps?|info|next)_)?(is_?|episode_?)?(dones?|terminals?|terminat(ed|ions?)"
    r"|truncat(ed|ions?)|timeouts?|last|end|end_of_episode)(_?flag)?"
)
_OTHER = re.compile(
    r"id|unnamed_\d+|level_0|index_level_\d+|date|fps|task_(index|id)|(.*_)?(seq|counter|dt)"
    r"|episode_(ends|lengths)|(next_|is_)?(rewards?|success)|discount|returns?|delta_t"
)
# A finger, a temperature, a stride or a servo's pulse may have these names too.
DOUBTFUL = re.compile(r"index|idx|row|step|tick|sample|(.*_)?(t|[mun]s|[mun]secs?)|t_.*")
EXACT = re.compile("actions?")
_ACTION = re.compile(r"(actions?|acts?)(_.*|\d+)?|.*_actions?")
_STATE = re.compile(r"(^|_)(states?|qpos|proprio|agent_pos|joint_pos(itions?)?|joint_states)(_|$)")
_NOT_STATE = re.compile(r"action|vel|effort|torque|next|initial|object|env")
_OBSERVED = re.compile(r"(obs|observations?|states?)(_.*|\d+)?")

# These match one word of a name.
GRIPPER = re.compile(r"grip\w*|grasp\w*|jaws?|claw|suction|vacuum")
MOTION = re.compile(
    rf"{GRIPPER.pattern}|joints?|j|d?q|q(d|pos|vel)|[dv]?r?[xyz]|[pqwt][wxyz]|angles?|axis|dof"
    r"|d?(roll|pitch|yaw|theta|rot|pos)|pose|(position|rotation|translation|orientation)s?|quat\w*"
    r"|vel\w*|linear|angular|vector|motors?|servos?|arms?|hands?|base|wheels?|steer\w*|throttle"
    r"|shoulder|elbow|wrist|forearm|waist|torso|neck|head|hip|knee|ankle|lift|pan|tilt|fingers?"
    r"|thumb|index|middle|ring|pinky|eef?|tcp|left|right|little|thigh|calf|slide|brake|zoom"
    r"|width|open|opening|closed?"
)
COMMAND = re.compile(r"cmds?|command\w*|ctrl|controls?|desired|setpoints?|leader")
SEEN = re.compile(
    r"obs|observ\w+|measured|actual|feedback|follower|next|prev|previous|temp|temperature|volt\w*"
    r"|battery|imu|gyro\w*|sensors?|obj|objects?"
)
SETTING = re.compile(
    r"ids?|max|min|limits?|gains?|k[pd]|scale|offset|init\w*|start|home|goal|seed|mean|std|count"
    r"|num|rate|freq\w*|type|version|name|path|file|image|label|phase|stage|task|level|source"
)
STATUS = re.compile(r"valid|success\w*|ok|faults?|fail\w*|ready|detected|connected")
FLAG = re.compile(rf"is|has|flags?|masks?|pad|padded|padding|interven\w+|{STATUS.pattern}")


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name without its case, unit and punctuation: "Time (s)" is "time"."""
    return re.sub(r"[\W_]+", "_", re.sub(r"\(.*\)|\[\D*\]", "", name).casefold()).strip("_")


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def has(kind: re.Pattern[str], name: str) -> bool:
    """Whether one of its words is of this kind."""
    return any(map(kind.fullmatch, words_of(name)))


def is_a(name: str, *roles: re.Pattern[str]) -> bool:
    return any(role.fullmatch(plain(name)) for role in roles)


def find(role: re.Pattern[str], names: Iterable[str]) -> str | None:
    return next((name for name in names if is_a(name, role)), None)


def episode_among(names: Collection[str]) -> str | None:
    return find(EPISODE, names) or find(RUN, names)


def is_bookkeeping(name: str) -> bool:
    """Whether its name alone says so."""
    is_named = is_a(name, EPISODE, RUN, FRAME, ROW, _OTHER)
    return is_a(name, TIME) or (is_named and (not is_a(name, DOUBTFUL) or "delta" in plain(name)))


def is_action(name: str) -> bool:
    return is_a(name, _ACTION)


def is_state(name: str) -> bool:
    return bool(_STATE.search(plain(name))) and not _NOT_STATE.search(plain(name))


def is_observed(name: str) -> bool:
    """Whether it may be a part of the observed state."""
    return is_state(name) or (is_a(name, _OBSERVED) and not _NOT_STATE.search(plain(name)))


def is_seen(name: str) -> bool:
    """Whether it names what was observed. A recording of "joint_states" may serve as actions."""
    is_only_state = is_state(name) and "state" in plain(name) and not has(MOTION, name)
    return is_a(name, _OBSERVED) or has(SEEN, name) or is_only_state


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
                listing = some((f"{key!r} (width {width})" for key, width in fields.items()), 40)
                raise ActionCodec2Error(
                    f"{flag} names {show(name)}, which is not one field of numbers. "
                    f"Choose from {listing}."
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
