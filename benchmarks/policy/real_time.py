"""Success against time, when the model is slow: the shipped `Controller` on a simulated clock."""

from __future__ import annotations

import argparse
import json
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from actioncodec2 import ActionCodec2Error
from actioncodec2.control import Controller, PlanTerms
from actioncodec2.control.streaming import StreamingConsensus
from actioncodec2.generation.chunk import ChunkSpec
from actioncodec2.keys import STATE
from actioncodec2.policy.sampling import Draft

from ..clock import SimulatedWorker
from ..command import Column, Row, Table, positive_integer
from ..protocol import Array
from .acting import PolicyActor
from .coders import Codec
from .recipes import read_recipe
from .runs import FIRST_START, trained
from .tasks import load_task
from .training import Setup

PROMPT_SECONDS, REGRESSION_SECONDS = 0.08, 0.1
# The frames that a rollout may play. Standing still uses up none, so a slow policy loses only time.
ALLOWED = {"aloha": 450, "pusht": 300}
# The controller's options for each way of playing plans.
WAYS: dict[str, dict[str, Any]] = {"overlap": {}, "stop": {"max_overlap": 0}}
# An observation's features, and its anchor.
Sensed = tuple[Array, Array]

COLUMNS = [
    Column("policy", "policy"),
    Column("way", "way"),
    Column("token_ms", "ms a token"),
    Column("starts", "starts"),
    Column("success", "success", ".2f"),
    Column("seeds", "by seed"),
    Column("seconds", "median seconds", ".1f"),
    Column("held", "held", ".0%"),
    Column("errors", "errors"),
]


class SlowPolicy:
    """A benchmark's policy for a `Controller`. Only the codec's own rows can stream.

    Sampling for many robots at once is much quicker. So `plan` leaves what it saw in `asked`, and
    later gives out the finished `drafts` for that, one token at a time.
    """

    def __init__(
        self, setup: Setup, actor: PolicyActor, clock: SimulatedWorker, token_seconds: float
    ) -> None:
        self._setup, self._actor = setup, actor
        self._think, self._token_seconds = clock.think, token_seconds
        self.asked: Sensed | None = None
        self.drafts: list[Draft] = []

    def terms(self, observation: Mapping[str, Any]) -> PlanTerms:
        return PlanTerms(self._setup.codec, self._setup.budget.horizon, None, STATE)

    def plan(self, observation: Mapping[str, Any]) -> Iterator[Array]:
        setup, anchor, features = self._setup, observation[STATE], observation["features"]
        no_frames, agreement = np.zeros((0, len(anchor))), None
        if setup.coder is None:
            self._think(REGRESSION_SECONDS)
            yield no_frames
            yield self._actor.chunks(features[None], anchor[None])[0]
            return
        if isinstance(setup.coder, Codec):
            spec = ChunkSpec(setup.codec.engine, setup.budget.horizon, None, setup.max_tokens)
            agreement = StreamingConsensus(spec, spec.start(anchor, None, 1), setup.recipe.samples)
        self.asked = None if self.drafts else (features, anchor)
        self._think(PROMPT_SECONDS)
        yield no_frames
        finished, self.drafts = self.drafts, []
        for drafts in growing(finished, has_end_id=not setup.coder.end_tokens):
            self._think(self._token_seconds)
            yield no_frames
            if agreement:
                yield agreement.update(drafts)
        if not agreement:
            yield self._actor.agreed(finished, anchor[None])[0]


def growing(finished: list[Draft], has_end_id: bool) -> Iterator[list[Draft]]:
    """The drafts as they stood after each token. Ending a row takes a token too."""
    lengths = [len(draft.ids) + (not (has_end_id and draft.is_whole)) for draft in finished]
    for count in range(1, max(lengths) + 1):
        yield [
            draft if count >= length else Draft(draft.ids[:count])
            for draft, length in zip(finished, lengths, strict=True)
        ]


def _rollout(
    setup: Setup, actor: PolicyActor, robot: Any, frames: int, token_ms: int, way: str
) -> Generator[Sensed, list[Draft], Row]:
    """Yields each observation that needs drafts, and is sent them."""
    assert setup.data.fps is not None
    clock, error = SimulatedWorker(), None
    policy = SlowPolicy(setup, actor, clock, token_ms / 1000)
    if setup.coder is not None:  # The first step does not return until it has a frame.
        policy.drafts = yield robot.sense()
    # A slow or weak policy may hold and lean on the bounds as it likes. Its score will show it.
    patient: dict[str, Any] = {"max_late_ticks": 10 * frames, "max_clamped_ticks": None}
    with Controller(policy, worker=clock, **WAYS[way] | patient) as controller:
        try:
            while not robot.succeeded and controller.ticks - controller.held_ticks < frames:
                features, anchor = robot.sense()
                robot.step(controller.step({STATE: anchor, "features": features}))
                if policy.asked is not None:
                    policy.drafts, policy.asked = (yield policy.asked), None
                clock.tick(1 / setup.data.fps)
        except ActionCodec2Error as failure:
            error = str(failure)
        return {
            "seconds": clock.now() if robot.succeeded else None,
            "ticks": controller.ticks,
            "held": controller.held_ticks,
            "error": error,
        }


