"""Where the first release's pickles find `FitSummary`."""

from ..engine.definition import FitSummary  # noqa: F401
