"""Episodes <-> anchored chunks of ids, cut so that every frame is in a chunk."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from ..arrays import Reals
from ..codec import ActionCodec2
from ..data.episode import Episode
from ..spaces.component import Start
from ..spaces.episodes import Recording
from ..windows.accelerations import needs_gained_speed, steps_before
from ..windows.cutting import Run, batches_of
from ..windows.window_coder import WindowCoder, unplaced_parts
from .parquet import Chunks, Header

_BLOCK_VALUES = 1 << 19


class ChunkCoder:
    """Codes recorded episodes as `fit` and `evaluate` read them, and brings them back."""

    def __init__(self, codec: ActionCodec2, header: Header, threads: int = 1) -> None:
        definition, self._header = codec.engine.definition, header
        parts = unplaced_parts(definition.space, header.anchored_on == "state")
        parts = [part for part in parts if part.needs_state]
        self.unplaced = [column for part in parts for column in part.columns]
        self._coder = coder = WindowCoder(definition, codec.backend, parts, header.fps, threads)
        self.width, self.has_velocity = coder.space.width, coder.has_velocity
        self.gains_speed = any(map(needs_gained_speed, definition.space.moving))
        # A position rebuilt from an offset may be too large for float32 to keep the tolerance.
        self.dtype = "float64" if coder.offsets else definition.dtype

    def encode(self, episodes: Iterable[Episode]) -> Iterator[Chunks]:
        """Blocks of bounded size, however long or short the episodes are."""
        most = max(1, _BLOCK_VALUES // (self._header.horizon * self.width))
        names: list[str] = []
        runs: list[Run] = []
        count = 0
        self._coder.names = names
        for episode in episodes:
            # A file's name need not be UTF-8, but parquet's text must.
            names.append(episode.name.encode(errors="backslashreplace").decode())
            for run in self._runs(len(names) - 1, episode, most):
                runs.append(run)
                count += len(run.starts)
                if count >= most:
                    yield self._encoded(runs)
                    runs, count = [], 0
        if runs:
            yield self._encoded(runs)

    def _runs(self, number: int, episode: Episode, most: int) -> Iterator[Run]:
        header, frames = self._header, len(episode.actions)
        both = Recording(episode.actions, episode.states if header.anchored_on == "state" else None)
        steps = steps_before(self._coder.definition.space, both)
        starts = np.arange(0, frames, header.stride)
        whole = int(np.count_nonzero(starts + header.horizon <= frames))
        for first in range(0, whole, most):
            yield Run.of(
                number, both, steps, starts[first : min(first + most, whole)], header.horizon
            )
        for at in range(whole, len(starts)):
            yield Run.of(number, both, steps, starts[at : at + 1], frames - int(starts[at]))

    def _encoded(self, runs: list[Run]) -> Chunks:
        batches = list(batches_of(sorted(runs, key=lambda run: run.length)))
        _, starts, rows = zip(*map(self._coder.rows, batches), strict=True)
        places = [
            (b.episodes, b.starts, np.full_like(b.starts, b.actions.shape[1])) for b in batches
        ]
        numbers, firsts, lengths = np.concatenate(places, axis=1)
        order, ids = np.lexsort((firsts, numbers)), [row for some in rows for row in some]
        sides = zip(*starts, strict=True)
        start = Start(*(None if side[0] is None else np.concatenate(side)[order] for side in sides))
        names = [self._coder.names[number] for number in numbers[order].tolist()]
        # `decode` refuses NaN, where a made-up position would clip the motion without a word.
        start = self._with_unplaced(start, np.nan)
        return Chunks(names, firsts[order], lengths[order], start, [ids[at] for at in order])

    def _with_unplaced(self, start: Start, value: float) -> Start:
        if start.state is not None:
            start.state[:, self.unplaced] = value
        return start

    def decode(self, block: Chunks) -> list[Reals]:
        """Each chunk's frames in the recording's own terms: offsets become positions again."""
        start = self._with_unplaced(block.start, 0.0)
        decoded: dict[int, Reals] = {}
        for length in np.unique(block.frames).tolist():
            chosen = np.flatnonzero(block.frames == length).tolist()
            rows, own = [block.ids[at] for at in chosen], start.select(chosen)
            actions = self._coder.decoded(rows, length, own, self.dtype)
            for part, recorded in self._coder.offsets:
                path = part.to_trajectory(actions, own)
                actions[:, :, part.columns] = recorded.to_actions(path, own)
            decoded.update(zip(chosen, actions, strict=True))
        return [decoded[at] for at in range(len(block.ids))]
