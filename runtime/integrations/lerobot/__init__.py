"""Importing this registers a processor step and the policy `pi0_actioncodec2` with LeRobot.

LeRobot finds the policy and its processors by the names of these modules and of what they define.
"""

from .configuration_pi0_actioncodec2 import PI0ActionCodec2Config
from .step import ActionCodec2ProcessorStep

__all__ = ["ActionCodec2ProcessorStep", "PI0ActionCodec2Config"]
