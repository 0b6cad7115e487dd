"""Items and observations as batches. It holds no weights, so data-loader workers can take it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex

import torch

from ..checks import show
from ..errors import ActionCodec2Error
from ..generation.chunk import ChunkSpec
from ..remote import importable
from .observations import (
    Inputs,
    Observation,
    anchor_of,
    check_example,
    check_mapping,
    read_observation,
    required,
)
from .prompts import Prompter
from .rules import RowRules
from .settings import Settings

Items = Sequence[Mapping[str, Any]]


@dataclass
class Collator:
    """What `policy.collate` is."""

    prompter: Prompter
    rules: RowRules
    specs: Mapping[str, ChunkSpec]
    settings: Settings

    def __call__(self, items: Items) -> dict[str, Any]:
        """The arguments of `Policy.forward`."""
        rows = [required(item, "input_ids") for item in _checked(items)]
        batch = self.observed(items)
        for item, inputs in zip(items, batch["reads"], strict=True):
            if "actions" in item:
                check_example(item, inputs)
            own = self.settings.chunks[inputs.robot]["fingerprint"]
            if item.get("fingerprint", own) != own:
                raise ActionCodec2Error(
                    "An item was encoded with another codec than the policy's, so its ids mean "
                    "other motion. Make the dataset with policy.codec."
                )
            horizon = self.specs[inputs.robot].horizon
            if (frames := len(item.get("actions", range(horizon)))) != horizon:
                raise ActionCodec2Error(
                    f"An item has {frames} frames, and the policy's horizon is {horizon}. Give the "
                    "dataset and the policy the same."
                )
        robots = [inputs.robot for inputs in batch["reads"]]
        arrays = self.rules.batch(rows, robots, batch.pop("anchors"))
        return batch | {name: torch.from_numpy(array) for name, array in arrays.items()}

    def observed(self, items: Items) -> dict[str, Any]:
        """The part of a batch that comes before the rows."""
        known = dict(self.settings.inputs)
        reads = [self.inputs_for(item, known) for item in _checked(items)]
        seen = list(map(read_observation, items, reads))
        numbers = torch.zeros(len(seen), self.settings.state_size, dtype=torch.float32)
        if self.settings.state_as == "text":
            seen = list(map(_written_out, seen, reads))
        elif self.settings.state_as is None:
            seen = [own._replace(numbers=own.numbers[:0]) for own in seen]
        for own, observation in zip(numbers, seen, strict=True):
            if (size := len(observation.numbers)) > len(own):
                raise ActionCodec2Error(
                    f"An observation has {size} numbers, and the policy has room for {len(own)}. "
                    "Give from_backbone a larger state_size."
                )
            own[:size] = torch.from_numpy(observation.numbers)
        robots = torch.tensor([list(self.specs).index(inputs.robot) for inputs in reads])
        batch = {"prompt": self.prompter(seen), "numbers": numbers, "robots": robots}
        return batch | {"reads": reads, "anchors": list(map(anchor_of, items, reads))}

    def inputs_for(self, item: Mapping[str, Any], known: dict[str, Inputs] | None = None) -> Inputs:
        """What is read of an item: as in training, or all that its robot's first item offers."""
        known = dict(self.settings.inputs) if known is None else known
        robot = self.rules.robot(item.get("robot"))
        if self.settings.state_as is None:
            required(item, "task")  # It is the whole prompt.
        if robot not in known:
            known[robot] = Inputs.of(item, robot, self.specs[robot].engine.definition)
        return known[robot]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return importable(tuple(super().__reduce_ex__(protocol)))


def _checked(items: Items) -> Items:
    if isinstance(items, Mapping) or not hasattr(items, "__len__") or not len(items):
        raise ActionCodec2Error(f"items is {show(items)}; pass a list of at least one item.")
    for item in items:
        check_mapping(item)
    return items


def _written_out(observation: Observation, inputs: Inputs) -> Observation:
    numbers = " ".join(f"{number:.4g}" for number in observation.numbers)
    lines = [
        observation.task,
        inputs.robot and f"Robot: {inputs.robot}",
        numbers and f"State: {numbers}",
    ]
    return Observation(observation.images, observation.numbers[:0], "\n".join(filter(None, lines)))
