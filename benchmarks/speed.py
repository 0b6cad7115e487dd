"""Every speed target, as ratios in one run, each with its verdict. It exits with 1 on a miss."""

from __future__ import annotations

import gc
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from unittest import mock

from . import against_fast, growth
from .cold_start import cold_start
from .command import Column, Row, Table, argument_parser, positive_integer, publish
from .memory import MOST_BYTES_PER_FRAME
from .protocol import VOCAB_SIZE, corpus_names, load_split
from .setups import SETUPS
from .timing import Findings, Subject, Target

MEMORY_FRAMES = 1_000_000

_BY_CORPUS = {
    "fast": against_fast.native_findings,
    "numpy": against_fast.numpy_findings,
    "threads": growth.thread_findings,
    "tenfold": growth.tenfold_findings,
}
SECTIONS = [*_BY_CORPUS, "memory", "cold"]
_VERDICT_COLUMNS = [
    Column("what", "what"),
    Column("target", "target"),
    Column("measured", "measured", ".2f"),
    Column("worst", "worst corpus", ".2f"),
    Column("verdict", "verdict"),
]


def warm_up(subject: Subject) -> None:
    """Small fits off the clock, so that neither side is charged for imports or a build."""
    small = replace(subject, split=growth.first_tenth(subject.split), fit_repeats=1)
    small.fit(threads=1)
    against_fast.fit_fast(small)


def measure(subject: Subject, sections: Sequence[str]) -> dict[str, Row]:
    """One corpus's row in each of `sections` that goes by corpus."""
    print(f"timing {subject.split.name}", file=sys.stderr)
    rows = {}
    if "fast" in sections or "numpy" in sections:
        rival = against_fast.fit_fast(subject)
        if "fast" in sections:
            rows["fast"] = against_fast.native_times(subject, rival)
        if "numpy" in sections:
            rows["numpy"] = against_fast.numpy_ratios(subject, rival)
    if "threads" in sections:
        rows["threads"] = growth.thread_speedups(subject)
    if "tenfold" in sections:
        rows["tenfold"] = growth.tenfold_slowdowns(subject)
    return rows


def memory_findings() -> Findings:
    """The first case of memory.py, which has more."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "memory.json").absolute()
        words = [sys.executable, "-m", "benchmarks.memory", "--default-only", f"--json={path}"]
        words.append(f"--frames={MEMORY_FRAMES}")
        # Its status is 1 for a miss as well as for a failure, which leaves no file.
        subprocess.run(words, cwd=Path(__file__).parent.parent, stdout=subprocess.DEVNULL)
        if not path.exists():
            raise SystemExit("benchmarks.memory failed, with the error above.")
        figure = json.loads(path.read_bytes())["rows"][0]["per_frame"]
    target = Target("per_frame", "bytes a frame", MOST_BYTES_PER_FRAME, is_ceiling=True)
    verdict = target.verdict(f"Fit memory on {MEMORY_FRAMES:,} generated frames", [figure])
    del verdict["worst"]
    return Findings([], [verdict])


def run(subjects: Sequence[Subject], sections: Sequence[str], with_build: bool) -> list[Findings]:
    findings = []
    if by_corpus := [section for section in _BY_CORPUS if section in sections]:
        warm_up(subjects[0])
        # Collections would otherwise walk all that transformers has loaded, on any job's time.
        gc.freeze()
        try:
            rows = [measure(subject, by_corpus) for subject in subjects]
        finally:
            gc.unfreeze()
        findings += [_BY_CORPUS[section]([row[section] for row in rows]) for section in by_corpus]
    if "memory" in sections:
        findings.append(memory_findings())
    if "cold" in sections:
        findings.append(Findings([cold_start(subjects[0], with_build)], []))
    return findings


def main(argv: Sequence[str] | None = None) -> int:
    parser = argument_parser(__doc__)
    add = parser.add_argument
    add("--section", choices=SECTIONS, nargs="+", action="extend", help="default: all")
    add("--skip-first-build", action="store_true", help="time the cold start without compiling")
    add("--setup", choices=SETUPS, default="ramps")
    add("--repeats", type=positive_integer, default=3, help="keep the best of N")
    add("--fit-repeats", type=positive_integer, default=1, help="the same, for fit")
    options = parser.parse_args(argv)
    names = options.corpus or corpus_names(options.data)
    repeats = {"repeats": options.repeats, "fit_repeats": options.fit_repeats}
    splits = [load_split(options.data, name, validation=options.validation) for name in names]
    subjects = [Subject(split, SETUPS[options.setup], **repeats) for split in splits]

    with mock.patch.dict(os.environ, TOKENIZERS_PARALLELISM="false"):
        findings = run(subjects, options.section or SECTIONS, not options.skip_first_build)
    tables = [table for found in findings for table in found.tables]
    if verdicts := [verdict for found in findings for verdict in found.verdicts]:
        tables.append(Table("Targets", _VERDICT_COLUMNS, verdicts))
    settings = {"corpora": len(names), "setup": options.setup, "vocabulary": VOCAB_SIZE}
    publish(options, tables, **settings, **repeats)
    return int(any(verdict["verdict"] == "missed" for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
