"""From a host's normalised state to the place that a chunk's row counts from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Floats, as_reals, require_finite
from ..checks import fields, finite_number, listed, whole_number
from ..errors import ActionCodec2Error
from ..limits import MAX_COLUMNS

# The share of a column's variance that the state must explain: it then halves the first move.
_LEAST_EXPLAINED = 0.75


def read_states(name: str, given: Any, batch: int, width: int | None = None) -> Floats:
    """(batch, S), from that shape or from one state (S,) for all."""
    states = as_reals(name, given).astype(np.float64)
    is_shaped = states.ndim in (1, 2) and states.shape[:-1] in ((), (batch,))
    if not is_shaped or not states.size or width not in (None, states.shape[-1]):
        raise ActionCodec2Error(
            f"{name} has shape {states.shape}; pass ({batch}, {width or 'columns'}), the host's "
            "normalised state at the start of each chunk."
        )
    states = np.broadcast_to(states, (batch, states.shape[-1]))
    require_finite(name, states, ("chunk", "column"))
    return states


@dataclass(frozen=True)
class Anchoring:
    """Action column d starts from `slopes[d] * state[sources[d]] + offsets[d]`.

    Hosts normalise states and actions apart, order them differently, and subtract the state from
    some columns. A line that is fitted for each column covers all of that.
    """

    state_dim: int
    sources: tuple[int, ...]
    slopes: tuple[float, ...]
    offsets: tuple[float, ...]

    @classmethod
    def fit(cls, states: Floats, firsts: Floats) -> Anchoring | None:
        """For states (N, S) and first frames (N, D). None if the state predicts no column."""
        whole_number("The number of the state's columns", states.shape[1], 1, MAX_COLUMNS)
        given, wanted = ((v - v.mean(axis=0)) * (np.ptp(v, axis=0) > 0) for v in (states, firsts))
        products = given.T @ wanted
        spreads, sizes = (np.square(v).sum(axis=0) + 1e-100 for v in (given, wanted))
        explained = np.round(np.square(products) / np.outer(spreads, sizes), 9)
        sources, is_used = explained.argmax(axis=0), explained.max(axis=0) >= _LEAST_EXPLAINED
        if not is_used.any():
            return None
        slopes = is_used * products[sources, range(len(sources))] / spreads[sources]
        offsets = is_used * (firsts.mean(axis=0) - slopes * states.mean(axis=0)[sources])
        # Rounded, so that the order in which a machine sums leaves the fingerprint alone.
        lines = (tuple(float(f"{value + 0.0:.6g}") for value in v) for v in (slopes, offsets))
        return cls(states.shape[1], tuple((sources * is_used).tolist()), *lines)

    @classmethod
    def read(cls, entry: Any, width: int) -> Anchoring:
        """From its saved form, for `width` action columns."""
        names = ["sources", "slopes", "offsets"]
        fields("The adapter's anchoring", entry, ["state_dim", *names])
        size = whole_number("state_dim", entry["state_dim"], 1, MAX_COLUMNS)
        sources, slopes, offsets = (listed(name, entry[name], width) for name in names)
        if {len(sources), len(slopes), len(offsets)} != {width}:
            raise ActionCodec2Error(f"The adapter's anchoring must describe {width} columns.")
        return cls(
            size,
            tuple(whole_number("A source", source, 0, size - 1) for source in sources),
            tuple(finite_number("A slope", slope) for slope in slopes),
            tuple(finite_number("An offset", offset) for offset in offsets),
        )

    def anchors(self, state: Any, batch: int) -> Floats:
        """(batch, D), in the actions' normalised units."""
        if state is None:
            raise ActionCodec2Error(
                "This adapter was fitted with states, and its rows count from them. Pass the "
                f"host's normalised state of {self.state_dim} columns, or fit without states."
            )
        states = read_states("The state", state, batch, self.state_dim)
        return np.asarray(states[:, self.sources] * self.slopes + self.offsets)
