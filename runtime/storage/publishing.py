"""Writing a codec, with its card, to a folder or to the Hub."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from . import Artifact, place_artifact
from .card import with_card
from .sealing import sealed

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo

    from ..codec import ActionCodec2
    from ..fitting.evaluation import Evaluation


def save(
    codec: ActionCodec2,
    folder: str | os.PathLike[str],
    evaluation: Evaluation | None,
    **options: Any,
) -> list[str]:
    engine = codec._engine
    artifact = sealed(engine)
    if options.get("code", True):
        artifact = with_card(artifact, engine.definition, evaluation)
    return place_artifact(artifact, folder, **options)


def push(
    codec: ActionCodec2, repo_id: str, evaluation: Evaluation | None, **options: Any
) -> CommitInfo:
    # Imported here because the Hub's client is slow to load.
    from .pushing import push_artifact

    engine = codec._engine
    artifact = sealed(engine)

    def artifact_for(name: str) -> Artifact:
        place = {key: str(options[key]) for key in ("subfolder", "variant") if options[key]}
        return with_card(artifact, engine.definition, evaluation, name, **place)

    return push_artifact(artifact_for, repo_id, **options)
