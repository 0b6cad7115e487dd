"""A codec as plain data: the seam between the codec and its files."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Artifact:
    """What `save_pretrained` writes and `from_pretrained` reads, before it is validated.

    Attributes:
        description: The `codec` object of `processor_config.json`.
        vocabularies: One `sparse_bpe.json` payload for each vocabulary.
        tables: The arrays of `primitives.safetensors`.
        card: The text of a generated `README.md`. It is saved, but never loaded.
    """

    description: dict[str, Any]
    vocabularies: list[dict[str, Any]]
    tables: dict[str, NDArray[np.float64]]
    card: str | None = None
