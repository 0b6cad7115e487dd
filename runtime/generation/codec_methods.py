"""The codec's calls for generated rows. They are a class apart to keep each file to one job."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from ..arrays import Reals, as_row
from ..engine import arguments
from ..engine.backends import NumpyEngine
from ..errors import ActionCodec2Error
from ..tokens.grammar import Grammar
from .chunk import ChunkSpec, DecodedBatch
from .constraint import Constraint
from .ids import IdMap, read_id_map
from .penalties import Penalties
from .stream import ActionStream

if TYPE_CHECKING:
    from .logits import ActionLogitsProcessor


def processor_for(constraint: Constraint, prompt_length: int) -> ActionLogitsProcessor:
    """Only this call imports torch and transformers."""
    try:
        from .logits import ActionLogitsProcessor
    except ImportError as error:
        raise ActionCodec2Error(
            f"logits_processor needs torch and transformers ({error}). Install them, or use "
            "actioncodec2.sample or grammar()."
        ) from error
    return ActionLogitsProcessor(constraint, prompt_length)


class GenerationCalls(ABC):
    """Arguments that are not described here are those of `decode`."""

    @property
    @abstractmethod
    def engine(self) -> NumpyEngine: ...

    def grammar(
        self, horizon: int, *, fps: float | None = None, max_tokens: int | None = None
    ) -> Grammar:
        """The ids that may follow each prefix of a row of `horizon` frames."""
        return ChunkSpec(self.engine, horizon, fps, max_tokens).grammar

    def max_tokens_for_horizon(self, horizon: int, *, fps: float | None = None) -> int:
        """No valid row is longer. Real rows are far shorter: see `fit_summary`."""
        return ChunkSpec(self.engine, horizon, fps).longest_row

    def batch_decode(
        self,
        rows: Any,
        horizon: int | None = None,
        current_state: Any = None,
        *,
        attention_mask: Any = None,
        complete: Any = None,
        last_command: Any = None,
        previous_first_order: Any = None,
        fps: float | None = None,
        dtype: Any = None,
        errors: str = "raise",
    ) -> DecodedBatch:
        """`decode`, with what became of each row. With `errors="return"`, a bad one is NaN."""
        spec = ChunkSpec(self.engine, arguments.read_horizon(horizon), fps)
        batch = arguments.read_rows(rows, attention_mask, spec.horizon)
        start = spec.start(current_state, previous_first_order, len(batch), last_command)
        whole = arguments.read_complete(complete, len(batch))
        return spec.decode_each(batch, whole, start, spec.dtype(dtype), errors)

    def decode_prefix(
        self,
        row: Any,
        horizon: int,
        current_state: Any = None,
        *,
        previous_first_order: Any = None,
        fps: float | None = None,
        dtype: Any = None,
    ) -> Reals:
        """The frames (n, D) of one unfinished row that no later id can change."""
        spec = ChunkSpec(self.engine, horizon, fps)
        start = spec.start(current_state, previous_first_order, 1)
        return spec.final_frames(as_row("The row", row), start, spec.dtype(dtype))

    def stream(
        self,
        horizon: int,
        current_state: Any = None,
        *,
        last_command: Any = None,
        previous_first_order: Any = None,
        fps: float | None = None,
        max_tokens: int | None = None,
        dtype: Any = None,
    ) -> ActionStream:
        """A decoder for one row, fed id by id. Give it the `max_tokens` that its grammar has."""
        spec = ChunkSpec(self.engine, horizon, fps, max_tokens)
        start = spec.start(current_state, previous_first_order, 1, last_command)
        return ActionStream(spec, start, spec.dtype(dtype))

    def logits_processor(
        self,
        horizon: int,
        prompt_length: int,
        eos_token_id: Any,
        token_offset: int = 0,
        *,
        id_map: IdMap | None = None,
        start_marker: Any = None,
        max_tokens: int | None = None,
        penalties: Penalties | None = None,
        fps: float | None = None,
    ) -> ActionLogitsProcessor:
        """A transformers logits processor that allows only valid rows, and decodes them.

        Args:
            prompt_length: The width of `input_ids`, left padding included.
            eos_token_id: The model's id, or ids, that end a row.
            token_offset: The model's id for the codec's id 0; or pass an `id_map`.
            start_marker: An id, or a run of ids. Until it comes, the model is left free.
            max_tokens: Force a valid end within so many ids; such a row counts as truncated.
        """
        spec = ChunkSpec(self.engine, horizon, fps, max_tokens)
        ids = read_id_map(spec.grammar, token_offset, id_map)
        constraint = Constraint(spec, ids, eos_token_id, start_marker, penalties)
        return processor_for(constraint, prompt_length)
