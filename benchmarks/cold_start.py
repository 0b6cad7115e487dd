"""What a fresh Python pays before its first row: the import, the load, and perhaps a build."""

from __future__ import annotations

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import actioncodec2

from .command import Column, Row, Table
from .timing import Subject

_CHILD = """
import importlib, json, sys, time
package, folder, backend, chunk = sys.argv[1:]
clock = [time.perf_counter()]
library = importlib.import_module(package)
clock.append(time.perf_counter())
codec = library.ActionCodec2.from_pretrained(folder, backend=backend)
clock.append(time.perf_counter())
rows = codec.encode(*json.loads(chunk))
clock.append(time.perf_counter())
print(json.dumps([clock, rows]))
"""
_STEPS = {"import": "import", "load": "from_pretrained", "encode": "first encode"}
_COLUMNS = [
    Column("case", "case"),
    *(Column(key, text, ".3f") for key, text in (_STEPS | {"process": "whole process"}).items()),
]


def cold_start(subject: Subject, with_build: bool) -> Table:
    """Of each case, the run whose whole process was quickest. The build is run once."""
    codec, chunks = subject.fitted.result, subject.split.test_chunks()
    chunk = [chunks.actions[0].tolist(), chunks.anchors[0].tolist()]

    def start(package: str, backend: str, variables: Mapping[str, str]) -> Row:
        words = [sys.executable, "-c", _CHILD, package, str(saved), backend, json.dumps(chunk)]
        began = time.perf_counter()
        output = subprocess.check_output(words, cwd=saved, env={**os.environ, **variables})
        process = time.perf_counter() - began
        clock, rows = json.loads(output.splitlines()[-1])
        if rows != codec.encode(*chunk):
            raise SystemExit("A fresh process gives other ids. Please report this bug.")
        steps = {step: clock[at + 1] - clock[at] for at, step in enumerate(_STEPS)}
        return steps | {"process": process}

    def best(case: str, runs: int, package: str, backend: str, **variables: str) -> Row:
        rows = [start(package, backend, variables) for _ in range(runs)]
        return {"case": case} | min(rows, key=lambda row: row["process"])

    # As pip does, so that no case includes compiling Python to bytecode.
    compileall.compile_dir(Path(actioncodec2.__file__).parent, quiet=2)
    with tempfile.TemporaryDirectory() as name:
        saved, cache = Path(name, "codec"), Path(name, "cache")
        codec.save_pretrained(saved, code=with_build)
        cases = [
            best("as installed", subject.repeats, "actioncodec2", "native"),
            best("as installed, NumPy backend", subject.repeats, "actioncodec2", "numpy"),
        ]
        if with_build:
            # An installation may come with built kernels. A saved folder's code never does.
            compileall.compile_dir(saved / "runtime", quiet=2)
            copy = {"PYTHONPATH": str(saved), "ACTIONCODEC2_CACHE": str(cache)}
            cases.append(best("from source, first build", 1, "runtime", "native", **copy))
            if not any(cache.glob("*")):
                raise SystemExit(f"Nothing was built in {cache}, so no first build was timed.")
            cases.append(
                best("from source, built cache", subject.repeats, "runtime", "native", **copy)
            )
    return Table(f"Cold start in seconds, with the codec of {subject.split.name}", _COLUMNS, cases)
