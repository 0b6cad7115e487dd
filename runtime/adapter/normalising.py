"""A host's normalisation, from its statistics file: openpi's or LeRobot's."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Floats, Reals, as_reals, require_finite
from ..checks import one_of, show
from ..errors import ActionCodec2Error, warn
from ..jsonio import read_json

# The statistics that each mode reads.
MODES: dict[str, tuple[str, ...]] = {
    "quantiles": ("q01", "q99"),
    "quantile10": ("q10", "q90"),
    "mean-std": ("mean", "std"),
    "min-max": ("min", "max"),
    "identity": (),
}
# No statistics of the same data put a value this far out, unless they have no spread.
_ABSURD = 1000
# Data whose mean is this many of the file's deviations away, or whose deviation is so many times
# larger or smaller, is probably not what the file describes.
_UNLIKE = 3


@dataclass(frozen=True)
class Normaliser:
    """`(values - middle) / half` by column. `mean` and `std` are the file's, if it has them.

    Attributes:
        limit: The largest size of a result.
    """

    name: str
    middle: Floats
    half: Floats
    mean: Floats | None
    std: Floats | None
    limit: float = _ABSURD

    def __call__(self, values: Reals) -> Floats:
        scaled: Floats = (values - self.middle) / self.half
        if (peaks := np.abs(scaled).reshape(-1, len(self.half)).max(axis=0)).max() > self.limit:
            column = int(peaks.argmax())
            raise ActionCodec2Error(
                f"Column {column} of {self.name} normalises to {peaks.max():.3g}; the limit is "
                f"{self.limit}. Its statistics span only {2 * self.half[column]:.3g}, which would "
                "also ruin training. Widen them in the file, or compute them on this dataset."
            )
        return scaled

    def warn_if_unlike(self, scaled: Floats) -> None:
        """For a fair sample of normalised values, (N, columns)."""
        if self.mean is None or self.std is None:
            return
        values = scaled * self.half + self.middle
        mean, std, floor = values.mean(axis=0), values.std(axis=0), 1e-3 * self.std.max()
        ratio = (std + floor) / (self.std + floor + 1e-12)
        is_shifted = np.abs(mean - self.mean) > _UNLIKE * (self.std + floor)
        if (unlike := is_shifted | (ratio > _UNLIKE) | (ratio < 1 / _UNLIKE)).any():
            at = int(unlike.argmax())
            warn(
                f"Column {at} of {self.name} has mean {mean[at]:.3g} and deviation {std[at]:.3g}, "
                f"but the statistics say {self.mean[at]:.3g} and {self.std[at]:.3g}. If the host "
                "subtracts the state, pass --relative. If it transforms the data in another way, "
                "fit on its own chunks with FastAdapter.fit."
            )


class Statistics:
    """One file. `mode` is by default that of the host's pi0-FAST policy."""

    def __init__(self, path: str | os.PathLike[str], mode: str | None = None) -> None:
        self._path, saved = path, read_json(path)
        is_openpi = isinstance(saved, Mapping) and "norm_stats" in saved
        self._entries = saved["norm_stats"] if is_openpi else saved
        self.host = "openpi" if is_openpi else "LeRobot"
        usual = "quantiles" if is_openpi else "mean-std"
        self.mode = one_of("The normalisation", mode or usual, tuple(MODES))

    def actions(self, width: int) -> Normaliser:
        return self._normaliser("actions" if self.host == "openpi" else "action", width)

    def states(self, width: int) -> Normaliser:
        return self._normaliser("state" if self.host == "openpi" else "observation.state", width)

    def _normaliser(self, key: str, width: int) -> Normaliser:
        entry = self._entries.get(key) if isinstance(self._entries, Mapping) else None
        if not isinstance(entry, Mapping):
            raise ActionCodec2Error(
                f"{self._path} has no statistics for {key!r}. Name openpi's norm_stats.json or "
                "LeRobot's meta/stats.json."
            )
        mean, std = (self._vector(key, entry, name, width) for name in MODES["mean-std"])
        if self.mode == "identity":
            return Normaliser(key, np.zeros(width), np.ones(width), mean, std, np.inf)
        first, second = (self._vector(key, entry, name, width) for name in MODES[self.mode])
        if first is None or second is None:
            raise ActionCodec2Error(
                f"{self._path} lacks {' or '.join(MODES[self.mode])} for {key!r}; it has "
                f"{show(list(entry))}. Choose the normalisation that the host will use."
            )
        # Each host keeps a constant column from dividing by zero in its own way.
        tiny = 1e-6 if self.host == "openpi" else 1e-8
        if self.mode == "mean-std":
            middle, half = first, second + tiny
        else:
            span = second - first
            half = (span + tiny * ((span == 0) | (self.host == "openpi"))) / 2
            middle = first + half
        if (half <= 0).any():
            raise ActionCodec2Error(
                f"{self._path} gives column {int(half.argmin())} of {key!r} a negative spread; "
                "compute the statistics again."
            )
        return Normaliser(key, middle, half, mean, std)

    def _vector(self, key: str, entry: Mapping[str, Any], name: str, width: int) -> Floats | None:
        if entry.get(name) is None:
            return None
        label = f"{name} of {key!r} in {self._path}"
        values = as_reals(label, entry[name]).astype(np.float64).ravel()
        require_finite(label, values, ("column",))
        # Statistics of padded data go on with zeros.
        if len(values) < width or values[width:].any():
            raise ActionCodec2Error(
                f"The {label} has {len(values)} columns, and the data has {width}. Name the "
                "statistics of this dataset, and the fields that the host reads."
            )
        return values[:width]
