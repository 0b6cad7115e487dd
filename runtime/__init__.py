"""An action tokenizer for robot learning, with a guaranteed tolerance and rows that stream."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .adapter.fast import FastAdapter
from .codec import ActionCodec2
from .control.executor import Executor
from .control.plan import Plan
from .data.episode import Episode, EpisodeSource
from .data.loading import load_episodes
from .engine.definition import FitSummary
from .errors import ActionCodec2Error, ActionCodec2Warning
from .family import CodecFamily
from .fitting.evaluation import Evaluation
from .generation.chunk import DecodedBatch
from .generation.ids import IdMap
from .generation.penalties import Penalties
from .generation.sampling import sample
from .generation.stream import ActionStream
from .spaces.levels import Levels
from .spaces.linear import Linear
from .spaces.presets import print_action_spaces
from .spaces.rotation import Rotation
from .spaces.space import ActionSpace
from .tokens.grammar import Grammar, GrammarState, SparseGrammar
from .tokens.layout import SparseLayout
from .tokens.vocabulary import SparseVocabulary, fit_sparse_vocabulary

if TYPE_CHECKING:
    from .generation.logits import ActionLogitsProcessor as ActionLogitsProcessor
    from .jobs.measuring import evaluate
    from .proposal.columns import Proposal
    from .proposal.propose import propose_action_space
    from .report.summary import Report

# Loaded on first use, since a robot that only decodes should not wait for them.
_LAZY = {
    "ActionLogitsProcessor": "generation.logits",
    "Proposal": "proposal.columns",
    "Report": "report.summary",
    "evaluate": "jobs.measuring",
    "propose_action_space": "proposal.propose",
}
# `ActionLogitsProcessor` is left out, or `import *` would need torch.
__all__ = [
    "ActionCodec2",
    "ActionCodec2Error",
    "ActionCodec2Warning",
    "ActionSpace",
    "ActionStream",
    "CodecFamily",
    "DecodedBatch",
    "Episode",
    "EpisodeSource",
    "Evaluation",
    "Executor",
    "FastAdapter",
    "FitSummary",
    "Grammar",
    "GrammarState",
    "IdMap",
    "Levels",
    "Linear",
    "Penalties",
    "Plan",
    "Proposal",
    "Report",
    "Rotation",
    "SparseGrammar",
    "SparseLayout",
    "SparseVocabulary",
    "evaluate",
    "fit_sparse_vocabulary",
    "load_episodes",
    "print_action_spaces",
    "propose_action_space",
    "sample",
]


def __getattr__(name: str) -> Any:
    if name == "training":
        return import_module(".training", __name__)
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_LAZY[name]}", __name__), name)