def roll_out(
    setup: Setup, actor: PolicyActor, robots: Sequence[Any], frames: int, token_ms: int, way: str
) -> list[Row]:
    """`seconds` in each result is the time of success, from the first observation, or None."""
    rollouts = [_rollout(setup, actor, robot, frames, token_ms, way) for robot in robots]
    answers: dict[int, Any] = dict.fromkeys(range(len(robots)))
    ended = {}
    while answers:
        asked = {}
        for at, drafts in answers.items():
            try:
                asked[at] = rollouts[at].send(drafts)
            except StopIteration as stop:
                ended[at] = stop.value
        written = actor.drafts(*map(np.array, zip(*asked.values(), strict=True))) if asked else []
        answers = dict(zip(asked, written, strict=True))
    return [ended[at] for at in range(len(robots))]


def results(folder: Path) -> dict[tuple[str, str, str, int], list[list[Row]]]:
    """By task, policy, way and ms a token: each seed's rollouts."""
    groups = defaultdict(list)
    for path in sorted(folder.glob("*.json")):
        run = json.loads(path.read_bytes())
        groups[run["task"], run["policy"], run["way"], run["token_ms"]].append(run["rollouts"])
    return dict(sorted(groups.items()))


def tables(folder: Path) -> list[Table]:
    rows = defaultdict(list)
    for (task, policy, way, token_ms), seeds in results(folder).items():
        wins = [[each["seconds"] for each in own if each["seconds"]] for own in seeds]
        every, times = [each for own in seeds for each in own], np.concatenate(wins)
        shares = (len(won) / len(own) for won, own in zip(wins, seeds, strict=True))
        row = {"policy": policy, "way": way, "token_ms": token_ms, "starts": len(every)}
        rows[task].append(
            row
            | ({"seconds": np.median(times)} if len(times) else {})
            | {
                "success": len(times) / len(every),
                "seeds": ", ".join(f"{share:.2f}" for share in shares),
                "held": sum(e["held"] for e in every) / max(sum(e["ticks"] for e in every), 1),
                "errors": sum(each["error"] is not None for each in every),
            }
        )
    return [Table(task, COLUMNS, own) for task, own in rows.items()]


def run(options: argparse.Namespace, folder: Path) -> None:
    task: Any = load_task(options.task, options.data, options.output)
    trials, allowed = options.trials or task.budget.trials, ALLOWED[options.task]
    for name in options.policy:
        setup = Setup(task.data, task.budget, read_recipe(options.task, name))
        delays = [0] if setup.coder is None else options.token_ms
        for token_ms, seed, way in product(delays, options.seed, options.way):
            path = folder / f"{options.task}_{name}_{way}_{token_ms}_{seed}.json"
            if path.exists():
                continue
            actor = PolicyActor(setup, trained(setup, seed, options.output)[0], True, seed)
            first = (0 if options.tuning else FIRST_START) + seed * task.budget.trials
            robots = [task.robot(start) for start in range(first, first + trials)]
            rollouts = roll_out(setup, actor, robots, allowed, token_ms, way)
            cell = {"task": options.task, "policy": name, "way": way, "token_ms": token_ms}
            path.write_text(json.dumps(cell | {"rollouts": rollouts}) + "\n", encoding="utf-8")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.policy.real_time", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="FOLDER", help="without it, only the tables are printed")
    add("--output", type=Path, metavar="FOLDER", required=True, help="as for benchmarks.policy")
    add("--task", choices=ALLOWED, default="aloha")
    add("--policy", nargs="+", default=["ramp", "hosted_fast", "fast", "regression"])
    add("--way", nargs="+", choices=WAYS, default=list(WAYS))
    add("--token-ms", nargs="+", type=int, default=[0, 5, 15, 30])
    add("--seed", nargs="+", type=int, default=[0, 1, 2])
    add("--trials", type=positive_integer, help="for each seed, instead of the task's own")
    add("--tuning", action="store_true", help="use other starts than the reported ones")
    options = parser.parse_args(argv)
    folder = options.output / ("real_time_tuning" if options.tuning else "real_time")
    if options.data is not None:
        torch.set_num_threads(1)
        folder.mkdir(parents=True, exist_ok=True)
        run(options, folder)
    for table in tables(folder):
        print(f"\n{table.markdown()}")


if __name__ == "__main__":
    main()
