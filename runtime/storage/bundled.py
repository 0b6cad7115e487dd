"""The vocabulary that comes with the library, which a codec uses until it is fitted."""

from __future__ import annotations

from functools import cache

from ..engine.definition import Seating
from ..kernels.project_files import bundled_folder
from .loading import load_artifact
from .sealing import check_digests
from .serialization import fingerprint_of, from_artifact


@cache
def bundled_seating() -> Seating:
    """Read once in a process."""
    artifact = load_artifact(bundled_folder())
    definition = from_artifact(artifact)
    check_digests(artifact, fingerprint_of(definition))
    return definition.seatings[0]
