"""Train and score one policy on one task. Whatever the output folder holds is not done again."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from ..command import Row
from .acting import PolicyActor, ReplayActor
from .model import Policy, Regression
from .recipes import read_recipe
from .task import Task
from .training import Setup

# Recipes are tuned on the simulators' starts from 0, and reported on those from here.
FIRST_START = 100_000


def trained(setup: Setup, seed: int, output: Path) -> tuple[Policy | Regression, list[float]]:
    """The policy and its losses. Weights are kept under a digest of all that they depend on."""
    budget, policy = setup.budget, setup.new_policy(seed)
    identity = budget.steps, budget.batch_size, setup.recipe.for_training(), seed, setup.rows
    digest = hashlib.sha256(repr((setup.codec.fingerprint, identity)).encode()).hexdigest()
    path = output / f"{setup.recipe.kind}_{digest[:16]}.pt"
    if not path.exists():
        losses = setup.train(policy, seed)
        torch.save({"weights": policy.state_dict(), "losses": losses}, _unfinished(path))
        _unfinished(path).replace(path)
    saved = torch.load(path)
    policy.load_state_dict(saved["weights"])
    return policy, saved["losses"]


def run(
    task: Task, names: tuple[str, str], seeds: Sequence[int], output: Path, tuning: bool = False
) -> None:
    """`names` are the task's and the policy's. Writes a JSON file for each seed."""
    recipe, budget = read_recipe(*names), task.budget
    settings = {**asdict(budget), **asdict(recipe), "tuning": tuning}
    paths = {seed: output / f"{'_'.join(names)}_{seed}.json" for seed in seeds}
    for path in filter(Path.exists, paths.values()):
        if json.loads(path.read_bytes())["settings"] != settings:
            raise SystemExit(f"{path} has another recipe or budget. Use a new --output.")
    due = {seed: path for seed, path in paths.items() if not path.exists()}
    if not due:
        return
    setup = Setup(task.data, budget, recipe)
    for seed, path in due.items():
        policy, losses = trained(setup, seed, output)
        actor = PolicyActor(setup, policy, task.is_closed_loop, seed)
        # Each seed has starts of its own, which all policies share.
        first = (0 if tuning else FIRST_START) + seed * budget.trials
        scores = task.score(actor, range(first, first + budget.trials))
        tenth = max(1, budget.steps // 10)
        result: Row = {
            "task": names[0],
            "policy": names[1],
            "seed": seed,
            "settings": settings,
            "metric": task.metric,
            "own_starts": task.is_closed_loop,
            "first_loss": np.mean(losses[:tenth]),
            "last_loss": np.mean(losses[-tenth:]),
            "rows": len(actor.lengths),
            "tokens": sum(actor.lengths),
            "first_action": np.mean(actor.waits or 0),
            "malformed": actor.malformed,
            "cut": actor.cut,
            "held": actor.held,
            "errors": list(actor.errors.values()),
            "scores": scores,
        }
        _write(path, result)
        print(f"{path.stem}: {np.mean(scores):.3f}, {len(actor.errors)} errors", flush=True)


def write_yardsticks(task: Task, name: str, policies: Sequence[str], output: Path) -> None:
    """The scores of no policy: the task's own, and replays through the policies' tokenizers."""
    path = output / f"{name}.yardsticks"
    known = json.loads(path.read_bytes()) if path.exists() else task.yardsticks()
    replay, episodes = getattr(task, "replay", None), [e.actions for e in task.data.episodes]
    for policy in policies:
        label = f"replayed through {policy}"
        if replay and "," not in policy and policy != "regression" and label not in known:
            setup = Setup(task.data, task.budget, read_recipe(name, policy))
            actor = ReplayActor(setup, episodes)
            known[label] = replay(actor)
            print(f"{label}: {np.mean(known[label]):.3f}, {len(actor.errors)} errors", flush=True)
    # Another process may have added some meanwhile.
    _write(path, known | (json.loads(path.read_bytes()) if path.exists() else {}))


def _unfinished(path: Path) -> Path:
    """Where this process writes a file before it takes its name. Processes may share a folder."""
    return path.with_suffix(f".{os.getpid()}.part")


def _write(path: Path, result: Row) -> None:
    _unfinished(path).write_text(json.dumps(result) + "\n", encoding="utf-8")
    _unfinished(path).replace(path)
