"""The FAST baseline (Pertsch et al., 2025), given every advantage.

FAST takes an orthonormal DCT-II over time, multiplies by a scale, rounds, and runs BPE over the
integers, lowest frequency first. This version differs from the published one only in its favour:

- chunks are measured from their anchor and in tolerances, so no column dominates the error;
- BPE sees one character per integer and never splits, where the published one splits bytes;
- only the integers seen in training take up an id, and any other still costs just one token;
- the scale is chosen on the very chunks that are scored.

It measures row lengths and errors, and is not a tokenizer to train a policy with. Every `chunks`
here is (B, T, D), as `anchored` returns it. SciPy and tokenizers are imported on first use.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arrays import Floats, Rows, require_finite
from ..checks import optional, positive_number
from ..errors import ActionCodec2Error
from ..fitting.settings import VOCAB_SIZE

_JOB = "The FAST baseline"
_SCALE_LIMITS = (1e-6, 1e6)
_SCALE_PRECISION = 1e-4
# Code points from here on are clear of the surrogates, which tokenizers cannot take.
_UNSEEN = 0x10000


def anchored(actions: ArrayLike, anchors: ArrayLike, tolerance: ArrayLike) -> Floats:
    """Absolute actions (B, T, D) as distances from their anchors (B, D), in tolerances (D,)."""
    offsets = np.asarray(actions, np.float64) - np.asarray(anchors, np.float64)[:, None]
    return offsets / np.asarray(tolerance, np.float64)


def errors(chunks: Floats, scale: float) -> Floats:
    """Decoded minus original values (B, T, D), in tolerances. BPE is lossless, so takes no part."""
    return _errors(_spectra(chunks), scale)


def scale_for_rmse(chunks: Floats, rmse: float) -> float:
    """The scale at which FAST's RMSE falls to `rmse` tolerances."""
    spectra = _spectra(chunks)

    def is_enough(scale: float) -> bool:
        # An orthonormal transform keeps squared error, so there is no need to invert it.
        return math.sqrt(np.square(_spectral_errors(spectra, scale)).mean()) <= rmse

    return least_scale(is_enough, f"an RMSE of {rmse} tolerances")


def scale_for_tolerance(chunks: Floats, share: float = 0.99) -> float:
    """The scale at which `share` of the chunks come to lie wholly within the tolerance."""
    spectra = _spectra(chunks)

    def is_enough(scale: float) -> bool:
        worst = np.abs(_errors(spectra, scale)).max(axis=(1, 2))
        return bool(np.mean(worst <= 1) >= share)

    return least_scale(is_enough, f"a share of {share} of the chunks within tolerance")


def row_lengths(
    training: Floats | list[Floats],
    chunks: Floats | list[Floats],
    scale: float,
    vocab_size: int,
    merges: int = 0,
) -> NDArray[np.int64]:
    """The lengths (B,) of `rows`."""
    return np.array(list(map(len, rows(training, chunks, scale, vocab_size, merges))), np.int64)


def rows(
    training: Floats | list[Floats],
    chunks: Floats | list[Floats],
    scale: float,
    vocab_size: int,
    merges: int = 0,
) -> Rows:
    """The ids of each of `chunks`, under a vocabulary trained on `training`.

    Chunks of several lengths are given as a list of arrays. FAST has an id for each integer that it
    sees, and those may fill a small vocabulary. So it grows, up to the usual size, until there is
    room for that many `merges`.
    """
    tokenizers = optional("tokenizers", _JOB, "'tokenizers<1'")
    training_integers, integers = (
        [_integers(group, scale) for group in (given if isinstance(given, list) else [given])]
        for given in (training, chunks)
    )
    alphabet = np.unique(np.concatenate([group.ravel() for group in training_integers]))
    if merges:
        vocab_size = max(vocab_size, min(VOCAB_SIZE, len(alphabet) + merges))
    if len(alphabet) > vocab_size:
        raise ActionCodec2Error(
            f"FAST at scale {scale:.4g} needs {len(alphabet)} ids for single coefficients, but "
            f"vocab_size is {vocab_size}. Raise vocab_size or the tolerance."
        )
    # Without an id for unseen integers, tokenizers would drop them. That id is not charged.
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token=chr(_UNSEEN)))
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=vocab_size + 1,
        min_frequency=2,
        initial_alphabet=[chr(_UNSEEN)],
        show_progress=False,
    )
    bpe.train_from_iterator(_texts(training_integers, alphabet), trainer)
    return [bpe.encode(text).ids for text in _texts(integers, alphabet)]


def _spectra(chunks: Floats) -> Floats:
    chunks = np.asarray(chunks, np.float64)
    if chunks.ndim != 3 or chunks.size == 0:
        raise ActionCodec2Error(
            f"FAST was given chunks of shape {chunks.shape}. Pass (B, T, D), none of them 0."
        )
    require_finite("FAST's input", chunks, ("chunk", "frame", "column"))
    return np.asarray(optional("scipy.fft", _JOB).dct(chunks, axis=1, norm="ortho"))


def _rounded(spectra: Floats, scale: float) -> Floats:
    return np.asarray(np.rint(spectra * positive_number("FAST's scale", scale)))


def _spectral_errors(spectra: Floats, scale: float) -> Floats:
    return np.asarray(_rounded(spectra, scale) / scale - spectra)


def _errors(spectra: Floats, scale: float) -> Floats:
    inverse = optional("scipy.fft", _JOB).idct
    return np.asarray(inverse(_spectral_errors(spectra, scale), axis=1, norm="ortho"))


def _integers(chunks: Floats, scale: float) -> NDArray[np.int64]:
    """(B, T * D): every column's lowest frequency, then every column's next one, and so on."""
    return _rounded(_spectra(chunks), scale).astype(np.int64).reshape(len(chunks), -1)


def _texts(groups: list[NDArray[np.int64]], alphabet: NDArray[np.int64]) -> Iterator[str]:
    for row in chain.from_iterable(groups):
        rank = np.searchsorted(alphabet, row).clip(max=len(alphabet) - 1)
        points = np.where(alphabet[rank] == row, _UNSEEN + 1 + rank, _UNSEEN)
        yield points.astype("<u4").tobytes().decode("utf-32-le")


def least_scale(is_enough: Callable[[float], bool], goal: str) -> float:
    """A scale that is enough, next to a smaller one that is not (or the smallest of all)."""
    low, high = _SCALE_LIMITS
    if not is_enough(high):
        raise ActionCodec2Error(
            f"FAST does not reach {goal} at any scale up to {high:g}. Ask for less."
        )
    while high > low * (1 + _SCALE_PRECISION):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high
