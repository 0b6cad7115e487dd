"""The time and memory that it takes to refuse bad codecs, each in a new process.

python -m benchmarks.refusals
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from fuzz.hostile import CASES, write_case

# Linux's ru_maxrss starts from the parent's peak, and VmHWM does not.
_LOAD = """
import pathlib, re, sys, time
from actioncodec2 import ActionCodec2, ActionCodec2Error
began, message = time.process_time(), "loaded"
try:
    ActionCodec2.from_pretrained(sys.argv[1], backend="numpy")
except ActionCodec2Error as error:
    message = str(error)
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(time.process_time() - began, int(peak) * 1024 / 1e6, message)
"""


def main() -> None:
    print("| case | CPU seconds | peak MB, whole process | verdict |\n|---|---|---|---|")
    verdicts = []
    for name, (_, expected) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            write_case(name, Path(folder))
            output = subprocess.check_output([sys.executable, "-c", _LOAD, folder], text=True)
        seconds, megabytes, message = output.split(maxsplit=2)
        verdicts.append("refused" if expected in message else f"unexpected: {message.strip()}")
        print(f"| {name} | {float(seconds):.2f} | {float(megabytes):.0f} | {verdicts[-1]} |")
    sys.exit(set(verdicts) != {"refused"})


if __name__ == "__main__":
    main()
