"""An adapter among a model's weights, since a model can add nothing else to openpi's checkpoints.

docs/hosts/openpi.md has the format.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...adapter.fast import adapter_in
from ...checks import UPGRADE, show, whole_number
from ...errors import ActionCodec2Error
from ...limits import MAX_COLUMNS
from ...storage.artifact import Artifact

# Its key among the weights.
ENTRY = "actioncodec2"
_FORMAT = 1
_MOST_BYTES = 1 << 28


class Carried:
    """A saved adapter, for a model of this `action_horizon` and `action_dim`.

    Attributes:
        width: The columns that are coded. The model's others are padding.
        name: The key of its array. Since it differs for any other adapter or shape, a run cannot
            be resumed with one.
    """

    def __init__(self, artifact: Artifact, action_horizon: int, action_dim: int) -> None:
        self._artifact, self.adapter = artifact, adapter_in(artifact)
        self.width = self.adapter.action_dim or action_dim
        whole_number("The model's action_dim", action_dim, self.width, MAX_COLUMNS)
        self.adapter.spec(action_horizon, self.width)  # It refuses a shape that it cannot code.
        self.name = f"{self.adapter.fingerprint}_{action_horizon}x{self.width}"

    def signs(self) -> NDArray[np.float32]:
        """A weight of 1 or -1 for each bit. A sign outlasts bfloat16 and a moving average."""
        saved = self._artifact
        tables = {name: table.tolist() for name, table in saved.tables.items()}
        text = json.dumps([_FORMAT, saved.description, saved.vocabularies, tables], sort_keys=True)
        bits = np.unpackbits(np.frombuffer(zlib.compress(text.encode()), np.uint8))
        return np.where(bits, 1, -1).astype(np.float32)

    @classmethod
    def among(cls, weights: Mapping[str, Any], action_horizon: int, action_dim: int) -> Carried:
        """The adapter that these weights were trained with, which must be for this shape."""
        if len(entry := weights.get(ENTRY, {})) != 1:
            raise ActionCodec2Error(
                "This checkpoint carries no adapter, so it was not trained through with_adapter, "
                "and its ids mean other motion. Fine-tune it first, or serve it with the "
                "configuration that it was trained with."
            )
        ((name, signs),) = entry.items()
        carried = cls(_artifact_in(signs), action_horizon, action_dim)
        if carried.name != name:
            raise ActionCodec2Error(
                f"This checkpoint was trained on chunks of {name.rpartition('_')[2]}, and the "
                f"model's are {action_horizon}x{carried.width}. Give the model the action_horizon "
                "and action_dim that it was trained with."
            )
        return carried


def _artifact_in(signs: Any) -> Artifact:
    try:
        packed = np.packbits(np.asarray(signs, np.float32) > 0).tobytes()
        version, *parts = json.loads(zlib.decompressobj().decompress(packed, _MOST_BYTES))
        if version == _FORMAT:
            description, vocabularies, lists = parts
            tables = {name: np.array(values, np.float64) for name, values in lists.items()}
            return Artifact(description, vocabularies, tables)
    except (zlib.error, ValueError) as error:
        raise ActionCodec2Error(
            f"The checkpoint's adapter is damaged ({error}). Copy the checkpoint again, and keep "
            f"the weights under {ENTRY!r} out of any pruning or averaging with other runs."
        ) from None
    raise ActionCodec2Error(f"The checkpoint's adapter has format {show(version)}. {UPGRADE}")
