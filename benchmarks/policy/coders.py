"""The tokenizers that are compared, behind one interface. All code chunks from their anchors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct, idct
from tokenizers import Tokenizer, models, trainers

from actioncodec2 import ActionCodec2, ActionSpace, Linear
from actioncodec2.report import fast

from ..protocol import VOCAB_SIZE, Array, Chunks
from .generating import Grammar
from .task import Demonstrations

Rows = list[list[int]]

# Code points from here on are clear of the surrogates, which tokenizers cannot take.
_FIRST_CHARACTER = 0x10000


class Decoded(NamedTuple):
    actions: Array
    malformed: NDArray[np.bool_]


class Coder(Protocol):
    vocab_size: int
    decodings: tuple[str, ...]
    end_tokens: int  # 0 if rows have one length, so that no end token has to be generated.

    def encode(self, chunks: Chunks) -> Rows: ...
    def grammar(self, max_tokens: int) -> Grammar | None: ...
    def decode(self, rows: Rows, complete: list[bool], anchors: Array, how: str) -> Decoded: ...
    def tokens_to_first_action(self, row: list[int], anchor: Array) -> int: ...


class Codec:
    decodings: tuple[str, ...] = ("whole",)
    end_tokens = 1

    def __init__(
        self,
        data: Demonstrations,
        vocab_size: int = VOCAB_SIZE,
        parse: str = "shortest",
        primitives: str = "step",
    ) -> None:
        tolerance = data.tolerance.tolist()
        part = Linear(
            columns=range(len(tolerance)),
            tolerance=tolerance,
            mode="absolute",
            primitives=primitives,
        )
        states = [episode.states for episode in data.episodes if episode.states is not None]
        self.codec = ActionCodec2(ActionSpace([part])).fit(
            [episode.actions for episode in data.episodes],
            horizon=data.horizon,
            vocab_size=vocab_size,
            states=states or None,
            threads=1,
            progress=False,
        )
        self.vocab_size, self._horizon, self._parse = self.codec.vocab_size, data.horizon, parse

    def encode(self, chunks: Chunks) -> Rows:
        return self.codec.encode(chunks.actions, chunks.anchors, parse=self._parse)

    def grammar(self, max_tokens: int) -> Grammar:
        return self.codec.grammar(self._horizon, max_tokens=max_tokens)

    def decode(self, rows: Rows, complete: list[bool], anchors: Array, how: str) -> Decoded:
        """A row that is not valid raises. One that ran into the limit counts as malformed."""
        actions = self.codec.decode(rows, self._horizon, anchors, complete=complete)
        return Decoded(actions, ~np.array(complete))

    def tokens_to_first_action(self, row: list[int], anchor: Array) -> int:
        stream = self.codec.stream(self._horizon, current_state=anchor)
        return next((n for n, token in enumerate(row, 1) if len(stream.push(token))), len(row) + 1)


class Fast:
    """FAST with the advantages of `actioncodec2.report.fast`, at the first-order codec's RMSE."""

    decodings: tuple[str, ...] = ("shipped", "padded")
    end_tokens = 1

    def __init__(self, data: Demonstrations) -> None:
        chunks, self._tolerance = data.chunks, data.tolerance
        self._shape = chunks.actions.shape[1:]
        actions, anchors = chunks.actions[::7], chunks.anchors[::7]
        rmse = np.sqrt(np.square(Codec(data).codec.measure_error(actions, anchors)).mean())
        self._scale = fast.scale_for_rmse(fast.anchored(actions, anchors, data.tolerance), rmse)
        self._alphabet = np.unique(self._integers(chunks))
        self._bpe = Tokenizer(models.BPE())
        trainer = trainers.BpeTrainer(vocab_size=VOCAB_SIZE, min_frequency=2, show_progress=False)
        self._bpe.train_from_iterator(self._texts(chunks), trainer)
        self.vocab_size: int = self._bpe.get_vocab_size()
        self._coefficients = [
            self._alphabet[[ord(c) - _FIRST_CHARACTER for c in str(self._bpe.id_to_token(token))]]
            for token in range(self.vocab_size)
        ]

    def _integers(self, chunks: Chunks) -> NDArray[np.int64]:
        offsets = fast.anchored(chunks.actions, chunks.anchors, self._tolerance)
        rounded = np.rint(dct(offsets, axis=1, norm="ortho") * self._scale)
        return np.asarray(rounded, np.int64).reshape(len(chunks), -1)

    def _texts(self, chunks: Chunks) -> list[str]:
        ranks = np.searchsorted(self._alphabet[:-1], self._integers(chunks))
        return [
            row.tobytes().decode("utf-32-le") for row in (ranks + _FIRST_CHARACTER).astype("<u4")
        ]

    def encode(self, chunks: Chunks) -> Rows:
        return [self._bpe.encode(text).ids for text in self._texts(chunks)]

    def grammar(self, max_tokens: int) -> None:
        return None

    def decode(self, rows: Rows, complete: list[bool], anchors: Array, how: str) -> Decoded:
        """A row with too many or too few coefficients is zeros as shipped, or padded or cut."""
        spectra = np.zeros((len(rows), np.prod(self._shape)))
        malformed = np.zeros(len(rows), bool)
        for index, (spectrum, row) in enumerate(zip(spectra, rows, strict=True)):
            values = np.concatenate([[], *(self._coefficients[token] for token in row)])
            malformed[index] = len(values) != len(spectrum)
            if how == "padded" or not malformed[index]:
                spectrum[: len(values)] = values[: len(spectrum)]
        offsets = idct(spectra.reshape(-1, *self._shape) / self._scale, axis=1, norm="ortho")
        return Decoded(anchors[:, None] + offsets * self._tolerance, malformed)

    def tokens_to_first_action(self, row: list[int], anchor: Array) -> int:
        return len(row) + 1


