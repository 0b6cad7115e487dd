"""Both backends on one thread, held against FAST on the same chunks."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence

from actioncodec2 import ActionCodec2
from actioncodec2.report import fast

from .command import Row
from .protocol import VOCAB_SIZE, Array, Chunks, Split
from .shipped_fast import ShippedFast
from .timing import (
    Findings,
    Jobs,
    Subject,
    Target,
    Timed,
    best_seconds,
    corpus_table,
    judged,
    require_same,
    resized,
    time_ratios,
    timed,
)

NATIVE_TARGETS = [
    Target("encode", "batch encode", 6),
    Target("encode_merge", "batch encode, merge order", 10),
    Target("decode", "batch decode", 20),
    Target("encode_one", "encode, one a call", 3),
    Target("decode_one", "decode, one a call", 3),
    Target("fit", "fit", 1),
]
NUMPY_TARGETS = [
    Target("encode_merge", "batch encode, merge order", 15, is_ceiling=True),
    Target("decode", "batch decode", 1, is_ceiling=True),
]
MOST_NUMPY_CHUNKS = 400


def normalised(chunks: Chunks, split: Split) -> Array:
    """FAST's input, prepared off its clock: a range of 100 tolerances becomes 2 wide."""
    return fast.anchored(chunks.actions, chunks.anchors, split.tolerance) / 50


def fit_fast(subject: Subject) -> Timed[ShippedFast]:
    windows = normalised(subject.split.training_chunks(), subject.split)
    return timed(lambda: ShippedFast.fit(windows, VOCAB_SIZE), subject.fit_repeats)


def fast_jobs(tokenizer: ShippedFast, chunks: Array) -> Jobs:
    _, horizon, width = chunks.shape
    rows = tokenizer.encode(chunks)
    singles = list(chunks[:, None])
    return {
        "fast_encode": lambda: tokenizer.encode(chunks),
        "fast_decode": lambda: tokenizer.decode(rows, horizon, width),
        "fast_encode_one": lambda: [tokenizer.encode(chunk) for chunk in singles],
        "fast_decode_one": lambda: [tokenizer.decode([row], horizon, width) for row in rows],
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


def native_times(subject: Subject, rival: Timed[ShippedFast]) -> Row:
    """Microseconds per test chunk for each job, and seconds for the fits."""
    summary, windows = subject.fitted.result.fit_summary, len(subject.split.training_chunks())
    if summary is None or summary.windows != windows:
        raise SystemExit(f"FAST was fitted on {windows} windows, but the codec says {summary}.")
    chunks = subject.split.test_chunks()
    jobs = {
        **subject.batch_jobs(chunks),
        **single_jobs(subject, chunks),
        **fast_jobs(rival.result, normalised(chunks, subject.split)),
    }
    seconds = best_seconds(jobs, subject.repeats)
    return {
        **subject.labels,
        **{name: 1e6 * total / len(chunks) for name, total in seconds.items()},
        "fit": subject.fitted.seconds,
        "fast_fit": rival.seconds,
    }


def native_findings(times: Sequence[Row]) -> Findings:
    ours = {target.key: target.heading for target in NATIVE_TARGETS}
    theirs = {f"fast_{job}": text for job, text in ours.items() if f"fast_{job}" in times[0]}
    ratios = [
        row | {job: row[f"fast_{job.removesuffix('_merge')}"] / row[job] for job in ours}
        for row in times
    ]
    tables, verdicts = judged("Times as fast as FAST", NATIVE_TARGETS, ratios)
    tables.append(corpus_table("ActionCodec2: microseconds a chunk, seconds a fit", ours, times))
    tables.append(corpus_table("FAST: microseconds a chunk, seconds a fit", theirs, times))
    return Findings(tables, verdicts)


def numpy_ratios(subject: Subject, rival: Timed[ShippedFast]) -> Row:
    """The fallback's time over FAST's, for a codec that the kernels fitted."""
    with tempfile.TemporaryDirectory() as folder:
        subject.fitted.result.save_pretrained(folder, code=False)
        fallback = ActionCodec2.from_pretrained(folder, backend="numpy")
    chunks = subject.split.test_chunks()
    chunks = resized(chunks, min(len(chunks), MOST_NUMPY_CHUNKS))
    jobs = subject.batch_jobs(chunks, codec=fallback)
    ours = {target.key: jobs[target.key] for target in NUMPY_TARGETS}
    require_same("the NumPy backend", ours, subject.batch_jobs(chunks))
    rivals = fast_jobs(rival.result, normalised(chunks, subject.split))
    theirs = {"encode_merge": rivals["fast_encode"], "decode": rivals["fast_decode"]}
    return subject.labels | time_ratios(ours, theirs, subject.repeats)


def numpy_findings(rows: Sequence[Row]) -> Findings:
    return judged("NumPy's time over FAST's", NUMPY_TARGETS, rows)
