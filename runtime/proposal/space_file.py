"""An action space as a file that people edit: `ActionSpace.to_dict`, less its defaults."""

from __future__ import annotations

import inspect
import json
import os
import re
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from ..checks import show
from ..errors import ActionCodec2Error
from ..files import write_atomically
from ..jsonio import MAX_JSON_BYTES, read_bytes, read_json
from ..spaces.component import MODES
from ..spaces.presets import resolve_space
from ..spaces.space import ActionSpace
from ..storage.manifest import digest

FILE_NAME = "action_space.json"
# Shown even at their defaults, as they are what a reader most needs to check or fill in.
_ALWAYS_SHOWN = ("type", "mode", "unit", "representation", "side")
_CHOICES = ("type", "mode", "representation", "side", "selection")
_SLIPS = (
    (r"\A\s*\Z", "nothing in it"),
    (r"```", "a Markdown fence; remove it"),
    (r"[“”‘’]", "curly quotes; JSON needs straight double quotes"),  # noqa: RUF001
    (r"(?m)^\s*(?://|#|/\*)|[,\[\]{}]\s+(?://|#|/\*)", "a comment; JSON has none"),
    (r",\s*[\]}]", "a comma before a closing bracket; remove it"),
    (r":\s*-?\d+,\d", "a decimal comma; write a point"),
)


def read_space(name: str) -> ActionSpace:
    """From a preset's name or a file's path. A preset wins, so write ./libero for such a file."""
    path = Path(os.path.expanduser(name))
    try:
        return resolve_space(name)
    except ActionCodec2Error as error:
        if not (os.path.lexists(path) or path.suffix or len(path.parts) > 1):
            advice = "or name a JSON file. `actioncodec2 fit --help` lists the presets."
            nearest = str(error).partition(". print_action_spaces")[0]
            raise ActionCodec2Error(f"{nearest}. Choose one, {advice}") from None
    path = path / FILE_NAME if path.is_dir() else path
    try:
        payload = read_json(path)
    except ActionCodec2Error as error:
        raise ActionCodec2Error(_slip_in(path) or str(error)) from None
    try:
        return ActionSpace.from_dict(_as_meant(payload))
    except ActionCodec2Error as error:
        raise ActionCodec2Error(f"{path}: {error}") from None


def _as_meant(payload: Any) -> Any:
    """Forgive what can mean only one thing, and refuse to guess a mode."""
    entries = payload.get("components") if isinstance(payload, dict) else None
    for entry in entries if isinstance(entries, list) else ():
        if not isinstance(entry, dict):
            continue
        entry |= {k: entry[k].strip().lower() for k in _CHOICES if isinstance(entry.get(k), str)}
        if isinstance(columns := entry.get("columns"), list):
            entry["columns"] = [
                int(at) if isinstance(at, float) and at.is_integer() else at for at in columns
            ]
        if entry.get("primitives", "ramp") != "ramp":  # It is left over from a proposal of ramps.
            entry.pop("knot_spacing", None)
        if entry.get("type") in ("linear", "rotation") and "mode" not in entry:
            raise ActionCodec2Error(
                f'Columns {show(columns)} are given no mode. Add "mode": "absolute" if they are '
                f'positions, or "mode": "delta" if they are increments; the modes are '
                f"{', '.join(MODES)}."
            )
    return payload


def _slip_in(path: Path) -> str | None:
    """What a person did to a file that does not parse, if it is one of the usual things."""
    data = read_bytes(path, max_bytes=MAX_JSON_BYTES)
    try:
        json.loads(data)
    except json.JSONDecodeError as error:
        start = max(error.doc.rfind("\n", 0, max(error.doc.rfind("\n", 0, error.pos), 0)), 0)
        around = error.doc[max(start, error.pos - 200) : error.pos + 3]
        slips = (f" It has {slip}." for pattern, slip in _SLIPS if re.search(pattern, around))
        place = f"line {error.lineno}, column {error.colno}"
        return f"{path} is not valid JSON at {place}: {error.msg}.{next(slips, '')}"
    except (ValueError, RecursionError):
        pass
    return None


def space_text(space: ActionSpace) -> str:
    """A line for each component."""
    lines = []
    for part, entry in zip(space.components, space.to_dict()["components"], strict=True):
        parameters, shown = inspect.signature(type(part)).parameters, {}
        for key, value in entry.items():
            if key in ("tolerance", "scale", "anchor") and isinstance(value, list):
                value = value[0] if len(set(value)) == 1 else value
            if key in _ALWAYS_SHOWN or value != parameters[key].default:
                shown[key] = value
        lines.append("    " + json.dumps(shown))
    components = ",\n".join(lines)
    return f'{{\n  "names": {json.dumps(space.names)},\n  "components": [\n{components}\n  ]\n}}\n'


def save_proposal(space: ActionSpace, folder: Path) -> Path:
    """Write under the first name that is free, or that holds a proposal that nobody has edited."""
    # `space` is a fitted codec's, so what names no primitives has steps, and a refit must too.
    data = space_text(space.with_default_primitives("step")).encode()
    names = (FILE_NAME if n == 1 else f"action_space.{n}.json" for n in count(1))
    path = next(folder / name for name in names if _is_replaceable(folder / name))
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(path, data)
    write_atomically(_receipt(path), digest(data).encode())
    return path


def _receipt(path: Path) -> Path:
    """Holds the digest of what was written, since JSON has no place for a mark."""
    return path.with_name(f".{path.name}.sha256")


def _is_replaceable(path: Path) -> bool:
    with suppress(ActionCodec2Error):
        written = read_bytes(_receipt(path), max_bytes=1000)
        return written == digest(read_bytes(path, max_bytes=MAX_JSON_BYTES)).encode()
    return not os.path.lexists(path)
