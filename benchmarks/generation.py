"""The time of a native mask beside a NumPy scan, and tokens until the first action beside FAST."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from actioncodec2 import ActionCodec2, ActionSpace, Levels, Linear
from actioncodec2.jobs.synthetic import FPS, synthetic_episode
from actioncodec2.report import fast
from actioncodec2.tokens.cursor import Cursor
from actioncodec2.tokens.grammar import GrammarState

from .command import Column, Row, Table, argument_parser, positive_integer, publish
from .mask_scan import Place, Scan, place_of
from .protocol import (
    VOCAB_SIZE,
    Array,
    Episode,
    Split,
    corpus_names,
    cut_chunks,
    load_split,
    mean_length,
)
from .setups import SETUPS, Setup

ROUND = 50  # States timed at once: few, so that most rounds run without an interruption.
SPACES = {
    "one arm": ActionSpace([Linear(range(6), 0.003), Levels([6], [0, 1])]),
    "two arms": ActionSpace([Linear([*range(6), *range(7, 13)], 0.003), Levels([6, 13], [0, 1])]),
    "one arm, max_step": ActionSpace([Linear(range(6), 0.003, max_step=0.1), Levels([6], [0, 1])]),
}
MASK_COLUMNS = (
    Column("space", "space"),
    Column("tracks", "tracks"),
    Column("ids", "ids"),
    Column("states", "states"),
    Column("scan", "scan, µs", ".1f"),
    Column("mask", "mask, µs", ".2f"),
    Column("fill_bitmask", "fill_bitmask, µs", ".2f"),
    Column("scan_to_mask", "scan / mask", ".1f"),
    Column("scan_to_fill_bitmask", "scan / fill_bitmask", ".1f"),
)
WAIT_COLUMNS = (
    Column("corpus", "corpus"),
    Column("shape", "T x D"),
    Column("first", "first action, mean", ".2f", averaged=True),
    Column("first_p99", "first action, p99", ".1f", averaged=True),
    Column("row", "our whole row", ".2f", averaged=True),
    Column("fast", "FAST's row, mean", ".2f", averaged=True),
    Column("fast_p99", "FAST's row, p99", ".1f", averaged=True),
    Column("to_fast", "first action / FAST's row", ".3f", averaged=True),
)


def arm_episodes(width: int, count: int, seed: int) -> list[Array]:
    random = np.random.default_rng(seed)
    arms = [[synthetic_episode(random) for _ in range(width // 7)] for _ in range(count)]
    return [np.hstack([arm[: min(map(len, group))] for arm in group]) for group in arms]


def distinct_states(codec: ActionCodec2, episodes: Sequence[Array]) -> dict[Place, GrammarState]:
    """The states along the episodes' rows, each once. No mask is asked for on the way."""
    chunks = cut_chunks([Episode(actions, None) for actions in episodes], FPS, 1, FPS // 3)
    grammar, states = codec.grammar(FPS), {}
    for row in codec.encode(chunks.actions, current_state=chunks.anchors):
        state, cursor = grammar.initial(), Cursor(codec.engine.rows.format, FPS)
        for token in row[:-1]:  # Nothing is masked after the end id.
            state = grammar.advance(state, token)
            cursor.advance(token)
            states[place_of(cursor)] = state
    return states


def measure_masks(name: str, vocab_size: int, episodes: int) -> Row:
    """Medians over rounds. Each native call has states of its own, and sees each of them once."""
    space = SPACES[name]
    training = arm_episodes(space.width, episodes, seed=0)
    codec = ActionCodec2(space, "native", primitives="step")
    codec.fit(training, FPS, vocab_size=vocab_size, progress=False)
    states = distinct_states(codec, arm_episodes(space.width, max(1, episodes // 8), seed=1))
    rows: Any = codec.engine.rows
    grammar, scan = codec.grammar(FPS), Scan(rows.format)
    out = np.zeros(-(-codec.vocab_size // 32), np.int32)
    calls: dict[str, Callable[[list[GrammarState]], object]] = {
        "mask": lambda some: [grammar.mask(state).size for state in some],
        "fill_bitmask": lambda some: [grammar.fill_bitmask(state, out) for state in some],  # type: ignore[func-returns-value]
    }
    row: Row = {"space": name, "tracks": len(rows.format.tracks), "ids": codec.vocab_size}
    scans = []
    for share, (call, job) in enumerate(calls.items()):
        places, times = list(states)[share :: len(calls)], []
        for first in range(0, len(places), ROUND):
            some = places[first : first + ROUND]
            ours = _microseconds(job, [states[place] for place in some])
            scans.append(_microseconds(lambda batch: [scan.mask(p).size for p in batch], some))
            times.append((ours, scans[-1] / ours))
        row[call], row[f"scan_to_{call}"] = map(statistics.median, zip(*times, strict=True))
    for place, state in states.items():
        grammar.fill_bitmask(state, out)
        bits = np.unpackbits(out.view(np.uint8), count=codec.vocab_size, bitorder="little")
        if not (scan.mask(place) == [grammar.mask(state), bits]).all():
            raise SystemExit(f"{name}: the scan and the grammar disagree after {state.tokens}.")
    return row | {"states": len(states), "scan": statistics.median(scans)}


def _microseconds(job: Callable[[list[Any]], object], items: list[Any]) -> float:
    start = time.perf_counter()
    job(items)
    return 1e6 * (time.perf_counter() - start) / len(items)


def tokens_until_first_action(stream: Any, row: Sequence[int]) -> int:
    """The end id counts where nothing moves before it. FAST is not charged for an end token."""
    return next(n for n, token in enumerate(row, 1) if len(stream.push(token)))


def measure_wait(split: Split, setup: Setup, vocab_size: int) -> Row:
    codec, chunks = setup.fitted_codec(split, vocab_size=vocab_size), split.test_chunks()
    rows = codec.encode(chunks.actions, current_state=chunks.anchors)
    waits = [
        tokens_until_first_action(codec.stream(split.horizon, anchor), row)
        for row, anchor in zip(rows, chunks.anchors, strict=True)
    ]
    # A stream cannot smooth, so FAST is held to the error of a decode without the setup's options.
    back = codec.decode(rows, split.horizon, chunks.anchors).astype(np.float64)
    rmse = float(np.sqrt(np.square((back - chunks.actions) / split.tolerance).mean()))
    training, test = (
        fast.anchored(part.actions, part.anchors, split.tolerance)
        for part in (split.training_chunks(), chunks)
    )
    theirs = fast.row_lengths(training, test, fast.scale_for_rmse(test, rmse), vocab_size)
    return {
        "corpus": split.name,
        "shape": split.shape,
        "first": float(np.mean(waits)),
        "first_p99": float(np.quantile(waits, 0.99)),
        "row": mean_length(rows),
        "fast": float(theirs.mean()),
        "fast_p99": float(np.quantile(theirs, 0.99)),
        "to_fast": float(np.mean(waits) / theirs.mean()),
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--only", choices=["masks", "first-action"])
    parser.add_argument("--setup", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--vocab-size", type=positive_integer, default=VOCAB_SIZE)
    parser.add_argument("--mask-ids", type=positive_integer, default=4096)
    parser.add_argument(
        "--mask-episodes", type=positive_integer, default=80, help="generated, to fit those ids on"
    )
    options = parser.parse_args(argv)

    tables = []
    if options.only != "first-action":
        masks = [measure_masks(name, options.mask_ids, options.mask_episodes) for name in SPACES]
        tables.append(Table("Masks, on new states of generated motion", MASK_COLUMNS, masks))
    if options.only != "masks":
        waits: dict[str, list[Row]] = {name: [] for name in options.setup}
        for corpus in options.corpus or corpus_names(options.data):
            print(f"measuring {corpus}", file=sys.stderr)
            split = load_split(options.data, corpus, validation=options.validation)
            for name, rows in waits.items():
                rows.append(measure_wait(split, SETUPS[name], options.vocab_size))
        title = "Tokens until the first action, at equal RMSE"
        tables += [Table(f"{title}: {name}", WAIT_COLUMNS, rows) for name, rows in waits.items()]
    publish(options, tables, vocabulary=options.vocab_size)


if __name__ == "__main__":
    main()
