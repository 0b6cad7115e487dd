"""The tasks and their budgets, which are the same for every policy."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from .. import generated
from ..protocol import Episode, Split, load_split, tolerances
from .open_loop import OpenLoop
from .pusht import PushT
from .task import Budget, Task

BUDGETS = {
    "pusht": Budget(horizon=10, steps=2000, batch_size=64, trials=200),
    "aloha": Budget(horizon=50, steps=4000, batch_size=32, trials=100),
    "pick_place": Budget(horizon=16, steps=1000, batch_size=32, trials=100),
    "reach": Budget(horizon=16, steps=300, batch_size=32, trials=100),
    "so101_leader": Budget(horizon=10, steps=600, batch_size=32, trials=600),
    "g1_humanoid": Budget(horizon=8, steps=600, batch_size=32, trials=300),
    "generated": Budget(horizon=6, steps=40, batch_size=16, trials=40),
}


def load_task(name: str, folder: Path = Path(), cache: Path = Path(), **changes: int) -> Task:
    """`folder` holds the data, and `changes` replace parts of the task's budget."""
    budget = replace(BUDGETS[name], **changes)
    if name == "pusht":
        return PushT(folder, budget)
    # These two are imported here, so that the other tasks need no MuJoCo.
    if name == "aloha":
        from .aloha import Aloha

        return Aloha(folder, budget, cache)
    if name in ("pick_place", "reach"):
        from .sawyer import Sawyer

        return Sawyer(f"{name.replace('_', '-')}-v3", budget)
    if name != "generated":
        return OpenLoop(load_split(folder, name), budget)
    episodes = [Episode(actions, None) for actions in generated.episodes(2000, 3, length=200)]
    training, test = episodes[:8], episodes[8:]
    return OpenLoop(Split(name, generated.FPS, training, test, tolerances(training)), budget)
