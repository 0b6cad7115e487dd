"""The model's side of the kit, as one torch module that any architecture can use."""

from __future__ import annotations

from typing import Any, SupportsIndex

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..checks import require_ids, whole_number
from ..codec import ActionCodec2
from ..errors import ActionCodec2Error
from ..remote import importable
from .decoder_state import DecoderState

_HIDDEN = 96


class ModelAids(nn.Module):
    """Makes embeddings and output weights from each id's motion, and embeds the decoder's state.

    Add its results to a model's own embeddings and output weights. `ActionModule` has those too.

    Args:
        width: The size of the model's embeddings.
        horizon, fps: The frames in a chunk and their rate. With no horizon, the decoder's state is
            left out.
        output_width: The size of the vector that the model's head reads, if it is not `width`.

    Attributes:
        decoder_state: The `DecoderState` whose states `forward` takes, or None.
    """

    features: Tensor

    def __init__(
        self,
        codec: ActionCodec2,
        width: int,
        horizon: int | None = None,
        *,
        fps: float | None = None,
        output_width: int | None = None,
    ) -> None:
        super().__init__()
        require_ids(codec)
        width = whole_number("width", width, 1, 2**20)
        read = (
            width if output_width is None else whole_number("output_width", output_width, 1, 2**20)
        )
        self.register_buffer("features", torch.from_numpy(_inputs(codec)))
        self.inputs = network(self.features.shape[1], width)
        self.outputs = network(self.features.shape[1], read)
        self.decoder_state = None if horizon is None else DecoderState(codec, horizon, fps=fps)
        self.states = network(self.decoder_state.size, width) if self.decoder_state else None

    def embeddings(self) -> Tensor:
        """What to add to each id's embedding, (vocab_size, width)."""
        table: Tensor = self.inputs(self.features)
        return table

    def output_weights(self) -> Tensor:
        """What to add to each id's row of the model's head, (vocab_size, output_width)."""
        table: Tensor = self.outputs(self.features)
        return table

    def forward(self, states: Any) -> Tensor:
        """What to add, (..., width), to the embeddings of the ids that led to these `states`."""
        if self.states is None:
            raise ActionCodec2Error("These aids have no decoder state; make them with a horizon.")
        embedded: Tensor = self.states(torch.as_tensor(states).to(self.features))
        return embedded

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return importable(tuple(super().__reduce_ex__(protocol)))


class _Paced(nn.Linear):
    pace = 1.0

    def forward(self, values: Tensor) -> Tensor:
        return self.pace * super().forward(values)


def network(inputs: int, outputs: int, hidden: int = _HIDDEN) -> nn.Sequential:
    """A small perceptron."""
    return nn.Sequential(_Paced(inputs, hidden), nn.ReLU(), _Paced(hidden, outputs))


def quicken(module: nn.Module, pace: float) -> None:
    """Leave what its perceptrons compute, but make Adam move them `pace` times as fast."""
    for layer in module.modules():
        if isinstance(layer, _Paced):
            layer.pace *= pace
            for parameter in layer.parameters():
                parameter.data /= pace


def _inputs(codec: ActionCodec2) -> NDArray[np.float32]:
    """Each id's features at the scales that matter, (vocab_size, n), with no column twice."""
    features = codec.token_features()
    width = features.shape[2] // 2 - 1
    motion = features[..., :width]
    size = 4 * np.arcsinh(motion / 32)
    so_far = 4 * np.arcsinh(motion.cumsum(axis=1) / 64)
    views = [size, np.abs(size), np.tanh(motion / 2), so_far, features[..., width:]]
    table = np.concatenate(views, axis=2).reshape(len(features), -1)
    table = table[:, table.any(axis=0)]
    # Tracks that share a vocabulary repeat each other, but for the rounding of their tables.
    products = table.T.astype(np.float64) @ table
    squares = products.diagonal()
    repeats = squares[:, None] + squares - 2 * products < 1e-4 * squares
    return np.ascontiguousarray(table[:, ~np.triu(repeats, 1).any(axis=0)])
