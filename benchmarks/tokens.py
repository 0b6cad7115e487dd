"""Tokens per chunk and errors, beside the reference method and FAST. Errors are in tolerances."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from actioncodec2.report import fast

from .command import Column, Row, Table, argument_parser, positive_integer, publish
from .protocol import VOCAB_SIZE, Split, corpus_names, load_split, mean_length
from .setups import SETUPS, Setup


class Recorded(NamedTuple):
    test_chunks: int
    tokens: float


# Not measured by this script. These were recorded under the same protocol, on the held-out
# episodes at a vocabulary of 2,048, with the trainer and encoder of Dong et al. themselves.
REFERENCE = {
    "aloha_cube": Recorded(1170, 55.25),
    "cr5_joints": Recorded(1201, 4.78),
    "droid_joints": Recorded(147, 15.51),
    "g1_humanoid": Recorded(2121, 94.09),
    "pusht": Recorded(1631, 4.85),
    "so101_cup": Recorded(356, 15.08),
    "so101_leader": Recorded(801, 11.87),
}

COLUMNS = (
    Column("corpus", "corpus"),
    Column("shape", "T x D"),
    Column("test_chunks", "chunks"),
    Column("ids", "ids"),
    Column("shortest", "tokens", ".2f", averaged=True),
    Column("merge", "tokens, merge order", ".2f", averaged=True),
    Column("worst_error", "worst error", ".4f"),
    Column("frames_outside", "frames outside"),
    Column("rmse", "RMSE", ".3f", averaged=True),
    Column("reference", "reference (recorded)", ".2f", averaged=True),
    Column("to_reference", "ours / reference", ".3f", averaged=True),
    Column("fast_rmse", "FAST, equal RMSE", ".2f", averaged=True),
    Column("to_fast_rmse", "ours / FAST, equal RMSE", ".3f", averaged=True),
    Column("fast_tolerance", "FAST, 99% in tolerance", ".2f", averaged=True),
    Column("to_fast_tolerance", "ours / FAST, 99%", ".3f", averaged=True),
)


def measure_codec(split: Split, setup: Setup, vocab_size: int | None) -> Row:
    """Mean tokens under each parse, and the errors of whichever parse does worse."""
    codec = setup.fitted_codec(split, vocab_size=vocab_size)
    chunks = split.test_chunks()
    row: Row = {"corpus": split.name, "shape": split.shape, "test_chunks": len(chunks)}
    row["ids"], distances = vocab_size or codec.vocab_size, []
    row["merges"] = 0 if vocab_size else codec.engine.definition.merges
    for parse in ("shortest", "merge"):
        ids = codec.encode(chunks.actions, current_state=chunks.anchors, parse=parse)
        back = codec.decode(
            ids, horizon=split.horizon, current_state=chunks.anchors, **setup.decode
        )
        row[parse] = mean_length(ids)
        distances.append(np.abs(back.astype(np.float64) - chunks.actions))
    distance = np.maximum(*distances)
    errors = distance / split.tolerance
    return row | {
        "worst_error": float(errors.max()),
        # Counting what is not inside makes a NaN count as outside.
        "frames_outside": int((~(distance <= split.tolerance).all(axis=2)).sum()),
        "rmse": float(np.sqrt(np.square(errors).mean())),
    }


def reference_tokens(split: Split) -> float:
    recorded, found = REFERENCE[split.name], len(split.test_chunks())
    if found != recorded.test_chunks:
        raise SystemExit(
            f"{split.name} has {found} test chunks, but the reference was recorded on "
            f"{recorded.test_chunks}. Restore the corpus, or give this one another name."
        )
    return recorded.tokens


def fast_tokens(split: Split, vocab_size: int, merges: int, rmse: float | None = None) -> float:
    """FAST's mean tokens at `rmse`, or without one, with 99% of its chunks within tolerance."""
    training, test = (
        fast.anchored(chunks.actions, chunks.anchors, split.tolerance)
        for chunks in (split.training_chunks(), split.test_chunks())
    )
    scale = fast.scale_for_tolerance(test) if rmse is None else fast.scale_for_rmse(test, rmse)
    return float(fast.row_lengths(training, test, scale, vocab_size, merges).mean())


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--setup", nargs="+", choices=SETUPS, default=list(SETUPS))
    size = parser.add_mutually_exclusive_group().add_argument
    size("--vocab-size", type=positive_integer, default=VOCAB_SIZE)
    size(
        "--sized-by-data",
        action="store_const",
        const=None,
        dest="vocab_size",
        default=VOCAB_SIZE,
        help="as fit does by default; FAST gets as many ids and merges",
    )
    parser.add_argument("--skip-fast", action="store_true", help="leave out the FAST baseline")
    options = parser.parse_args(argv)
    as_recorded = not options.validation and options.vocab_size == VOCAB_SIZE

    rows: dict[str, list[Row]] = {name: [] for name in options.setup}
    for corpus in options.corpus or corpus_names(options.data):
        print(f"measuring {corpus}", file=sys.stderr)
        split = load_split(options.data, corpus, validation=options.validation)
        baselines = {}
        if as_recorded and corpus in REFERENCE:
            baselines["reference"] = reference_tokens(split)
        within_tolerance = cache(partial(fast_tokens, split))
        for name in rows:
            row = measure_codec(split, SETUPS[name], options.vocab_size)
            if not options.skip_fast:
                baselines["fast_tolerance"] = within_tolerance(row["ids"], row["merges"])
                baselines["fast_rmse"] = fast_tokens(split, row["ids"], row["merges"], row["rmse"])
            ratios = {f"to_{key}": row["shortest"] / tokens for key, tokens in baselines.items()}
            rows[name].append(row | baselines | ratios)

    tables = [Table(f"Tokens per chunk: {name}", COLUMNS, rows[name]) for name in rows]
    publish(options, tables, vocabulary=options.vocab_size)
    if outside := sum(row["frames_outside"] for table in tables for row in table.rows):
        raise SystemExit(f"{outside} frames were decoded outside their tolerance.")


if __name__ == "__main__":
    main()
