"""Decoding one row while its ids arrive."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays import Floats, Reals
from ..checks import whole_number
from ..engine.transcoding import includes_lag, lags
from ..errors import ActionCodec2Error, UnendedError
from ..remote import importable
from ..spaces.component import Start
from ..tokens.grammar import GrammarState
from .chunk import ChunkSpec
from .continuation import start_after


def require_observed(spec: ChunkSpec, call: str) -> None:
    """For a chunk that is about to start from the last command, for want of a state."""
    if spec.needs_observed_state:
        raise ActionCodec2Error(f"{call} needs current_state, since these rows count from it.")
    if lags(spec.engine) and includes_lag(spec.engine.space):
        raise ActionCodec2Error(
            f"{call} has no current_state, and this codec was fitted on observed states. Each row "
            "includes the lag behind the command, which would add up from chunk to chunk. Pass "
            "current_state=, as observed."
        )


class ActionStream:
    """One chunk, released frame by frame. Joined, the frames equal what `decode` returns.

    Make one with `codec.stream`. A stream belongs to one thread.
    """

    def __init__(self, spec: ChunkSpec, start: Start, dtype: str) -> None:
        self.spec, self.start, self.dtype = spec, start, dtype
        self._grammar = spec.grammar
        spec.final_frames([], start, dtype)  # Refuses a start that no row can be decoded from.
        self._actions = np.zeros((1, spec.horizon, spec.engine.space.width))
        self._tokens: list[int] = []
        # The grammar's state after each number of ids.
        self._states: list[GrammarState] = [self._grammar.initial()]
        self.ended = self._aborted = False
        self._decode_again()

    def __reduce__(self) -> tuple[Any, ...]:
        whole = not self._aborted if self.ended else None
        return importable((_replayed, (self.spec, self.start, self.dtype, self._tokens, whole)))

    @property
    def tokens(self) -> list[int]:
        """The ids taken so far."""
        return self._tokens.copy()

    @property
    def frames(self) -> Reals:
        """All the frames released so far, (n, D)."""
        return self._actions[0, : self._released].astype(self.dtype)

    @property
    def released(self) -> int:
        """How many frames were released so far."""
        return self._released

    @property
    def truncated(self) -> bool:
        """Whether the row was aborted, or forced to end by `max_tokens`."""
        return self._aborted or self._grammar.is_truncated(self._states[-1])

    @property
    def current_state(self) -> Floats | None:
        """The state that this chunk starts from, (D,)."""
        return None if self.start.state is None else self.start.state[0].copy()

    @property
    def previous_first_order(self) -> Floats | None:
        """The physical step into that state, (D,)."""
        return None if self.start.velocity is None else self.start.velocity[0].copy()

    def push(self, token: int) -> Reals:
        """Take one id and return the frames that it made final, (n, D); often none.

        An id that is not allowed raises, and leaves the stream as it was.
        """
        self._require_open("push")
        self._states.append(self._grammar.advance(self._states[-1], token))
        self._tokens.append(int(token))
        return self._release(self._decoder.push(self._tokens[-1]))

    def finish(self, *, complete: bool | None = None) -> Reals:
        """End a whole row, and return any remaining frames. One with no end id raises.

        Args:
            complete: True if the policy chose the model's own end token, in place of that id.
        """
        self._require_open("finish")
        end, first = self._grammar.end_token_id, self._released
        if end is not None and not self._has_end and not self.truncated and complete is not False:
            if not complete:
                raise UnendedError(0, end)
            self.push(end)
        self._end(self._has_end or not (self.truncated or complete is False))
        return self.frames[first:]

    def abort(self) -> Reals:
        """End a row that was cut. The remaining frames, which are returned, hold still."""
        self._require_open("abort")
        return self._end(self._has_end)

    def rollback(self, tokens: int = 1) -> int:
        """Undo the last ids. Returns how many released frames this takes back: do not run them."""
        self._require_open("rollback")
        kept = len(self._tokens) - whole_number("tokens to roll back", tokens, 0, len(self._tokens))
        del self._tokens[kept:], self._states[kept + 1 :]
        released = self._released
        self._decode_again()
        return released - self._released

    def replan(self, executed_steps: int, current_state: object = None) -> ActionStream:
        """A stream for the next chunk, which starts where the first `executed_steps` frames end.

        Its `current_state` and `previous_first_order` are the ones to plan or encode from. Pass
        `current_state` to start from an observed state instead, as a codec that was fitted on
        states needs. Either way, the new stream holds the last of those frames.
        """
        name = "executed_steps, of the frames released,"
        done = whole_number(name, executed_steps, 0, self._released)
        executed = self.frames[None, :done]
        space = self.spec.engine.space
        state, velocity, last = start_after(space, executed, self.start)
        if current_state is None:
            require_observed(self.spec, "replan()")
            start = Start(state, velocity, last)
        else:
            # Only what the caller gave is judged: the rest is where the frames have led.
            start = self.spec.start(current_state, velocity, 1)._replace(last=last)
        start = Start(*(None if values is None else values.copy() for values in start))
        if self.start.state is None and start.state is not None and start.last is not None:
            # These offsets counted from an unknown place, so they name no position to hold.
            offsets = [c for part in space.moving if part.mode == "offset" for c in part.columns]
            start.last[:, offsets] = start.state[:, offsets]
        return ActionStream(self.spec, start, self.dtype)

    @property
    def _has_end(self) -> bool:
        return self._tokens[-1:] == [self._grammar.end_token_id]

    def _decode_again(self) -> None:
        self._decoder = self.spec.decoder(self.start, self._actions)
        self._released = max(map(self._decoder.push, self._tokens), default=0)

    def _end(self, whole: bool) -> Reals:
        actions, _ = self.spec.decode([self._tokens], np.array([whole]), self.start, self.dtype)
        self._actions[:, self._released :] = actions[:, self._released :]
        self.ended, self._aborted = True, not whole
        return self._release(self.spec.horizon)

    def _release(self, final: int) -> Reals:
        first, self._released = self._released, final
        return self._actions[0, first:final].astype(self.dtype)

    def _require_open(self, call: str) -> None:
        if self.ended:
            raise ActionCodec2Error(
                f"{call} was called on a stream that has ended; use replan() or a new stream."
            )


def _replayed(
    spec: ChunkSpec, start: Start, dtype: str, tokens: list[int], whole: bool | None
) -> ActionStream:
    stream = ActionStream(spec, start, dtype)
    for token in tokens:
        stream.push(token)
    if whole is not None:
        (stream.finish if whole else stream.abort)()
    return stream
