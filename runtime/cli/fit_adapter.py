"""The `fit-adapter` verb: from a dataset and a host's statistics to a saved `FastAdapter`."""

from __future__ import annotations

import argparse
import re
from typing import Any

import numpy as np

from ..adapter.fitting import FRAMING_IDS, HOST_STEPS
from ..adapter.host_data import HostChunks
from ..adapter.inner_codec import PRIMITIVES
from ..adapter.normalising import MODES, Statistics
from ..checks import whole_number
from ..data.loading import load_episodes
from ..errors import warn
from ..storage.destination import checked_folder
from .common import add_backend_argument, positive, tell

# The settings in each host that must leave room for a row.
_LIMITS = {
    "openpi": "max_token_len of {0} plus the prompt and state",
    "LeRobot": "max_action_tokens and max_decoding_steps of {0}",
}


def columns(text: str) -> list[int]:
    """An argparse type: "0-5,7" counts from 0, and includes both ends."""
    parts = [re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part.strip()) for part in text.split(",")]
    runs = [range(int(part[1]), int(part[2] or part[1]) + 1) for part in parts if part]
    if len(runs) != len(parts) or not all(runs):
        raise argparse.ArgumentTypeError(f"{text!r} is no list of columns; write it as 0-5,7-12")
    return [column for run in runs for column in run]


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "fit-adapter",
        help="fit a replacement for FAST, for openpi or LeRobot",
        description="Normalise DATA as the host will, fit a FastAdapter on its chunks, and measure "
        "every row that the host will train on against its token budget.",
    )
    add = parser.add_argument
    add("data", metavar="DATA", help="a dataset's folder, file or Hub id")
    add("--stats", metavar="FILE", required=True, help="norm_stats.json or meta/stats.json")
    add("--horizon", type=int, required=True, help="the host's action_horizon or chunk_size")
    add("--out", metavar="DIR", required=True, help="where to save the adapter")
    add = parser.add_argument_group("what the host does").add_argument
    fields: dict[str, Any] = {"metavar": "NAME", "action": "extend", "nargs": "+"}
    add("--column", **fields, help="the field that holds the action; several are joined")
    add("--state-column", **fields, help="likewise for the state, which rows then count from")
    add(
        "--relative",
        type=columns,
        default=[],
        metavar="0-5,7",
        help="the columns from which it subtracts the state",
    )
    add("--normalization", choices=MODES, help="default: quantiles in openpi, mean-std in LeRobot")
    add(
        "--max-tokens",
        type=int,
        default=HOST_STEPS,
        help="the most ids that it allows in a row (default: %(default)s)",
    )
    add("--revision", help="the branch, tag or commit of a dataset on the Hub")
    add = parser.add_argument_group("the adapter").add_argument
    add("--no-anchor", action="store_true", help="read the state only for --relative")
    add("--scale", type=positive, help="FAST's measure of precision (default: 10)")
    add("--tolerance", type=positive, help="the bound in normalised units, instead of --scale")
    add("--vocab-size", type=int, default=2048, help="default: %(default)s")
    add("--primitives", choices=PRIMITIVES, default="ramp", help="default: %(default)s")
    add("--seed", type=int, default=0, help="picks a large dataset's sample (default: 0)")
    add_backend_argument(add)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> dict[str, Any]:
    budget = whole_number("--max-tokens", options.max_tokens, 1, 2**31)
    seed = whole_number("--seed", options.seed, 0, 2**64)
    folder, statistics = (
        checked_folder(options.out),
        Statistics(options.stats, options.normalization),
    )
    place: dict[str, Any] = {"state_column": False, "revision": options.revision}
    actions = load_episodes(options.data, options.column, **place)
    states = None
    if options.state_column:
        states = load_episodes(options.data, options.state_column, **place)
    chunks = HostChunks(actions, states, statistics, options.horizon, options.relative)
    names = "scale", "tolerance", "vocab_size", "primitives", "backend", "progress"
    settings = {name: getattr(options, name) for name in names}
    adapter = chunks.fit(not options.no_anchor, seed, max_decoding_steps=None, **settings)
    lengths, worst = chunks.measure(adapter)
    adapter.save_pretrained(folder)

    longest, over = int(lengths.max()), int((lengths + FRAMING_IDS > budget).sum())
    p99 = int(np.quantile(lengths, 0.99, method="higher"))
    needed = _LIMITS[statistics.host].format(longest + FRAMING_IDS)
    state = "need no state" if adapter.state_dim is None else "count from the state"
    tell(
        Chunks=f"{len(lengths):,} of {options.horizon} x {actions.width}, normalised by "
        f"{statistics.mode} as in {statistics.host}",
        Rows=f"{lengths.mean():.1f} ids on average, {p99} at p99, {longest} at most; they {state}",
        Error=f"at most {worst:.3g}, within the tolerance of {adapter.tolerance:g}",
        Budget=f"{over:,} rows are over {budget} ids, with the {FRAMING_IDS} that the host adds",
        Needs=needed,
        Saved=f"{options.out}, with {adapter.vocab_size} ids and fingerprint {adapter.fingerprint}",
    )
    if over:
        warn(
            f"{over / len(lengths):.1%} of the rows do not fit {budget} ids. Give the host "
            f"{needed}, or use a shorter --horizon or a lower --scale."
        )
    return {
        "out": options.out,
        "fingerprint": adapter.fingerprint,
        "host": statistics.host,
        "normalization": statistics.mode,
        "vocab_size": adapter.vocab_size,
        "tolerance": adapter.tolerance,
        "state_dim": adapter.state_dim,
        "chunks": len(lengths),
        "mean_tokens": float(lengths.mean()),
        "p99_tokens": p99,
        "max_tokens": longest,
        "worst_error": worst,
        "budget": budget,
        "over_budget": over,
    }
