"""Both backends on one thread, held against FAST on the same chunks."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Mapping, Sequence

import numpy as np

from actioncodec2 import ActionCodec2
from actioncodec2.report import baselines
from actioncodec2.spaces.component import Start

from .command import Column, Row, Table
from .protocol import VOCAB_SIZE, Array, Chunks, Split
from .shipped_fast import ShippedFast
from .spaces import space_of
from .timing import (
    Jobs,
    Subject,
    Timed,
    best_seconds,
    corpus_table,
    require_same,
    resized,
    time_ratios,
    timed,
)

JOBS = {
    "encode": "batch encode",
    "encode_merge": "batch encode, merge order",
    "decode": "batch decode",
    "encode_one": "encode, one chunk a call",
    "decode_one": "decode, one chunk a call",
    "fit": "fit",
}
NUMPY_JOBS = {job: JOBS[job] for job in ("encode_merge", "decode")}
MOST_BATCH_CHUNKS, MOST_SINGLE_CHUNKS, MOST_NUMPY_CHUNKS = 2500, 300, 400


def normalised(chunks: Chunks, split: Split) -> Array:
    """FAST's input, prepared off its clock: a range of 100 tolerances becomes 2 wide."""
    actions, anchors = chunks.actions.astype(np.float64), chunks.anchors.astype(np.float64)
    return baselines.fast_input(space_of(split), actions, Start(anchors)) / 50


def _some(split: Split, most: int) -> Chunks:
    chunks = split.test_chunks()
    return resized(chunks, min(len(chunks), most))


def fit_fast(subject: Subject) -> Timed[ShippedFast]:
    windows = normalised(subject.split.training_chunks(), subject.split)
    return timed(lambda: ShippedFast.fit(windows, VOCAB_SIZE), subject.fit_repeats)


def fast_jobs(tokenizer: ShippedFast, chunks: Array) -> Jobs:
    (_, horizon, width), rows = chunks.shape, tokenizer.encode(chunks)
    return {
        "encode": lambda: tokenizer.encode(chunks),
        "decode": lambda: tokenizer.decode(rows, horizon, width),
    }


def fast_single_jobs(tokenizer: ShippedFast, chunks: Array) -> Jobs:
    (_, horizon, width), rows = chunks.shape, tokenizer.encode(chunks)
    singles = list(chunks[:, None])
    return {
        "encode_one": lambda: [tokenizer.encode(chunk) for chunk in singles],
        "decode_one": lambda: [tokenizer.decode([row], horizon, width) for row in rows],
    }


def single_jobs(subject: Subject, chunks: Chunks) -> Jobs:
    codec, horizon, options = subject.fitted.result, subject.split.horizon, subject.setup.decode
    singles = [
        (chunks.actions[i : i + 1], chunks.anchors[i : i + 1], [row])
        for i, row in enumerate(codec.encode(chunks.actions, chunks.anchors))
    ]
    return {
        "encode_one": lambda: [codec.encode(chunk, state) for chunk, state, _ in singles],
        "decode_one": lambda: [
            codec.decode(row, horizon, state, **options) for _, state, row in singles
        ],
    }


def native_times(subjects: Mapping[str, Subject], rival: Timed[ShippedFast]) -> dict[str, Row]:
    """Of each subject on one corpus, and of "FAST": microseconds a chunk, and seconds a fit."""
    first = next(iter(subjects.values()))
    split, windows = first.split, len(first.split.training_chunks())
    batch, singles = _some(split, MOST_BATCH_CHUNKS), _some(split, MOST_SINGLE_CHUNKS)
    jobs = {
        "FAST": {
            **fast_jobs(rival.result, normalised(batch, split)),
            **fast_single_jobs(rival.result, normalised(singles, split)),
        }
    }
    rows = {"FAST": first.labels | {"fit": rival.seconds}}
    for name, subject in subjects.items():
        summary = subject.fitted.result.fit_summary
        if summary is None or summary.windows != windows:
            raise SystemExit(f"FAST was fitted on {windows} windows, but the codec says {summary}.")
        jobs[name] = {**subject.batch_jobs(batch), **single_jobs(subject, singles)}
        rows[name] = subject.labels | {"fit": subject.fitted.seconds}
    together = {f"{name} {job}": run for name, own in jobs.items() for job, run in own.items()}
    for key, seconds in best_seconds(together, first.repeats).items():
        name, job = key.split()
        rows[name][job] = 1e6 * seconds / len(singles if job.endswith("_one") else batch)
    return rows


def native_tables(groups: Mapping[str, Sequence[Mapping[str, Row]]]) -> list[Table]:
    """From `native_times` of each corpus, in groups whose names follow the subjects' own."""
    tables, summary = [], []
    for group, corpora in groups.items():
        theirs = [times["FAST"] for times in corpora]
        for name in corpora[0]:
            own = [times[name] for times in corpora]
            timed_jobs = {job: heading for job, heading in JOBS.items() if job in own[0]}
            title = f"{name}{group}: microseconds a chunk, seconds a fit"
            tables.append(corpus_table(title, timed_jobs, own))
            if name == "FAST":
                continue
            ratios = [
                ours | {job: fast[job.removesuffix("_merge")] / ours[job] for job in JOBS}
                for ours, fast in zip(own, theirs, strict=True)
            ]
            tables.append(corpus_table(f"{name}{group}: times as fast as FAST", JOBS, ratios))
            cells = {job: _mean_and_worst([row[job] for row in ratios]) for job in JOBS}
            summary.append({"primitives": name + group, **cells})
    columns = [Column(*each) for each in ({"primitives": "primitives"} | JOBS).items()]
    return [*tables, Table("Times as fast as FAST: geometric mean (worst)", columns, summary)]


def _mean_and_worst(ratios: Sequence[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.1f} ({min(ratios):.1f})"


def numpy_ratios(subject: Subject, rival: Timed[ShippedFast]) -> Row:
    """The fallback's time over FAST's, for a codec that the kernels fitted."""
    with tempfile.TemporaryDirectory() as folder:
        subject.fitted.result.save_pretrained(folder, code=False)
        fallback = ActionCodec2.from_pretrained(folder, backend="numpy")
    chunks = _some(subject.split, MOST_NUMPY_CHUNKS)
    jobs = subject.batch_jobs(chunks, codec=fallback)
    ours = {job: jobs[job] for job in NUMPY_JOBS}
    require_same("the NumPy backend", ours, subject.batch_jobs(chunks))
    rivals = fast_jobs(rival.result, normalised(chunks, subject.split))
    theirs = {"encode_merge": rivals["encode"], "decode": rivals["decode"]}
    return subject.labels | time_ratios(ours, theirs, subject.repeats)


def numpy_table(rows: Sequence[Row]) -> Table:
    return corpus_table("NumPy's time over FAST's", NUMPY_JOBS, rows)
