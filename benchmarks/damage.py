"""Counts crashes, hangs and silently wrong results over damaged codecs and random rows.

python -m benchmarks.damage
"""

from __future__ import annotations

import argparse
import faulthandler
import math
import random
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable

from fuzz import loader, rows
from fuzz.choices import WrongResult

FAULTS = ("crashes", "hangs", "silently wrong")
_HANG_SECONDS = 10
_GIVE_UP_SECONDS = 300


def tally(
    check: Callable[[bytes], str], count: int, seed: int, hang_seconds: float = math.inf
) -> Counter[str]:
    """Each outcome's count. A crash is any exception but an `ActionCodec2Error`."""
    outcomes = Counter(dict.fromkeys(FAULTS, 0))
    generator = random.Random(seed)
    for _ in range(count):
        data, began = generator.randbytes(256), time.process_time()
        try:
            outcome = check(data)
        except Exception as error:
            outcome = "silently wrong" if isinstance(error, WrongResult) else "crashes"
            print(f"Input {data.hex()}", traceback.format_exc(), sep="\n", file=sys.stderr)
        outcomes[outcome] += 1
        outcomes["hangs"] += time.process_time() - began > hang_seconds
    return outcomes


def _watched(check: Callable[[bytes], str]) -> Callable[[bytes], str]:
    """A case that never returns ends the process, with a traceback and a failing status."""

    def run(data: bytes) -> str:
        faulthandler.dump_traceback_later(_GIVE_UP_SECONDS, exit=True)
        return check(data)

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--artifacts", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    faulthandler.enable()
    faults = 0
    for name, check, count in (
        ("damaged artifacts", loader.check, options.artifacts),
        ("random rows", rows.check, options.rows),
    ):
        outcomes = tally(_watched(check), count, options.seed, _HANG_SECONDS)
        print(f"{count:,} {name}: " + ", ".join(f"{n:,} {key}" for key, n in outcomes.items()))
        faults += sum(outcomes[fault] for fault in FAULTS)
    sys.exit(faults > 0)


if __name__ == "__main__":
    main()
