"""How plans overlap: how early the next is begun, and for how long the two are blended."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats

_LEAST_BLEND = 4


def blend_for(overlap: int, between_plans: int) -> int:
    """The ticks over which a change of plan is spread. Both arguments count frames.

    Plans that overlap for long have drifted apart, and a short blend would jerk the arm. It still
    ends before the next plan takes over.
    """
    return max(_LEAST_BLEND, min(overlap, between_plans) * 2 // 3)


def best_lead(plans: Sequence[Floats], horizon: int, most: int) -> int:
    """The frames that should be left of one plan when the next is begun.

    Those frames are played twice over, in that the next plan skips as many of its own, and is that
    much older when it takes over. So it is the fewest that would have given these plans the least
    holding, and none unless that saves a third of it: a slow policy would then play only the late
    frames of old plans, which are its worst, and stand still almost as much.

    Args:
        plans: For each, the ticks after its beginning at which its first frames were final.
    """
    leads = np.arange(most + 1)
    played, held = horizon - leads, np.zeros(len(leads))
    for arrivals in plans:
        ticks = np.ceil(np.pad(arrivals, (0, horizon - len(arrivals)), "edge") - 1e-6)
        # A frame is late by as much as it arrives after its own tick, unless it is skipped.
        late = np.maximum.accumulate((ticks - np.arange(horizon))[::-1])[::-1][leads]
        # The plan after it cannot be begun until it is finished.
        held += np.maximum(np.maximum(late, ticks[-1] - played), 0)
    holding = held / played
    return int(holding.argmin()) if holding.min() <= holding[0] * 2 / 3 else 0
