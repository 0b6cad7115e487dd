"""The class for openpi's `Pi0FASTConfig(fast_model_tokenizer=...)`. Only its sampler needs JAX."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

import numpy as np

from ..adapter.fast import FastAdapter
from ..adapter.fitting import HOST_STEPS
from ..adapter.pi0_layout import Framing, TextTokenizer, state_dim_of, state_option
from ..arrays import Flags, Integers, Reals, as_reals, require_finite
from ..checks import check_fingerprint, optional, show, whole_number
from ..errors import ActionCodec2Error, warn
from ..limits import MAX_COLUMNS

_STATE_BIN_EDGES = np.linspace(-1, 1, 256, endpoint=False)
_TEXT_TOKENIZER = "gs://big_vision/paligemma_tokenizer.model"
# A column of zeros stays 0 if it is added after normalising, and becomes -1 if before.
_PADDING = (0.0, -1.0)


class OpenPiTokenizer:
    """Builds pi0-FAST's training sequences, and reads actions from its output.

    Args:
        max_len: The length of every sequence. One that is longer raises; none is cut.
        text_tokenizer: The model's own, from SentencePiece or transformers. By default it is
            PaliGemma's, from openpi's own cache.
        adapter: A `FastAdapter`, or the folder or Hub repository of a saved one.
        fingerprint: Refuse an adapter with any other.
        action_dim: The data's columns, if the model has more. The rest are padding, cost no ids,
            and are decoded as zeros.
        max_decoding_steps: What the policy will be served with. A row that needs more warns.
    """

    def __init__(
        self,
        max_len: int,
        *,
        text_tokenizer: Any = None,
        adapter: FastAdapter | str | os.PathLike[str],
        fingerprint: str | None = None,
        action_dim: int | None = None,
        max_decoding_steps: int = HOST_STEPS,
    ) -> None:
        self._max_len = whole_number("max_len", max_len, 1, 2**24)
        self._steps = whole_number("max_decoding_steps", max_decoding_steps, 1, 2**24)
        self._width = (
            None if action_dim is None else whole_number("action_dim", action_dim, 1, MAX_COLUMNS)
        )
        if isinstance(adapter, str | os.PathLike):
            adapter = FastAdapter.from_pretrained(adapter)
        # Not isinstance: an adapter loaded as remote code has a class of its own.
        if not hasattr(adapter, "terminator_id"):
            raise ActionCodec2Error(f"adapter is {show(adapter)}; pass a FastAdapter or its path.")
        check_fingerprint(adapter, fingerprint)
        if text_tokenizer is None:
            text_tokenizer = _paligemma_tokenizer()
        self._adapter, self._text = adapter, TextTokenizer(text_tokenizer)
        self._framing = Framing(adapter, self._text)

    @property
    def needs_state(self) -> bool:
        """Whether `extract_actions` needs `state`."""
        return state_dim_of(self._adapter) is not None

    def tokenize(
        self, prompt: str, state: Any, actions: Any = None
    ) -> tuple[Integers, Flags, Integers, Flags]:
        """(tokens, token_mask, ar_mask, loss_mask), each of `max_len`, for one (H, D) chunk."""
        prefix = self._prefix(prompt, state)
        target = [] if actions is None else self._target(actions, state)
        length = len(prefix) + len(target)
        if length > self._max_len:
            raise ActionCodec2Error(
                f"The prompt and state take {len(prefix)} ids and the actions {len(target)}, but "
                f"max_token_len is {self._max_len}. Nothing is cut: raise it to at least {length}, "
                "or use a wider tolerance."
            )
        tokens = np.zeros(self._max_len, np.int64)
        tokens[:length] = prefix + target
        positions = np.arange(self._max_len)
        is_target = (len(prefix) <= positions) & (positions < length)
        return tokens, positions < length, is_target.astype(np.int64), is_target

    def extract_actions(
        self, tokens: Any, action_horizon: int, action_dim: int, state: Any = None
    ) -> Reals:
        """The (H, D) chunk in the model's output, or in a whole sequence. A bad one raises.

        Args:
            state: What `tokenize` was given for this chunk, (S,), if `needs_state`.
        """
        if self.needs_state and state is None:
            raise ActionCodec2Error(
                "This adapter's rows count from the state, which openpi's ExtractFASTActions does "
                'not pass on. Add state=data["state"] to its call of extract_actions.'
            )
        width = self._coded_width(action_dim)
        chunks = self._framing.decode([tokens], action_horizon, width, self._coded_state(state))
        return np.pad(chunks[0], ((0, 0), (0, action_dim - width if self._width else 0)))

    def constraint(self, action_horizon: int, action_dim: int) -> Any:
        """A function that keeps a JAX decoding loop within the grammar. It may be passed to `jit`.

        It takes the next logits (B, 1, V) or (B, V), the output so far (B, steps) and the number of
        ids in that, and returns the logits with -inf for each id that is banned. After a row's
        terminator it allows only `|` and then EOS, at which openpi stops.
        """
        optional("jax", "OpenPiTokenizer.constraint")
        from .jax_loop import constraint_for

        guide = self._framing.guide(action_horizon, self._coded_width(action_dim))
        return constraint_for(guide, self._text.eos)

    def _coded_width(self, action_dim: int) -> int:
        if self._width is None:
            return action_dim
        whole_number("The model's action_dim", action_dim, self._width, MAX_COLUMNS)
        return self._width

    def _coded_state(self, state: Any) -> Reals | None:
        if (width := state_dim_of(self._adapter)) is None:
            return None
        return _unpadded("state", as_reals("state", state), width)

    def _prefix(self, prompt: str, state: Any) -> list[int]:
        if not isinstance(prompt, str):
            raise ActionCodec2Error(f"prompt is {show(prompt)}; it must be a str.")
        values = as_reals("state", state)
        if values.ndim != 1:
            raise ActionCodec2Error(f"state has shape {values.shape}; pass one vector.")
        require_finite("state", values, ("column",))
        bins = " ".join(str(edges - 1) for edges in np.digitize(values, _STATE_BIN_EDGES).tolist())
        task = prompt.lower().strip().replace("_", " ")
        return [self._text.bos, *self._text.encode(f"Task: {task}, State: {bins};\n")]

    def _target(self, actions: Any, state: Any) -> list[int]:
        chunk = as_reals("actions", actions)
        if chunk.ndim != 2:
            raise ActionCodec2Error(f"actions has shape {chunk.shape}; pass (frames, columns).")
        anchored = state_option(self._adapter, self._coded_state(state))
        (row,) = self._adapter(_unpadded("actions", chunk, self._width), **anchored)
        if self._framing.steps_for(row) > self._steps:
            # The length is left out so that Python shows the warning once, not for each chunk.
            warn(
                f"A row needs more than max_decoding_steps={self._steps} ids, so the policy will "
                "learn rows that it can never finish. Raise that here and in openpi's "
                "Pi0FAST.sample_actions, or use a shorter horizon or a wider tolerance."
            )
        return self._framing.wrap(row)


def _unpadded(name: str, values: Reals, width: int | None) -> Reals:
    if width is None or not values.ndim:
        return values
    if values.shape[-1] < width:
        raise ActionCodec2Error(f"{name} has {values.shape[-1]} columns, and needs {width}.")
    for column in range(width, values.shape[-1]):
        if not any((np.abs(values[..., column] - fill) < 1e-3).all() for fill in _PADDING):
            raise ActionCodec2Error(
                f"Column {column} of {name} is not padding, but only the first {width} are coded. "
                "Give action_dim, and fit the adapter, with all of the data's columns."
            )
    return values[..., :width]


def _paligemma_tokenizer() -> Any:
    try:
        download, pieces = map(import_module, ("openpi.shared.download", "sentencepiece"))
    except ImportError as error:
        raise ActionCodec2Error(
            f"With no text_tokenizer, openpi must fetch PaliGemma's ({error}). Run this in "
            "openpi's environment, or pass text_tokenizer."
        ) from error
    path = download.maybe_download(_TEXT_TOKENIZER, gs={"token": "anon"})
    return pieces.SentencePieceProcessor(model_proto=path.read_bytes())
