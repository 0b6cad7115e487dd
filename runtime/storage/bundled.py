"""The vocabularies that come with the library, which a codec uses until it is fitted."""

from __future__ import annotations

from functools import cache

from ..engine.definition import Seating
from ..jsonio import JsonReader
from ..kernels.project_files import PACKAGE, bundled_folder
from ..spaces.space import ActionSpace
from .loading import load_artifact
from .sealing import check_digests
from .serialization import fingerprint_of, from_artifact, read_seatings

RAMPS_PATH = PACKAGE / "storage" / "bundled_ramps.json"


def bundled_seating(space: ActionSpace | None = None) -> Seating:
    """The one for ramps if the space has any, and otherwise the one for steps."""
    has_ramps = space is not None and any(part.primitives == "ramp" for part in space.moving)
    return _for_ramps() if has_ramps else _for_steps()


def is_bundled(seating: Seating) -> bool:
    """Whether a codec that was loaded has one of these vocabularies."""
    return any(
        seating.vocabulary.merges == own().vocabulary.merges for own in (_for_steps, _for_ramps)
    )


@cache
def _for_steps() -> Seating:
    artifact = load_artifact(bundled_folder())
    definition = from_artifact(artifact)
    check_digests(artifact, fingerprint_of(definition))
    return definition.seatings[0]


@cache
def _for_ramps() -> Seating:
    return read_seatings(*JsonReader().read(RAMPS_PATH))[0]
