"""The action side of a policy: ids to embeddings, and hidden states to ids."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, SupportsIndex

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, pad

from ..remote import importable
from ..training.aids import ModelAids, network
from .rules import IGNORED, RowRules, members, spec_for
from .sampling import TEMPERATURE, Draft, Step, write_rows


class RowModule(nn.Module):
    """`ActionModule` for any ids, given their `rules` and `aids` that describe them."""

    bias: Tensor

    def __init__(
        self, rules: RowRules, aids: Any, width: int, scales: Sequence[float] = (1.0, 1.0)
    ) -> None:
        super().__init__()
        self.rules, self.aids, self.scales = rules, aids, tuple(scales)
        # Each id's own weights start at zero, so ids that move alike start alike. The embedding
        # after the last id's opens a row.
        self.inputs = nn.Parameter(torch.zeros(rules.end + 2, width))
        self.outputs = nn.Parameter(torch.zeros(rules.end + 1, aids.outputs[-1].out_features))
        self.states = network(rules.state_size, width) if rules.state_size else None
        # Few language models' heads have one, so it is not trained, and a policy can be exported.
        self.register_buffer("bias", torch.zeros(rules.end + 1))

    def batch(
        self, rows: Sequence[Any], robots: Sequence[str] | None = None, *, current_state: Any = None
    ) -> dict[str, Tensor]:
        """Whole rows as a training batch. Each place holds the id before the one to predict.

        It has `ids` (B, L), which start with -1 for the row's opening, the decoder's `states`
        (B, L, n) after them, and `labels` (B, L), padded with -100. A family needs `robots`.
        Positions need the `current_state` that the rows count from: (D,), or one for each row.
        """
        arrays = self.rules.batch(rows, robots, current_state)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def embeddings(self) -> Tensor:
        """Each id's embedding without the decoder's state, and then the opening's."""
        return self.scales[0] * _padded_sum(self.inputs, self.aids.embeddings())

    def output_weights(self) -> Tensor:
        """The head, with a row for each id."""
        return self.scales[1] * _padded_sum(self.outputs, self.aids.output_weights())

    def forward(self, ids: Tensor, states: Tensor, table: Tensor | None = None) -> Tensor:
        """The embeddings (..., width) of a batch's `ids` and `states`.

        A loop may pass what `embeddings` gave as `table`, so that it is not made again.
        """
        table = self.embeddings() if table is None else table
        embedded = nn.functional.embedding(ids.to(table.device) % len(table), table)
        if self.states is None:
            return embedded
        added: Tensor = self.states(states.to(self.inputs))
        return embedded + self.scales[0] * added

    def logits(self, hidden: Tensor, weights: Tensor | None = None) -> Tensor:
        """The scores (..., ids) of the next id, in float32, from your model's `hidden` states."""
        weights = self.output_weights() if weights is None else weights
        logits = linear(hidden.to(weights), weights, self.bias.to(weights)).float()
        for cap in self.scales[2:]:
            logits = cap * (logits / cap).tanh()
        return logits

    def loss(self, hidden: Tensor, labels: Tensor) -> Tensor:
        """The mean cross-entropy of `labels` (B, L) from `hidden` (B, L, width), in nats."""
        logits = self.logits(hidden).flatten(0, -2)
        return cross_entropy(logits, labels.flatten().to(logits.device), ignore_index=IGNORED)

    def write(
        self,
        step: Step,
        robots: int | Sequence[str],
        temperature: float = TEMPERATURE,
        generator: torch.Generator | None = None,
        *,
        current_state: Any = None,
    ) -> Iterator[list[Draft]]:
        """Sample rows under the grammar, and yield them all after each id. Stop it at any time.

        Args:
            step: Your model. It takes the next embeddings (n, width) and `kept`, and returns the
                hidden states (n, width). `kept` (n,) says which of the last call's rows go on, or
                is None if all do.
            robots: How many rows to write or, for a family, each row's robot.
            temperature: 0 is greedy.
            current_state: As for `batch`.

        Yields:
            For each row, its `ids` so far, their `log_prob`, and whether it `is_over` and
            `is_whole`. A row that `max_tokens` cut is over, but not whole.
        """
        given: Sequence[Any] = [None] * robots if isinstance(robots, int) else robots
        names = list(map(self.rules.robot, given))
        return write_rows(self, step, names, temperature, generator, current_state)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return importable(tuple(super().__reduce_ex__(protocol)))


class ActionModule(RowModule):
    """Embeddings and a head for a codec's ids, for a torch model of your own.

    Both are made from each id's motion, and an embedding also says where the row has taken the
    robot. Your model only has to turn embeddings into hidden states, causally.

    Args:
        codec: An `ActionCodec2` or a `CodecFamily`.
        width: The size of your model's embeddings and hidden states.
        horizon, fps: The frames in a chunk and their rate; by default, as the codec was fitted.
        max_tokens: The most ids in a row; by default, several times the longest that `fit` saw.
        decoder_state: Whether embeddings say how far the row has got, and where the robot then is.
    """

    def __init__(
        self,
        codec: Any,
        width: int,
        horizon: int | None = None,
        *,
        fps: float | None = None,
        max_tokens: int | None = None,
        decoder_state: bool = True,
    ) -> None:
        specs = {k: spec_for(own, horizon, fps, max_tokens) for k, own in members(codec).items()}
        super().__init__(RowRules.of(codec, specs, decoder_state), ModelAids(codec, width), width)


def _padded_sum(own: Tensor, shared: Tensor) -> Tensor:
    return own + pad(shared, (0, 0, 0, len(own) - len(shared)))
