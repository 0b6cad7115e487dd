"""FAST as its users run it: byte-level BPE behind `PreTrainedTokenizerFast`, a call per chunk.

This is the one to time. For token counts, `actioncodec2.report.fast` is the stronger baseline.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct, idct
from tokenizers import ByteLevelBPETokenizer
from tokenizers.trainers import BpeTrainer
from transformers import PreTrainedTokenizerFast

from .protocol import Array

DEFAULT_SCALE = 10.0


@dataclass(frozen=True)
class ShippedFast:
    """Works on (B, T, D) chunks, normalised so that a column's q01-q99 range is 2 wide."""

    tokenizer: PreTrainedTokenizerFast
    scale: float
    lowest: int  # The coefficient that character 0 stands for; FAST clips anything lower.

    @classmethod
    def fit(cls, chunks: Array, vocab_size: int, scale: float = DEFAULT_SCALE) -> ShippedFast:
        integers = _integers(chunks, scale)
        lowest, highest = int(integers.min()), int(integers.max())
        trainer = BpeTrainer(
            vocab_size=vocab_size,
            min_frequency=2,
            initial_alphabet=[chr(point) for point in range(highest - lowest + 1)],
            max_token_length=10_000,
            show_progress=False,
        )
        bpe = ByteLevelBPETokenizer()._tokenizer  # noqa: SLF001
        bpe.train_from_iterator((_text(row) for row in integers - lowest), trainer)
        wrapped = PreTrainedTokenizerFast(tokenizer_object=bpe, clean_up_tokenization_spaces=False)
        return cls(wrapped, scale, lowest)

    def encode(self, chunks: Array) -> list[list[int]]:
        points = np.maximum(_integers(chunks, self.scale) - self.lowest, 0)
        return [self.tokenizer(_text(row))["input_ids"] for row in points]

    def decode(self, rows: Sequence[list[int]], horizon: int, width: int) -> Array:
        """(B, horizon, width). A row of the wrong length becomes zeros, as it does in FAST."""
        chunks = np.zeros((len(rows), horizon, width))
        for chunk, row in zip(chunks, rows, strict=True):
            integers = np.array(list(map(ord, self.tokenizer.decode(row)))) + self.lowest
            if integers.size == chunk.size:
                chunk[:] = idct(integers.reshape(chunk.shape) / self.scale, axis=0, norm="ortho")
        return chunks


def _integers(chunks: Array, scale: float) -> NDArray[np.int64]:
    spectra = dct(chunks, axis=1, norm="ortho")
    return np.asarray(np.rint(spectra * scale), np.int64).reshape(len(chunks), -1)


def _text(points: NDArray[np.int64]) -> str:
    return "".join(map(chr, points.tolist()))
