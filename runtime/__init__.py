"""An action tokenizer for robot learning, with a guaranteed tolerance and rows that stream."""

from .codec import ActionCodec2
from .data.loading import load_episodes
from .errors import ActionCodec2Error, ActionCodec2Warning
from .generation.ids import IdMap
from .generation.penalties import Penalties
from .generation.sampling import sample
from .integrations.fast import FastAdapter
from .spaces.levels import Levels
from .spaces.linear import Linear
from .spaces.presets import print_action_spaces
from .spaces.rotation import Rotation
from .spaces.space import ActionSpace
from .tokens.grammar import SparseGrammar
from .tokens.layout import SparseLayout
from .tokens.vocabulary import SparseVocabulary, fit_sparse_vocabulary

__all__ = [
    "ActionCodec2",
    "ActionCodec2Error",
    "ActionCodec2Warning",
    "ActionSpace",
    "FastAdapter",
    "IdMap",
    "Levels",
    "Linear",
    "Penalties",
    "Rotation",
    "SparseGrammar",
    "SparseLayout",
    "SparseVocabulary",
    "fit_sparse_vocabulary",
    "load_episodes",
    "print_action_spaces",
    "sample",
]
