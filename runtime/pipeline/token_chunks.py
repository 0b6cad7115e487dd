"""Episodes <-> anchored chunks of ids, cut so that every frame is in a chunk."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import Integers, Reals, Rows
from ..engine.backends import make_engine
from ..engine.transcoding import decode_rows, encode_chunks
from ..errors import ActionCodec2Error, ChunkError
from ..fitting.recorded import as_recorded, window_start
from ..fitting.windows import HISTORY, WindowBatch
from ..spaces.component import Component, Motion, Start
from ..spaces.linear import Linear
from ..spaces.space import ActionSpace, label
from .token_files import Chunks, Header

if TYPE_CHECKING:
    from ..codec import ActionCodec2
    from ..data.episode import Episode

_BLOCK_VALUES = 1 << 19


class _Stretch(NamedTuple):
    """Some chunks of one episode, with its frames from HISTORY before the first."""

    episode: str
    starts: Integers
    lengths: Integers
    actions: Reals
    states: Reals | None


def _lacks_position(part: Component, header: Header) -> bool:
    """Limits on a running sum are measured from a position, and an increment is none."""
    is_fenced_sum = isinstance(part, Linear) and part._sums and part._needs_state
    return is_fenced_sum and header.anchored_on == "action"


class ChunkCoder:
    """Codes recorded episodes as `fit` and `evaluate` read them, and brings them back."""

    def __init__(self, codec: ActionCodec2, header: Header, threads: int = 1) -> None:
        self._header, self._threads = header, threads
        space, engine = codec.action_space, codec._engine
        parts = space.components
        unplaced = [part for part in parts if _lacks_position(part, header)]
        self.unplaced = [column for part in unplaced for column in part.columns]
        if unplaced:
            free = [as_recorded(part, False) if part in unplaced else part for part in parts]
            definition = replace(engine.definition, space=ActionSpace(free, space.names))
            engine = make_engine(definition, engine.name)
        self._engine, self.width = engine, space.width
        self._recorded = ActionSpace([as_recorded(part, True) for part in parts])
        moving = [part for part in parts if isinstance(part, Motion)]
        self._offsets = [(p, as_recorded(p, True)) for p in moving if p.mode == "offset"]
        self.has_velocity = any(p.order == 2 and p.mode != "acceleration" for p in moving)
        # A position rebuilt from an offset may be too large for float32 to keep the tolerance.
        self.dtype = "float64" if self._offsets else engine.definition.dtype

    def encode(self, episodes: Iterable[Episode]) -> Iterator[Chunks]:
        """Blocks of bounded size, however long or short the episodes are."""
        most = max(1, _BLOCK_VALUES // (self._header.horizon * self.width))
        gathered: list[_Stretch] = []
        count = 0
        for episode in episodes:
            for stretch in self._stretches(episode, most):
                gathered.append(stretch)
                count += len(stretch.starts)
                if count >= most:
                    yield self._encoded(gathered)
                    gathered, count = [], 0
        if gathered:
            yield self._encoded(gathered)

    def check(self, episode: Episode | None) -> None:
        if episode is not None and (width := episode.actions.shape[1]) != self.width:
            raise ActionCodec2Error(
                f"Episode {episode.name!r} has {width} columns, and the codec has {self.width}. "
                "Choose the action with --column, or fit a codec on this data."
            )

    def _stretches(self, episode: Episode, most: int) -> Iterator[_Stretch]:
        # A file's name need not be UTF-8, but parquet's text must.
        name = episode.name.encode(errors="backslashreplace").decode()
        actions, header = episode.actions, self._header
        states = episode.states if header.anchored_on == "state" else None
        self.check(episode)
        for first in range(0, len(actions), most * header.stride):
            starts = np.arange(
                first, min(len(actions), first + most * header.stride), header.stride
            )
            lengths = np.minimum(header.horizon, len(actions) - starts)
            frames = np.maximum(np.arange(first - HISTORY, starts[-1] + lengths[-1]), 0)
            own = None if states is None else states[starts]
            yield _Stretch(name, starts, lengths, actions.take(frames, axis=0), own)

    def _encoded(self, stretches: list[_Stretch]) -> Chunks:
        names = [s.episode for s in stretches for _ in range(len(s.starts))]
        starts = np.concatenate([s.starts for s in stretches])
        lengths = np.concatenate([s.lengths for s in stretches])
        frames = np.concatenate([s.actions for s in stretches])
        bases = np.cumsum([0, *(len(s.actions) for s in stretches[:-1])])
        pairs = zip(bases, stretches, strict=True)
        firsts = np.concatenate([base + s.starts - s.starts[0] for base, s in pairs])[:, None]
        known = [s.states for s in stretches if s.states is not None]
        history = frames.take(firsts + np.arange(HISTORY), axis=0)
        before = WindowBatch(
            starts, starts, history, history, np.concatenate(known) if known else None
        )
        ids: Rows = [[] for _ in names]
        chosen = np.arange(len(names))
        try:
            start = window_start(self._recorded, before)
            for length in np.unique(lengths).tolist():
                chosen = np.flatnonzero(lengths == length)
                chunks = frames.take(firsts[chosen] + HISTORY + np.arange(length), axis=0)
                rows = self._rows(chunks, start.select(chosen))
                for at, row in zip(chosen.tolist(), rows, strict=True):
                    ids[at] = row
        except ChunkError as error:
            at = int(chosen[error.chunk])
            raise ActionCodec2Error(
                f"Episode {names[at]!r}, frame {starts[at] + error.frame}, "
                f"{label(self._engine.space, error.column)}: {error.reason}"
            ) from None
        # `decode` refuses this, where a made-up position would clip the motion without a word.
        return Chunks(names, starts, lengths, self._with_unplaced(start, np.nan), ids)

    def _with_unplaced(self, start: Start, value: float) -> Start:
        if start.state is not None:
            start.state[:, self.unplaced] = value
        return start

    def _rows(self, chunks: Reals, start: Start) -> Rows:
        coded = chunks.astype(np.float64) if self._offsets else chunks
        for part, recorded in self._offsets:
            path = recorded._to_trajectory(chunks, start)
            coded[:, :, part.columns] = part._to_actions(path, start)
        return encode_chunks(self._engine, coded, start, self._header.fps, True, self._threads)

    def decode(self, block: Chunks) -> list[Reals]:
        """Each chunk's frames in the recording's own terms: offsets become positions again."""
        engine, fps = self._engine, self._header.fps
        start = self._with_unplaced(block.start, 0.0)
        decoded: dict[int, Reals] = {}
        for length in np.unique(block.frames).tolist():
            chosen = np.flatnonzero(block.frames == length).tolist()
            rows, own = [block.ids[at] for at in chosen], start.select(chosen)
            actions, _ = decode_rows(
                engine, rows, length, None, own, fps, self.dtype, False, self._threads
            )
            for part, recorded in self._offsets:
                path = part._to_trajectory(actions, own)
                actions[:, :, part.columns] = recorded._to_actions(path, own)
            decoded.update(zip(chosen, actions, strict=True))
        return [decoded[at] for at in range(len(block.ids))]
