"""What the sections of speed.py share: the clock, and a corpus with its fitted codec."""

from __future__ import annotations

import gc
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from actioncodec2 import ActionCodec2

from .command import Column, Row, Table
from .protocol import Chunks, Split
from .setups import Setup

Jobs = Mapping[str, Callable[[], object]]
Result = TypeVar("Result")

BATCH_JOBS = {"encode": "encode", "encode_merge": "encode, merge order", "decode": "decode"}
LABELS = [Column("corpus", "corpus"), Column("shape", "T x D")]


def best_seconds(jobs: Jobs, repeats: int) -> dict[str, float]:
    """Each job's shortest time. The jobs take turns, so a slow spell hits all of them."""
    best = dict.fromkeys(jobs, math.inf)
    for _ in range(repeats):
        for name, job in jobs.items():
            # Otherwise one job's garbage is collected on another's time.
            gc.collect()
            start = time.perf_counter()
            job()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def time_ratios(above: Jobs, below: Jobs, repeats: int) -> dict[str, float]:
    """The time of each job in `above`, divided by that of its namesake in `below`."""
    ratios = {}
    for name, job in above.items():
        seconds = best_seconds({"above": job, "below": below[name]}, repeats)
        ratios[name] = seconds["above"] / seconds["below"]
    return ratios


@dataclass(frozen=True)
class Timed(Generic[Result]):
    result: Result
    seconds: float


def timed(job: Callable[[], Result], repeats: int) -> Timed[Result]:
    """For jobs too dear to run once more for their result."""
    results: list[Result] = []
    seconds = best_seconds({"job": lambda: results.append(job())}, repeats)["job"]
    return Timed(results[0], seconds)


def resized(chunks: Chunks, count: int) -> Chunks:
    """`count` chunks spread evenly over those given, which repeat if they are too few."""
    total = len(chunks)
    picked = np.arange(count) * max(total, count) // count % total
    return Chunks(chunks.actions[picked], chunks.anchors[picked])


def require_same(what: str, first: Jobs, second: Jobs) -> None:
    """A ratio of times means nothing unless both sides give the same ids and values."""
    for name, job in first.items():
        one, other = job(), second[name]()
        arrays = isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
        if not (np.array_equal(np.asarray(one), np.asarray(other)) if arrays else one == other):
            raise SystemExit(f"{name} gives another result with {what}. Please report this bug.")


@dataclass(frozen=True)
class Subject:
    """A corpus and how to time it. Its one-thread fit serves every section."""

    split: Split
    setup: Setup
    repeats: int
    fit_repeats: int

    @property
    def labels(self) -> Row:
        return {"corpus": self.split.name, "shape": self.split.shape}

    @cached_property
    def fitted(self) -> Timed[ActionCodec2]:
        return self.fit(threads=1)

    def fit(self, threads: int) -> Timed[ActionCodec2]:
        setup, split, stride = self.setup, self.split, self.split.training_stride
        return timed(
            lambda: setup.fitted_codec(split, backend="native", stride=stride, threads=threads),
            self.fit_repeats,
        )

    def batch_jobs(
        self, chunks: Chunks, threads: int = 1, codec: ActionCodec2 | None = None
    ) -> Jobs:
        """`BATCH_JOBS` on these chunks, by the fitted codec or by another copy of it."""
        actions, anchors = chunks.actions, chunks.anchors
        rows, used = self.fitted.result.encode(actions, anchors), codec or self.fitted.result
        return {
            "encode": lambda: used.encode(actions, anchors, threads=threads),
            "encode_merge": lambda: used.encode(actions, anchors, parse="merge", threads=threads),
            "decode": lambda: used.decode(
                rows, actions.shape[1], anchors, threads=threads, **self.setup.decode
            ),
        }


def corpus_table(title: str, headings: Mapping[str, str], rows: Sequence[Row]) -> Table:
    columns = LABELS + [Column(key, text, ".2f", True) for key, text in headings.items()]
    return Table(title, columns, [{c.key: row[c.key] for c in columns} for row in rows])
