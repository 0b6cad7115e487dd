"""The results in an output folder, as a table for each task."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..command import Column, Row, Table

COLUMNS = [
    Column("policy", "policy"),
    Column("score", "score", ".3f"),
    Column("error", "s.e.", ".3f"),
    Column("seeds", "by seed"),
    Column("tokens", "tokens", ".1f"),
    Column("first_action", "to first action", ".1f"),
    Column("malformed", "malformed"),
    Column("held", "held plans"),
    Column("errors", "errors"),
]


def tables(output: Path) -> list[Table]:
    groups: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(output.glob("*.json")):
        run = json.loads(path.read_bytes())
        groups[f"{run['task']}: {run['metric']}"][run["policy"]].append(run)
    made = []
    for title, policies in groups.items():
        rows = [summary(name, runs) for name, runs in policies.items()]
        path = output / f"{title.partition(':')[0]}.yardsticks"
        for name, scores in json.loads(path.read_bytes()).items() if path.exists() else ():
            error = _standard_error(scores)
            rows.append({"policy": f"({name})", "score": np.mean(scores), "error": error})
        made.append(Table(title, COLUMNS, rows))
    return made


def summary(name: str, runs: Sequence[Row]) -> Row:
    scores = np.array([run["scores"] for run in runs])
    # In a simulator, seeds have starts of their own. Held-out episodes are the same for every seed,
    # so more seeds do not make more trials.
    trials = scores.ravel() if runs[0]["own_starts"] else scores.mean(axis=0)
    row: Row = {
        "policy": name,
        "score": scores.mean(),
        "error": _standard_error(trials.tolist()),
        "seeds": ", ".join(f"{mean:.2f}" for mean in scores.mean(axis=1)),
        "errors": sum(len(run["errors"]) for run in runs),
    }
    if rows := sum(run["rows"] for run in runs):
        row["tokens"] = sum(run["tokens"] for run in runs) / rows
        row["first_action"] = np.mean([run["first_action"] for run in runs])
        row["malformed"] = f"{sum(run['malformed'] for run in runs):,} of {rows:,}"
        row["held"] = sum(run["held"] for run in runs)
    return row


def _standard_error(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1) / np.sqrt(len(values)))
