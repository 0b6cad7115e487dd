"""Importing this registers `actioncodec2`, `pi0_actioncodec2` and a processor step with LeRobot.

LeRobot finds a policy and its processors by the names of these modules and of what they define.
"""

from .configuration_actioncodec2 import ActionCodec2Config
from .configuration_pi0_actioncodec2 import PI0ActionCodec2Config
from .step import ActionCodec2ProcessorStep

__all__ = ["ActionCodec2Config", "ActionCodec2ProcessorStep", "PI0ActionCodec2Config"]
