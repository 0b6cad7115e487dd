"""Where a model is to be put."""

from __future__ import annotations

from typing import Any

import torch

from ..errors import ActionCodec2Error

_AUTOMATIC_DEVICE_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")


def device_of(device_map: Any) -> torch.device:
    """The one device that transformers' `device_map` stands for."""
    device = device_map
    if isinstance(device_map, dict) and len(set(device_map.values())) == 1:
        device = next(iter(device_map.values()))
    if device in _AUTOMATIC_DEVICE_MAPS:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, TypeError, AssertionError) as error:  # A CPU build asserts on "cuda".
        raise ActionCodec2Error(
            f"device_map={device_map!r} names no single device that torch can use here; "
            "pass 'auto', 'cpu' or a device such as 'cuda:0'."
        ) from error
