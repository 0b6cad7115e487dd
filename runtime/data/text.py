"""A dataset's text: the times and rates that it spells out, and the order and listing of names."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from ..checks import positive_number


def parse_time(text: str) -> float | None:
    """Seconds, from a number or from an ISO date and time."""
    with suppress(ValueError):
        return float(text)
    try:
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def frame_rate(value: Any) -> float | None:
    """`value`, if it can be a rate."""
    try:
        return positive_number("fps", float(value))
    except (TypeError, ValueError, OverflowError):
        return None


def natural_order(name: object) -> tuple[list[str | int], str]:
    """A sort key that puts demo_2 before demo_10."""
    pieces = re.split(r"([0-9]+)", str(name))
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], str(name)


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few, and how many more there are."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if texts[most:] else "")
