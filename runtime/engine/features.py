"""What every id does, as one array that a model can read."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ..spaces.levels import Levels
from .definition import Definition
from .token_effects import closed_frames, effects, tracks_of

# The last two places of the features' last axis.
CLOSES, ENDS_TRACK = -2, -1


def token_features(definition: Definition) -> NDArray[np.float32]:
    """(vocab_size, frames, 2 * D + 2), as `ActionCodec2.token_features` describes it."""
    space, row_format = definition.space, definition.row_format
    frames = max(max(track.vocabulary.extents) for track in row_format.tracks)
    features = np.zeros((row_format.vocab_size, frames, 2 * space.width + 2), np.float32)
    tolerances, lowest = space.tolerances, np.zeros(space.width)
    for part in space.components:
        if isinstance(part, Levels):
            lowest[list(part.columns)] = part.values[0]
    for token_id, own in enumerate(features):
        own[0, ENDS_TRACK] = token_id in (row_format.end_id, row_format.row_end)
        own[:, CLOSES] = token_id == row_format.row_end
        # Tracks have no column in common, so an id that several can hold has room for each meaning.
        for track in tracks_of(definition, token_id):
            for offset, column, _, value in effects(definition, track, token_id):
                own[offset, column] = (value - lowest[column]) / tolerances[column]
                own[offset, space.width + column] = 1
            own[closed_frames(definition, track, token_id), CLOSES] = 1
    return features
