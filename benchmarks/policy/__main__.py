"""Train a small policy for each tokenizer, score it, and print the tables."""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

from ..command import machine, positive_integer
from .recipes import HOSTED, KINDS, read_recipe
from .runs import run, write_yardsticks
from .tables import tables
from .tasks import BUDGETS, load_task

QUICK_TASK = "generated"
QUICK_POLICIES = ("step", "fast", "bins", "regression")
# The most that the last tenth's loss may be of the first tenth's. Without learning it is about 1.
QUICK_LOSS_RATIO = 0.9


def quick() -> None:
    """Fail unless every loss falls, and every row generated under a grammar decodes."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder)
        task = load_task(QUICK_TASK, output, output)
        for name in QUICK_POLICIES:
            # This raises on a row that the codec cannot decode.
            run(task, (QUICK_TASK, name), [0], output)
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
    add(
        "--policy",
        nargs="+",
        default=[kind for kind in KINDS if kind not in ("bins", *HOSTED)],
        help=f"of {', '.join(KINDS)}; step,samples=1 changes a field of the recipe",
    )
    which = parser.add_mutually_exclusive_group().add_argument
    which("--seeds", type=positive_integer, default=3, metavar="COUNT")
    which("--seed", type=int, metavar="N", help="only this one; seed 0 also scores the yardsticks")
    add("--steps", type=positive_integer, help="of training, instead of the task's own")
    add("--trials", type=positive_integer, help="for each seed, instead of the task's own")
    add("--tuning", action="store_true", help="use other starts than the reported ones")
    options = parser.parse_args(argv)
    if options.seed is not None and options.seed < 0:
        parser.error(f"--seed is {options.seed}; it must be 0 or more")
    seeds = range(options.seeds) if options.seed is None else [options.seed]
    torch.set_num_threads(1)
    for policy in options.policy:
        read_recipe(QUICK_TASK, policy)
    if options.quick:
        quick()
        return
    if options.output is None:
        parser.error("give --output, or --quick")
    if options.data is not None:
        options.output.mkdir(parents=True, exist_ok=True)
        changes = {key: size for key in ("steps", "trials") if (size := getattr(options, key))}
        for name in options.task:
            task = load_task(name, options.data, options.output, **changes)
            if 0 in seeds and not options.tuning:
                write_yardsticks(task, name, options.policy, options.output)
            for policy in options.policy:
                run(task, (name, policy), seeds, options.output, options.tuning)
    elif not any(options.output.glob("*.json")):
        parser.error(f"{options.output} holds no results; give --data to make them")
    _print_tables(options.output)


if __name__ == "__main__":
    main()
