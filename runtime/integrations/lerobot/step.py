"""LeRobot's action tokenizer step, over a `FastAdapter`."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from typing import Any

import torch
from lerobot.processor import ActionTokenizerProcessorStep, ProcessorStepRegistry, TransitionKey
from lerobot.utils.constants import OBS_STATE

from ...adapter.pi0_layout import Framing, TextTokenizer, state_option
from ...checks import check_fingerprint, show
from ...errors import ActionCodec2Error
from .loading import load_adapter


@ProcessorStepRegistry.register(name="actioncodec2_processor")
@dataclass
class ActionCodec2ProcessorStep(ActionTokenizerProcessorStep):  # type: ignore[misc]
    """Takes the place of `ActionTokenizerProcessorStep`, with its arguments and its outputs.

    It loads the adapter as data, saves its fingerprint with the pipeline, and never cuts a row.
    """

    allow_truncation: bool = False
    fingerprint: str | None = None

    def __post_init__(self) -> None:
        if self.allow_truncation:
            raise ActionCodec2Error(
                "Rows are never cut, so leave allow_truncation out and raise max_action_tokens."
            )
        given: Any = getattr(self, "action_tokenizer_input_object", None)
        if given is not None and not hasattr(given, "terminator_id"):
            raise ActionCodec2Error(f"The action tokenizer is {show(given)}; pass a FastAdapter.")
        adapter = given or load_adapter(self.action_tokenizer_name, self.fingerprint)
        check_fingerprint(adapter, self.fingerprint)
        self.action_tokenizer_input_object, self.fingerprint = adapter, adapter.fingerprint
        super().__post_init__()
        # LeRobot does not check that the action ids fit among the text tokenizer's.
        Framing(adapter, TextTokenizer(self._paligemma_tokenizer), self.fast_skip_tokens)

    def action(self, action: torch.Tensor) -> Any:
        """It has no observation, and must not take the state of an earlier call's."""
        self._current_transition: Any = None
        return super().action(action)

    def _tokenize_action(self, action: torch.Tensor) -> Any:
        if action.dim() != 3:
            raise ActionCodec2Error(
                f"The action has shape {tuple(action.shape)}; pass (batch, frames, columns)."
            )
        # LeRobot frames one chunk at a time and passes no state, so a copy hands it finished rows.
        rows, framer = iter(self.action_tokenizer(action.cpu(), **self._anchored())), copy(self)
        framer.action_tokenizer = lambda _: [next(rows)]
        try:
            return super(ActionCodec2ProcessorStep, framer)._tokenize_action(action)
        except ValueError as error:
            if "max_action_tokens" not in str(error):
                raise
            raise ActionCodec2Error(
                f"{error} Rows are never cut: raise it and max_decoding_steps, or use a wider "
                "tolerance."
            ) from None

    def _anchored(self) -> dict[str, Any]:
        observation = (self._current_transition or {}).get(TransitionKey.OBSERVATION) or {}
        return state_option(self.action_tokenizer, observation.get(OBS_STATE))

    def get_config(self) -> dict[str, Any]:
        name = self.action_tokenizer_name
        names = {"action_tokenizer_name": name and str(name)}
        return {**super().get_config(), **names, "fingerprint": self.fingerprint}
