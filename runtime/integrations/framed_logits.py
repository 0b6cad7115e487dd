"""An adapter's logits processor, whose streamer keeps to `on_cut`. It imports torch."""

from __future__ import annotations

from typing import Any, cast

from ..arrays import Reals
from ..errors import ActionCodec2Error
from ..generation.logits import ActionLogitsProcessor
from ..generation.streamer import ActionStreamer
from .framed import FramedSpec


class FramedStreamer(ActionStreamer):
    """An adapter does not know increments from positions, so it holds only if it is told to."""

    @classmethod
    def like(cls, plain: ActionStreamer) -> FramedStreamer:
        return cls(plain._stream, plain._processor)  # noqa: SLF001

    def replan(self, current_state: Any = None) -> FramedStreamer:
        return self.like(super().replan(current_state))

    def _last_command(self) -> Reals:
        if cast(FramedSpec, self._stream.spec).on_cut != "hold":
            raise ActionCodec2Error(
                f"Frame {self.executed_steps} is late, and repeating a command would keep the "
                "robot moving if the actions are increments. Wait with next_frame(timeout=None); "
                'or, if they are positions, set on_cut="hold".'
            )
        return super()._last_command()


class FramedLogitsProcessor(ActionLogitsProcessor):
    def streamer(self, current_state: Any = None, **options: Any) -> FramedStreamer:
        return FramedStreamer.like(super().streamer(current_state, **options))
