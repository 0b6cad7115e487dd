"""The codec's speed, as ratios within one run: to FAST's, to one thread's and to a tenth's."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from unittest import mock

from . import against_fast, growth
from .cold_start import cold_start
from .command import Row, Table, argument_parser, positive_integer, publish
from .protocol import VOCAB_SIZE, corpus_names, load_split
from .setups import SETUPS
from .spaces import END_EFFECTOR_CORPORA
from .timing import Subject

SECTIONS = ["fast", "numpy", "threads", "tenfold", "cold"]
# One corpus, by the name of the setup. Only the section "fast" times more than the first.
Subjects = Mapping[str, Subject]


def warm_up(subject: Subject) -> None:
    """Small fits off the clock, so that neither side is charged for imports or a build."""
    small = replace(subject, split=growth.first_tenth(subject.split), fit_repeats=1)
    small.fit(threads=1)
    against_fast.fit_fast(small)


def _first(subjects: Subjects) -> Subject:
    return next(iter(subjects.values()))


def _beside_fast(subjects: Subjects) -> dict[str, Row]:
    print(f"timing {_first(subjects).split.name}", file=sys.stderr)
    return against_fast.native_times(subjects, against_fast.fit_fast(_first(subjects)))


def measure(
    corpora: Sequence[Subjects], end_effectors: Sequence[Subjects], sections: Sequence[str]
) -> list[Table]:
    tables, firsts = [], list(map(_first, corpora))
    if "fast" in sections:
        groups = {"": corpora, ", end effectors": end_effectors}
        times = {name: list(map(_beside_fast, own)) for name, own in groups.items() if own}
        tables += against_fast.native_tables(times)
    if "numpy" in sections:
        rows = [against_fast.numpy_ratios(each, against_fast.fit_fast(each)) for each in firsts]
        tables.append(against_fast.numpy_table(rows))
    if "threads" in sections:
        tables.append(growth.thread_table(list(map(growth.thread_speedups, firsts))))
    if "tenfold" in sections:
        tables.append(growth.tenfold_table(list(map(growth.tenfold_slowdowns, firsts))))
    return tables


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    add = parser.add_argument
    add("--section", choices=SECTIONS, nargs="+", action="extend", help="default: all")
    add("--skip-first-build", action="store_true", help="time the cold start without compiling")
    add("--setup", choices=SETUPS, nargs="+", default=["ramps"], help="all are set beside FAST")
    add("--end-effectors", action="store_true", help="also those corpora, with the first setup")
    add("--repeats", type=positive_integer, default=3, help="keep the best of N")
    add("--fit-repeats", type=positive_integer, default=1, help="the same, for fit")
    options = parser.parse_args(argv)
    repeats = {"repeats": options.repeats, "fit_repeats": options.fit_repeats}

    def load(name: str, setups: Sequence[str]) -> Subjects:
        split = load_split(options.data, name, validation=options.validation)
        return {setup: Subject(split, SETUPS[setup], **repeats) for setup in setups}

    corpora = [load(name, options.setup) for name in options.corpus or corpus_names(options.data)]
    others = END_EFFECTOR_CORPORA if options.end_effectors else ()
    end_effectors = [load(name, options.setup[:1]) for name in others]
    sections = options.section or SECTIONS
    with mock.patch.dict(os.environ, TOKENIZERS_PARALLELISM="false"):
        warm_up(_first(corpora[0]))
        # Collections would otherwise walk all that transformers has loaded, on any job's time.
        gc.freeze()
        try:
            tables = measure(corpora, end_effectors, sections)
        finally:
            gc.unfreeze()
    if "cold" in sections:
        tables.append(cold_start(_first(corpora[0]), not options.skip_first_build))
    settings = {"corpora": len(corpora), "setup": options.setup[0], "vocabulary": VOCAB_SIZE}
    publish(options, tables, **settings, **repeats)


if __name__ == "__main__":
    main()