class Bins:
    """One token a value, frame by frame, in 256 bins over each column's training offsets."""

    vocab_size = 256
    decodings: tuple[str, ...] = ("whole",)
    end_tokens = 0

    def __init__(self, data: Demonstrations) -> None:
        offsets = data.chunks.actions - data.chunks.anchors[:, None]
        self._shape, self._size = offsets.shape[1:], offsets[0].size
        self._low, span = offsets.min(axis=(0, 1)), np.ptp(offsets, axis=(0, 1))
        # A column that moves less than a tolerance gains nothing from finer bins.
        self._step = np.maximum(span, data.tolerance) / (self.vocab_size - 1)

    def encode(self, chunks: Chunks) -> Rows:
        bins = np.rint((chunks.actions - chunks.anchors[:, None] - self._low) / self._step)
        rows: Rows = bins.clip(0, self.vocab_size - 1).astype(int).reshape(len(chunks), -1).tolist()
        return rows

    def grammar(self, max_tokens: int) -> Grammar:
        return _FixedLength(self._size)

    def decode(self, rows: Rows, complete: list[bool], anchors: Array, how: str) -> Decoded:
        offsets = self._low + np.reshape(rows, (-1, *self._shape)) * self._step
        return Decoded(anchors[:, None] + offsets, ~np.array(complete))

    def tokens_to_first_action(self, row: list[int], anchor: Array) -> int:
        return len(anchor)


class _FixedLength:
    """A grammar whose state is the number of ids that are still due."""

    def __init__(self, length: int) -> None:
        self._length = length

    def initial(self) -> int:
        return self._length

    def mask(self, state: int) -> NDArray[np.bool_]:
        return np.full(Bins.vocab_size, state > 0)

    def advance(self, state: int, token: int) -> int:
        return state - 1

    def is_complete(self, state: int) -> bool:
        return state == 0

    def is_truncated(self, state: int) -> bool:
        return False


CODERS: dict[str, Callable[[Demonstrations], Coder]] = {
    "first-order": Codec,
    "waypoint": partial(Codec, primitives="waypoint"),
    "fast": Fast,
    "bins": Bins,
    "merge": partial(Codec, parse="merge"),
    "vocab-256": partial(Codec, vocab_size=256),
}
