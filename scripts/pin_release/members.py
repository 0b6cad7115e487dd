"""What a caller can do with an object: its attributes, methods and operators."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any

from actioncodec2 import (
    ActionCodec2Error,
)

from . import Record
from .names import parameters

_PROTOCOLS = {"__bool__", "__contains__", "__eq__", "__hash__", "__iter__", "__len__"}
# Callers are meant to assign to these. Any other attribute may become read-only.
_SETTINGS = {"action_dim", "on_cut", "prompt_length", "time_horizon"}
# These lack an underscore, but only the library or transformers reads them.
INTERNAL = {"config_class", "least_peak", "main_input_name"}


def describe_member(instance: Any, name: str) -> Record:
    """What a caller can tell, so that a property may become an attribute, or a method move."""
    value = getattr(instance, name)
    if name in _PROTOCOLS:
        own = getattr(type(instance), name)
        return {"supported": own is not None and own is not getattr(object, name, None)}
    if inspect.isroutine(value):
        found = inspect.getattr_static(instance, name, None)
        on_class = isinstance(found, classmethod | staticmethod)
        return {"parameters": parameters(value), "on_class": on_class}
    if name not in _SETTINGS:
        return {"readable": True}
    try:
        setattr(instance, name, value)
    except (AttributeError, ActionCodec2Error):
        return {"readable": True}
    return {"readable": True, "settable": True}


def describe_kind(kind: type) -> Record:
    return {
        "bases": [base.__name__ for base in kind.__mro__[1:]],
        "dataclass": dataclasses.is_dataclass(kind),
        "unpacks_to": list(getattr(kind, "_fields", ())),
    }


def _is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "actioncodec2"


def _pin_kind(kind: type) -> Record:
    """Of the bases, only those of other libraries are promised."""
    bases = {base for own in kind.__mro__ if _is_ours(own) for base in own.__bases__}
    foreign = {base.__name__ for base in bases if not _is_ours(base)} - {"object", "ABC"}
    return describe_kind(kind) | {"bases": sorted(foreign)}


def _member_names(instance: Any) -> list[str]:
    kind = type(instance)
    names = {name for own in kind.__mro__ if _is_ours(own) for name in vars(own)}
    if hasattr(instance, "codec") and hasattr(instance, "forward"):
        # The model hands on to its codec, and its other attributes are transformers' own.
        names |= {"codec", *_member_names(instance.codec)}
    else:
        names |= set(getattr(instance, "__dict__", ()))
    special = {*_PROTOCOLS, "__call__"}
    return sorted(name for name in names - INTERNAL if name[0] != "_" or name in special)


def pin_members(instance: Any) -> Record:
    members = {name: describe_member(instance, name) for name in _member_names(instance)}
    return {"class": _pin_kind(type(instance))} | members
