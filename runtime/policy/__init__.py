"""A policy that sees, on any transformers backbone. It needs torch and transformers."""

from ..checks import optional

for _library in ("torch", "transformers"):
    optional(_library, "actioncodec2.policy")

from .action_module import ActionModule  # noqa: E402
from .policy import Policy, Samples  # noqa: E402

__all__ = ["ActionModule", "Policy", "Samples"]
