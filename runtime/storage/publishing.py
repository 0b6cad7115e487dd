"""The one way that a codec, a family or an adapter is written to a folder or to the Hub."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from .artifact import Artifact
from .placing import place_artifact

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo

# Makes the artifact with its card, which says where to load it from. It takes the repository's
# name, or None for a folder, and for a repository any `subfolder` and `variant`.
ArtifactFor = Callable[..., Artifact]


def save(
    artifact_for: ArtifactFor,
    folder: str | os.PathLike[str],
    *,
    variant: str | None = None,
    subfolder: str | None = None,
    code: bool = True,
) -> list[str]:
    """The paths that were written. Without the `code` there is no card, whose examples need it."""
    artifact = artifact_for(None) if code else replace(artifact_for(None), card=None)
    return place_artifact(artifact, folder, variant=variant, subfolder=subfolder, code=code)


def push(artifact_for: ArtifactFor, repo_id: str, **options: Any) -> CommitInfo:
    """One commit. The `options` are those of `ActionCodec2.push_to_hub`."""
    from .pushing import push_artifact  # The Hub's client is slow to load.

    place = {key: str(options[key]) for key in ("subfolder", "variant") if options.get(key)}
    return push_artifact(partial(artifact_for, **place), repo_id, **options)
