"""Argument checks that many layers share, so that their messages read alike."""

from __future__ import annotations

import importlib
import math
import numbers
import reprlib
from collections.abc import Collection, Mapping
from typing import Any

from .errors import ActionCodec2Error

UPGRADE = "If a newer release wrote it, upgrade actioncodec2."


def show(value: object) -> str:
    """A short `repr`, since the value may come from a file of any size."""
    try:
        return reprlib.repr(value)
    except ValueError:  # Python refuses to print integers of thousands of digits.
        return "a huge number"


def whole_number(name: str, value: object, low: int, high: int) -> int:
    if type(value) is int and low <= value <= high:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ActionCodec2Error(
            f"{name} is {show(value)}; it must be a whole number from {low} to {high}."
        )
    number = int(value)
    if not low <= number <= high:
        raise ActionCodec2Error(f"{name} is {show(number)}; it must be from {low} to {high}.")
    return number


def finite_number(name: str, value: object) -> float:
    if not isinstance(value, bool) and isinstance(value, numbers.Real):
        try:
            if math.isfinite(value):
                return float(value)
        except OverflowError:
            pass
    raise ActionCodec2Error(f"{name} is {show(value)}; it must be a finite number.")


def positive_number(name: str, value: object) -> float:
    number = finite_number(name, value)
    if number <= 0:
        raise ActionCodec2Error(f"{name} is {number:g}; it must be positive.")
    return number


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ActionCodec2Error(f"{name} is {show(value)}; choose one of {listed}.")
    return value


def listed(name: str, value: Any, most: int) -> list[Any]:
    """The items of a list, tuple, range or array, refused by length before any is read."""
    if isinstance(value, (str, bytes, Mapping)) or not hasattr(value, "__len__"):
        raise ActionCodec2Error(f"{name} is {show(value)}; it must be a list.")
    try:
        length = len(value)
    except (TypeError, OverflowError):
        raise ActionCodec2Error(f"{name} is {show(value)}; it must be a list.") from None
    if length > most:
        raise ActionCodec2Error(f"{name} has {length} entries; the limit is {most}.")
    return list(value.tolist() if hasattr(value, "tolist") else value)


def fields(
    name: str, value: object, required: Collection[str], optional: Collection[str] = ()
) -> Mapping[str, Any]:
    """A JSON object with these keys and no others: an ignored key could change the motion."""
    if not isinstance(value, Mapping):
        raise ActionCodec2Error(f"{name} is {show(value)}; it must be an object with named fields.")
    for key in value:
        if key not in required and key not in optional:
            known = ", ".join([*required, *optional])
            raise ActionCodec2Error(
                f"{name} has the unknown field {show(key)}; it takes {known}. {UPGRADE}"
            )
    for key in required:
        if key not in value:
            raise ActionCodec2Error(f"{name} lacks the field {key!r}.")
    return value


def printable(text: str) -> str:
    """One line that cannot move a terminal's cursor: names come from other people's files."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def optional(module: str, job: str = "This dataset", package: str | None = None) -> Any:
    """Import a library that only `job` needs. `package` is its name for pip, if that differs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        install = package or module.partition(".")[0]
        reason = f"{job} needs {module}, which failed to import ({error})."
        raise ActionCodec2Error(f"{reason} Run: pip install {install}") from error


def check_fingerprint(tokenizer: Any, wanted: str | None) -> None:
    """Refuse a codec or an adapter that is not the `wanted` one, if one is named."""
    if wanted is not None and wanted != tokenizer.fingerprint:
        raise ActionCodec2Error(
            f"This tokenizer's fingerprint is {tokenizer.fingerprint}, not {show(wanted)}, so its "
            "ids mean other motion. Load the one that the policy was trained with."
        )


def require_ids(codec: Any) -> None:
    """A codec or a family. Remote code has classes of its own, so they are known by a method."""
    if not hasattr(codec, "token_features"):
        raise ActionCodec2Error(f"codec is {show(codec)}; pass an ActionCodec2.")


def require_one_robot(codec: Any, job: str) -> None:
    """A codec, and no family."""
    require_ids(codec)
    if isinstance(codec, Mapping):
        raise ActionCodec2Error(
            f"{job} is for one robot. Pass a member of the family, such as "
            f"family[{next(iter(codec))!r}]."
        )
