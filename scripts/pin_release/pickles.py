"""Pickles of the objects that a checkpoint or a cache may hold, and what each does once loaded."""

from __future__ import annotations

import dataclasses
import io
import json
import pickle
from typing import Any

import numpy as np

from actioncodec2 import (
    ActionCodec2,
    ActionSpace,
    FastAdapter,
    IdMap,
    Penalties,
    SparseLayout,
    SparseVocabulary,
    fit_sparse_vocabulary,
    sample,
)

from . import Record
from .ids import describe_adapter, describe_codec
from .inputs import HORIZON, LAYOUT, SPACE, cells, fitted_codec, motion, waves
from .members import INTERNAL


def describe_unpickled(thing: Any) -> Record:
    """It puts each object to use, since a pickle restores private state without checking it."""
    found: Record = {}
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        names = [field.name for field in dataclasses.fields(thing)]
        fields = {name: getattr(thing, name) for name in names if name not in INTERNAL}
        found["fields"] = json.loads(json.dumps(fields, default=sorted))
    if isinstance(thing, ActionCodec2):
        summary = describe_unpickled(thing.fit_summary)
        found |= describe_codec(thing) | {"fit_summary": summary}
        found["action_space"] = thing.action_space.to_dict()
    elif isinstance(thing, FastAdapter):
        found |= describe_adapter(thing, HORIZON, 3)
        settings = ("time_horizon", "action_dim", "on_cut", "tolerance")
        found |= {name: getattr(thing, name) for name in settings}
    elif isinstance(thing, ActionSpace):
        # Not its ids: only presets promise to keep theirs when unfitted.
        actions = motion(thing, HORIZON + 1)
        worst = ActionCodec2(thing).measure_error(actions[1:], actions[0]).max()
        found |= thing.to_dict() | {"within_tolerance": bool(worst <= 1)}
        found["equals_its_copy"] = thing == ActionSpace.from_dict(thing.to_dict())
    elif isinstance(thing, IdMap):
        found |= {"to_model": thing.to_model([0, 7]), "to_codec": thing.to_codec([1000, 1007])}
    elif isinstance(thing, Penalties):
        codec = ActionCodec2("pusht")
        stream, end = codec.stream(HORIZON, [0.0, 0.0]), codec.vocab_size
        logits = -np.arange(end + 1) / 64
        list(sample(lambda _: logits, stream, eos_token_id=end, temperature=0, penalties=thing))
        found["greedy_row"] = stream.tokens
    elif isinstance(thing, SparseLayout | SparseVocabulary):
        vocabulary = SparseVocabulary(thing) if isinstance(thing, SparseLayout) else thing
        rows = vocabulary.encode_batch([cells(1)])
        found |= {"rows": rows, "cells": vocabulary.decode_batch(rows, HORIZON).tolist()}
        found["vocabulary"] = vocabulary.to_dict()
    if not found:
        raise TypeError(f"Nothing here says how to use a {type(thing).__name__}.")
    return found


def make_pickles() -> dict[str, bytes]:
    codec, chunks = fitted_codec(), [waves(HORIZON, 3, seed) for seed in range(20)]
    grids = [cells(seed) for seed in range(10)]
    vocabulary, _ = fit_sparse_vocabulary(LAYOUT, grids, vocab_size=32)
    things = {
        "fitted_codec": codec,
        "fitted_adapter": FastAdapter.fit(chunks, vocab_size=200, progress=False),
        "unfitted_adapter": FastAdapter(0.05, time_horizon=HORIZON, action_dim=3, on_cut="hold"),
        "action_space": SPACE,
        "id_map": IdMap(200, 1000, reverse=True),
        "penalties": Penalties(0.5, 0.25, 6, 0.75, 1.5, 3, {4, 9}),
        "sparse_vocabulary": vocabulary,
        "sparse_layout": LAYOUT,
        "fit_summary": codec.fit_summary,
        "evaluation": codec.evaluate([motion(SPACE, 24, 9)]),
    }
    return {name: pickle.dumps(thing, protocol=4) for name, thing in things.items()}


def _imports(data: bytes) -> list[str]:
    """Each "module:name" that loading it imports."""
    names = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            names.add(f"{module}:{name}")
            return super().find_class(module, name)

    Listing(io.BytesIO(data)).load()
    return sorted(names)


def pin_pickle(data: bytes) -> Record:
    return {"imports": _imports(data), "behaviour": describe_unpickled(pickle.loads(data))}
