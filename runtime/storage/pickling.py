"""A codec pickles as plain data, since the kernels' objects cannot."""

from __future__ import annotations

import json
import site
from collections.abc import Callable
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from ..engine.backends import make_engine
from ..kernels.project_files import PACKAGE
from . import Artifact
from .serialization import from_artifact, to_artifact

if TYPE_CHECKING:
    from ..codec import ActionCodec2


def reduced(codec: ActionCodec2) -> tuple[Any, ...]:
    saved = to_artifact(codec._engine.definition)
    tables = {name: table.tolist() for name, table in saved.tables.items()}
    # One text, because `datasets` hashes the pickle, and that of nested data would also record
    # which of its strings happen to be the same object.
    text = json.dumps([saved.description, saved.vocabularies, tables], sort_keys=True)
    return importable((_restored, (type(codec), codec._backend, text)))


def _restored(kind: type[ActionCodec2], backend: str, text: str) -> ActionCodec2:
    description, vocabularies, lists = json.loads(text)
    tables = {name: np.array(values, np.float64) for name, values in lists.items()}
    definition = from_artifact(Artifact(description, vocabularies, tables))
    return kind._running(make_engine(definition, backend), backend)


def importable(reduction: tuple[Any, ...]) -> tuple[Any, ...]:
    """What `__reduce__` should return for its pickle to open in any process.

    Remote code lives in transformers' module cache, which a new process does not search.
    """
    if not __name__.startswith("actioncodec2_"):
        return reduction
    return _AfterPathIsSet(reduction[0]), *reduction[1:]


class _AfterPathIsSet:
    """A function whose pickle first puts this package's folder on `sys.path`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:  # `copy` calls it without pickling it.
        return self._function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        # A tuple's items are loaded in order, and the first needs only the standard library.
        return itemgetter(1), ((_SetPath(), self._function),)


class _SetPath:
    def __reduce__(self) -> tuple[Any, ...]:
        return site.addsitedir, (str(PACKAGE.parent),)
