"""A Push-T rollout as a strip of stills."""

from __future__ import annotations

from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ..protocol import Array
from .pusht import GOAL, corners
from .simulator import rewards

STILLS = 5
SIDE = 512
SHRINK = 3
PUSHER_RADIUS = 15


def save_strip(states: Array, path: Path) -> None:
    """Stills of `states` (T, 5) up to the best coverage, each with the pusher's way there."""
    frames = np.linspace(0, rewards(states[:, 2:]).argmax() or len(states) - 1, STILLS).astype(int)
    strip = Image.new("RGB", (STILLS * SIDE, SIDE))
    for index, (before, now) in enumerate(pairwise([0, *frames])):
        still = Image.new("RGB", (SIDE, SIDE), "white")
        draw = ImageDraw.Draw(still)
        draw.rectangle((0, 0, SIDE - 1, SIDE - 1), outline="lightgray", width=5)
        draw.polygon(corners(GOAL).ravel().tolist(), "lightgreen")
        draw.polygon(corners(states[now, 2:]).ravel().tolist(), "lightslategray")
        draw.line(states[before : now + 1, :2].ravel().tolist(), "darkorange", 4)
        draw.circle(states[now, :2].tolist(), PUSHER_RADIUS, "royalblue")
        draw.text((20, 14), f"{now / 10:.1f} s", "black", font_size=40)
        strip.paste(still, (index * SIDE, 0))
    strip.reduce(SHRINK).quantize(64).save(path)
