"""Finds the codec or the `Policy` that a configuration names."""

from __future__ import annotations

from typing import Any

from lerobot.utils.hub import split_hub_reference

from ...checks import show
from ...codec import ActionCodec2
from ...errors import ActionCodec2Error
from ...family import CodecFamily
from ...spaces.space import ActionSpace
from .checkpoint import Checkpoint

# Where a checkpoint of LeRobot's keeps the policy's own folder.
SUBFOLDER = "policy"


def codec_named(name: str | None) -> ActionCodec2:
    """`name` is a folder, or LeRobot's `owner/name` or `owner/name@revision`."""
    if not name:
        raise ActionCodec2Error(
            "Name a fitted codec with --policy.codec, or a saved policy with "
            "--policy.pretrained_path."
        )
    source, revision = split_hub_reference(name)
    return ActionCodec2.from_pretrained(source, revision=revision)


def policy_folder(checkpoint: Checkpoint) -> str:
    """The subfolder that holds a `Policy`, which is "" if it was saved by itself."""
    settings = checkpoint.read("config.json")
    if settings.get("type") == "actioncodec2":
        return SUBFOLDER
    if settings.get("model_type") == "actioncodec2_policy":
        return ""
    raise ActionCodec2Error(
        f"{checkpoint.source} holds {show(settings.get('type') or settings.get('model_type'))}. "
        "Name a checkpoint of the type actioncodec2, or what Policy.save_pretrained wrote."
    )


def of_robot(by_robot: Any, robot: str | None) -> Any:
    """One robot's entry. A lone codec's robot is ""."""
    if (robot or "") not in by_robot:
        raise ActionCodec2Error(
            f"--policy.robot is {robot!r}, and the policy's robots are {show(list(by_robot))}."
        )
    return by_robot[robot or ""]


def saved_terms(source: object, revision: str | None, robot: str | None) -> tuple[int, ActionSpace]:
    """The horizon and the action space of a saved policy's chunks, without loading its weights."""
    checkpoint = Checkpoint(str(source), {"revision": revision})
    inner = f"{policy_folder(checkpoint)}/".lstrip("/")
    chunk = of_robot(checkpoint.read(f"{inner}config.json")["settings"]["chunks"], robot)
    kind: Any = CodecFamily if robot else ActionCodec2
    codec = kind.from_pretrained(checkpoint.source, revision=revision, subfolder=f"{inner}codec")
    return chunk["horizon"], (codec[robot] if robot else codec).action_space
