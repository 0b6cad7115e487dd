"""Several robots' datasets as one, in the proportions that their weights give."""

from __future__ import annotations

import math
import operator
from bisect import bisect_right
from collections.abc import Mapping, Sequence, Sized
from itertools import accumulate
from typing import Any, SupportsIndex

from ..checks import fields, positive_number, show
from ..errors import ActionCodec2Error
from ..remote import importable
from .items import Item


class MixedDataset:
    """A map-style dataset whose items are those of several others, each with its `robot`.

    One pass holds every item of every dataset, and repeats the smaller ones until each robot has
    its share. The robots come one after another, so shuffle it, as `Trainer` does.

    Args:
        datasets: By robot, a `ChunkDataset` or any other map-style dataset of dicts.
        weights: By robot, its share of the items. A robot that is left out has the weight 1.
    """

    def __init__(
        self, datasets: Mapping[str, Any], weights: Mapping[str, float] | None = None
    ) -> None:
        if not isinstance(datasets, Mapping) or not datasets:
            raise ActionCodec2Error(
                f"datasets is {show(datasets)}; pass a dict with a dataset for each robot."
            )
        for name, own in datasets.items():
            if not isinstance(own, Sized) or not len(own):
                raise ActionCodec2Error(
                    f"The dataset of {name!r} is {show(own)}; it must have a length above 0."
                )
        given = fields("weights", {} if weights is None else weights, [], list(datasets))
        shares = [
            positive_number(f"The weight of {name!r}", given.get(name, 1)) for name in datasets
        ]
        unit = max(len(own) / share for own, share in zip(datasets.values(), shares, strict=True))
        self._datasets = list(datasets.items())
        self._firsts = list(
            accumulate((math.ceil(unit * share - 1e-6) for share in shares), initial=0)
        )

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, index: int) -> Item:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        """Several items, each robot's in one call. torch's loader calls this."""
        wanted: dict[int, dict[int, int]] = {}
        for place, given in enumerate(indices):
            index = range(len(self))[operator.index(given)]
            which = bisect_right(self._firsts, index) - 1
            size, (first, stop) = len(self._datasets[which][1]), self._firsts[which : which + 2]
            wanted.setdefault(which, {})[place] = (index - first) * size // (stop - first)
        items = {}
        for which, own in wanted.items():
            (name, dataset), at = self._datasets[which], list(own.values())
            read = getattr(dataset, "__getitems__", None)
            for place, item in zip(
                own, read(at) if read else [dataset[i] for i in at], strict=True
            ):
                items[place] = Item({**item, "robot": name})
        return [items[place] for place in sorted(items)]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return importable(tuple(super().__reduce_ex__(protocol)))
