"""The other tokenizers. Each gets its own version of the kit's aids."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import dct, idct
from tokenizers import Tokenizer, models, trainers
from torch import Tensor, nn

from actioncodec2 import ActionCodec2
from actioncodec2.arrays import Floats
from actioncodec2.policy.action_module import RowModule
from actioncodec2.policy.rules import Rules
from actioncodec2.report import fast
from actioncodec2.spaces.component import Start
from actioncodec2.training.aids import network
from actioncodec2.training.pose import Pose

from ..protocol import Array, Chunks
from .coders import UNSCALED, Decoded, Rows, Scales, origins, row_module, snapped
from .grammars import Counted

# Code points from here on are clear of the surrogates, which tokenizers cannot take.
_FIRST_CHARACTER = 0x10000
# How many of a token's first values its features hold.
_SEEN = 16


class Fast:
    """FAST with the advantages of `actioncodec2.report.fast`, at `scale` or the codec's RMSE.

    If its chunks do not count from the robot's state, `pose` is what tells it of that state.
    """

    end_tokens = 1

    def __init__(
        self,
        codec: ActionCodec2,
        chunks: Chunks,
        vocab_size: int,
        padded: bool,
        scale: float | None = None,
        pose: Pose | None = None,
    ) -> None:
        self._space, self._shape, self._padded = (
            codec.action_space,
            chunks.actions.shape[1:],
            padded,
        )
        every = slice(None, None, len(chunks) // 500 + 1)
        some = Chunks(chunks.actions[every], chunks.anchors[every])
        wanted = np.square(codec.measure_error(some.actions, some.anchors)).mean()
        spectra, start = self._spectra(some), Start(some.anchors.astype(np.float64))

        def is_enough(scale: float) -> bool:
            back = self._actions(np.rint(spectra * scale) / scale, some.anchors)
            return bool(np.square(self._space.errors(some.actions, back, start)).mean() <= wanted)

        self._scale = scale or fast.least_scale(is_enough, "the codec's RMSE")
        self._pose = pose or Pose(codec)
        # The tolerances that a chunk's mean lies from the state, for each unit of its first value.
        self._mean_move = 0.0 if pose else 1 / (self._scale * self._shape[0] ** 0.5)
        self._alphabet = np.unique(self._integers(chunks))
        if len(self._alphabet) >= vocab_size:
            raise SystemExit(
                f"FAST needs {len(self._alphabet)} ids before any merge, and vocab_size is "
                f"{vocab_size}. Raise it, or the coarseness."
            )
        self._bpe = Tokenizer(models.BPE())
        trainer = trainers.BpeTrainer(vocab_size=vocab_size, min_frequency=2, show_progress=False)
        self._bpe.train_from_iterator(self._texts(chunks), trainer)
        self.vocab_size: int = self._bpe.get_vocab_size()
        self._coefficients = [
            self._alphabet[[ord(c) - _FIRST_CHARACTER for c in str(self._bpe.id_to_token(token))]]
            for token in range(self.vocab_size)
        ]

    def _spectra(self, chunks: Chunks) -> Array:
        offsets = (chunks.actions - origins(self._space, chunks.anchors)) / self._space.tolerances
        return np.asarray(dct(offsets, axis=1, norm="ortho"))

    def _actions(self, spectra: Array, anchors: Array) -> Array:
        offsets = idct(spectra, axis=1, norm="ortho") * self._space.tolerances
        return snapped(self._space, origins(self._space, anchors) + offsets)

    def _integers(self, chunks: Chunks) -> NDArray[np.int64]:
        rounded = np.rint(self._spectra(chunks) * self._scale)
        return np.asarray(rounded, np.int64).reshape(len(chunks), -1)

    def _texts(self, chunks: Chunks) -> list[str]:
        middles = (self._alphabet[:-1] + self._alphabet[1:]) / 2
        ranks = np.searchsorted(middles, self._integers(chunks))
        return [
            row.tobytes().decode("utf-32-le") for row in (ranks + _FIRST_CHARACTER).astype("<u4")
        ]

    def encode(self, chunks: Chunks) -> Rows:
        return [self._bpe.encode(text).ids for text in self._texts(chunks)]

    def decode(self, rows: Rows, complete: list[bool], anchors: Array) -> Decoded:
        """A row with too many or too few coefficients is padded or cut, or else all zeros."""
        spectra = np.zeros((len(rows), np.prod(self._shape)))
        malformed = np.zeros(len(rows), bool)
        for index, (spectrum, row) in enumerate(zip(spectra, rows, strict=True)):
            values = np.concatenate([[], *(self._coefficients[token] for token in row)])
            malformed[index] = len(values) != len(spectrum)
            if self._padded or not malformed[index]:
                spectrum[: len(values)] = values[: len(spectrum)]
        spectra = spectra.reshape(-1, *self._shape) / self._scale
        return Decoded(self._actions(spectra, anchors), malformed)

    def tokens_to_first_action(self, row: list[int], anchor: Array) -> int:
        return len(row) + 1

    def action_module(
        self, width: int, max_tokens: int, scales: Scales = UNSCALED, decoder_state: bool = True
    ) -> RowModule:
        state = ValueState(self._coefficients, self._shape, self._pose, self._mean_move)
        grammar = Counted(self.vocab_size, 0, max_tokens)
        rules = Rules(grammar, state if decoder_state else None, max_tokens)
        aids = ValueAids(self._coefficients, self._shape, width)
        return row_module(rules, self.vocab_size, aids, width, scales)


class Bins:
    """One token a value, frame by frame, in 256 bins over each column's training offsets."""

    vocab_size = 256
    end_tokens = 0

    def __init__(self, codec: ActionCodec2, chunks: Chunks) -> None:
        self._space, self._pose = codec.action_space, Pose(codec)
        offsets = chunks.actions - origins(self._space, chunks.anchors)
        self._shape, self._size = offsets.shape[1:], offsets[0].size
        self._low, span = offsets.min(axis=(0, 1)), np.ptp(offsets, axis=(0, 1))
        # A column that moves less than a tolerance gains nothing from finer bins.
        self._step = np.maximum(span, self._space.tolerances) / (self.vocab_size - 1)

    def encode(self, chunks: Chunks) -> Rows:
        offsets = chunks.actions - origins(self._space, chunks.anchors)
        bins = np.rint((offsets - self._low) / self._step)
        rows: Rows = bins.clip(0, self.vocab_size - 1).astype(int).reshape(len(chunks), -1).tolist()
        return rows

    def decode(self, rows: Rows, complete: list[bool], anchors: Array) -> Decoded:
        offsets = self._low + np.reshape(rows, (-1, *self._shape)) * self._step
        actions = snapped(self._space, origins(self._space, anchors) + offsets)
        return Decoded(actions, ~np.array(complete))

    def tokens_to_first_action(self, row: list[int], anchor: Array) -> int:
        return len(anchor)

    def action_module(
        self, width: int, max_tokens: int, scales: Scales = UNSCALED, decoder_state: bool = True
    ) -> RowModule:
        values = list((np.arange(self.vocab_size)[:, None] - self.vocab_size // 2) / 4)
        state = ValueState(values, self._shape, self._pose, 0.0) if decoder_state else None
        rules = Rules(Counted(self.vocab_size, self._size, self._size), state, self._size)
        aids = ValueAids(values, self._shape, width)
        return row_module(rules, self.vocab_size, aids, width, scales)


class ValueState:
    """`DecoderState` for ids that each add some values to a (T, D) table, line by line.

    A state gives the line and column of the next value, and the table's first two lines, which for
    FAST are each column's mean and slope. It ends in the `pose` after a move of `gain` tolerances
    for each unit in the first line.
    """

    def __init__(self, values: list[Any], shape: tuple[int, ...], pose: Pose, gain: float) -> None:
        self._pose, self._gain = pose, gain
        self._lines, self._width = shape
        self._kept = 2 * self._width
        # One more id, which -1 indexes, holds nothing.
        self._lengths = np.array([*map(len, values), 0])
        self._values = np.zeros((len(self._lengths), self._kept + 1))
        for line, own in zip(self._values, values, strict=False):
            line[: min(len(own), self._kept)] = own[: self._kept]
        self.size = self.step(self.start(1, np.zeros(self._width)), np.array([-1])).shape[1]

    def __call__(self, ids: Any, current_state: Any) -> NDArray[np.float32]:
        place, places = self.start(len(ids), current_state), []
        for column in np.asarray(ids).T:
            self._move(place, column)
            places.append(place.copy())
        return self._described(np.stack(places, axis=1))

    def start(self, batch: int, current_state: Any) -> Floats:
        """The count of values so far, the first of them, and the pose's origins."""
        origins = self._pose.origins(current_state, batch)
        return np.hstack([np.zeros((batch, 1 + self._kept)), origins])

    def step(self, places: Floats, ids: Any) -> NDArray[np.float32]:
        self._move(places, ids)
        return self._described(places)

    def _move(self, places: Floats, ids: Any) -> None:
        within = np.arange(self._kept) - places[:, :1].astype(int)
        places[:, 1 : 1 + self._kept] += self._values[ids[:, None], np.maximum(within, -1)]
        places[:, 0] += self._lengths[ids]

    def _described(self, places: Floats) -> NDArray[np.float32]:
        line, column = np.divmod(places[..., :1].astype(int), self._width)
        left = self._lines * self._width - places[..., :1]
        kept, origins = places[..., 1 : 1 + self._kept], places[..., 1 + self._kept :]
        turn, values = column == np.arange(self._width), np.arcsinh(kept / 8)
        pose = self._pose(origins, self._gain * kept[..., : self._width])
        own = (values.reshape(*turn.shape[:-1], 2, -1) * turn[..., None, :]).sum(axis=-1)
        count = [line == np.arange(10), line / self._lines, left <= 0, np.arcsinh(left) / 4]
        return np.concatenate([*count, turn, values, own, pose], axis=-1, dtype=np.float32)


class ValueAids(nn.Module):
    """`ModelAids` for such ids. An id's features are its first values, and how many it has."""

    features: Tensor

    def __init__(self, values: list[Any], shape: tuple[int, ...], width: int) -> None:
        super().__init__()
        first = np.array([np.pad(own[:_SEEN], (0, _SEEN - len(own[:_SEEN]))) for own in values])
        count = np.array([[len(own)] for own in values])
        size = 4 * np.arcsinh(first / 32)
        views = [size, np.abs(size), np.tanh(first), np.arange(_SEEN) < count, np.log(count) / 2]
        views.append(count % shape[1] == np.arange(shape[1]))
        features = torch.from_numpy(np.hstack(views, dtype=np.float32))
        self.register_buffer("features", features[:, features.any(0)])
        self.inputs, self.outputs = (network(self.features.shape[1], width) for _ in range(2))

    def embeddings(self) -> Any:
        return self.inputs(self.features)

    def output_weights(self) -> Any:
        return self.outputs(self.features)
