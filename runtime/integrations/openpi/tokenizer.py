"""A chunk to the sequence that pi0-FAST learns, and its output to a chunk. It is plain NumPy."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

import numpy as np

from ...adapter.fast import FastAdapter
from ...adapter.fitting import HOST_STEPS
from ...adapter.pi0_layout import Framing, Guide, Known, TextTokenizer, state_dim_of, state_option
from ...arrays import Reals, as_reals
from ...checks import check_fingerprint, optional, show, whole_number
from ...errors import ActionCodec2Error, warn
from ...limits import MAX_COLUMNS
from .prompts import Prompts, Tokenized

_TEXT_TOKENIZER = "gs://big_vision/paligemma_tokenizer.model"
# A column of zeros stays 0 if it is added after normalising, and becomes -1 if before.
_PADDING = (0.0, -1.0)


class OpenPiTokenizer:
    """Builds pi0-FAST's training sequences, and reads actions from its output.

    `with_adapter` sets this up. Use it alone only where a checkpoint does not carry its adapter.

    Args:
        max_len: The length of every sequence. One that is longer raises; none is cut.
        text_tokenizer: The model's own, from SentencePiece or transformers. By default it is
            PaliGemma's, from openpi's own cache.
        adapter: A `FastAdapter`, or the folder or Hub repository of a saved one.
        fingerprint: That of the adapter that the policy is trained with. It is required.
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
        self._steps = whole_number("max_decoding_steps", max_decoding_steps, 1, 2**24)
        self._width = (
            None if action_dim is None else whole_number("action_dim", action_dim, 1, MAX_COLUMNS)
        )
        if isinstance(adapter, str | os.PathLike):
            adapter = FastAdapter.from_pretrained(adapter)
        # Not isinstance: an adapter loaded as remote code has a class of its own.
        if not hasattr(adapter, "terminator_id"):
            raise ActionCodec2Error(f"adapter is {show(adapter)}; pass a FastAdapter or its path.")
        if fingerprint is None:
            raise ActionCodec2Error(
                "OpenPiTokenizer has no fingerprint, so a refitted adapter would drive an old "
                "checkpoint with the wrong motion. Train through with_adapter, whose checkpoints "
                "carry their adapter. Or, if this is the adapter that the policy is trained with, "
                f'add "fingerprint": "{adapter.fingerprint}" to fast_model_tokenizer_kwargs.'
            )
        check_fingerprint(adapter, fingerprint)
        text = TextTokenizer(paligemma_tokenizer() if text_tokenizer is None else text_tokenizer)
        self._adapter, self._prompts = adapter, Prompts(max_len, text)
        self._framing = Framing(adapter, text)

    @property
    def needs_state(self) -> bool:
        """Whether `extract_actions` needs `state`."""
        return state_dim_of(self._adapter) is not None

    def tokenize(self, prompt: str, state: Any, actions: Any = None) -> Tokenized:
        """(tokens, token_mask, ar_mask, loss_mask), each of `max_len`, for one (H, D) chunk."""
        prefix = self._prompts.prefix(prompt, state)
        return self._prompts.padded(prefix, [] if actions is None else self._target(actions, state))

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
        if self._adapter.on_cut == "raise" and self._framing.is_unfinished(tokens):
            raise ActionCodec2Error(
                f"The policy reached max_decoding_steps={len(tokens)} before the end of its row. "
                "Stop the robot, and raise that limit in with_adapter, or without it in openpi's "
                "Pi0FAST.sample_actions."
            )
        width = self._coded_width(action_dim)
        chunks = self._framing.decode([tokens], action_horizon, width, self._coded_state(state))
        return np.pad(chunks[0], ((0, 0), (0, action_dim - width if self._width else 0)))

    def constraint(self, action_horizon: int, action_dim: int) -> Any:
        """A function that keeps a JAX decoding loop within the grammar. It may be passed to `jit`.

        It takes the next logits (B, 1, V) or (B, V), the output so far (B, steps) and the number of
        ids in that, and returns the logits with -inf for each id that is banned. It forces
        `Action: `, and after the row's terminator `|` and EOS, at which openpi stops.
        """
        optional("jax", "OpenPiTokenizer.constraint")
        from .jax_constraint import constraint_for

        # A fingerprint does not cover the shape of an adapter whose rows state their own.
        return constraint_for(self.guide(action_horizon, action_dim, "adapter"))

    def guide(self, action_horizon: int, action_dim: int, known: Known) -> Guide:
        """The grammar in the model's ids. It serves the library, and may change."""
        return self._framing.guide(action_horizon, self._coded_width(action_dim), known)

    def _coded_width(self, action_dim: int) -> int:
        if self._width is None:
            return action_dim
        whole_number("The model's action_dim", action_dim, self._width, MAX_COLUMNS)
        return self._width

    def _coded_state(self, state: Any) -> Reals | None:
        if (width := state_dim_of(self._adapter)) is None:
            return None
        return _unpadded("state", as_reals("state", state), width)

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
                "learn rows that it can never finish. Raise that limit where you train and "
                "serve, or use a shorter horizon or a wider tolerance."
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


def from_openpi(module: str, remedy: str = "") -> Any:
    """A module of openpi's environment, which pip cannot install."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ActionCodec2Error(
            f"{module} failed to import ({error}). Run this in openpi's environment{remedy}."
        ) from error


def paligemma_tokenizer() -> Any:
    """From openpi's cache, into which openpi fetches it."""
    remedy = ", or pass text_tokenizer"
    download, pieces = (from_openpi(m, remedy) for m in ("openpi.shared.download", "sentencepiece"))
    path = download.maybe_download(_TEXT_TOKENIZER, gs={"token": "anon"})
    return pieces.SentencePieceProcessor(model_proto=path.read_bytes())
