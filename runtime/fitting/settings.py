"""What a fit is asked to do."""

from __future__ import annotations

from ..arrays import thread_count
from ..checks import positive_number, whole_number
from ..engine.arguments import read_clock
from ..errors import ActionCodec2Error
from ..limits import MAX_HORIZON, MAX_VOCAB_SIZE
from ..windows.cutting import usual_stride

VOCAB_SIZE, MAX_MEMORY = 2048, 256 * 2**20
# However little the data, fewer merges than these leave rows too long to learn or to stream.
_LEAST_MERGES = 384


class FitSettings:
    """The arguments of `ActionCodec2.fit`, checked, with their defaults filled in."""

    def __init__(
        self,
        fps: float | None,
        horizon: int | None,
        vocab_size: int | None,
        backend: str,
        *,
        codec_fps: float | None = None,
        stride: int | None = None,
        max_memory: int = MAX_MEMORY,
        seed: int = 0,
        threads: int | None = None,
        progress: bool = False,
        sharers: int = 1,
    ) -> None:
        self.fps = None if fps is None else positive_number("fps", fps)
        if horizon is None and self.fps is None:
            raise ActionCodec2Error("fit needs horizon=, the frames in a chunk, or fps=.")
        frames = max(1, round(self.fps or 0)) if horizon is None else horizon
        self.horizon = whole_number("horizon", frames, 1, MAX_HORIZON)
        read_clock(codec_fps, self.horizon, self.fps)
        stride = usual_stride(self.horizon) if stride is None else stride
        self.stride = whole_number("stride", stride, 1, 2**31)
        self._is_sized_by_data = vocab_size is None
        most_ids = VOCAB_SIZE if vocab_size is None else vocab_size
        self.vocab_size = whole_number("vocab_size", most_ids, 1, MAX_VOCAB_SIZE)
        self.max_memory = whole_number("max_memory, in bytes,", max_memory, 2**20, 2**62)
        self.seed, self.threads = whole_number("seed", seed, 0, 2**64), thread_count(threads)
        self.codec_fps, self.backend, self.progress = codec_fps, backend, progress
        # How many robots' samples must fit in `max_memory` together.
        self.sharers = sharers
        # The codec's frames for each of the data's.
        self.ratio = codec_fps / self.fps if codec_fps and self.fps else 1

    def merges(self, atoms: int, frames: int) -> int:
        """How many to learn beside these `atoms`, from data of so many `frames`.

        A policy cannot learn an id that its data hardly shows. So unless a size was asked for,
        there is one merge for each chunk that the data holds without overlap.
        """
        room = self.vocab_size - atoms
        shown = max(_LEAST_MERGES, frames // self.horizon)
        return min(room, shown) if self._is_sized_by_data else room
