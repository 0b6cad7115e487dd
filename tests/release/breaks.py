"""Compares a release's record with the present library's, and lists each broken promise."""

from typing import NamedTuple

import numpy as np

# Lists that may gain entries, and abilities that may be gained.
_GROWING = ("bases", "choices", "decorators", "keys")
_ABILITIES = ("dataclass", "on_class", "settable", "supported")
_POSITIONAL = ("positional_only", "positional_or_keyword")


class Parameter(NamedTuple):
    kind: str
    name: str
    default: str | None

    @classmethod
    def read(cls, text):
        kind, _, rest = text.partition(" ")
        name, equals, default = rest.partition("=")
        return cls(kind, name, default if equals else None)


def signature_breaks(pinned, present):
    """Why a call that suited `pinned` could fail, or mean something else, under `present`."""
    old, new = ([Parameter.read(text) for text in side] for side in (pinned, present))
    positions = [each for each in new if each.kind in _POSITIONAL]
    keywords = {each.name: each for each in new if each.kind in (_POSITIONAL[1], "keyword_only")}
    kept = set()
    for at, was in enumerate(old):
        placed = positions[at] if at < len(positions) else None
        if was.kind.startswith("var_"):
            if was.kind not in {each.kind for each in new}:
                yield f"the variable arguments {was.name} are gone"
            elif was.kind == "var_positional" and placed:
                yield f"{placed.name} takes the first of *{was.name}"
            continue
        now = placed if was.kind == "positional_only" else keywords.get(was.name)
        if now is None:
            yield f"{was.name} is gone"
            continue
        kept.add(now.name)
        if was.kind in _POSITIONAL and now != placed:
            yield f"{was.name} is no longer at position {at}"
        if was.default not in (None, now.default):
            yield f"the default of {was.name} was {was.default}, and is {now.default}"
    for each in new:
        if each.name not in kept and each.default is None and not each.kind.startswith("var_"):
            yield f"{each.name} is new and required"


def interface_breaks(pinned, present, path=""):
    """What is gone or changed in a description of names, flags or keys. Additions pass."""
    found = []
    for key, was in pinned.items():
        now, where = present.get(key), f"{path}{key}"
        if isinstance(was, dict):
            found += interface_breaks(was, now, f"{where}.") if now else [f"{where} is gone"]
        elif key == "parameters":
            faults = ["it is not callable"] if now is None else signature_breaks(was, now)
            found += [f"{where}: {fault}" for fault in faults]
        elif key == "choices" and now is None:
            continue  # The help no longer limits the value.
        elif key in _GROWING:
            found += [f"{where} lacks {entry}" for entry in was if entry not in (now or ())]
        elif key == "operands":
            optional = {"any number", "at most one"}.issuperset(now[len(was) :])
            if now[: len(was)] != was or not optional:
                found.append(f"{where} were {was}, and are {now}")
        elif key in (*_ABILITIES, "unpacks_to") and not was:
            continue
        elif now != was and not (key == "required" and was):
            found.append(f"{where} was {was!r}, and is {now!r}")
    for flag, facts in present.get("flags", {}).items():
        if facts["required"] and flag not in pinned["flags"]:
            found.append(f"{flag} is new and required")
    return found


def value_breaks(pinned, present, path=""):
    """Where ids and values differ. Only a new key passes, and rounding in decoded values."""
    if isinstance(pinned, dict) and isinstance(present, dict):
        return [
            fault
            for key, was in pinned.items()
            for fault in value_breaks(was, present.get(key, "gone"), f"{path}.{key}")
        ]
    if isinstance(pinned, list) and isinstance(present, list) and len(pinned) == len(present):
        if path.endswith(".decoded"):
            alike = np.shape(pinned) == np.shape(present)
            if alike and np.allclose(present, pinned, rtol=0, atol=2e-7):
                return []
        elif any(isinstance(entry, dict) for entry in pinned):
            pairs = enumerate(zip(pinned, present, strict=True))
            return [fault for at, pair in pairs for fault in value_breaks(*pair, f"{path}[{at}]")]
    return [] if pinned == present else [f"{path} was {pinned!r}, and is {present!r}"]
