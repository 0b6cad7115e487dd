"""The adapter beside FAST, on the chunks that a host would pass to either.

FAST's lengths and errors are the stronger baseline's, and its times are the shipped one's.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any
from unittest import mock

import numpy as np

from actioncodec2 import FastAdapter
from actioncodec2.arrays import Floats
from actioncodec2.report import fast

from .against_fast import fast_jobs
from .command import Column, Row, Table, argument_parser, publish
from .protocol import VOCAB_SIZE, Array, Split, corpus_names, load_split
from .shipped_fast import DEFAULT_SCALE, ShippedFast
from .timing import time_ratios

INPUTS = {"absolute": False, "measured from the state": True}
COLUMNS = (
    Column("corpus", "corpus"),
    Column("fast_tokens", "tokens, FAST", ".1f", averaged=True),
    Column("fitted_tokens", "tokens, fitted", ".1f", averaged=True),
    Column("unfitted_tokens", "tokens, not fitted", ".1f", averaged=True),
    Column("fast_rmse", "RMSE, FAST", ".4f", averaged=True),
    Column("fitted_rmse", "RMSE, fitted", ".4f", averaged=True),
    Column("fast_worst", "worst error, FAST", ".3f", averaged=True),
    Column("fitted_worst", "worst error, fitted", ".3f", averaged=True),
    Column("encode", "encode, times as fast", ".1f", averaged=True),
    Column("decode", "decode, times as fast", ".1f", averaged=True),
)


def host_chunks(split: Split, relative: bool) -> tuple[Floats, Floats]:
    """The training and test chunks, with each column's q01-q99 range in training as [-1, 1]."""
    training, test = (
        chunks.actions - relative * chunks.anchors[:, None]
        for chunks in (split.training_chunks(), split.test_chunks())
    )
    low, high = np.quantile(training, [0.01, 0.99], axis=(0, 1))
    # The floor keeps a column that barely moves from blowing up, in either tokenizer.
    half = np.maximum(high - low, 10 * split.tolerance) / 2
    middle = (low + high) / 2
    return (training - middle) / half, (test - middle) / half


def scores(name: str, lengths: Any, errors: Array) -> Row:
    return {
        f"{name}_tokens": float(np.mean(lengths)),
        f"{name}_rmse": float(np.sqrt(np.square(errors).mean())),
        f"{name}_worst": float(np.abs(errors).max()),
    }


def speedups(adapter: FastAdapter, training: Array, test: Array) -> Row:
    """With one chunk a call, as hosts make them."""
    _, horizon, width = test.shape
    singles, rows = list(test[:, None]), adapter(test)
    jobs = fast_jobs(ShippedFast.fit(training, VOCAB_SIZE), test)
    theirs = {"encode": jobs["fast_encode_one"], "decode": jobs["fast_decode_one"]}
    ours = {
        "encode": lambda: [adapter(chunk) for chunk in singles],
        "decode": lambda: [
            adapter.decode([row], time_horizon=horizon, action_dim=width) for row in rows
        ],
    }
    return time_ratios(theirs, ours, 3)


def measure(split: Split, relative: bool) -> Row:
    training, test = host_chunks(split, relative)
    lengths = fast.row_lengths(training, test, DEFAULT_SCALE, VOCAB_SIZE)
    row = {"corpus": split.name, **scores("fast", lengths, fast.errors(test, DEFAULT_SCALE))}
    fitted = FastAdapter.fit(training, DEFAULT_SCALE, VOCAB_SIZE, progress=False)
    for name, adapter in {"fitted": fitted, "unfitted": FastAdapter(fitted.tolerance)}.items():
        rows = adapter(test)
        row |= scores(name, [len(ids) for ids in rows], adapter.decode(rows) - test)
    return row | speedups(fitted, training, test)


def main(argv: Sequence[str] | None = None) -> None:
    options = argument_parser(__doc__).parse_args(argv)
    names = options.corpus or corpus_names(options.data)
    splits = [load_split(options.data, name, validation=options.validation) for name in names]
    with mock.patch.dict(os.environ, TOKENIZERS_PARALLELISM="false"):
        tables = [
            Table(f"Normalised chunks, {title}", COLUMNS, [measure(s, relative) for s in splits])
            for title, relative in INPUTS.items()
        ]
    publish(options, tables, scale=DEFAULT_SCALE, vocabulary=VOCAB_SIZE)


if __name__ == "__main__":
    main()
