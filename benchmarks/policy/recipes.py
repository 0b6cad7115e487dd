"""How each policy is built, trained and run. A policy's name may change any of it."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

from actioncodec2.policy.sampling import TEMPERATURE
from actioncodec2.spaces.linear import PRIMITIVES

# These get normalised chunks, as from a host trainer.
HOSTED = ("hosted_fast", "adapter", "adapter_state")
BASELINES = ("fast", "bins", "regression", *HOSTED)
KINDS = (*PRIMITIVES, *BASELINES)


@dataclass(frozen=True)
class Recipe:
    """The settings of one policy on one task.

    Attributes:
        kind: A value of `primitives=`, or one of the baselines.
        vocab_size: For the codec, 0 leaves it to `fit`.
        coarseness: What the task's tolerances are multiplied by.
        state_noise: In percent of each column's range, whatever its tolerance.
        features: Whether embeddings and output weights are made from each id's meaning.
        decoder_state: Whether the policy is told how far its row has got.
        output_scale: What the action module's head is multiplied by.
        samples: The rows that are sampled for a chunk. Their `consensus` is executed.
        executed: The frames that are run before the next plan; 0 is all of them.
        padded: Whether FAST's rows of the wrong length are repaired, or zeroed as in its release.
    """

    kind: str
    vocab_size: int = 512
    parse: str = "merge"
    coarseness: float = 1.0
    state_noise: float = 1.0
    features: bool = True
    decoder_state: bool = True
    output_scale: float = 1.0
    learning_rate: float = 5e-3
    samples: int = 16
    temperature: float = TEMPERATURE
    executed: int = 0
    padded: bool = True

    def for_training(self) -> Recipe:
        """Without what only rollouts read, so that recipes that differ in that share weights."""
        return replace(self, samples=1, temperature=0.0, executed=0, padded=True)


# Ramps get the library's own defaults on every task.
_AS_FIT = {"vocab_size": 0}
# By task, what differs from the defaults: for every kind, and then for single kinds. These were
# chosen on the tuning starts. A kind with no entry gets only the first.
TUNED: dict[str, dict[str, dict[str, Any]]] = {
    "pusht": {
        "all": {"executed": 8, "samples": 8},
        "ramp": _AS_FIT,
        "fast": {"vocab_size": 256},
        "hosted_fast": {"vocab_size": 256},
        "adapter": {"vocab_size": 256, "coarseness": 0.5},
        "regression": {"state_noise": 0.0},
    },
    "aloha": {
        "all": {"executed": 25},
        "ramp": _AS_FIT,
        "step": {"vocab_size": 256},
        "fast": {"vocab_size": 256, "state_noise": 0.0},
        "regression": {"learning_rate": 2e-3, "state_noise": 3.0},
    },
    "pick_place": {
        "all": {"executed": 8, "samples": 8},
        "ramp": _AS_FIT,
        "adapter": {"coarseness": 0.5},
        "regression": {"learning_rate": 2e-3},
    },
    "reach": {"all": {"executed": 8, "samples": 8}},
    "so101_leader": {"all": {"state_noise": 0.0, "samples": 8}},
    "g1_humanoid": {"all": {"state_noise": 0.0, "samples": 8, "vocab_size": 1024}},
    "generated": {"all": {"samples": 3, "vocab_size": 256}},
}


def read_recipe(task: str, name: str) -> Recipe:
    """`name` is a kind and any changes to its tuned recipe, such as "step,samples=1,features=0"."""
    kind, *changes = name.split(",")
    if kind not in KINDS:
        raise SystemExit(f"{kind!r} is no policy. Choose from: {', '.join(KINDS)}.")
    tuned = TUNED.get(task, {})
    recipe = Recipe(kind, **tuned.get("all", {}) | tuned.get(kind, {}))
    known = [field.name for field in fields(Recipe)][1:]
    for key, _, text in (change.partition("=") for change in changes):
        if key not in known:
            raise SystemExit(f"{name} sets {key!r}. A policy can set: {', '.join(known)}.")
        wanted = type(getattr(recipe, key))
        try:
            value: Any = bool(int(text)) if wanted is bool else wanted(text)
        except ValueError:
            raise SystemExit(f"{name} sets {key} to {text!r}; it must be a number.") from None
        recipe = replace(recipe, **{key: value})
    return recipe
