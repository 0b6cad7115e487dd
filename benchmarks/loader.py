"""Chunks a second that one data-loader worker yields from a `ChunkDataset`, with noise on."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from torch.utils.data import DataLoader

from actioncodec2.training import ChunkDataset

from .command import Column, Row, Table, argument_parser, publish
from .protocol import corpus_names, load_split
from .setups import SETUPS

BATCH_SIZE = 32
TIMED = ("ramps", "steps")


def chunks_a_second(dataset: Any) -> float:
    """Over one shuffled epoch, not counting the worker's start."""
    batches = iter(DataLoader(dataset, BATCH_SIZE, shuffle=True, num_workers=1, collate_fn=list))
    next(batches)
    began = time.perf_counter()
    return sum(map(len, batches)) / (time.perf_counter() - began)


def main(argv: Sequence[str] | None = None) -> None:
    options = argument_parser(str(__doc__)).parse_args(argv)
    rows = []
    for name in options.corpus or corpus_names(options.data):
        split = load_split(options.data, name, validation=options.validation)
        episodes = [episode.actions for episode in split.training]
        states = [e.states for e in split.training if e.states is not None] or None
        row: Row = {"corpus": name, "shape": split.shape}
        for setup in TIMED:
            codec = SETUPS[setup].fitted_codec(split)
            dataset = ChunkDataset(codec, episodes, states=states, state_noise=2)
            row[setup] = chunks_a_second(dataset)
        rows.append(row)
    columns = [Column("corpus", "corpus"), Column("shape", "chunk")]
    columns += [Column(setup, f"chunks/s, {SETUPS[setup].primitives}s", ",.0f") for setup in TIMED]
    publish(options, [Table("One worker", columns, rows)])


if __name__ == "__main__":
    main()
