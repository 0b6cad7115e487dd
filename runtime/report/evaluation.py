"""The path under which released pickles know `Evaluation`."""

from ..fitting.evaluation import Evaluation

__all__ = ["Evaluation"]
