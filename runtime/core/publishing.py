"""Writing a codec to a folder."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from ..storage import save_artifact
from .sealing import sealed

if TYPE_CHECKING:
    from ..codec import ActionCodec2


def save(codec: ActionCodec2, folder: str | os.PathLike[str], **options: Any) -> list[str]:
    return save_artifact(sealed(codec._engine), folder, **options)
