"""From normalised chunks to the codec inside a `FastAdapter`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Reals, as_reals
from ..checks import one_of, positive_number, show, whole_number
from ..codec import ActionCodec2
from ..errors import ActionCodec2Error, warn
from ..limits import MAX_VOCAB_SIZE
from .anchoring import Anchoring, read_states
from .inner_codec import PRIMITIVES, Adapted, Shape, normalised_space, read_shape

# What openpi and LeRobot generate by default, and the most ids that either puts around a row.
HOST_STEPS, FRAMING_IDS = 256, 6
# Over FAST's `scale`, the tolerance that gives about FAST's RMSE.
_TOLERANCE_AT_SCALE_1 = {"step": 0.25, "ramp": 0.4}
_FIT_OPTIONS = ("max_memory", "seed", "threads", "progress")


@dataclass(frozen=True)
class AdapterSettings:
    """The arguments of `FastAdapter.fit` that can be checked before any chunk is read."""

    tolerance: float
    vocab_size: int
    primitives: str
    backend: str
    options: Mapping[str, Any]

    @classmethod
    def read(
        cls,
        scale: float | None,
        tolerance: float | None,
        vocab_size: int,
        primitives: str,
        backend: str,
        options: Mapping[str, Any],
    ) -> AdapterSettings:
        unit = _TOLERANCE_AT_SCALE_1[one_of("primitives", primitives, PRIMITIVES)]
        if tolerance is None:
            tolerance = unit / positive_number("scale", 10 if scale is None else scale)
        elif scale is not None:
            raise ActionCodec2Error(
                f"Pass scale or tolerance, not both; tolerance = {unit} / scale."
            )
        size = whole_number("vocab_size", vocab_size, 2, MAX_VOCAB_SIZE)
        for name in options:
            one_of("An option of fit", name, _FIT_OPTIONS)
        return cls(positive_number("tolerance", tolerance), size, primitives, backend, options)

    def fit(self, chunks: list[Reals], states: Any) -> Adapted:
        """For chunks (T, D) of one width, and their states (N, S) or None."""
        anchoring, options = None, dict(self.options)
        if states is not None:
            states = read_states("states", states, len(chunks))
            anchoring = Anchoring.fit(states, np.array([chunk[0] for chunk in chunks], np.float64))
        if anchoring is not None:
            pairs = zip(anchoring.anchors(states, len(chunks)), chunks, strict=True)
            options["states"] = (np.broadcast_to(anchor, chunk.shape) for anchor, chunk in pairs)
        lengths, has_state = set(map(len, chunks)), anchoring is not None
        space = normalised_space(chunks[0].shape[1], self.tolerance, self.primitives, has_state)
        codec = ActionCodec2(space, self.backend)
        # No chunk is longer than the horizon, so each is one training window.
        codec.fit(chunks, horizon=max(lengths), vocab_size=self.vocab_size, **options)
        # Plain steps keep their opening, which makes them the kind that every release reads.
        is_fixed = (self.primitives != "step" or has_state) and len(lengths) == 1
        return Adapted.fitted(codec, len(chunks[0]) if is_fixed else None, anchoring)


def warn_of_long_rows(adapted: Adapted, steps: int) -> None:
    fit = adapted.codec.fit_summary
    assert fit is not None
    opening = adapted.openings.of(fit.horizon, adapted.codec.action_space.width)
    if (longest := len(opening) + fit.max_tokens) + FRAMING_IDS > steps:
        warn(
            f"The longest row has {longest} ids, and a host adds up to {FRAMING_IDS}, but "
            f"max_decoding_steps is {steps}. A policy would learn rows that it can never finish. "
            "Raise that limit in the host and here, or use a shorter horizon or a wider tolerance."
        )


def read_corpus(action_data: Any) -> list[Reals]:
    is_iterable = isinstance(action_data, Iterable) and getattr(action_data, "ndim", None) != 0
    given = action_data if is_iterable else ()
    chunks = [as_reals(f"Chunk {index}", chunk) for index, chunk in enumerate(given)]
    if not chunks:
        raise ActionCodec2Error(f"action_data is {show(action_data)}; pass at least one chunk.")
    for index, chunk in enumerate(chunks):
        if chunk.ndim != 2 or not chunk.size or chunk.shape[1] != chunks[0].shape[1]:
            raise ActionCodec2Error(
                f"Chunk {index} has shape {chunk.shape}; action_data must hold chunks "
                "(frames, columns) that all have the same columns."
            )
    return chunks


def fitted_shape(chunks: list[Reals], given: Shape) -> Shape:
    lengths, width = {len(chunk) for chunk in chunks}, chunks[0].shape[1]
    frames = given["time_horizon"]
    if frames not in (None, *lengths):
        raise ActionCodec2Error(
            f"time_horizon is {frames}; the chunks' lengths are {show(sorted(lengths))}."
        )
    if given["action_dim"] not in (None, width):
        raise ActionCodec2Error(
            f"action_dim is {given['action_dim']}; the chunks have {width} columns."
        )
    return read_shape(len(chunks[0]) if len(lengths) == 1 else frames, width)
