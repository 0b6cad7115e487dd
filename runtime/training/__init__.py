"""What a policy needs to learn a codec's rows well. Only the model's aids need torch."""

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
    from .causal_lm import attach_aids as attach_aids
    from .causal_lm import fold_aids as fold_aids
    from .causal_lm import restore_aids as restore_aids

_NEEDS_TORCH = {
    "ModelAids": "aids",
    "attach_aids": "causal_lm",
    "fold_aids": "causal_lm",
    "restore_aids": "causal_lm",
}
# The names above are left out, or `import *` would need torch.
__all__ = ["ChunkCollator", "ChunkDataset", "DecoderState", "MixedDataset", "consensus"]


def __getattr__(name: str) -> Any:
    if name not in _NEEDS_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    optional("torch", name)
    return getattr(import_module(f".{_NEEDS_TORCH[name]}", __name__), name)
