"""The `eval` verb: row lengths and errors of a codec on a dataset, and the HTML report."""

from __future__ import annotations

import argparse
from typing import Any

from ..checks import printable
from ..jobs.agreement import as_fitted
from .common import (
    add_codec_arguments,
    add_data_arguments,
    anchor_text,
    open_codec,
    open_data,
    say,
    try_codec_on_data,
)


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "eval",
        help="measure a codec's row lengths and errors on a dataset",
        description="Measure a codec on the part of DATA that `fit` held out or, if it was fitted "
        "otherwise, on all of it. The exit status is 1 if a chunk cannot be coded or an error "
        "exceeds its tolerance.",
    )
    add_codec_arguments(parser)
    add_data_arguments(parser)
    add = parser.add_argument
    add("--report", metavar="FILE.html", help="also write a page with plots and baselines")
    add("--horizon", type=int, help="frames in a chunk (default: the codec's, or one second's)")
    add("--seed", type=int, default=0, help="picks a large dataset's sample (default: 0)")
    parser.set_defaults(run=run, trial=try_codec_on_data)


def run(options: argparse.Namespace) -> dict[str, Any]:
    # Imported here so that --help and the other verbs never load the report.
    from ..jobs.measuring import evaluate
    from ..report.summary import curve_lines

    given = {key: getattr(options, key) for key in ("horizon", "fps", "seed", "report", "progress")}
    labels = options.codec, options.data
    codec = open_codec(options)
    source = as_fitted(codec, open_data(options))
    report = evaluate(codec, source, labels=labels, **given)
    say(str(report), f"{'Anchor':<18}{printable(anchor_text(source, codec.action_space))}")
    if page := report.compared:
        say(
            *curve_lines(page["curve"]),
            *page["not_compared"],
            f"{'Report':<18}{printable(page['report'])}",
        )
    return report.to_dict()
