"""The bundled codec beside a fitted one, and what smoothing does to the error."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from actioncodec2 import ActionCodec2

from .command import Column, Row, Table, argument_parser, publish
from .protocol import Split, corpus_names, load_split, mean_length
from .setups import SETUPS

COLUMNS = (
    Column("corpus", "corpus"),
    Column("fitted", "tokens, fitted", ".2f", averaged=True),
    Column("bundled", "tokens, bundled", ".2f", averaged=True),
    Column("ratio", "bundled / fitted", ".3f", averaged=True),
    Column("rmse", "RMSE", ".3f", averaged=True),
    Column("smooth_rmse", "RMSE, smoothed", ".3f", averaged=True),
    Column("smooth_worst", "worst error, smoothed", ".3f"),
)


def measure(split: Split) -> Row:
    fitted, chunks = SETUPS["steps"].fitted_codec(split), split.test_chunks()
    own, bundled = (
        mean_length(codec.encode(chunks.actions, chunks.anchors))
        for codec in (fitted, ActionCodec2(fitted.action_space))
    )
    plain, smooth = (
        fitted.measure_error(chunks.actions, chunks.anchors, smooth=flag) for flag in (False, True)
    )
    return {
        "corpus": split.name,
        "fitted": own,
        "bundled": bundled,
        "ratio": bundled / own,
        "rmse": float(np.sqrt(np.square(plain).mean())),
        "smooth_rmse": float(np.sqrt(np.square(smooth).mean())),
        "smooth_worst": float(smooth.max()),
    }


def main(argv: Sequence[str] | None = None) -> None:
    options = argument_parser(__doc__).parse_args(argv)
    names = options.corpus or corpus_names(options.data)
    rows = [measure(load_split(options.data, n, validation=options.validation)) for n in names]
    publish(options, [Table("The bundled codec, and smoothing", COLUMNS, rows)])


if __name__ == "__main__":
    main()
