"""Items to batches of prompts and labels, for `transformers.Trainer`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np

from ..arrays import as_row
from ..checks import one_of, require_ids, show
from ..codec import ActionCodec2
from ..engine.padding import as_tensors
from ..errors import ActionCodec2Error
from ..generation.ids import IdMap, read_id_map
from ..remote import importable
from .items import Item, images_in

_REMOVED = "Trainer removes fields unless TrainingArguments has remove_unused_columns=False."


class _Watched(Item):
    """An item that notes which of its fields are read."""

    def __init__(self, item: Mapping[str, Any]) -> None:
        super().__init__(item)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)


class ChunkCollator:
    """Turns items into a batch of `prompt + row + end token`, with a loss on the row and its end.

    It is for a model that has the ids in its own vocabulary, and reads only text.

    Args:
        tokenizer: A transformers tokenizer. The codec's tokens are added to it, unless you pass an
            `id_map`. Its `eos_token_id` ends each row, in place of the codec's end id.
        prompt: Takes an item, and returns the text, or the model's ids, that come before its row.
        max_length: A longer sequence raises; none is cut.
        return_tensors: "pt" or "np".

    Attributes:
        id_map: Where the codec's ids lie among the model's.
    """

    def __init__(
        self,
        codec: ActionCodec2,
        tokenizer: Any,
        prompt: Callable[[Mapping[str, Any]], Any],
        *,
        id_map: IdMap | None = None,
        max_length: int | None = None,
        return_tensors: str = "pt",
    ) -> None:
        require_ids(codec)
        if not callable(prompt):
            raise ActionCodec2Error(f"prompt is {show(prompt)}; it must be a function of an item.")
        if getattr(tokenizer, "eos_token_id", None) is None:
            raise ActionCodec2Error("The tokenizer has no eos_token to end a row with; set one.")
        self._tensors = one_of("return_tensors", return_tensors, ("pt", "np"))
        self.id_map = read_id_map(codec, 0, id_map or IdMap.appended(codec, tokenizer))
        # Trainer saves a collator's `tokenizer` with each checkpoint.
        self.tokenizer, self._prompt, self._max_length = tokenizer, prompt, max_length

    def __call__(self, items: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """`input_ids`, `attention_mask` and `labels`, each (B, L) and padded on the right."""
        if any("input_ids" not in item for item in items):
            raise ActionCodec2Error("An item has no input_ids; take items from a ChunkDataset.")
        return self.id_map.build_labels(
            self._prompts(items),
            [item["input_ids"] for item in items],
            eos_token_id=self.tokenizer.eos_token_id,
            pad_token_id=self.tokenizer.pad_token_id,
            max_length=self._max_length,
            return_tensors=self._tensors,
        )

    def prompts(self, items: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """The prompts alone, for `generate`: `input_ids` and `attention_mask`, padded on the left.

        These items need only the fields that `prompt` reads.
        """
        prompts, pad = self._prompts(items), self.tokenizer.pad_token_id
        lengths = np.array([len(prompt) for prompt in prompts])
        mask = np.arange(lengths.max())[::-1] < lengths[:, None]
        ids = np.full(mask.shape, self.tokenizer.eos_token_id if pad is None else pad, np.int64)
        ids[mask] = np.concatenate(prompts)
        batch = {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
        return as_tensors(batch, self._tensors)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return importable(tuple(super().__reduce_ex__(protocol)))

    def _prompts(self, items: Sequence[Mapping[str, Any]]) -> list[list[int]]:
        if isinstance(items, Mapping) or not len(items):
            raise ActionCodec2Error(f"items is {show(items)}; pass a list of at least one item.")
        prompts = []
        for item in items:
            try:
                prompt = self._prompt(watched := _Watched(item))
            except KeyError as error:
                raise ActionCodec2Error(
                    f"prompt found no {error}, and the item has {list(item)}. {_REMOVED}"
                ) from error
            if dropped := [key for key in images_in(item) if key not in watched.read]:
                raise ActionCodec2Error(
                    f"An item has the image {dropped[0]!r}, and ChunkCollator passes on only ids, "
                    "so the policy would be blind. Use actioncodec2.policy.Policy instead."
                )
            ids = self.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
            prompts.append(as_row("The prompt", ids))
            if not prompts[-1]:
                raise ActionCodec2Error(
                    "A prompt is empty, so nothing predicts its row's first id."
                )
        return prompts
