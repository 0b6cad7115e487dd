"""A client's observation and options as the policy's own, within limits that spare others."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from ..arrays import as_numbers
from ..checks import finite_number, show, whole_number
from ..errors import ActionCodec2Error
from ..keys import STATE

MAX_SIDE, MAX_TEXT, MAX_SAMPLES = 2_048, 4_096, 64
_CAMERA = "observation.image"
_SAME = {"prompt": "task", "state": STATE, "observation/state": STATE}


def read_observation(
    sent: Any, rename: Mapping[str, str | None], cameras: Collection[str]
) -> dict[str, Any]:
    """With LeRobot's keys. A camera keeps its name, so the policy refuses one that it lacks."""
    if not isinstance(sent, dict):
        raise ActionCodec2Error(f"The observation is {show(sent)}; it must be a dict.")
    observation: dict[str, Any] = {}
    for name, value in _flattened(sent):
        key = rename[name] if name in rename else _usual_key(name, cameras)
        if not key:
            continue
        if key in observation and not np.array_equal(observation[key], value):
            raise ActionCodec2Error(
                f"{show(name)} and another key both stand for {show(key)}, and they differ. Send "
                "only one, or have the server rename one."
            )
        if key == "task" and isinstance(value, str) and len(value) > MAX_TEXT:
            raise ActionCodec2Error(
                f"{name} has {len(value):,} characters; the limit is {MAX_TEXT:,}."
            )
        if (
            key.startswith(_CAMERA)
            and max(shape := np.shape(as_numbers(key, value)) or (0,)) > MAX_SIDE
        ):
            raise ActionCodec2Error(
                f"{show(name)} has shape {shape}; resize it to at most {MAX_SIDE:,} pixels a side."
            )
        observation[key] = value
    return observation


def read_options(sent: Any) -> dict[str, Any]:
    """Those of `plan` that a client may choose."""
    if not isinstance(sent, dict) or not set(sent) <= {"samples", "temperature"}:
        raise ActionCodec2Error(
            f"The options are {show(sent)}; a client may set only samples and temperature."
        )
    whole_number("samples", sent.get("samples", 1), 1, MAX_SAMPLES)
    finite_number("temperature", sent.get("temperature", 0))
    return sent


def _flattened(sent: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """`{"images": {"top": x}}` has the name "images/top"."""
    for outer, value in sent.items():
        if isinstance(value, dict):
            yield from ((f"{outer}/{inner}", own) for inner, own in value.items())
        else:
            yield str(outer), value


def _usual_key(name: str, cameras: Collection[str]) -> str:
    group, _, own = name.partition("/")
    if name == "observation/image" and _CAMERA in cameras:
        return _CAMERA
    if own and (group == "images" or (group == "observation" and "image" in own)):
        return f"observation.images.{own.removeprefix('images/')}"
    return _SAME.get(name, name)
