"""Pickles that also open where the library was loaded as a Hub repository's remote code."""

from __future__ import annotations

import site
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any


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
        return site.addsitedir, (str(Path(__file__).absolute().parents[1]),)
