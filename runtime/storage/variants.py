"""Where in a folder or a repository one codec lies, when it holds several."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import PurePath, PurePosixPath

from ..errors import ActionCodec2Error
from .manifest import MANIFEST_NAME

VARIANTS_FOLDER = "variants"  # processing_actioncodec2.py knows it too.
_VARIANT = re.compile(r"\w[\w.-]{0,63}", re.ASCII)


def inner_folder(subfolder: object = None, variant: object = None) -> PurePosixPath:
    """The codec's folder, relative to the top of the folder or repository."""
    name = "" if subfolder is None else subfolder
    path = PurePath(name) if isinstance(name, str | os.PathLike) else None
    if path is None or path.anchor or ".." in path.parts or "\0" in str(path):
        raise ActionCodec2Error(
            f"subfolder={subfolder!r:.80} must be a path inside the folder or repository, "
            "such as 'action_codec'."
        )
    if variant is None:
        return PurePosixPath(*path.parts)
    if not isinstance(variant, str) or not _VARIANT.fullmatch(variant):
        raise ActionCodec2Error(
            f"variant={variant!r:.80} must be 1 to 64 ASCII letters, digits, '_', '.' or '-', and "
            "not start with '.' or '-'. Use a name such as 'so101'."
        )
    return PurePosixPath(*path.parts, VARIANTS_FOLDER, variant)


def no_codec(source: object, inner: PurePosixPath, names: Iterable[str]) -> ActionCodec2Error:
    """The error for a missing manifest. It offers the codecs among the files `names`."""
    paths = map(PurePosixPath, sorted(names))
    choices = [_options_for(path.parent) for path in paths if path.name == MANIFEST_NAME]
    remedy = f"Load it with {' or '.join(choices[:20])}."
    return ActionCodec2Error(
        f"{source} holds no codec at {inner / MANIFEST_NAME}. "
        + (remedy if choices else "Name what save_pretrained or push_to_hub wrote.")
    )


def _options_for(folder: PurePosixPath) -> str:
    is_variant = folder.parent.name == VARIANTS_FOLDER
    base = folder.parent.parent if is_variant else folder
    options = [f"subfolder={str(base)!r}"] if base.parts else []
    options += [f"variant={folder.name!r}"] if is_variant else []
    return ", ".join(options) or "no variant or subfolder"
