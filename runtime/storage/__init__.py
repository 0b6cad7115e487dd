"""A codec's files: saving them safely, and reading them as untrusted data."""

from .artifact import Artifact
from .loading import load_artifact
from .placing import place_artifact
from .saving import save_artifact

__all__ = ["Artifact", "load_artifact", "place_artifact", "save_artifact"]
