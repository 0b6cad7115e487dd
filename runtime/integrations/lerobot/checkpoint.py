"""Reading a checkpoint's settings, wherever it is."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers.utils.hub import cached_file

from ...errors import ActionCodec2Error


@dataclass
class Checkpoint:
    """A folder or a Hub repository, and the options for downloading from it."""

    source: str
    options: dict[str, Any]

    def read(self, name: str) -> Any:
        try:
            path = cached_file(self.source, name, **self.options)
            if path is not None:
                return json.loads(Path(path).read_bytes())
            reason = "there is no such file"
        except (OSError, ValueError) as error:
            reason = str(error)
        raise ActionCodec2Error(
            f"Cannot read {name} in {self.source} ({reason}). Name a checkpoint's "
            "pretrained_model folder, or its Hub repository."
        )
