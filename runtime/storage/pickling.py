"""A definition as one text, which is how a codec pickles."""

from __future__ import annotations

import json

import numpy as np

from ..engine.definition import Definition
from .artifact import Artifact
from .serialization import from_artifact, to_artifact


def to_text(definition: Definition) -> str:
    """One text, because `datasets` hashes the pickle.

    That of nested data would also record which of its strings happen to be the same object.
    """
    saved = to_artifact(definition)
    tables = {name: table.tolist() for name, table in saved.tables.items()}
    return json.dumps([saved.description, saved.vocabularies, tables], sort_keys=True)


def from_text(text: str) -> Definition:
    """The inverse of `to_text`."""
    description, vocabularies, lists = json.loads(text)
    tables = {name: np.array(values, np.float64) for name, values in lists.items()}
    return from_artifact(Artifact(description, vocabularies, tables))
