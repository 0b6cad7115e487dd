"""Damaged codecs through `from_pretrained`, with their old seal or with a new one."""

from __future__ import annotations

import json
import tempfile
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionCodec2Warning, ActionSpace
from actioncodec2.engine.backends import NumpyEngine
from actioncodec2.fitting.planning import make_tables
from actioncodec2.storage import load_artifact, save_artifact
from actioncodec2.storage.sealing import checksum_of, sealed
from actioncodec2.storage.serialization import fingerprint_of, from_artifact, to_artifact

from .choices import Choices, require
from .damage import MANIFEST, TABLES, VOCABULARY, Files, damaged
from .rows import check_row
from .subjects import SPACES, episode, fitted, rest


@cache
def _saved(index: int, backend: str) -> Files:
    with tempfile.TemporaryDirectory() as folder:
        save_artifact(sealed(fitted(index, backend).engine), folder, code=False)
        return {name: Path(folder, name).read_bytes() for name in (MANIFEST, VOCABULARY, TABLES)}


def _match_tables(folder: Path, original: ActionCodec2) -> None:
    """Write the tables that an edited action space calls for, as a careful forger would."""
    old = original.engine.definition
    with suppress(Exception):  # Whatever fails here is the loader's to refuse.
        space = ActionSpace.from_dict(load_artifact(folder).description["action_space"])
        if space != old.space:
            ratios = space.tolerances / old.space.tolerances
            margins = {at: table.margin * ratios[at] for at, table in old.tables.items()}
            tables = make_tables(space, old.seatings, old.tracks, margins)
            arrays = to_artifact(replace(old, space=space, tables=tables)).tables
            (folder / TABLES).write_bytes(safetensors.numpy.save(arrays))


def _reseal(folder: Path, new_samples: bool) -> None:
    """Without this, nearly all damage would stop at a digest and test nothing behind it."""
    with suppress(ActionCodec2Error):
        artifact = load_artifact(folder)
        definition = from_artifact(artifact)
        description = artifact.description | {"fingerprint": fingerprint_of(definition)}
        if new_samples:
            description = sealed(NumpyEngine(definition)).description
        manifest = json.loads((folder / MANIFEST).read_bytes())
        manifest["codec"] = description | {"checksum": checksum_of(description)}
        (folder / MANIFEST).write_text(json.dumps(manifest))


def _require_same(loaded: ActionCodec2, original: ActionCodec2) -> None:
    space = original.action_space
    require(loaded.fingerprint == original.fingerprint, "another codec was loaded")
    require(loaded.action_space == space, "another action space was loaded")
    require(loaded.fit_summary == original.fit_summary, "another fit summary was loaded")
    chunk, state = episode(space, 12, 7), rest(space)
    rows = original.encode(chunk, state)
    require(loaded.encode(chunk, state) == rows, "the loaded codec gives other ids")
    decoded = [codec.decode(rows, 12, state) for codec in (loaded, original)]
    require(np.array_equal(decoded[0], decoded[1]), "the loaded codec gives other motion")


def _require_sound(choices: Choices, codec: ActionCodec2) -> None:
    """A resealed codec is another codec, and must keep the promises that any codec makes."""
    space = codec.action_space
    with suppress(ActionCodec2Error):
        check_row(choices, codec, None, strict=False)
    with suppress(ActionCodec2Error):
        errors = codec.measure_error(episode(space, 12, 7), rest(space), fps=codec.codec_fps)
        moving = [at for part in space.components if hasattr(part, "mode") for at in part.columns]
        require((errors[..., moving] <= 1).all(), "the loaded codec breaks its tolerance")


def check(data: bytes, backend: str = "native") -> str:
    choices = Choices(data)
    index, reseal, new_samples = choices.below(len(SPACES)), choices.one_in(2), choices.one_in(2)
    original = fitted(index, backend)
    stranger = _saved((index + 1) % len(SPACES), backend)
    files = damaged(choices, _saved(index, backend), stranger)
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings():
        warnings.simplefilter("ignore", ActionCodec2Warning)
        # An overflow on the way to a refusal is no fault, and results are checked for NaN.
        warnings.simplefilter("ignore", RuntimeWarning)
        folder = Path(name)
        for file, contents in files.items():
            (folder / file).write_bytes(contents)
        if reseal:
            _match_tables(folder, original)
            _reseal(folder, new_samples)
        try:
            loaded = ActionCodec2.from_pretrained(folder, backend=backend)
        except ActionCodec2Error:
            return "resealed and refused" if reseal else "refused"
        if reseal:
            _require_sound(choices, loaded)
            return "resealed and sound"
        _require_same(loaded, original)
        return "loaded unchanged"
