"""What a program can import, and the calls that each name takes."""

from __future__ import annotations

import inspect
import pkgutil
from typing import Any

import actioncodec2

from . import Record

# The public names outside `__all__`. Those that only pickles need are recorded with the pickles.
_OTHER_PATHS = (
    "actioncodec2.cli:main",
    "actioncodec2.integrations.fast:FastAdapter",
    "actioncodec2.integrations.model:ActionCodec2Model",
    "actioncodec2.integrations.openpi:OpenPiTokenizer",
)


def parameters(function: Any) -> list[str]:
    """Each as "kind name" or "kind name=default", in order."""
    return [
        f"{each.kind.name.lower()} {each.name}"
        + ("" if each.default is each.empty else f"={each.default!r}")
        for each in inspect.signature(function).parameters.values()
    ]


def describe_name(value: Any) -> Record:
    if isinstance(value, type) and issubclass(value, BaseException):
        return {"bases": [base.__name__ for base in value.__mro__[1:-1]]}
    return {"parameters": parameters(value)}


def pin_names() -> Record:
    paths = [*(f"actioncodec2:{name}" for name in actioncodec2.__all__), *_OTHER_PATHS]
    return {path: describe_name(pkgutil.resolve_name(path)) for path in paths}
