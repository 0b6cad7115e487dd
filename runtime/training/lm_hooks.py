"""How the aids reach into a causal language model, without changing its class or its weights."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import ActionCodec2Error
from ..generation.ids import IdMap
from .aids import ModelAids
from .decoder_state import NO_ROW

# The name of the aids among a model's modules, and of their settings in its config.
AIDS_NAME = "actioncodec2_aids"
_KEYWORD = "actioncodec2_sequences"
# With a cache, a model embeds only the newest ids. This holds the whole sequences meanwhile.
_sequences: ContextVar[Tensor | None] = ContextVar(_KEYWORD, default=None)


class Hooks:
    """Adds `aids` to a model's embeddings and logits. A copy of the model gets its own.

    The state follows from each sequence's own ids, so beams may be reordered and drafts undone.
    """

    def __init__(self, model: Any, aids: ModelAids, id_map: IdMap) -> None:
        self._aids, self.id_map = aids, id_map
        self.rows = slice(id_map.token_offset, id_map.token_offset + id_map.vocab_size)
        model.get_input_embeddings().register_forward_hook(self._embed)
        model.get_output_embeddings().register_forward_hook(self._score)
        if aids.decoder_state is not None:
            model.register_forward_pre_hook(self._enter, with_kwargs=True)
            model.register_forward_hook(self._leave, always_call=True)
            model.prepare_inputs_for_generation = _WithSequences(
                model.prepare_inputs_for_generation
            )

    @property
    def aids(self) -> ModelAids:
        """The module whose results are added."""
        return self._aids

    def in_model_order(self, table: Tensor) -> Tensor:
        """A table by the codec's ids, as one by the model's action ids."""
        return table.flip(0) if self.id_map.reverse else table

    def _codec_ids(self, ids: Tensor) -> Tensor:
        places, size = ids - self.id_map.token_offset, self.id_map.vocab_size
        own = size - 1 - places if self.id_map.reverse else places
        return own.masked_fill((places < 0) | (places >= size), NO_ROW)

    def _embed(self, module: nn.Module, arguments: tuple[Tensor], embedded: Tensor) -> Tensor:
        ids = self._codec_ids(arguments[0]).to(self.aids.features.device)
        added = self.aids.embeddings()[ids]
        if self.aids.decoder_state is not None and ids.numel():
            new = ids.reshape(-1, ids.shape[-1] if ids.ndim else 1)
            known = _sequences.get()
            whole = new if known is None or len(known) != len(new) else self._codec_ids(known)
            whole = whole if whole.shape[1] > new.shape[1] else new
            # What lies before the first action id, which is most of a long prompt, is skipped.
            first = int((whole != NO_ROW).any(dim=0).int().argmax())
            states = torch.zeros(*whole.shape, self.aids.decoder_state.size)
            states[:, first:] = torch.from_numpy(self.aids.decoder_state(whole[:, first:]))
            added = added + self.aids(states[:, -new.shape[1] :]).view_as(added)
        return embedded + (added * (ids != NO_ROW)[..., None]).to(embedded)

    def _score(self, module: nn.Module, arguments: tuple[Tensor], logits: Tensor) -> Tensor:
        weights = self.in_model_order(self.aids.output_weights())
        logits[..., self.rows] += (arguments[0].to(weights) @ weights.T).to(logits)
        return logits

    def _enter(self, model: nn.Module, arguments: Any, options: dict[str, Any]) -> Any:
        sequences, cache = options.pop(_KEYWORD, None), options.get("past_key_values")
        ids = arguments[0] if arguments else options.get("input_ids")
        continues = hasattr(cache, "get_seq_length") and cache.get_seq_length() > 0  # type: ignore[union-attr]
        if sequences is None and continues and ids is not None:  # noqa: SIM102
            if (self._codec_ids(ids[:, 0]) != NO_ROW).any():
                raise ActionCodec2Error(
                    "The decoder's state needs the whole row, and a cache hides its start. Use "
                    "generate, or call the model on the whole sequence with no past_key_values."
                )
        _sequences.set(sequences)
        return arguments, options

    def _leave(self, *_: Any) -> None:
        _sequences.set(None)


class AttachedHooks(Hooks):
    """For aids that are one of the model's modules. They follow it when modules are replaced.

    Resizing the embeddings makes a new head, and PEFT trains copies of the modules that it saves.

    Args:
        are_new: Whether the aids have yet to be trained.
    """

    def __init__(self, model: Any, id_map: IdMap, are_new: bool) -> None:
        self._model, self._are_new = model, are_new
        super().__init__(model, self.aids, id_map)

    @property
    def aids(self) -> ModelAids:
        aids: ModelAids = getattr(self._model, AIDS_NAME)
        return aids

    def remove(self) -> None:
        """Stop adding to the embeddings and the logits."""
        for hooks, key in self._within(self._model):
            del hooks[key]

    def __deepcopy__(self, memo: dict[int, Any]) -> AttachedHooks:
        if id(self._model) not in memo:  # One module is being copied, and it stays in this model.
            return self
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def _within(self, module: nn.Module) -> list[tuple[dict[int, Any], int]]:
        tables = (each._forward_hooks for each in module.modules())  # noqa: SLF001
        return [
            (hooks, key)
            for hooks in tables
            for key, hook in hooks.items()
            if getattr(hook, "__self__", None) is self
        ]

    def _embed(self, module: nn.Module, arguments: tuple[Tensor], embedded: Tensor) -> Tensor:
        if not self._within(head := self._model.get_output_embeddings()):
            head.register_forward_hook(self._score)
        if self._are_new and module.training and torch.is_grad_enabled():
            if {parameter.requires_grad for parameter in self.aids.parameters()} == {False}:
                raise ActionCodec2Error(
                    "The model's aids are new and frozen, so they would stay random, and PEFT "
                    f"would not save them. Add {AIDS_NAME!r} to its modules_to_save, or let their "
                    "parameters train."
                )
            self._are_new = False
        return super()._embed(module, arguments, embedded)


class _WithSequences:
    """`prepare_inputs_for_generation`, which also hands the whole sequences to the model."""

    def __init__(self, prepare: Callable[..., dict[str, Any]]) -> None:
        # `generate` reads the signature, which `inspect` finds under this name.
        self.__wrapped__ = prepare

    def __call__(self, input_ids: Tensor, *arguments: Any, **options: Any) -> dict[str, Any]:
        return {**self.__wrapped__(input_ids, *arguments, **options), _KEYWORD: input_ids}
