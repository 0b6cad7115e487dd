"""Reading an observation by LeRobot's keys, and holding it against what the policy learnt from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, as_numbers, as_reals, require_finite
from ..checks import optional, show
from ..control.readings import latest
from ..engine.definition import Definition
from ..engine.transcoding import includes_lag
from ..errors import ActionCodec2Error
from ..keys import ANCHOR, STATE, STEP
from ..training.items import images_in
from ..windows.anchors import uses_anchor

_ENVIRONMENT = "observation.environment_state"
_CAMERA = "observation.image"
_REMOVED = "If Trainer removed its fields, pass remove_unused_columns=False."


@dataclass(frozen=True)
class Inputs:
    """What a policy reads of one robot's observations.

    Attributes:
        numbers: The keys that hold numbers, each with how many.
        starts_from: The key that a chunk counts from, or None if the action space needs none. It
            is "observation.state", or "current_state" for the last command.
    """

    robot: str
    cameras: tuple[str, ...]
    numbers: tuple[tuple[str, int], ...]
    has_task: bool
    starts_from: str | None

    @classmethod
    def of(cls, item: Mapping[str, Any], robot: str, definition: Definition) -> Inputs:
        """All that an item offers."""
        starts_from = None
        if uses_anchor(definition.space):
            # A robot at rest is where it was told to be, so one item cannot always tell.
            fit = definition.fit
            is_command = ANCHOR in item and fit is not None and fit.anchored_on == "action"
            is_command &= includes_lag(definition.space)
            starts_from = STATE if _starts_from_state(item) and not is_command else ANCHOR
        # An increment's `current_state` is the action before it, which no robot observes.
        keys = [STATE, _ENVIRONMENT, STEP, *[ANCHOR] * (starts_from == ANCHOR)]
        numbers = tuple((key, as_numbers(key, item[key]).size) for key in keys if key in item)
        return cls(robot, _cameras(item), numbers, "task" in item, starts_from)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Inputs:
        own = {"cameras": tuple(saved["cameras"]), "numbers": tuple(map(tuple, saved["numbers"]))}
        return cls(**{**saved, **own})


class Observation(NamedTuple):
    """What `Inputs` picks: PIL images, the numbers side by side, and the task's text."""

    images: list[Any]
    numbers: Floats
    task: str


def check_mapping(item: Any) -> None:
    if not isinstance(item, Mapping):
        raise ActionCodec2Error(f"An observation is {show(item)}; pass a dict with LeRobot's keys.")


def required(item: Mapping[str, Any], key: str) -> Any:
    """A field of an item or an observation."""
    if key in item:
        return item[key]
    hint = {
        ANCHOR: f"This policy's chunks start from the last command, so pass that as {ANCHOR!r}.",
        "input_ids": f"Take items from a ChunkDataset. {_REMOVED}",
    }.get(key, "The policy needs it.")
    raise ActionCodec2Error(f"There is no {key!r}, but only {show(list(item))}. {hint}")


def read_observation(item: Mapping[str, Any], inputs: Inputs) -> Observation:
    if (cameras := _cameras(item)) != inputs.cameras:
        raise ActionCodec2Error(
            f"The observation has the cameras {list(cameras)}, and the policy was trained with "
            f"{list(inputs.cameras)}. Pass exactly those."
        )
    numbers = [np.zeros(0)]
    for key, size in inputs.numbers:
        numbers.append(as_reals(key, required(item, key)).astype(np.float64).ravel())
        require_finite(key, numbers[-1], ("index",))
        if len(numbers[-1]) != size:
            raise ActionCodec2Error(
                f"{key} has {len(numbers[-1])} numbers, and the policy was trained with {size}."
            )
    task = required(item, "task") if inputs.has_task else ""
    if not isinstance(task, str):
        raise ActionCodec2Error(f"task is {show(task)}; it must be a text.")
    return Observation([_image(key, item[key]) for key in cameras], np.concatenate(numbers), task)


def check_example(item: Mapping[str, Any], inputs: Inputs) -> None:
    """A dataset's item may hold nothing that its row depends on and the policy would miss."""
    read = {key for key, _ in inputs.numbers} | ({"task"} if inputs.has_task else set())
    if unread := [key for key in ("task", STATE, _ENVIRONMENT) if key in item and key not in read]:
        raise ActionCodec2Error(
            f"An item has {unread[0]!r}, which the policy would ignore, since its first items had "
            "none. Give every item the same keys."
        )
    if inputs.starts_from == STATE and not _starts_from_state(item):
        raise ActionCodec2Error(
            f"An item's row starts from its {ANCHOR!r}, and the policy's chunks start from "
            f"{STATE!r}, which differs. Make the dataset with state_key={STATE!r}, or leave that "
            "key out."
        )


def anchor_of(item: Mapping[str, Any], inputs: Inputs) -> Any:
    """The `current_state` (D,) to decode from, or None."""
    if (key := inputs.starts_from) is None:
        return None
    required(item, key)  # Its error says what a policy wants there.
    return latest(item, key)


def _starts_from_state(item: Mapping[str, Any]) -> bool:
    if STATE not in item or ANCHOR not in item:
        return ANCHOR not in item
    state, anchor = (latest(item, key) for key in (STATE, ANCHOR))
    return state.shape == anchor.shape and np.allclose(state, anchor, rtol=1e-6, atol=0)


def _cameras(item: Mapping[str, Any]) -> tuple[str, ...]:
    if strays := [key for key in images_in(item) if not key.startswith(_CAMERA)]:
        raise ActionCodec2Error(
            f"{strays[0]!r} looks like an image, which the policy would not see. Name it "
            "'observation.images.NAME', or leave it out."
        )
    return tuple(sorted(k for k in item if k.startswith(_CAMERA) and not k.endswith("_is_pad")))


def _image(key: str, value: Any) -> Any:
    images = optional("PIL.Image", "A camera", "pillow")
    if isinstance(value, images.Image):
        return value.convert("RGB")
    pixels = as_numbers(key, value)
    if pixels.ndim == 3 and pixels.size and 3 in pixels.shape[::2]:
        is_float = pixels.dtype.kind == "f"
        if pixels.shape[0] == 3 and (is_float or pixels.shape[2] != 3):
            pixels = np.moveaxis(pixels, 0, 2)
        # Augmentations may pass the range a little, but normalised images leave it by far.
        if is_float and pixels.min() >= -0.1 and pixels.max() <= 1.1:
            pixels = np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)
        if pixels.dtype == np.uint8:
            return images.fromarray(np.ascontiguousarray(pixels))
    raise ActionCodec2Error(
        f"{key} is {pixels.dtype} of shape {pixels.shape}. Pass a PIL image, uint8 (H, W, 3), or "
        "floats from 0 to 1 of shape (3, H, W)."
    )
