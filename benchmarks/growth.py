"""The kernels against themselves: a second thread, and ten times the horizon, batch or corpus."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .command import Row, Table
from .protocol import FIRST_TEST_FRAME, Chunks, Episode, Split
from .timing import (
    BATCH_JOBS,
    Subject,
    corpus_table,
    require_same,
    resized,
    time_ratios,
)

THREADED_BATCH, SMALL_BATCH = 4096, 200


def thread_speedups(subject: Subject) -> Row:
    chunks = resized(subject.split.test_chunks(), THREADED_BATCH)
    one, two = (subject.batch_jobs(chunks, threads) for threads in (1, 2))
    require_same("two threads", one, two)
    alone, shared = subject.fitted, subject.fit(threads=2)
    if alone.result.fingerprint != shared.result.fingerprint:
        raise SystemExit("fit gives another codec with two threads. Please report this bug.")
    speedups = time_ratios(one, two, subject.repeats)
    return subject.labels | speedups | {"fit": alone.seconds / shared.seconds}


def thread_table(rows: Sequence[Row]) -> Table:
    return corpus_table("Two threads, times as fast as one", BATCH_JOBS | {"fit": "fit"}, rows)


def long_and_short(split: Split, count: int) -> tuple[Chunks, Chunks]:
    """Chunks of ten times the horizon, and a tenth of each, so that both hold like motion.

    Few episodes last so long, so each is played forwards and backwards as often as it takes.
    """
    random, horizon, windows = np.random.default_rng(0), split.horizon, []
    episodes = [e.actions[FIRST_TEST_FRAME:] for e in split.test if len(e.actions) > horizon]
    for index in range(count):
        actions = episodes[index % len(episodes)]
        first = int(random.integers(len(actions)))
        played = np.pad(actions, ((0, 10 * horizon), (0, 0)), "reflect")
        windows.append(played[first : first + 10 * horizon + 1])
    tenths = [w[at % 10 * horizon :][: horizon + 1] for at, w in enumerate(windows)]
    long, short = (
        Chunks(np.stack([w[1:] for w in group]), np.stack([w[0] for w in group]))
        for group in (windows, tenths)
    )
    return long, short


def first_tenth(split: Split) -> Split:
    """The split with only the first tenth of its training frames."""
    left, kept = sum(len(episode.actions) for episode in split.training) // 10, []
    for episode in split.training:
        if left > 0:
            states = None if episode.states is None else episode.states[:left]
            kept.append(Episode(episode.actions[:left], states))
            left -= len(episode.actions)
    return replace(split, training=kept)


def tenfold_slowdowns(subject: Subject) -> Row:
    few = resized(subject.split.test_chunks(), SMALL_BATCH)
    pairs = {
        "horizon": long_and_short(subject.split, SMALL_BATCH),
        "batch": (resized(few, 10 * SMALL_BATCH), few),
    }
    row = subject.labels
    for grown, (large, small) in pairs.items():
        ratios = time_ratios(subject.batch_jobs(large), subject.batch_jobs(small), subject.repeats)
        row |= {f"{grown}_{job}": ratio for job, ratio in ratios.items()}
    tenth = replace(subject, split=first_tenth(subject.split))
    return row | {"corpus_fit": subject.fitted.seconds / tenth.fitted.seconds}


def tenfold_table(rows: Sequence[Row]) -> Table:
    headings = {
        f"{grown}_{job}": f"{grown}, {heading}"
        for grown in ("horizon", "batch")
        for job, heading in BATCH_JOBS.items()
    } | {"corpus_fit": "corpus, fit"}
    return corpus_table("Times as long for ten times as much", headings, rows)
