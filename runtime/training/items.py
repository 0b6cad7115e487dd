"""What a dataset hands to a collator."""

from __future__ import annotations

import sys
from collections import UserDict
from collections.abc import Mapping
from typing import Any, SupportsIndex

from ..remote import importable


class Item(UserDict[str, Any]):
    """Used as a dict. `Trainer` would strip a real one of its images, its state and its task."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return importable((type(self), (self.data,)))


def images_in(item: Mapping[str, Any]) -> list[str]:
    """The keys whose values look like pictures: PIL's, or arrays with 1, 3 or 4 channels."""
    pillow = sys.modules.get("PIL.Image")

    def is_image(value: Any) -> bool:
        shape = tuple(getattr(value, "shape", ()))[-3:]
        has_channels = len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3, 4})
        return bool(pillow and isinstance(value, pillow.Image)) or (
            has_channels and sorted(shape)[1] >= 8
        )

    return [key for key, value in item.items() if is_image(value)]
