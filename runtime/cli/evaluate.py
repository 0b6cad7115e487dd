"""The `eval` verb: row lengths and errors of a codec on a dataset, and the HTML report."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..checks import show, whole_number
from ..codec import ActionCodec2
from ..errors import ActionCodec2Error, warn
from ..pipeline.agreement import check_anchor, check_names
from .common import (
    add_codec_arguments,
    add_data_arguments,
    open_codec,
    open_data,
    printable,
    progress,
    say,
)

if TYPE_CHECKING:
    from ..data.episode import EpisodeSource

# Values in the chunks that are measured, and in those that the report trains on, by backend.
_MEASURED_VALUES = {"native": 2**25, "numpy": 2**20}
_TRAINED_VALUES = {"native": 2**21, "numpy": 2**16}

_FIGURES = """\
Tokens per chunk  {tokens_per_chunk:.1f} (p99 {p99_tokens}, maximum {max_tokens})
Length limit      max_tokens={length_limit}, not counting the end token
First action      after {tokens_until_first_action:.1f} tokens
Vocabulary        {ids_used:,} of {vocab_size:,} ids used
Error             worst {worst_error_in_tolerances:.3f} tolerances, RMSE {rmse_in_tolerances:.3f}"""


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
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> dict[str, Any]:
    # Imported here so that --help and the other verbs never load the readers or the trainer.
    from ..data.holdout import describe_holdout, frames_before_stretch
    from ..fitting.evaluation import read_timing
    from ..fitting.round_trip import RoundTrip
    from ..report import comparison, findings, page, summary
    from ..report.samples import survey

    seed = whole_number("--seed", options.seed, 0, 2**64)
    target = None if options.report is None else _report_path(options.report)
    codec, source = open_codec(options), open_data(options)
    check_names(codec.action_space, source.names, "codec")
    check_anchor(codec, source.has_states)
    horizon, fps = read_timing(codec.fit_summary, options.horizon, _rate(options, codec, source))
    width, room = codec.action_space.width, _MEASURED_VALUES[codec.backend]
    with progress(options, source, desc="Reading", unit=" episodes") as episodes:
        data = survey(episodes, frames_before_stretch(source), width, horizon, room, seed)
    names, holdout = _names(codec, source), describe_holdout(source)
    trip = RoundTrip(codec._engine, data.whole.has_states, fps, data.episode_names)
    standing = findings.standing_of(trip, data)
    part = data.held_out if standing == "held_out" else data.whole
    with progress(options, desc="Measuring", unit=" chunks", total=part.windows) as bar:
        found = findings.measure(trip, part, standing, bar.update)
    result = {"fingerprint": codec.fingerprint} | summary.figures(trip, data, found, names, holdout)
    scope, remarks = summary.scope(trip, data, found, holdout), summary.remarks(trip, found)
    say(options, "\n".join([scope, *remarks, "", _FIGURES.format(**result)]))
    if fault := summary.fault(found, names):
        result["error"] = fault
    if target is not None:
        with progress(options, desc="Comparing", unit=" fits", total=comparison.STEPS) as bar:
            others = comparison.compare(trip, data, _TRAINED_VALUES[codec.backend], bar.update)
        named = options.codec, options.data, codec.fingerprint, names, data.episode_names
        subject = page.Subject(*named, scope, holdout, remarks, fault)
        _write(target, page.render(subject, trip, found, others))
        result |= {"report": str(target)} | summary.compared(others)
        say(options, "\n".join([*others.gaps, f"Report            {printable(str(target))}"]))
    return result


def _rate(options: argparse.Namespace, codec: ActionCodec2, source: EpisodeSource) -> float | None:
    fit = codec.fit_summary
    rate: float | None = options.fps or source.fps
    if rate is None and fit is None and (options.horizon is None or codec.codec_fps):
        remedy = "--fps" if codec.codec_fps else "--fps or --horizon"
        raise ActionCodec2Error(f"Neither the codec nor the data gives a frame rate; add {remedy}.")
    if rate and fit and fit.fps and abs(rate / fit.fps - 1) > 0.01 and not codec.codec_fps:
        warn(f"The codec was fitted at {fit.fps:g} frames a second, but this data has {rate:g}.")
    return rate


def _names(codec: ActionCodec2, source: EpisodeSource) -> list[str]:
    names = codec.action_space.names or source.names or [""] * codec.action_space.width
    return [name if name.strip() else f"column {at}" for at, name in enumerate(names)]


def _report_path(name: str) -> Path:
    """Checked before the work, and by its ending so that a slip cannot overwrite the data."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise ActionCodec2Error(f"--report is {show(name)}; name a file that ends in .html.")
    return path


def _write(path: Path, page: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".report-{os.getpid()}.partial")
    try:
        partial.write_text(page, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
