"""`processor_config.json`: the file that describes a codec and names all the others."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import ActionCodec2Error
from ..jsonio import read_json
from ..limits import MAX_JSON_BYTES, MAX_MANIFEST_BYTES

FORMAT = "actioncodec2"
FORMAT_VERSION = 1

MANIFEST_NAME = "processor_config.json"
CONFIG_NAME = "config.json"
TABLES_NAME = "primitives.safetensors"
CARD_NAME = "README.md"

MAX_VOCABULARIES = 1024
MAX_TABLES_BYTES = 32 * 2**20
MAX_TABLES_HEADER_BYTES = 8 * 2**20

_PROCESSOR = {"AutoProcessor": "processing_actioncodec2.ActionCodec2Processor"}
# The same for every codec, so it cannot disagree with the manifest.
MODEL_CONFIG = {
    "model_type": FORMAT,
    "architectures": ["ActionCodec2Model"],
    "auto_map": {
        "AutoConfig": "configuration_actioncodec2.ActionCodec2Config",
        "AutoModel": "processing_actioncodec2.ActionCodec2Model",
        **_PROCESSOR,
    },
}

_SAVE_ID = re.compile(r"[0-9a-f]{16}")
_INNER_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


@dataclass(frozen=True)
class Manifest:
    """The contents of `processor_config.json`.

    Attributes:
        description: The codec, less its vocabularies and tables.
        vocabulary_count: How many `sparse_bpe*.json` files there are.
        save_id: A digest of the save, which names its staging folder.
        code: The library's files in this folder, with their digests as written. Empty where
            the code is kept by other means, as in the project's repository.
    """

    description: dict[str, Any]
    vocabulary_count: int
    save_id: str
    code: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        """Read and check the manifest in `folder`."""
        path = folder / MANIFEST_NAME
        payload = read_json(path, max_bytes=MAX_MANIFEST_BYTES)
        if not isinstance(payload, dict) or payload.get("format") != FORMAT:
            raise ActionCodec2Error(
                f'{path} is not an ActionCodec2 file: it lacks "format": "{FORMAT}". '
                "Name a folder that ActionCodec2.save_pretrained wrote."
            )

        def require(key: str, is_valid: bool, expected: str) -> None:
            if not is_valid:
                raise ActionCodec2Error(
                    f"{path} has {key}={payload.get(key)!r:.80}, which must be {expected}. "
                    "Copy or save the codec again."
                )

        version = payload.get("format_version")
        require("format_version", type(version) is int and version >= 1, "a positive integer")
        if version != FORMAT_VERSION:
            raise ActionCodec2Error(
                f"{path} has format_version {version!r:.80}, which is newer than the "
                f"{FORMAT_VERSION} that this release reads. Upgrade actioncodec2."
            )
        description: Any = payload.get("codec")
        count: Any = payload.get("vocabulary_count")
        save_id: Any = payload.get("save_id")
        code = payload.get("code", {})
        require("codec", isinstance(description, dict), "an object")
        in_range = type(count) is int and 0 <= count <= MAX_VOCABULARIES
        require("vocabulary_count", in_range, f"an integer from 0 to {MAX_VOCABULARIES}")
        is_digest = isinstance(save_id, str) and bool(_SAVE_ID.fullmatch(save_id))
        require("save_id", is_digest, "16 hexadecimal digits")
        is_inside = isinstance(code, dict) and all(map(_INNER_PATH.fullmatch, code))
        require("code", is_inside, "an object whose keys are paths inside the folder")
        return cls(description, count, save_id, code)

    def to_bytes(self) -> bytes:
        """The file's contents."""
        payload = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "processor_class": "ActionCodec2Processor",
            "auto_map": _PROCESSOR,
            "codec": self.description,
            "vocabulary_count": self.vocabulary_count,
            "save_id": self.save_id,
        }
        payload |= {"code": self.code} if self.code else {}
        readable = json_bytes(payload, indent=2)
        # Indenting makes a large family's file several times larger, and nobody reads that one.
        return readable if len(readable) <= MAX_JSON_BYTES else json_bytes(payload)


def vocabulary_name(index: int) -> str:
    """The file of one vocabulary. The first has the name that the reference reads."""
    return f"sparse_bpe.{index}.json" if index else "sparse_bpe.json"


def json_bytes(payload: Any, indent: int | None = None) -> bytes:
    """ASCII JSON, the same on every platform."""
    return json.dumps(payload, indent=indent, allow_nan=False).encode() + b"\n"


def digest(data: bytes) -> str:
    """A short digest that survives git's conversion of line endings."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:16]
