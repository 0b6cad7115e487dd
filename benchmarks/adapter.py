"""The adapter beside FAST, on the chunks that a host would pass to either.

FAST's lengths and errors are the stronger baseline's, and its times are the shipped one's.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any
from unittest import mock

import numpy as np

from actioncodec2 import FastAdapter
from actioncodec2.arrays import Floats
from actioncodec2.report import fast

from .against_fast import fast_single_jobs
from .command import Column, Row, Table, argument_parser, publish
from .protocol import VOCAB_SIZE, Array, Chunks, Split, corpus_names, load_split
from .shipped_fast import DEFAULT_SCALE, ShippedFast
from .timing import time_ratios

# Ramps have an RMSE of about this many tolerances, and it grows as about this power of them.
_USUAL_RMSE, _POWER = 0.34, 0.9
_MOST_FITS, _NEAR_ENOUGH = 6, 0.96
COLUMNS = (
    Column("corpus", "corpus"),
    Column("fast_tokens", "tokens, FAST", ".1f", averaged=True),
    Column("ramps_ratio", "ramps over FAST", ".2f", averaged=True),
    Column("state_ratio", "with the state", ".2f", averaged=True),
    Column("unfitted_ratio", "ramps, not fitted", ".2f", averaged=True),
    Column("steps_ratio", "steps", ".2f", averaged=True),
    Column("fast_rmse", "RMSE, FAST", ".4f", averaged=True),
    Column("ramps_rmse", "RMSE, ramps", ".4f", averaged=True),
    Column("state_rmse", "RMSE, with the state", ".4f", averaged=True),
    Column("steps_rmse", "RMSE, steps", ".4f", averaged=True),
    Column("fast_worst", "worst error, FAST", ".3f", averaged=True),
    Column("ramps_worst", "worst error, ramps", ".3f", averaged=True),
    Column("state_worst", "worst error, with the state", ".3f", averaged=True),
    Column("encode", "encode, times as fast", ".1f", averaged=True),
    Column("decode", "decode, times as fast", ".1f", averaged=True),
)


def normalised(training: Array, test: Array, floor: Floats) -> tuple[Floats, Floats]:
    """Both, with each column's q01-q99 range in training as [-1, 1]."""
    low, high = np.quantile(training.reshape(-1, len(floor)), [0.01, 0.99], axis=0)
    # The floor keeps a column that barely moves from blowing up, in either tokenizer.
    half, middle = np.maximum(high - low, floor) / 2, (low + high) / 2
    return (training - middle) / half, (test - middle) / half


def host_chunks(split: Split, relative: bool) -> tuple[Chunks, Chunks]:
    """The training and test chunks. As in a host, their states are normalised apart."""
    training, test = split.training_chunks(), split.test_chunks()
    given = (chunks.actions - relative * chunks.anchors[:, None] for chunks in (training, test))
    actions = normalised(next(given), next(given), 10 * split.tolerance)
    states = normalised(training.anchors, test.anchors, 10 * split.tolerance)
    return Chunks(actions[0], states[0]), Chunks(actions[1], states[1])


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
    jobs = fast_single_jobs(ShippedFast.fit(training, VOCAB_SIZE), test)
    theirs = {"encode": jobs["encode_one"], "decode": jobs["decode_one"]}
    ours = {
        "encode": lambda: [adapter(chunk) for chunk in singles],
        "decode": lambda: [
            adapter.decode([row], time_horizon=horizon, action_dim=width) for row in rows
        ],
    }
    return time_ratios(theirs, ours, 3)


def scored(name: str, adapter: FastAdapter, test: Chunks) -> Row:
    rows = adapter(test.actions, state=test.anchors)
    errors = adapter.decode(rows, state=test.anchors) - test.actions
    if np.abs(errors).max() > adapter.tolerance:
        raise SystemExit(f"An error of {name} is over its tolerance, {adapter.tolerance}.")
    return scores(name, [len(ids) for ids in rows], errors)


def at_rmse(make: Callable[[float], FastAdapter], test: Chunks, rmse: float) -> FastAdapter:
    """The widest tolerance, of a few that are tried, whose RMSE is at most `rmse`."""
    tolerance, found = rmse / _USUAL_RMSE, []
    for attempt in count(1):
        adapter = make(tolerance)
        share = scored("trial", adapter, test)["trial_rmse"] / rmse
        found += [adapter] * (share <= 1)
        if found and (_NEAR_ENOUGH <= share <= 1 or attempt >= _MOST_FITS):
            break
        tolerance *= min(2, 0.985 / max(share, 1e-9)) ** (1 / _POWER)
    return max(found, key=lambda each: each.tolerance)


def measure(split: Split, relative: bool) -> Row:
    training, test = host_chunks(split, relative)
    learnt, tested = (np.asarray(chunks.actions, np.float64) for chunks in (training, test))
    lengths = fast.row_lengths(learnt, tested, DEFAULT_SCALE, VOCAB_SIZE)
    row = {"corpus": split.name, **scores("fast", lengths, fast.errors(tested, DEFAULT_SCALE))}
    fit = partial(FastAdapter.fit, training.actions, vocab_size=VOCAB_SIZE, progress=False)

    def ramps(states: Array | None, tolerance: float) -> FastAdapter:
        return fit(tolerance=tolerance, primitives="ramp", states=states)

    makers: dict[str, Callable[[float], FastAdapter]] = {
        "ramps": partial(ramps, None),
        "state": partial(ramps, training.anchors),
        "unfitted": partial(FastAdapter, primitives="ramp"),
    }
    adapters = {name: at_rmse(make, test, row["fast_rmse"]) for name, make in makers.items()}
    adapters["steps"] = fit(scale=DEFAULT_SCALE, primitives="step")
    for name, adapter in adapters.items():
        row |= scored(name, adapter, test)
        row[f"{name}_ratio"] = row[f"{name}_tokens"] / row["fast_tokens"]
    return row | speedups(adapters["ramps"], training.actions, test.actions)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--relative", action="store_true", help="subtract the state, as hosts can")
    options = parser.parse_args(argv)
    names = options.corpus or corpus_names(options.data)
    splits = [load_split(options.data, name, validation=options.validation) for name in names]
    with mock.patch.dict(os.environ, TOKENIZERS_PARALLELISM="false"):
        rows = [measure(split, options.relative) for split in splits]
    title = f"Normalised chunks, {'measured from the state' if options.relative else 'absolute'}"
    publish(options, [Table(title, COLUMNS, rows)], scale=DEFAULT_SCALE, vocabulary=VOCAB_SIZE)


if __name__ == "__main__":
    main()
