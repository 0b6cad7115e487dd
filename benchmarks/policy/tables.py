"""The results in an output folder, as a table for each task and temperature."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..command import Column, Row, Table

COLUMNS = [
    Column("tokenizer", "tokenizer"),
    Column("seeds", "seeds"),
    Column("score", "score", ".3f"),
    Column("error", "s.e., trials", ".3f"),
    Column("seed_error", "s.e., seeds", ".3f"),
    Column("tokens", "tokens", ".1f"),
    Column("first_action", "to first action", ".1f"),
    Column("malformed", "malformed"),
]


def tables(output: Path) -> list[Table]:
    groups: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(output.glob("*.json")):
        run = json.loads(path.read_bytes())
        metric = "coverage" if run["task"] == "pusht" else "RMSE in tolerances"
        title = f"{run['task']}, temperature {run['temperature']:g}: {metric}"
        decoding = "" if run["decoding"] == "whole" else f", {run['decoding']}"
        groups[title][run["tokenizer"] + decoding].append(run)
    made = []
    for title, tokenizers in groups.items():
        rows = [summary(name, runs) for name, runs in tokenizers.items()]
        path = output / f"{title.partition(',')[0]}.yardsticks"
        for name, scores in json.loads(path.read_bytes()).items() if path.exists() else ():
            error = _standard_error(scores)
            rows.append({"tokenizer": f"({name})", "score": np.mean(scores), "error": error})
        made.append(Table(title, COLUMNS, rows))
    return made


def summary(name: str, runs: Sequence[Row]) -> Row:
    scores = np.array([run["scores"] for run in runs])
    # Push-T's seeds have starts of their own. Held-out episodes are the same for every seed, so
    # more seeds do not make more trials.
    trials = scores.ravel() if runs[0]["task"] == "pusht" else scores.mean(axis=0)
    rows = [run["rows"] for run in runs]
    row: Row = {
        "tokenizer": name,
        "seeds": len(runs),
        "score": scores.mean(),
        "error": _standard_error(trials.tolist()),
        "tokens": np.average([run["tokens"] for run in runs], weights=rows),
        "first_action": np.average([run["first_action"] for run in runs], weights=rows),
        "malformed": f"{sum(run['malformed'] for run in runs):,} of {sum(rows):,}",
    }
    if len(runs) > 1:
        row["seed_error"] = _standard_error(scores.mean(axis=1).tolist())
    return row


def _standard_error(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1) / np.sqrt(len(values)))
