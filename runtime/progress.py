"""Progress bars."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def progress_bar(shown: bool, title: str, items: Iterable[Any] | None = None, **more: Any) -> Any:
    """A tqdm bar on stderr, which is erased when it is done. `more` are tqdm's own settings."""
    # Imported here because it is slow to load.
    from tqdm.auto import tqdm

    settings: dict[str, Any] = {"iterable": items, "leave": False} | more
    return tqdm(desc=title, disable=not shown, **settings)
