"""What a policy needs to learn a codec's rows well. Only `ModelAids` needs torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..checks import optional
from ..control.consensus import consensus
from .collator import ChunkCollator
from .dataset import ChunkDataset
from .decoder_state import DecoderState
from .mixture import MixedDataset

if TYPE_CHECKING:
    from .aids import ModelAids as ModelAids

# `ModelAids` is left out, or `import *` would need torch.
__all__ = ["ChunkCollator", "ChunkDataset", "DecoderState", "MixedDataset", "consensus"]


def __getattr__(name: str) -> Any:
    if name != "ModelAids":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    optional("torch", name)
    return import_module(".aids", __name__).ModelAids
