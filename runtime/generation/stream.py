"""Decoding one row while its ids arrive."""

from __future__ import annotations

import numpy as np

from ..arrays import Floats, Reals
from ..checks import whole_number
from ..errors import ActionCodec2Error
from ..spaces.component import Start
from ..spaces.continuation import start_after, with_pauses
from ..tokens.grammar import GrammarState
from .chunk import ChunkSpec


class ActionStream:
    """One chunk, released frame by frame. Joined, the frames equal what `decode` returns.

    Make one with `codec.stream`. A stream belongs to one thread.
    """

    def __init__(self, spec: ChunkSpec, start: Start, dtype: str) -> None:
        self.spec, self._start, self._dtype = spec, start, dtype
        self._grammar = spec.grammar
        self._tokens: list[int] = []
        # After each number of ids: the grammar's state, and how many frames were out.
        self._history: list[tuple[GrammarState, int]] = [(self._grammar.initial(), 0)]
        self._frames = spec.final_frames([], start, dtype)
        self.ended = self._aborted = False

    @property
    def tokens(self) -> list[int]:
        """The ids taken so far."""
        return self._tokens.copy()

    @property
    def frames(self) -> Reals:
        """All the frames released so far, (n, D)."""
        return self._frames.copy()

    @property
    def released(self) -> int:
        """How many frames were released so far."""
        return len(self._frames)

    @property
    def truncated(self) -> bool:
        """Whether the row was aborted, or forced to end by `max_tokens`."""
        return self._aborted or self._grammar.is_truncated(self._history[-1][0])

    @property
    def current_state(self) -> Floats | None:
        """The state that this chunk starts from, (D,)."""
        return None if self._start.state is None else self._start.state[0].copy()

    @property
    def previous_first_order(self) -> Floats | None:
        """The physical step into that state, (D,)."""
        return None if self._start.velocity is None else self._start.velocity[0].copy()

    def push(self, token: int) -> Reals:
        """Take one id and return the frames that it made final, (n, D); often none.

        An id that is not allowed raises, and leaves the stream as it was.
        """
        self._require_open("push")
        before = self._history[-1][0]
        state = self._grammar.advance(before, token)
        row, frames = [*self._tokens, int(token)], self._frames
        if self._grammar.front(state) > self._grammar.front(before):
            frames = self.spec.final_frames(row, self._start, self._dtype)
        self._tokens = row
        self._history.append((state, len(frames)))
        return self._release(frames)

    def finish(self) -> Reals:
        """The remaining frames. Call it on a real end token only, and otherwise `abort`."""
        self._require_open("finish")
        return self._end(not self.truncated)

    def abort(self) -> Reals:
        """End a row that was cut. The remaining frames, which are returned, hold still."""
        self._require_open("abort")
        return self._end(False)

    def rollback(self, tokens: int = 1) -> int:
        """Undo the last ids. Returns how many released frames this takes back: do not run them."""
        self._require_open("rollback")
        kept = len(self._tokens) - whole_number("tokens to roll back", tokens, 0, len(self._tokens))
        del self._tokens[kept:], self._history[kept + 1 :]
        released, self._frames = len(self._frames), self._frames[: self._history[-1][1]]
        return released - len(self._frames)

    def replan(self, executed_steps: int, current_state: object = None) -> ActionStream:
        """A stream for the next chunk, which starts where the first `executed_steps` frames end.

        Its `current_state` and `previous_first_order` are the ones to plan or encode from. Pass
        `current_state` to start from an observed state instead.
        """
        name = "executed_steps, of the frames released,"
        executed = self._frames[None, : whole_number(name, executed_steps, 0, len(self._frames))]
        return self.following(executed, current_state)

    def following(self, executed: Reals, current_state: object) -> ActionStream:
        """`replan`, after the commands `executed`, (1, n, D)."""
        state, velocity = start_after(self.spec.engine.space, executed, self._start)
        start = self.spec.start(state if current_state is None else current_state, velocity, 1)
        return stream_from(self.spec, start, self._dtype)

    def command(self, progress: list[int]) -> Reals:
        """What to send at a tick, (D,), given how many frames were done after each recent one."""
        frames = self._frames[: progress[-1]]
        if not len(frames):
            command = self.spec.decode([[]], np.zeros(1, bool), self._start, self._dtype)[0][0, 0]
        else:
            command = frames[-1]
            if progress[0] and progress[-1] - progress[0] == len(progress) - 1:
                return np.asarray(command)
        return with_pauses(self.spec.engine.space, command, frames, progress, self._start)

    def _end(self, whole: bool) -> Reals:
        actions, _ = self.spec.decode([self._tokens], np.array([whole]), self._start, self._dtype)
        self.ended, self._aborted = True, not whole
        return self._release(actions[0])

    def _release(self, frames: Reals) -> Reals:
        new, self._frames = frames[len(self._frames) :], frames
        return new.copy()

    def _require_open(self, call: str) -> None:
        if self.ended:
            raise ActionCodec2Error(
                f"{call} was called on a stream that has ended; use replan() or a new stream."
            )


def stream_from(spec: ChunkSpec, start: Start, dtype: str) -> ActionStream:
    # A control loop often overwrites its state array while the chunk is still running.
    return ActionStream(spec, Start(*(None if a is None else a.copy() for a in start)), dtype)
