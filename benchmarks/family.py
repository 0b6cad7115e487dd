"""One vocabulary for all the corpora, beside each one's own and beside one FAST vocabulary."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from actioncodec2 import ActionCodec2, ActionSpace, CodecFamily, Linear
from actioncodec2.report import fast

from . import generated
from .command import Column, Row, Table, argument_parser, positive_integer, publish
from .protocol import VOCAB_SIZE, Split, corpus_names, load_split, mean_length
from .setups import SETUPS
from .spaces import space_of
from .timing import resized

COLUMNS = (
    Column("corpus", "corpus"),
    Column("own", "tokens, own vocabulary", ".2f", averaged=True),
    Column("family", "tokens, in the family", ".2f", averaged=True),
    Column("worst", "worst error", ".4f"),
    Column("to_own", "family / own", ".3f", averaged=True),
    Column("joined", "joined later / own", ".3f", averaged=True),
    Column("fast", "one FAST vocabulary", ".2f", averaged=True),
    Column("to_fast", "family / FAST", ".2f", averaged=True),
)
GROWTH_COLUMNS = (
    Column("frames", "frames", ","),
    Column("seconds", "CPU seconds", ".1f"),
    Column("peak_mb", "peak memory, MB", ".0f"),
)
_GENERATED_WIDTHS = (3, 6, 7, 14)
# FAST's trainer gets about this many values of each corpus, which is the weight that ours gives.
_FAST_VALUES = 2_000_000
_SHARED: dict[str, Any] = {"primitives": "ramp", "max_memory": 2**31, "progress": False}


def robot(split: Split) -> dict[str, Any]:
    states = [episode.states for episode in split.training if episode.states is not None] or None
    episodes = [episode.actions for episode in split.training]
    return {
        "action_space": space_of(split),
        "episodes": episodes,
        "states": states,
        "fps": split.fps,
    }


def tokens(codec: ActionCodec2, split: Split) -> float:
    chunks = split.test_chunks()
    return mean_length(codec.encode(chunks.actions, chunks.anchors))


def one_fast_vocabulary(splits: Sequence[Split], rmses: Sequence[float], size: int) -> list[float]:
    """Each corpus has a scale of its own, so that FAST has the family's RMSE on it."""
    training, tested = [], []
    for split, rmse in zip(splits, rmses, strict=True):
        windows = split.training_chunks()
        windows = resized(windows, min(_FAST_VALUES // windows.actions[0].size, 16 * len(windows)))
        learnt, test = (
            fast.anchored(chunks.actions, chunks.anchors, split.tolerance)
            for chunks in (windows, split.test_chunks())
        )
        scale = fast.scale_for_rmse(test, rmse)
        training.append(learnt * scale)
        tested.append(test * scale)
    lengths = fast.row_lengths(training, tested, 1, size)
    ends = np.cumsum([len(test) for test in tested])[:-1]
    return [float(own.mean()) for own in np.split(lengths, ends)]


def measure(splits: Sequence[Split], vocab_size: int) -> list[Row]:
    family = CodecFamily.fit({split.name: robot(split) for split in splits}, vocab_size, **_SHARED)
    rows, rmses = [], []
    for split in splits:
        print(f"measuring {split.name}", file=sys.stderr)
        chunks, member = split.test_chunks(), family[split.name]
        errors = member.measure_error(chunks.actions, chunks.anchors)
        rmses.append(float(np.sqrt(np.square(errors).mean())))
        own = tokens(SETUPS["ramps"].fitted_codec(split, vocab_size=vocab_size), split)
        others = {other.name: robot(other) for other in splits if other is not split}
        without = CodecFamily.fit(others, vocab_size, **_SHARED)
        joined = without.join(split.name, **robot(split), **_SHARED)
        row: Row = {"corpus": split.name, "own": own, "family": tokens(member, split)}
        row |= {"worst": float(errors.max()), "joined": tokens(joined, split) / own}
        rows.append(row | {"to_own": row["family"] / own})
    rival = one_fast_vocabulary(splits, rmses, vocab_size)
    return [
        row | {"fast": n, "to_fast": row["family"] / n} for row, n in zip(rows, rival, strict=True)
    ]


def fit_generated(frames: int) -> Row:
    """Four robots with these frames between them, read from generators."""
    robots = {
        f"robot_{width}": {
            "action_space": ActionSpace([Linear(range(width), generated.TOLERANCE)]),
            "episodes": generated.episodes(frames // len(_GENERATED_WIDTHS), width),
            "fps": generated.FPS,
        }
        for width in _GENERATED_WIDTHS
    }
    began = time.process_time()
    CodecFamily.fit(robots, primitives="ramp", progress=False)
    seconds = time.process_time() - began
    return {"frames": frames, "seconds": seconds, "peak_mb": generated.peak_bytes() / 1e6}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    add = parser.add_argument
    add("--vocab-size", type=positive_integer, default=VOCAB_SIZE)
    add(
        "--frames", type=int, default=1_000_000, help="generated, and ten times as many; 0 skips it"
    )
    options = parser.parse_args(argv)
    names = options.corpus or corpus_names(options.data)
    if len(names) < 2:
        parser.error("a family needs two corpora or more")
    splits = [load_split(options.data, name, validation=options.validation) for name in names]
    tables = [Table("One vocabulary for all", COLUMNS, measure(splits, options.vocab_size))]
    if options.frames > 0:
        sizes = options.frames, 10 * options.frames
        growth = [generated.in_subprocess("benchmarks.family", "fit_generated", n) for n in sizes]
        tables.append(Table("Ten times the data", GROWTH_COLUMNS, growth))
    publish(options, tables, vocabulary=options.vocab_size)


if __name__ == "__main__":
    main()
