"""What proves that a loaded codec is the saved one: its digests, and samples that are replayed.

The digests catch damaged files. The samples catch a release, compiler or machine that would give
other ids or values. They are made from random rows, so they hold none of the user's data.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Floats, Rows, as_reals, as_row
from ..checks import fields, listed
from ..engine.backends import NumpyEngine
from ..engine.definition import check_track_ids
from ..errors import ActionCodec2Error, ChunkError
from ..limits import MAX_SAMPLES
from ..spaces.component import Start
from ..spaces.space import ActionSpace
from ..tokens.grammar import Grammar
from .artifact import Artifact
from .serialization import fingerprint_of, json_sha256, to_artifact

_SAMPLES, _FRAMES, _TOKENS_PER_TRACK = 2, 12, 6


def _neutral_start(space: ActionSpace) -> Start:
    state = np.zeros((1, space.width))
    for part in space.components:
        state[:, part.columns] = part.neutral_state
    return Start(state)


def _replay(engine: NumpyEngine, row: list[int]) -> Floats:
    start = _neutral_start(engine.space)
    return engine.decode([row], _FRAMES, None, start, "float64", 1)[0].astype(np.float64)


def _parses(engine: NumpyEngine, actions: Floats) -> Rows | None:
    """The shortest and the merge-order row, unless the encoder refuses such motion."""
    try:
        cells = engine.quantize(actions, _neutral_start(engine.space), 1)
    except ChunkError:
        return None
    return [engine.rows.encode(cells, shortest, 1)[0] for shortest in (True, False)]


def _sample(engine: NumpyEngine, seed: int) -> dict[str, Any]:
    random = np.random.default_rng(seed)
    tracks = engine.rows.format.tracks
    budget = engine.rows.start(_FRAMES).owed + _TOKENS_PER_TRACK * len(tracks)
    grammar = Grammar(engine.rows, _FRAMES, budget)
    state = grammar.initial()
    while len(allowed := np.flatnonzero(grammar.mask(state)[: grammar.end_token_id])):
        state = grammar.advance(state, int(random.choice(allowed)))
    # Nine digits are the same on every machine, so saving twice gives the same file.
    actions = np.char.mod("%.9g", _replay(engine, state.tokens)).astype(np.float64)
    return {"row": state.tokens, "actions": actions[0].tolist(), "parses": _parses(engine, actions)}


def sealed(engine: NumpyEngine) -> Artifact:
    """The codec as plain data, with its digests and samples."""
    tracks = engine.rows.format.tracks
    check_track_ids(len(tracks), sum(track.vocabulary.size for track in tracks))
    artifact = to_artifact(engine.definition)
    description = artifact.description | {
        "fingerprint": fingerprint_of(engine.definition),
        "samples": [_sample(engine, seed) for seed in range(_SAMPLES)],
    }
    return replace(artifact, description=description | {"checksum": checksum_of(description)})


def checksum_of(description: dict[str, Any]) -> str:
    return json_sha256(_as_floats({k: v for k, v in description.items() if k != "checksum"}))


def _as_floats(value: Any) -> Any:
    """Some JSON tools write 1.0 as 1, which is no damage."""
    if isinstance(value, dict):
        return {key: _as_floats(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_as_floats(item) for item in value]
    return value + 0.0 if type(value) in (int, float) and abs(value) < 1e300 else value


def check_digests(artifact: Artifact, fingerprint: str) -> None:
    """`fingerprint` is that of what was read from the artifact."""
    saved = artifact.description
    _samples(artifact)  # Past their limit, they are refused before an engine is built.
    remedy = "Its files were edited, damaged or mixed with another codec's; restore or refit it."
    if saved.get("fingerprint") != fingerprint:
        raise ActionCodec2Error(f"The codec does not match its own fingerprint. {remedy}")
    if saved.get("checksum") != checksum_of(saved):
        raise ActionCodec2Error(f"The codec's description does not match its checksum. {remedy}")


def _samples(artifact: Artifact) -> list[Mapping[str, Any]]:
    samples = listed("samples", artifact.description.get("samples"), MAX_SAMPLES)
    if not samples:
        raise ActionCodec2Error("The codec has no samples to replay; restore or refit it.")
    return [fields("A sample", sample, ["row", "actions", "parses"]) for sample in samples]


def check_samples(artifact: Artifact, engine: NumpyEngine) -> None:
    space = engine.space
    for sample in _samples(artifact):
        stored = as_reals("A sample's actions", [sample["actions"]]).astype(np.float64)
        try:
            decoded = _replay(engine, as_row("A sample's row", sample["row"]))
        except ActionCodec2Error as error:
            raise ActionCodec2Error(
                f"A sample saved with this codec does not decode; restore or refit it. {error}"
            ) from None
        if not (
            stored.shape == decoded.shape
            and np.allclose(decoded, stored, rtol=1e-8, atol=1e-9 * space.tolerances.min())
            and _parses(engine, stored) == sample["parses"]
        ):
            raise ActionCodec2Error(
                f"The {engine.name} backend does not reproduce the samples saved with this codec, "
                "so its ids or motion would differ. Try the other backend, and report this."
            )
