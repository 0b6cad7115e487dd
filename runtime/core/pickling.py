"""A codec pickles as plain data, since the kernels' objects cannot."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..storage import Artifact
from .engine import make_engine
from .serialization import from_artifact, to_artifact

if TYPE_CHECKING:
    from ..codec import ActionCodec2


def reduced(codec: ActionCodec2) -> tuple[Any, ...]:
    saved = to_artifact(codec._engine.definition)
    parts = saved.description, saved.vocabularies, saved.tables
    return _restored, (type(codec), codec._backend, *parts)


def _restored(kind: type[ActionCodec2], backend: str, *parts: Any) -> ActionCodec2:
    return kind._running(make_engine(from_artifact(Artifact(*parts)), backend), backend)
