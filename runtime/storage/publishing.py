"""Writing a codec, with its card, to a folder or to the Hub."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING, Any

from ..engine.backends import NumpyEngine
from ..fitting.evaluation import Evaluation
from .card import with_card
from .placing import place_artifact
from .sealing import sealed

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo


def save(
    engine: NumpyEngine,
    folder: str | os.PathLike[str],
    evaluation: Evaluation | None,
    **options: Any,
) -> list[str]:
    """`options` are those of `place_artifact`."""
    artifact = sealed(engine)
    if options.get("code", True):
        artifact = with_card(artifact, engine.definition, evaluation)
    return place_artifact(artifact, folder, **options)


def push(
    engine: NumpyEngine, repo_id: str, evaluation: Evaluation | None, **options: Any
) -> CommitInfo:
    """`options` are those of `push_artifact`."""
    # Imported here because the Hub's client is slow to load.
    from .pushing import push_artifact

    place = {key: str(options[key]) for key in ("subfolder", "variant") if options[key]}
    artifact_for = partial(with_card, sealed(engine), engine.definition, evaluation, **place)
    return push_artifact(artifact_for, repo_id, **options)
