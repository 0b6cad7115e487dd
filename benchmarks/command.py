"""What the benchmarks share as commands: options, the machine's description, tables and JSON."""

from __future__ import annotations

import argparse
import json
import os
import platform
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

Row = dict[str, Any]

_PACKAGES = ("actioncodec2", "numpy", "scipy", "tokenizers", "transformers")


@dataclass(frozen=True)
class Column:
    key: str
    heading: str
    format: str = ""
    averaged: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]

    def geometric_means(self) -> Row:
        """Only of full columns: a mean over some corpora would pass for a mean over all."""
        return {
            column.key: statistics.geometric_mean(values) if min(values) > 0 else 0.0
            for column in self.columns
            if column.averaged
            and len(values := [row[column.key] for row in self.rows if column.key in row])
            == len(self.rows)
        }

    def markdown(self) -> str:
        columns = [column for column in self.columns if any(column.key in row for row in self.rows)]
        rows = list(self.rows)
        if means := self.geometric_means():
            rows.append({columns[0].key: "geometric mean", **means})
        lines = [[column.heading for column in columns], ["---"] * len(columns)]
        lines += [
            [format(row[c.key], c.format) if c.key in row else "" for c in columns] for row in rows
        ]
        return "\n".join([f"### {self.title}", "", *(f"| {' | '.join(line)} |" for line in lines)])


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def argument_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", type=Path, required=True, metavar="FOLDER", help="holds NAME.npz and NAME.json"
    )
    parser.add_argument(
        "--corpus", nargs="+", action="extend", metavar="NAME", help="default: all marked benchmark"
    )
    parser.add_argument(
        "--validation",
        action="store_true",
        help="for tuning: leave the held-out episodes out, and split the training episodes again",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    return parser


def machine() -> dict[str, str]:
    """The hardware and the versions that a figure was measured with."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    description = {
        "hardware": f"{_processor()}, {cores} cores, {platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
    for package in _PACKAGES:
        try:
            description[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            description[package] = "not installed"
    return description


def publish(options: argparse.Namespace, tables: Sequence[Table], **settings: object) -> None:
    """Print the tables under what they were measured with, and write `--json` if asked."""
    environment = machine()
    settings = {"episodes": "validation" if options.validation else "held out", **settings}
    print(f"{_listed(environment)}\n\n{_listed(settings)}")
    for table in tables:
        print(f"\n{table.markdown()}")
    if options.json:
        figures = {t.title: {"rows": t.rows, "geometric_mean": t.geometric_means()} for t in tables}
        document = {"machine": environment, "settings": settings, "tables": figures}
        options.json.parent.mkdir(parents=True, exist_ok=True)
        options.json.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


def _listed(facts: Mapping[str, object]) -> str:
    return "; ".join(f"{name}: {value}" for name, value in facts.items())


def _processor() -> str:
    # On Linux, platform.processor() gives the architecture at best.
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or "unknown processor"
