"""Small adapters of each kind, and chunks for them as a host would pass them."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error, FastAdapter
from tests.motion import chunks_of, episodes_of

HORIZON = 8
# Columns, and the arguments of `fit` or None. Unfitted, 3 columns take one track and 9 take two.
_KINDS = {
    "steps": (3, {"primitives": "step"}),
    "steps_with_state": (3, {"primitives": "step", "states": True}),
    "ramps": (3, {}),
    "ramps_with_state": (9, {"states": True}),
    "unfitted_steps": (3, None),
    "unfitted_ramps": (3, None),
    "wide_unfitted_ramps": (9, None),
}
KINDS = list(_KINDS)


class Case(NamedTuple):
    adapter: FastAdapter
    chunks: np.ndarray
    states: np.ndarray


def refused(message):
    return pytest.raises(ActionCodec2Error, match=message)


def hosted(width, horizon=HORIZON, seed=0):
    """Chunks, and states in another order and scale, with one more column that says nothing."""
    chunks, before = chunks_of(episodes_of(width, count=8, seed=seed), horizon)
    noise = np.random.default_rng(seed).normal(size=(len(chunks), 1))
    return chunks, np.hstack([0.3 - 2 * before[:, ::-1], noise]).astype(np.float32)


@cache
def _made(kind):
    width, options = _KINDS[kind]
    chunks, states = hosted(width)
    if options is None:
        primitives = "ramp" if "ramps" in kind else "step"
        adapter = FastAdapter(primitives=primitives, time_horizon=HORIZON, action_dim=width)
    else:
        options = options | {"states": states if "states" in options else None}
        adapter = FastAdapter.fit(chunks, vocab_size=200, progress=False, **options)
    return Case(adapter, chunks, states)


def case(kind, on_cut="raise"):
    """The adapter is a copy, which a test may change."""
    adapter, chunks, states = _made(kind)
    own = object.__new__(FastAdapter)
    vars(own).update(vars(adapter))
    own.on_cut = on_cut
    return Case(own, chunks, states)
