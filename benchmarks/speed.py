"""Speed on one thread, as a multiple of FAST's in the same run. Above 1, this codec is faster."""

from __future__ import annotations

import gc
import math
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from unittest import mock

from actioncodec2 import ActionCodec2
from actioncodec2.report import fast

from .command import Column, Row, Table, argument_parser, positive_integer, publish
from .protocol import VOCAB_SIZE, Array, Chunks, Split, corpus_names, load_split
from .setups import SETUPS, Setup
from .shipped_fast import ShippedFast

Jobs = Mapping[str, Callable[[], object]]

# Each of our jobs, with its heading and the job of FAST's that it is held against.
COMPARISONS = {
    "encode": ("batch encode", "fast_encode"),
    "encode_merge": ("batch encode, merge order", "fast_encode"),
    "decode": ("batch decode", "fast_decode"),
    "encode_one": ("encode, one a call", "fast_encode_one"),
    "decode_one": ("decode, one a call", "fast_decode_one"),
    "fit": ("fit", "fast_fit"),
}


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


def normalised(chunks: Chunks, split: Split) -> Array:
    """FAST's input, prepared off its clock: a range of 100 tolerances becomes 2 wide."""
    return fast.anchored(chunks.actions, chunks.anchors, split.tolerance) / 50


def codec_jobs(codec: ActionCodec2, setup: Setup, split: Split) -> Jobs:
    chunks = split.test_chunks()
    encode = partial(codec.encode, threads=1)
    options = {"horizon": split.horizon, "threads": 1, **setup.decode}
    rows = encode(chunks.actions, current_state=chunks.anchors)
    singles = [
        (chunks.actions[i : i + 1], chunks.anchors[i : i + 1], [row]) for i, row in enumerate(rows)
    ]
    return {
        "encode": lambda: encode(chunks.actions, current_state=chunks.anchors),
        "encode_merge": lambda: encode(chunks.actions, current_state=chunks.anchors, parse="merge"),
        "decode": lambda: codec.decode(rows, current_state=chunks.anchors, **options),
        "encode_one": lambda: [encode(chunk, current_state=state) for chunk, state, _ in singles],
        "decode_one": lambda: [
            codec.decode(row, current_state=state, **options) for _, state, row in singles
        ],
    }


def fast_jobs(tokenizer: ShippedFast, split: Split) -> Jobs:
    chunks = normalised(split.test_chunks(), split)
    _, horizon, width = chunks.shape
    rows = tokenizer.encode(chunks)
    singles = list(chunks[:, None])
    return {
        "fast_encode": lambda: tokenizer.encode(chunks),
        "fast_decode": lambda: tokenizer.decode(rows, horizon, width),
        "fast_encode_one": lambda: [tokenizer.encode(chunk) for chunk in singles],
        "fast_decode_one": lambda: [tokenizer.decode([row], horizon, width) for row in rows],
    }


def measure(split: Split, setup: Setup, backend: str, repeats: int, fit_repeats: int) -> Row:
    """Microseconds per test chunk for each job, and seconds for the fits."""
    fit = partial(
        setup.fitted_codec, split, backend=backend, stride=split.training_stride, threads=1
    )
    fast_fit = partial(ShippedFast.fit, normalised(split.training_chunks(), split), VOCAB_SIZE)
    # These first fits are not timed, so neither side is charged for imports or a build.
    jobs = {**codec_jobs(fit(), setup, split), **fast_jobs(fast_fit(), split)}
    count = len(split.test_chunks())
    return {
        "corpus": split.name,
        "shape": split.shape,
        **{name: 1e6 * seconds / count for name, seconds in best_seconds(jobs, repeats).items()},
        **best_seconds({"fit": fit, "fast_fit": fast_fit}, fit_repeats),
    }


def tables(times: Sequence[Row]) -> list[Table]:
    labels = [Column("corpus", "corpus"), Column("shape", "T x D")]

    def table(title: str, headings: Mapping[str, str], rows: Sequence[Row]) -> Table:
        columns = labels + [Column(key, text, ".2f", True) for key, text in headings.items()]
        return Table(title, columns, [{c.key: row[c.key] for c in columns} for row in rows])

    ours = {job: heading for job, (heading, _) in COMPARISONS.items()}
    theirs = {f"fast_{job}": text for job, text in ours.items() if f"fast_{job}" in times[0]}
    ratios = [
        row | {job: row[rival] / row[job] for job, (_, rival) in COMPARISONS.items()}
        for row in times
    ]
    return [
        table("Times as fast as FAST", ours, ratios),
        table("ActionCodec2: microseconds a chunk, seconds a fit", ours, times),
        table("FAST: microseconds a chunk, seconds a fit", theirs, times),
    ]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--setup", choices=SETUPS, default="default")
    parser.add_argument("--backend", choices=["native", "numpy"], default="native")
    parser.add_argument("--repeats", type=positive_integer, default=5, help="keep the best of N")
    parser.add_argument("--fit-repeats", type=positive_integer, default=3, help="the same, for fit")
    options = parser.parse_args(argv)
    settings = {key: getattr(options, key) for key in ("backend", "repeats", "fit_repeats")}

    times = []
    with mock.patch.dict(os.environ, TOKENIZERS_PARALLELISM="false"):
        for corpus in options.corpus or corpus_names(options.data):
            print(f"timing {corpus}", file=sys.stderr)
            split = load_split(options.data, corpus, validation=options.validation)
            times.append(measure(split, SETUPS[options.setup], **settings))
    publish(options, tables(times), setup=options.setup, vocabulary=VOCAB_SIZE, **settings)


if __name__ == "__main__":
    main()
