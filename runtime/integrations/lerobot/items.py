"""LeRobot's batches as the observations and the training items that a `Policy` takes."""

from __future__ import annotations

from typing import Any

import torch
from lerobot.utils.constants import ACTION, OBS_PREFIX

from ...engine.transcoding import includes_lag
from ...errors import ActionCodec2Error
from ...keys import ANCHOR, STATE, STEP
from ...training.dataset import ChunkDataset
from ...windows.anchors import uses_anchor
from .attempts import Batch
from .configuration_actioncodec2 import ActionCodec2Config

_IS_PAD = f"{ACTION}_is_pad"


def sensed(batch: Batch, config: ActionCodec2Config) -> list[str]:
    """The keys to observe. A robot may have more cameras than the policy was trained with."""
    keys = config.input_features or [key for key in batch if key.startswith(OBS_PREFIX)]
    return [key for key in keys if torch.is_tensor(batch.get(key))]


def observations(batch: Batch, config: ActionCodec2Config, *more: str) -> list[dict[str, Any]]:
    """One for each row of the batch, with the fields `more` if it has them."""
    if not (keys := sensed(batch, config)):
        raise ActionCodec2Error(
            f"The batch has {list(batch)}, and none of the policy's {list(config.input_features)}."
        )
    keys += [key for key in (ANCHOR, STEP, *more) if key in batch]
    rows = zip(*(batch[key].detach().cpu() for key in keys), strict=True)
    items: list[dict[str, Any]] = [dict(zip(keys, row, strict=True)) for row in rows]
    for at, item in enumerate(items):
        if (task := batch.get("task")) is not None:
            item["task"] = task if isinstance(task, str) else task[at]
        if config.robot:
            item["robot"] = config.robot
    return items


def training_items(batch: Batch, config: ActionCodec2Config, terms: Any, is_noisy: bool) -> Any:
    """With their rows. `terms` has the policy's `codec`, `horizon` and `fps`."""
    space, fit = terms.codec.action_space, terms.codec.fit_summary
    is_command = bool(fit and fit.anchored_on == "action" and includes_lag(space))
    frames = observations(batch, config, ACTION, _IS_PAD, "episode_index", "frame_index")
    for frame in frames:
        if len(frame[ACTION]) == terms.horizon + 1:
            if is_command:
                frame[ANCHOR] = frame[ACTION][0]
            frame.update({key: frame[key][1:] for key in (ACTION, _IS_PAD) if key in frame})
    data = ChunkDataset.wrap(
        terms.codec,
        frames,
        state_key=(ANCHOR if is_command else STATE) if uses_anchor(space) else None,
        state_is_command=is_command,
        state_noise=config.state_noise * is_noisy,
        fps=terms.fps,
        # From torch's generator, which LeRobot seeds and restores on resuming.
        seed=int(torch.randint(2**62, ())),
    )
    return [data[at] for at in range(len(frames))]
