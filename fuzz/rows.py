"""Rows that are legal, nearly legal and wild, through the decoder and the grammar."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from actioncodec2 import ActionCodec2, ActionCodec2Error
from actioncodec2.arrays import Reals
from actioncodec2.tokens.grammar import Grammar

from .choices import Choices, require
from .subjects import SPACES, fitted, rest

_HORIZONS = (1, 2, 3, 5, 8, 9, 12, 33, 70)
_WILD_IDS = (-1, -100, 2**15, 2**16, 2**31 - 1, 2**31, 2**32, 2**32 + 1, 2**63 - 1, 2**64, -(2**63))
_WILD_STATES = (0.0, 1.0, -3.0, np.pi, 1e-300, 1e6, -1e19, 1e30, np.nan, np.inf)


def _walk(choices: Choices, grammar: Grammar, twin: Grammar | None) -> list[int]:
    """A legal prefix, with the masks checked on the way."""
    state, other = grammar.initial(), None if twin is None else twin.initial()
    packed = np.empty(-(-grammar.vocab_size // 32), np.int32)
    for _ in range(choices.below(40)):
        mask = grammar.mask(state)
        grammar.fill_bitmask(state, packed)
        bits = np.unpackbits(packed.view(np.uint8), bitorder="little")
        require(np.array_equal(bits[: len(mask)], mask), "the packed mask differs")
        if twin is not None and other is not None:
            require(np.array_equal(twin.mask(other), mask), "the backends' masks differ")
        allowed = np.flatnonzero(mask)
        if not len(allowed):
            require(grammar.is_complete(state), "the grammar has a dead end")
            break
        token = int(allowed[choices.below(len(allowed))])
        state = grammar.advance(state, token)
        if twin is not None and other is not None:
            other = twin.advance(other, token)
    return state.tokens


def _spoil(choices: Choices, row: list[int], vocab_size: int) -> None:
    for _ in range(choices.pick((0, 0, 1, 1, 2, 12))):
        at = choices.below(len(row) + 1)
        token = choices.pick(_WILD_IDS) if choices.one_in(8) else choices.below(vocab_size + 2)
        edits: list[list[int]] = [[token], [], row[at : at + 1] * 2, [token, *row[at : at + 1]]]
        row[at : at + 1] = choices.pick(edits)


def _is_legal(grammar: Grammar, row: list[int], complete: bool | None) -> bool:
    state = grammar.initial()
    for token in row:
        allowed = 0 <= token < grammar.vocab_size and grammar.mask(state)[token]
        try:
            state = grammar.advance(state, token)
        except ActionCodec2Error:
            require(not allowed, "advance refuses an id that the mask allows")
            return False
        require(allowed, "advance takes an id that the mask forbids")
    if complete is None and grammar.end_token_id is not None:
        return row[-1:] == [grammar.end_token_id]
    return grammar.is_complete(state) or complete is False


def _decoded(codec: ActionCodec2, row: list[int], options: dict[str, Any]) -> Reals | None:
    with suppress(ActionCodec2Error):
        return codec.decode([row], **options)
    return None


def check_row(
    choices: Choices, codec: ActionCodec2, twin: ActionCodec2 | None, strict: bool = True
) -> bool:
    """Whether one drawn row decodes. `twin` is the same codec on the other backend.

    With `strict`, a legal row must decode; an edited codec may have no valid state to start from.
    """
    horizon, fps = choices.pick(_HORIZONS), codec.codec_fps
    complete = choices.pick((None, True, False))
    budget = 20 + choices.below(20) if choices.one_in(4) else None
    grammars = [
        one.grammar(horizon, fps=fps, max_tokens=budget) for one in (codec, twin) if one is not None
    ]
    start = np.array([rest(codec.action_space), np.zeros(codec.action_space.width)])
    if wild := choices.one_in(6):
        start.flat[choices.below(start.size)] = choices.pick(_WILD_STATES)
    row = _walk(choices, grammars[0], None if twin is None else grammars[1])
    # Among so many ids, a walk seldom draws the one that ends a row.
    if codec.end_token_id not in (None, *row) and choices.one_in(2):
        row.append(codec.vocab_size - 1)
    _spoil(choices, row, codec.vocab_size)
    legal = _is_legal(codec.grammar(horizon, fps=fps), row, complete)

    dtype = choices.pick((codec.engine.definition.dtype, "float64"))
    options = {"horizon": horizon, "complete": complete, "fps": fps, "dtype": dtype}
    options |= {"current_state": start[0], "previous_first_order": start[1]}
    actions = _decoded(codec, row, options)
    if actions is None:
        require(not legal or wild or not strict, f"the legal row {row} is refused")
    else:
        require(legal, f"the illegal row {row} became motion")
        require(actions.shape == (1, horizon, start.shape[1]), "the shape is wrong")
        require(np.isfinite(actions).all(), f"{row} decodes to NaN or infinity")
    if twin is not None:
        other = _decoded(twin, row, options)
        require((other is None) == (actions is None), f"only one backend refuses {row}")
        # A rotation by a huge angle turns the last bit of a sine into any difference at all.
        if other is not None and actions is not None and strict and np.abs(start).max() < 10:
            require(np.allclose(actions, other, 1e-6, 1e-6), f"the backends differ on {row}")
    return actions is not None


def check(data: bytes) -> str:
    """One row for the kernels; one in eight is also given to NumPy."""
    choices = Choices(data)
    index, compare = choices.below(len(SPACES)), choices.one_in(8)
    twin = fitted(index, "numpy") if compare else None
    outcome = "decoded" if check_row(choices, fitted(index, "native"), twin) else "refused"
    return f"{outcome} on both backends" if compare else outcome
