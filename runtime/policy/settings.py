"""All that a policy keeps beside its weights, its processor and its codec."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from dataclasses import fields as dataclass_fields
from typing import Any

from ..checks import fields
from .observations import Inputs


@dataclass
class Settings:
    """It is saved in `config.json`.

    Attributes:
        fingerprint: The codec's, or the family's.
        chunks: By robot, its `horizon`, `fps` and `max_tokens`, and its codec's `fingerprint`.
        state_as: "numbers" or "text"; or None if a task is the whole prompt, as for a model that
            version 0.1 trained.
        scales: What the action module multiplies its embeddings and its head by. A third number
            is a soft cap on the logits, which a model that version 0.1 trained may have.
        inputs: By robot, what the policy was trained to read. Training fills it in.
        base: Where the backbone came from, and a digest of its weights then.
        pose: Whether the decoder's state says where the robot is.
    """

    fingerprint: str
    chunks: dict[str, dict[str, Any]]
    decoder_state: bool
    state_as: str | None
    state_size: int
    scales: list[float]
    inputs: dict[str, Inputs] = field(default_factory=dict)
    base: dict[str, Any] | None = None
    pose: bool = False

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Settings:
        required = [own.name for own in dataclass_fields(cls) if own.name != "pose"]
        fields("The policy's settings", saved, required, ["pose"])
        inputs = {robot: Inputs.from_dict(own) for robot, own in saved["inputs"].items()}
        return cls(**{**saved, "inputs": inputs})
