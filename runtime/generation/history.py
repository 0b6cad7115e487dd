"""What a logits processor remembers of the sequences that it has seen, by their hashes."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence

from ..errors import ActionCodec2Error, warn
from .constraint import Span

_REMEMBERED = 4096
# In place of a prompt's length: the row had ended before generation began.
_STALE = -1


def _remember(table: OrderedDict[int, int], ids: Sequence[int], value: int) -> None:
    table[key := hash(tuple(ids))] = value
    table.move_to_end(key)
    if len(table) > _REMEMBERED:
        table.popitem(last=False)


class History:
    """Only the most recent sequences are kept."""

    def __init__(self) -> None:
        # The sequences whose last id was forced on the policy. Later calls leave them.
        self._overridden: OrderedDict[int, int] = OrderedDict()
        # The `prompt_length` with which each sequence's generation began.
        self._prompts: OrderedDict[int, int] = OrderedDict()

    def note_override(self, ids: list[int]) -> None:
        _remember(self._overridden, ids, 0)

    def first_override(self, ids: list[int], places: range) -> int | None:
        """The first of these places whose id the policy did not choose."""
        forced = (at for at in places if hash(tuple(ids[: at + 1])) in self._overridden)
        return next(forced, None) if self._overridden else None

    def note_call(self, ids: list[int], prompt_length: int, span: Span | None) -> None:
        began = self._prompts.get(hash(tuple(ids[:-1]))) if len(ids) > prompt_length else None
        if began is None:
            began = _STALE if span and span.ended else prompt_length
            if began == _STALE:
                warn(
                    f"Generation begins with {len(ids)} ids, but by prompt_length={prompt_length} "
                    "its row has already ended. Set prompt_length for each new prompt."
                )
        _remember(self._prompts, ids, began)

    def check_prompt(self, ids: list[int], prompt_length: int) -> None:
        """Refuse to read a sequence from another place than the one it was generated from."""
        began = self._prompts.get(hash(tuple(ids[:-1])), prompt_length)
        if began != prompt_length:
            fault = "ended inside the prompt" if began == _STALE else f"began at {began}"
            raise ActionCodec2Error(
                f"it {fault}, and prompt_length is {prompt_length}. Set that to the width of "
                "input_ids before generate, and leave it until the output is decoded."
            )
