"""Train one small policy for each tokenizer, score it, and print the tables."""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

from ..command import machine, positive_integer
from .coders import CODERS
from .runs import run, write_yardsticks
from .tables import tables
from .tasks import BUDGETS, load_task

QUICK_TASK = "generated"
QUICK_TOKENIZERS = ("first-order", "fast", "bins")
# The most that the last tenth's loss may be of the first tenth's. Without learning it is about 1.
QUICK_LOSS_RATIO = 0.9


def quick() -> None:
    """Fail unless every loss falls, and every row generated under a grammar decodes."""
    task = load_task(QUICK_TASK, Path())
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder)
        for name in QUICK_TOKENIZERS:
            # This raises on a row that the codec cannot decode.
            run(task, (QUICK_TASK, name), [0], task.budget.temperature, output)
        _print_tables(output)
        for path in sorted(output.glob("*.json")):
            result = json.loads(path.read_bytes())
            first, last = result["first_loss"], result["last_loss"]
            if not last < QUICK_LOSS_RATIO * first:
                raise SystemExit(f"The loss of {path.stem} went from {first:.2f} to {last:.2f}.")


def _print_tables(output: Path) -> None:
    print("\n" + "; ".join(f"{name}: {value}" for name, value in machine().items()))
    for table in tables(output):
        print(f"\n{table.markdown()}")


def main(argv: Sequence[str] | None = None) -> None:
    real_tasks = [name for name in BUDGETS if name != QUICK_TASK]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.policy", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="a check on generated data; takes no other option")
    add("--data", type=Path, metavar="FOLDER", help="without it, only the tables are printed")
    add("--output", type=Path, metavar="FOLDER", help="keeps weights and results, to resume from")
    add("--task", nargs="+", choices=real_tasks, default=real_tasks)
    add("--tokenizer", nargs="+", choices=list(CODERS), default=list(CODERS))
    add("--seeds", type=positive_integer, default=3, metavar="COUNT")
    add("--steps", type=positive_integer, help="of training, instead of the task's own")
    add("--greedy", action="store_true", help="instead of the task's own temperature")
    options = parser.parse_args(argv)
    torch.set_num_threads(1)
    if options.quick:
        quick()
        return
    if options.output is None:
        parser.error("give --output, or --quick")
    if options.data is not None:
        options.output.mkdir(parents=True, exist_ok=True)
        for name in options.task:
            task = load_task(name, options.data, options.steps)
            temperature = 0 if options.greedy else task.budget.temperature
            write_yardsticks(task, name, options.output)
            for tokenizer in options.tokenizer:
                run(task, (name, tokenizer), range(options.seeds), temperature, options.output)
    elif not any(options.output.glob("*.json")):
        parser.error(f"{options.output} holds no results; give --data to make them")
    _print_tables(options.output)


if __name__ == "__main__":
    main()
