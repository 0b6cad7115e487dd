"""From frames to commands: plans, their consensus, and the loop that bounds them."""

from .controller import Controller, PlanTerms

__all__ = ["Controller", "PlanTerms"]
