"""Tells a codec's own files from other people's, since a codec is often saved beside a policy."""

from __future__ import annotations

import codecs
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from ..errors import ActionCodec2Error
from ..jsonio import read_bytes, read_json
from ..limits import MAX_MANIFEST_BYTES
from .families import FAMILY_FIELD, check_no_robot_is_lost, robots_in
from .manifest import (
    CARD_NAME,
    CONFIG_NAME,
    FORMAT,
    MANIFEST_NAME,
    MAX_TABLES_BYTES,
    Manifest,
    digest,
    vocabulary_name,
)

# A codec loads without these. Each group is written whole or not at all: our setup.py would
# break a project that has its own pyproject.toml.
_OPTIONAL_GROUPS = (
    ("setup.py", "pyproject.toml", "MANIFEST.in"),
    ("LICENSE",),
    ("tests/test_self_check.py",),
)
# What transformers, PEFT and `Trainer` write for a model. A bare torch module gets no config.json.
_POLICY_PATTERNS = ("model*.safetensors", "pytorch_model*.bin", "adapter_config.json")
# Later releases must recognise this line, so its wording is part of the format.
_CARD_MARK = b"<!-- actioncodec2 card %s: saving replaces this file unless you edit it. -->"


def marked_card(text: str) -> bytes:
    """A card's file. It ends in a digest of the rest, so that any edit shows."""
    body = text.encode().rstrip() + b"\n"
    return body + b"\n" + _CARD_MARK % digest(body).encode() + b"\n"


def holds_generated_card(folder: Path) -> bool:
    """Whether the README is a generated card that nobody has edited, and so may be replaced."""
    with suppress(ActionCodec2Error):
        data = read_bytes(folder / CARD_NAME, max_bytes=MAX_TABLES_BYTES)
        body, _, mark = data.removeprefix(codecs.BOM_UTF8).rstrip().rpartition(b"\n")
        return mark == _CARD_MARK % digest(body.rstrip() + b"\n").encode()
    return False


class Ownership:
    """What an earlier save left in `folder`, and so what the next may replace."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._previous: Manifest | None = None
        self._has_unreadable_codec = self._has_unreadable_family = False
        if os.path.lexists(folder / MANIFEST_NAME):
            try:
                self._previous = Manifest.read(folder)
            except ActionCodec2Error:
                head = read_bytes(folder / MANIFEST_NAME, max_bytes=MAX_MANIFEST_BYTES)
                if f'"format": "{FORMAT}"'.encode() not in head:
                    raise self._taken(MANIFEST_NAME) from None
                self._has_unreadable_codec = True
                self._has_unreadable_family = f'"{FAMILY_FIELD}": ['.encode() in head

    def check_keeps_robots(self, robots: Collection[str]) -> None:
        """Refuse to replace a family by what lacks one of its robots. One codec has no `robots`."""
        if self._previous is not None:
            check_no_robot_is_lost(robots_in(self._previous.description), robots, self._folder)
        elif self._has_unreadable_family:
            raise ActionCodec2Error(
                f"{self._folder} holds a family that is damaged or from a later release, and "
                "saving there might delete robots. Delete it first, or save into another folder."
            )

    def writable(self, files: Mapping[str, bytes]) -> dict[str, bytes]:
        """`files` less the optional ones that are someone else's. Refuses if a needed one is."""
        optional = {CONFIG_NAME, CARD_NAME}.union(*_OPTIONAL_GROUPS)
        for name in sorted(files.keys() - optional):
            if not self._is_free(name, files[name]) and not self._was_saved(name):
                raise self._taken(name)
        skipped = set() if self._may_write_config() else {CONFIG_NAME}
        if not self._may_write_card():
            skipped.add(CARD_NAME)
        for group in _OPTIONAL_GROUPS:
            present = (name for name in group if name in files)
            if not all(self._is_free(n, files[n]) or self._is_as_saved(n) for n in present):
                skipped.update(group)
        return {name: data for name, data in files.items() if name not in skipped}

    def remove_stale(self, current: Manifest, has_card: bool) -> None:
        """Delete what the earlier save wrote and `current` has no use for."""
        if self._previous is None:
            return
        # One that no manifest names stays: a killed save may have left it, but so may the user.
        end = self._previous.vocabulary_count
        stale = [vocabulary_name(at) for at in range(current.vocabulary_count, end)]
        if not has_card and holds_generated_card(self._folder):
            stale.append(CARD_NAME)
        for name in self._previous.code.keys() - current.code.keys():
            is_library = name.startswith(("runtime/", "actioncodec2_kernels/"))
            if current.code and is_library and self._is_as_saved(name):
                stale.append(name)
        for name in stale:
            if self._is_reachable(name):
                (self._folder / name).unlink(missing_ok=True)

    def _is_free(self, name: str, data: bytes) -> bool:
        is_absent = not os.path.lexists(self._folder / name)
        return self._is_reachable(name) and (is_absent or self._digest(name) == digest(data))

    def _was_saved(self, name: str) -> bool:
        if not self._is_reachable(name) or (self._folder / name).is_dir():
            return False
        if self._previous is None:
            return self._has_unreadable_codec
        # A save that was killed may have left a vocabulary that no manifest names any more.
        return name in self._previous.code or name.startswith(("sparse_bpe.", "primitives."))

    def _is_as_saved(self, name: str) -> bool:
        saved = self._previous.code.get(name) if self._previous else None
        return saved is not None and saved == self._digest(name)

    def _is_reachable(self, name: str) -> bool:
        """False if a file, or a link that leads elsewhere, stands where a folder is needed."""
        parents = [self._folder / parent for parent in Path(name).parents[:-1]]
        return not any(parent.is_symlink() or parent.is_file() for parent in parents)

    def _may_write_config(self) -> bool:
        path = self._folder / CONFIG_NAME
        with suppress(ActionCodec2Error):
            config = read_json(path)
            return isinstance(config, dict) and config.get("model_type") == FORMAT
        return not os.path.lexists(path) and not self._holds_weights()

    def _may_write_card(self) -> bool:
        if os.path.lexists(self._folder / CARD_NAME):
            return holds_generated_card(self._folder)
        # In a policy's folder it would pass for the policy's card, and be uploaded over it.
        return self._may_write_config() and not self._holds_weights()

    def _holds_weights(self) -> bool:
        return any(any(self._folder.glob(pattern)) for pattern in _POLICY_PATTERNS)

    def _digest(self, name: str) -> str | None:
        with suppress(ActionCodec2Error):
            return digest(read_bytes(self._folder / name, max_bytes=MAX_TABLES_BYTES))
        return None

    def _taken(self, name: str) -> ActionCodec2Error:
        return ActionCodec2Error(
            f"{self._folder / name} is taken by something that is not part of a saved codec, so "
            f"nothing was saved. Save into another folder, such as {self._folder / 'action_codec'}."
        )
