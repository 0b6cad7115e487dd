"""Which fields are the action. One is taken only on evidence, and a doubt is a stop."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from ..errors import ActionCodec2Error, UnclearError
from . import clocks, fields
from .dataset import Dataset
from .fields import COMMAND, DOUBTFUL, EXACT, FLAG, GRIPPER, MOTION, SETTING, has, is_a
from .text import natural_order, some

# A column with such a word is the action in some recordings, and lies beside it in others.
_APART = re.compile(
    rf"{COMMAND.pattern}|targets?|goal|ref|forces?|f[xyz]|torques?|tau|efforts?|currents?|load"
    r"|acc|accel\w*|err|error|cube|block|ball"
)
_JOINT, _POSE = re.compile("joints?|j|q|qpos"), re.compile("cartesian|eef?|tcp|z")
_FURTHER = re.compile(r"(base|wheels?|head|torso|lift|gripper|hand)_actions?")
_HOW = "with column= or --column"


class Chooser:
    """Judges a dataset's fields by their names and, for single numbers, by a sample."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._exact = [key for key in data.widths if is_a(key, EXACT)]
        single = [
            key for key, n in data.widths.items() if n == 1 and not fields.is_bookkeeping(key)
        ]
        sample, self._labels = data.sample([] if self._exact else single)
        self._values = {key: values.ravel() for key, values in sample.items()}
        # Flags, labels and settings do not move. A few frames cannot tell them from motion.
        self._fixed, self._still = set[str](), set[str]()
        for key, values in self._values.items() if len(self._labels) > 10 else ():
            if not np.diff(values)[np.diff(self._labels) == 0].any():
                self._fixed.add(key)
            count, is_whole = len(np.unique(values)), not np.nansum(values % 1)
            if key in self._fixed or count == 2 or (is_whole and count <= min(11, len(values) / 5)):
                self._still.add(key)
        # Columns that differ only in a number, and of which some move.
        stems = Counter(_stem(key) for key in single if _stem(key) != key)
        self._families = {_stem(k) for k in single if k not in self._still and stems[_stem(k)] > 1}

    def choose(self) -> tuple[tuple[str, ...], dict[str, str]]:
        """The action's fields, and why each of the others is left out."""
        data = self._data
        reasons = {key: why for key in data.widths if (why := self._why_not(key))}
        usable = [key for key in data.widths if key not in reasons]
        named = self._exact or list(filter(fields.is_action, usable))
        named = named or [key for key in usable if has(COMMAND, key) and not data.is_spreadsheet]
        if len(set(map(_stem, named))) == 1:
            named.sort(key=natural_order)  # Numbered columns give their own order.
        text = self._passed_over(named, usable)
        if self._exact:  # A mobile robot's file may keep its base apart.
            parts = [key for key in usable if is_a(key, _FURTHER)]
            self._doubt(
                parts, named + parts, [] if has(GRIPPER, " ".join(parts)) else named + parts
            )
        elif named:
            # gripper_action is not all beside x, y and z, nor is action_x beside a gripper.
            others = [key for key in usable if key not in named and not fields.is_state(key)]
            grippers = [key for key in named if has(GRIPPER, key)]
            if set(named) - set(grippers) - (self._still if data.is_spreadsheet else set()):
                others = [key for key in others if has(GRIPPER, key) and not grippers]
            self._doubt(others, [key for key in usable if key in named or key in others])
        elif not any(has(MOTION, key) for key in usable):
            if self._still.issuperset(usable):
                held = (f"{k!r} ({reasons.get(k, 'it hardly changes')})" for k in data.widths)
                raise ActionCodec2Error(
                    f"The dataset holds no action. It has only {some(held, 40) or 'text'}. If one "
                    f"of those is the action after all, name it {_HOW}."
                )
            # What remains beside observations, or alone beside a clock, may be any measurement.
            is_lone = data.is_spreadsheet and len(usable) == 1 and not has(COMMAND, usable[0])
            if any(map(fields.is_observed, reasons)) or (is_lone and reasons):
                self._doubt(usable, usable)
        chosen = (
            self._group(named or usable, bool(named)) if data.is_spreadsheet else named or usable
        )
        if len(chosen) > 1 and not data.is_spreadsheet:
            self._stop("It is not clear which field is the action", chosen, _parts(named))
        rest = "it is not named as the action" if named else "it is a setting, fixed in an episode"
        left_out = {key: reasons.get(key, rest) for key in data.widths if key not in chosen}
        return tuple(chosen), left_out | dict.fromkeys(text, "it holds no numbers")

    def _why_not(self, key: str) -> str | None:
        values, is_still = self._values.get(key), key in self._still
        is_recording = self._data.widths[key] > 1 and (
            fields.is_action(key) or is_a(key, fields.EPISODE)
        )
        is_flag = has(fields.STATUS if has(GRIPPER, key) else FLAG, key)
        is_flag |= is_a(key, fields.FIRST, fields.LAST)
        if key in self._data.marks:
            return "it marks where episodes start"
        if fields.is_bookkeeping(key) and not is_recording:
            return "its name says that it is bookkeeping"
        if has(fields.SEEN, key) or (fields.is_seen(key) and not fields.is_action(key)):
            return "its name says that it is observed"
        is_flag &= not re.search(r"(actions?|actions?_padded)$", fields.plain(key))
        if is_flag and (values is None or is_still or np.isin(values, (0, 1)).all()):
            return "it is a flag"
        # A gripper takes few values too, and an idle joint only one.
        is_part = _stem(key) in self._families or (has(GRIPPER, key) and key not in self._fixed)
        if is_still and has(SETTING, key) and not is_part:
            return "it is a setting or a label"
        if values is None or not clocks.is_clock(key, values, self._labels):
            return None
        # A joint or a belt may move at one speed throughout, so the name or the place must agree.
        is_hinted = has(SETTING, key) or is_a(key, DOUBTFUL) or key.startswith("column_")
        is_motion = has(MOTION, key) or fields.is_action(key) or is_part
        is_usual = key == next(iter(self._values)) or not (values % 1).any() or values[0] > 1e9
        return "it counts frames or time" if is_hinted or (is_usual and not is_motion) else None

    def _passed_over(self, named: list[str], usable: list[str]) -> list[str]:
        """A spreadsheet's columns of text. Nothing is read in place of an action that cannot be."""
        unfit = {k: held for own in self._data.layouts.values() for k, held in own.unfit.items()}
        for key, held in unfit.items():
            is_part = _stem(key) in map(_stem, named or usable)
            is_part |= not named and (fields.is_action(key) or has(GRIPPER, key))
            if is_a(key, EXACT) or (is_part and not has(SETTING, key) and not fields.is_seen(key)):
                raise ActionCodec2Error(
                    f"{key!r} holds {held}, and an action needs one row of numbers for each "
                    f"frame. Save it so, or name other fields {_HOW}."
                )
        return list(unfit) if self._data.is_spreadsheet else []

    def _group(self, columns: list[str], is_named: bool) -> list[str]:
        """Less any settings, they must be the one group that their names and values point to."""
        moving = [key for key in columns if key not in self._still]
        numbered = {key for key in columns if _stem(key) in self._families}
        known = {key for key in columns if self._names_motion(key)}
        arm = [key for key in moving if key in known and not has(GRIPPER, key)]
        if is_named and not numbered:
            return columns
        group = known | numbered if is_named or len(arm) < 2 else known
        is_plain = bool(group & numbered) or 2 * len(arm) > max(len(moving), 2)
        if is_plain and not is_named:
            columns = [key for key in columns if key in group or key not in self._fixed]
        odd = [key for key in columns if key not in group]
        self._doubt([key for key in odd if is_plain or not self._glides(key)], columns)
        if is_named:
            return columns
        # Commands, forces and a pose that are logged beside the joints are not more joints.
        arm = [key for key in columns if not has(GRIPPER, key) or has(_APART, key)]
        kinds = {k: next(filter(_APART.fullmatch, fields.words_of(k)), "") for k in arm}
        if len({re.sub("^f[xyz]$", "f", kinds[k]) for k in arm if not has(GRIPPER, k)}) > 1:
            commands = [key for key in columns if has(COMMAND, key)]
            guess = commands if 2 * len(commands) == len(columns) else []
            self._doubt([key for key in arm if kinds[key]], columns, guess)
        joints = [key for key in arm if has(_JOINT, key) and not re.search("hand|finger", key)]
        if len(joints) > 4 and any(has(_POSE, key) and "base" not in key for key in arm):
            self._doubt([key for key in arm if key not in joints], columns)
        return columns

    def _names_motion(self, key: str) -> bool:
        """One word is not enough for a switch, such as left_button, or for x0 beside x."""
        if key in self._still and _stem(key) not in self._families and not has(GRIPPER, key):
            is_whole = all(map(MOTION.fullmatch, fields.words_of(_stem(key))))
            is_twin = _stem(key) != key and _stem(key) in self._values
            return has(MOTION, key) and not is_twin and (is_whole or key in self._fixed)
        return has(MOTION, key)

    def _glides(self, key: str) -> bool:
        """Unlike a flag, a clock, or the time between frames, which jitters above zero."""
        values = self._values.get(key, np.zeros(1))
        is_level = len(values) > 30 and values.min() > 0 and values.std() < values.mean() / 2
        jitters = is_level and np.diff(values).std() > 1.2 * values.std()
        ticks = key in self._values and clocks.is_clock(key, values, self._labels)
        return not (jitters or ticks or key in self._still or is_a(key, DOUBTFUL))

    def _doubt(self, odd: list[str], among: list[str], guess: Sequence[str] = ()) -> None:
        if odd:
            listed = some(map(repr, odd))
            self._stop(f"It is not clear whether the action includes {listed}", among, guess)

    def _stop(self, doubt: str, among: list[str], guess: Sequence[str]) -> NoReturn:
        sample, lines = self._data.sample(among[:40])[0], ""
        for key in among[:40]:
            lines += f"\n{key!r}: shape (frames, {self._data.widths[key]})"
            if key in (own := sample if key in sample else self._data.sample([key])[0]):
                lines += f", from {own[key].min():.4g} to {own[key].max():.4g}"
            lines += f". {self._data.faults[key]}" if key in self._data.faults else ""
        raise UnclearError(
            f"{doubt}. Name the action {_HOW}: one field, a pattern such as 'joint_*', or several "
            "with commas between. A column that numbers the recordings should be named episode. "
            f"The candidates are:{lines}" + "\nand more" * (len(among) > 40),
            column=list(guess),
        )


def _parts(named: list[str]) -> list[str]:
    """One form of each part, if every name tells its part: joints before a pose, and no speeds."""
    if any(has(_JOINT, key) for key in named):
        named = [key for key in named if not has(_POSE, key)]
    named = [key for key in named if re.sub("velocity$", "position", key) not in {*named} - {key}]
    parts = {tuple(filter(MOTION.fullmatch, fields.words_of(key))) for key in named} - {()}
    return sorted(named, key=lambda key: has(GRIPPER, key)) if len(parts) == len(named) else []


def _stem(name: str) -> str:
    return re.sub(r"\d+", "", name)
